/* From the sums of an integer layer to its outputs. */
#pragma once
#include "fixed_point.h"
#include "window.h"

typedef struct {
  int64_t bias;
  int32_t multiplier, shift;
} qs_channel;

typedef struct {
  qs_window window;
  int32_t depth, outputs, output_stride;
  int32_t input_zero, output_zero, low, high;
  int32_t wide_sums; /* Whether a 16-bit layer rescales in 64 bits. */
} qs_integer_shape;

/* `sum` includes the bias. */
QS_INLINE int8_t qs_end_int8(const qs_integer_shape *shape, const qs_channel *channel, int32_t sum) {
  return (int8_t)qs_place(qs_rescale(sum, channel->multiplier, channel->shift), shape->output_zero, shape->low, shape->high);
}

/* `sum` lacks the bias. */
QS_INLINE int16_t qs_end_int16(const qs_integer_shape *shape, const qs_channel *channel, int64_t sum) {
  const int64_t biased = (int64_t)((uint64_t)sum + (uint64_t)channel->bias);
  const int32_t scaled = shape->wide_sums ? qs_rescale_wide(biased, channel->multiplier, channel->shift)
                                          : qs_rescale((int32_t)biased, channel->multiplier, channel->shift);
  return (int16_t)qs_place(scaled, shape->output_zero, shape->low, shape->high);
}

#ifdef QS_DSP
/* Whether qs_end_quickly is exact for this channel, in a layer that clamps to the whole of int8. */
QS_INLINE int qs_is_quick(int32_t shift) { return (uint32_t)(shift + 21) < 21; }

/* Half a step, and the zero point, as they stand before the shift. */
QS_INLINE int32_t qs_nudge(int32_t zero, int32_t places) { return (int32_t)((uint32_t)(2 * zero + 1) << (places - 1)); }

/* Doubling may saturate, but only where the output does too. */
QS_INLINE int8_t qs_end_quickly(int32_t sum, int32_t multiplier, int32_t nudge, int32_t places) {
  __asm__("qadd %0, %0, %0\n"
          "smmulr %0, %0, %1\n"
          "add %0, %0, %0, asr #31\n"
          "qadd %0, %0, %2\n"
          "asr %0, %0, %3\n"
          "ssat %0, #8, %0"
          : "+&r"(sum)
          : "r"(multiplier), "r"(nudge), "r"(places));
  return (int8_t)sum;
}
#endif
