/* Softmax in float, a row at a time, so that the row stays in the cache. */
#pragma once
#include "lanes.h"

#define QS_SOFTMAX_RAISE 32 /* Powers are this many bits too large until they are divided, so results may be subnormal. */

QS_INLINE float qs_largest_of_row(const float *x, int32_t whole, qs_floats rest) {
  float lanes[QS_FLOAT_LANES];
  qs_floats even = rest, odd = rest;
  int32_t i = 0;
  for (; i + QS_FLOAT_LANES < whole; i += 2 * QS_FLOAT_LANES) {
    even = qs_larger_floats(qs_load_floats(x + i), even);
    odd = qs_larger_floats(qs_load_floats(x + i + QS_FLOAT_LANES), odd);
  }
  if (i < whole) even = qs_larger_floats(qs_load_floats(x + i), even);
  qs_store_floats(lanes, qs_larger_floats(even, odd));
  QS_UNROLLED for (int half = QS_FLOAT_LANES / 2; half > 0; half /= 2) {
    QS_UNROLLED for (int j = 0; j < half; j++) lanes[j] = lanes[j] > lanes[j + half] ? lanes[j] : lanes[j + half];
  }
  return lanes[0];
}

/* `y` may be `x`. */
QS_KERNEL void qs_softmax(const float *x, int32_t rows, int32_t width, float *y) {
  const int32_t whole = width - width % QS_FLOAT_LANES;
  float last[QS_FLOAT_LANES];
  for (int32_t i = 0; i < QS_FLOAT_LANES; i++) last[i] = whole + i < width ? 1.0f : 0.0f;
  const qs_floats in_row = qs_load_floats(last); /* Under -ffast-math, no filler could be told from a masked value. */
  for (; rows > 0; rows--, x += width, y += width) {
    qs_floats rest = qs_same_floats(QS_LOWEST_FLOAT), total = qs_same_floats(0.0f);
    if (whole < width) rest = qs_load_rest(x + whole, width - whole, QS_LOWEST_FLOAT);
    const qs_floats largest = qs_same_floats(qs_largest_of_row(x, whole, rest));
    if (whole < width) total = rest = qs_raised_exp(rest - largest, QS_SOFTMAX_RAISE) * in_row;
    for (int32_t i = 0; i < whole;) {
      qs_floats part = qs_same_floats(0.0f);
      for (const int32_t end = qs_min(i + QS_SUMMED_AT_ONCE, whole); i < end; i += QS_FLOAT_LANES) {
        const qs_floats power = qs_raised_exp(qs_load_floats(x + i) - largest, QS_SOFTMAX_RAISE);
        qs_store_floats(y + i, power);
        part += power;
      }
      total += part;
    }
    const float inverse = 1.0f / qs_sum_of_lanes(total);
    for (int32_t i = 0; i < whole; i += QS_FLOAT_LANES) qs_store_floats(y + i, qs_load_floats(y + i) * inverse);
    qs_store_floats(last, rest * inverse);
    QS_PLAIN_LOOP
    for (int32_t i = whole; i < width; i++) y[i] = last[i - whole];
  }
}
