/* Functions of all the lanes of a qs_floats, for softmax, attention and normalisation. */
#pragma once
#include "floats.h"

#if QS_FLOAT_LANES == 1
typedef uint32_t qs_lane_bits;
#else
typedef uint32_t qs_lane_bits __attribute__((vector_size(4 * QS_FLOAT_LANES)));
#endif

#define QS_LOWEST_FLOAT (-3.40282347e38f)

QS_INLINE qs_lane_bits qs_bits_of_floats(qs_floats x) {
  qs_lane_bits bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

QS_INLINE qs_floats qs_floats_of_bits(qs_lane_bits bits) {
  qs_floats x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

/* If one of them is NaN, the result may be either. */
QS_INLINE qs_floats qs_larger_floats(qs_floats a, qs_floats b) { return qs_limit_floats(a, b, qs_same_floats(QS_INFINITY)); }

/* exp(x) * 2^raise for x up to 0, or 0 where that is below the normal floats. */
QS_INLINE qs_floats qs_raised_exp(qs_floats x, int raise) {
  const float bias = (float)(127 + raise), rounder = QS_ROUNDER + bias;
  x = qs_limit_floats(x, qs_same_floats(-bias / QS_LOG2_E), qs_same_floats(0.0f));
  const qs_lane_bits exponent = qs_bits_of_floats(qs_add_product(qs_same_floats(rounder), x, qs_same_floats(QS_LOG2_E)));
  /* The step through integers keeps -ffast-math from cancelling the rounding. */
  const qs_floats n = qs_floats_of_bits(exponent + 1) - (rounder + 1.0f), power = qs_floats_of_bits(exponent << 23);
  const qs_floats rest = QS_LESS_LOGARITHMS(x, n), square = rest * rest;
  return qs_add_product(power, power, QS_SMALL_EXPM1(rest, square));
}

QS_INLINE float qs_sum_of_lanes(qs_floats x) {
  float lanes[QS_FLOAT_LANES];
  qs_store_floats(lanes, x);
  QS_UNROLLED for (int half = QS_FLOAT_LANES / 2; half > 0; half /= 2) {
    QS_UNROLLED for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

#ifndef QS_HAS_LOAD_REST
/* The last values of a row, which fill no vector, and then `filler`. */
QS_INLINE qs_floats qs_load_rest(const float *from, int32_t count, float filler) {
  float lanes[QS_FLOAT_LANES];
  QS_PLAIN_LOOP
  for (int32_t i = 0; i < QS_FLOAT_LANES; i++) lanes[i] = i < count ? from[i] : filler;
  return qs_load_floats(lanes);
}
#endif

/* A long sum is taken in parts of this many values, so that it keeps its digits. */
#define QS_SUMMED_AT_ONCE (128 * QS_FLOAT_LANES)

#if QS_LANES == 4 && defined(__clang__)
#define QS_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#elif QS_LANES == 4
#define QS_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, __extension__(qs_i32x4){__VA_ARGS__})
#endif

QS_KERNEL void qs_transpose(const float *from, int32_t from_step, int32_t rows, int32_t columns, float *to, int32_t to_step) {
  int32_t whole_rows = 0, whole_columns = 0;
#ifdef QS_SHUFFLE
  whole_rows = rows - rows % 4, whole_columns = columns - columns % 4;
  for (int32_t i = 0; i < whole_rows; i += 4)
    for (int32_t j = 0; j < whole_columns; j += 4) {
      const float *const x = from + i * from_step + j;
      float *const y = to + j * to_step + i;
      const qs_vector a = qs_load(x), b = qs_load(x + from_step), c = qs_load(x + 2 * from_step), d = qs_load(x + 3 * from_step);
      const qs_vector low = QS_SHUFFLE(a, b, 0, 4, 1, 5), high = QS_SHUFFLE(a, b, 2, 6, 3, 7);
      const qs_vector next_low = QS_SHUFFLE(c, d, 0, 4, 1, 5), next_high = QS_SHUFFLE(c, d, 2, 6, 3, 7);
      qs_store(y, QS_SHUFFLE(low, next_low, 0, 1, 4, 5));
      qs_store(y + to_step, QS_SHUFFLE(low, next_low, 2, 3, 6, 7));
      qs_store(y + 2 * to_step, QS_SHUFFLE(high, next_high, 0, 1, 4, 5));
      qs_store(y + 3 * to_step, QS_SHUFFLE(high, next_high, 2, 3, 6, 7));
    }
#endif
  for (int32_t i = whole_columns < columns ? 0 : whole_rows; i < rows; i++) {
    QS_PLAIN_LOOP
    for (int32_t j = i < whole_rows ? whole_columns : 0; j < columns; j++) to[j * to_step + i] = from[i * from_step + j];
  }
}
