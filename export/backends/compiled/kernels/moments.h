/* What layer norm and RMS norm need to know of each row. The loop that reads their result applies it. */
#pragma once
#include "lanes.h"

QS_INLINE qs_floats qs_add_moment(qs_floats sum, qs_floats x, qs_floats centre, int order) {
  return order == 1 ? sum + x : qs_add_product(sum, x - centre, x - centre);
}

/* The mean of the row, or with order 2 of its squared distances from `centre`. */
QS_INLINE float qs_moment(const float *x, int32_t width, float centre, int order) {
  const qs_floats zero = qs_same_floats(0.0f), centres = qs_same_floats(centre);
  qs_floats total = zero;
  int32_t i = 0;
  while (i + 4 * QS_FLOAT_LANES <= width) {
    qs_floats parts[4] = {zero, zero, zero, zero}; /* No sum waits for the one before. */
    for (const int32_t end = qs_min(i + 4 * QS_SUMMED_AT_ONCE, width); i + 4 * QS_FLOAT_LANES <= end; i += 4 * QS_FLOAT_LANES) {
      QS_UNROLLED for (int v = 0; v < 4; v++) parts[v] = qs_add_moment(parts[v], qs_load_floats(x + i + v * QS_FLOAT_LANES), centres, order);
    }
    total += (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }
  for (; i + QS_FLOAT_LANES <= width; i += QS_FLOAT_LANES) total = qs_add_moment(total, qs_load_floats(x + i), centres, order);
  float sum = qs_sum_of_lanes(total);
  QS_PLAIN_LOOP
  for (; i < width; i++) sum += order == 1 ? x[i] : (x[i] - centre) * (x[i] - centre);
  return sum / (float)width;
}

/* Gives two values for each row: its mean, or 0 if it is not to be centred, and the inverse of its spread. */
QS_KERNEL void qs_moments(const float *x, int32_t rows, int32_t width, int32_t is_centred, float epsilon, float *moments) {
  for (; rows > 0; rows--, x += width, moments += 2) {
    moments[0] = is_centred ? qs_moment(x, width, 0.0f, 1) : 0.0f;
    moments[1] = 1.0f / sqrtf(qs_moment(x, width, moments[0], 2) + epsilon);
  }
}
