/* From the sums of an integer layer to its outputs. */
#pragma once
#include "fixed_point.h"
#include "window.h"

/* A multiplier and a shift, in the form that costs a Cortex-M4 the fewest instructions. */
typedef struct {
  int64_t bias;
  uint32_t doubled; /* Twice the multiplier. */
  int32_t places;   /* To the right. 32 goes with a multiplier of 0. */
} qs_channel;

QS_INLINE int32_t qs_multiplier_of(const qs_channel *channel) { return (int32_t)(channel->doubled >> 1); }

QS_INLINE int32_t qs_shift_of(const qs_channel *channel) { return -qs_min(channel->places, 31); }

typedef struct {
  qs_window window;
  int32_t depth, outputs, output_stride;
  int32_t input_zero, output_zero, low, high;
  int32_t wide_sums; /* Whether a 16-bit layer rescales in 64 bits. */
  int32_t shifts_right; /* Whether every channel is known to, as QS_END needs. */
} qs_integer_shape;

/* `sum` includes the bias. */
QS_INLINE int8_t qs_end_int8(const qs_integer_shape *shape, const qs_channel *channel, int32_t sum) {
  return (int8_t)qs_place(qs_rescale(sum, qs_multiplier_of(channel), qs_shift_of(channel)), shape->output_zero, shape->low, shape->high);
}

/* `sum` lacks the bias. */
QS_INLINE int16_t qs_end_int16(const qs_integer_shape *shape, const qs_channel *channel, int64_t sum) {
  const int64_t biased = (int64_t)((uint64_t)sum + (uint64_t)channel->bias);
  const int32_t scaled = shape->wide_sums ? qs_rescale_wide(biased, qs_multiplier_of(channel), qs_shift_of(channel))
                                          : qs_rescale((int32_t)biased, qs_multiplier_of(channel), qs_shift_of(channel));
  return (int16_t)qs_place(scaled, shape->output_zero, shape->low, shape->high);
}

#ifdef QS_DSP
/* qs_end_int8 for a sum in a register. `doubled` has its top bit set, so it reads as 2^32 too little, which
 * adding the sum makes good. The last bit that is shifted out rounds. It clamps to the whole of int8. */
#define QS_END(sum, doubled, places, zero) \
  "smmlar " sum ", " sum ", " doubled ", " sum "\n" \
  "add " sum ", " sum ", " sum ", asr #31\n" \
  "asrs " sum ", " sum ", " places "\n" \
  "adc " sum ", " sum ", " zero "\n" \
  "ssat " sum ", #8, " sum "\n"

QS_INLINE void qs_narrow_range(const qs_integer_shape *shape, int8_t *y, int32_t count) {
  const int32_t low = shape->low, high = shape->high;
  for (int32_t i = 0; high - low < 255 && i < count; i++) y[i] = (int8_t)qs_clamp(y[i], low, high);
}
#endif
