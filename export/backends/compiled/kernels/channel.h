/* The parameters of integer layers, and how their sums are requantised. */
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
  int32_t shifts_right; /* Whether every channel is known to shift right, which is quicker. */
} qs_integer_shape;

/* How an ADD brings one operand, or its result, to another scale. */
typedef struct {
  int32_t zero, multiplier, shift;
} qs_rescaling;

typedef struct {
  qs_rescaling own, other, sum;
  int32_t low, high;
} qs_add_shape;

typedef struct {
  int32_t a, b, c, d;
} qs_four_sums;

/* `sum` includes the bias. */
QS_INLINE int8_t qs_requantise_int8(const qs_integer_shape *shape, const qs_channel *channel, int32_t sum) {
  return (int8_t)qs_place(qs_rescale(sum, qs_multiplier_of(channel), qs_shift_of(channel)), shape->output_zero, shape->low, shape->high);
}

/* `sum` lacks the bias. */
QS_INLINE int16_t qs_requantise_int16(const qs_integer_shape *shape, const qs_channel *channel, int64_t sum) {
  const int64_t biased = (int64_t)((uint64_t)sum + (uint64_t)channel->bias);
  const int32_t scaled = shape->wide_sums ? qs_rescale_wide(biased, qs_multiplier_of(channel), qs_shift_of(channel))
                                          : qs_rescale((int32_t)biased, qs_multiplier_of(channel), qs_shift_of(channel));
  return (int16_t)qs_place(scaled, shape->output_zero, shape->low, shape->high);
}
