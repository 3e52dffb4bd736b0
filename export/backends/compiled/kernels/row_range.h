/* How dynamic layers round a row of floats to int8: each row has its own range. */
#pragma once
#include "lanes.h"

/* A float is about step * (input + offset). The range has 253 steps, so that no rounding leads beyond 127. */
typedef struct {
  float step, offset; /* The step is NaN if a value is not finite. */
} qs_row_range;

typedef struct {
  qs_floats low, high, poison; /* The last one is 0, or NaN once a value has not been finite. */
} qs_extent;

QS_INLINE qs_extent qs_extend(qs_extent extent, qs_floats x, qs_floats y) {
  const qs_floats lowest = qs_same_floats(-QS_INFINITY), zero = qs_same_floats(0.0f);
  extent.low = qs_limit_floats(extent.low, lowest, qs_limit_floats(x, lowest, y));
  extent.high = qs_larger_floats(extent.high, qs_larger_floats(x, y));
  extent.poison += qs_add_product(x * zero, y, zero);
  return extent;
}

QS_KERNEL qs_row_range qs_range_of_row(const float *x, int32_t depth) {
  const qs_floats zero = qs_same_floats(0.0f);
  qs_extent extent = {zero, zero, zero};
  float lows[QS_FLOAT_LANES], highs[QS_FLOAT_LANES], low = 0.0f, high = 0.0f;
  for (; depth >= 2 * QS_FLOAT_LANES; depth -= 2 * QS_FLOAT_LANES, x += 2 * QS_FLOAT_LANES)
    extent = qs_extend(extent, qs_load_floats(x), qs_load_floats(x + QS_FLOAT_LANES));
  for (int32_t k = 0; k < depth; k += QS_FLOAT_LANES) extent = qs_extend(extent, qs_load_rest(x + k, depth - k, 0.0f), zero);
  qs_store_floats(lows, extent.low), qs_store_floats(highs, extent.high);
  for (int i = 0; i < QS_FLOAT_LANES; i++) {
    low = lows[i] < low ? lows[i] : low;
    high = highs[i] > high ? highs[i] : high;
  }
  const float step = qs_clampf(high / 253.0f - low / 253.0f, 1e-35f, QS_INFINITY) + qs_sum_of_lanes(extent.poison);
  const qs_row_range range = {step, (float)(qs_round_within(low * (1.0f / step), -254.0f, 0.0f) + 127)};
  return range;
}
