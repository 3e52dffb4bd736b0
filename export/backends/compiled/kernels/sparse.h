/* A linear layer whose weights are mostly zero. Inputs and outputs are transposed, so that vectors run over rows. */
#pragma once
#include "primitives.h"

typedef struct {
  int32_t rows, outputs; /* The rows are a multiple of QS_MOST_LANES. */
  float low, high;
} qs_sparse_shape;

/* `vectors` is 1 or 4. */
QS_INLINE void qs_sparse_rows(const float *x, const int32_t *place, const int32_t *end, const float *weight, float bias,
                              qs_vector low, qs_vector high, float *y, int vectors) {
  qs_vector a = qs_splat(bias), b = a, c = a, d = a;
  for (; place < end; place++, weight++) {
    const float *from = x + *place;
    a = qs_multiply_add(qs_load(from), qs_splat(*weight), a);
    if (vectors == 1) continue;
    b = qs_multiply_add(qs_load(from + QS_LANES), qs_splat(*weight), b);
    c = qs_multiply_add(qs_load(from + 2 * QS_LANES), qs_splat(*weight), c);
    d = qs_multiply_add(qs_load(from + 3 * QS_LANES), qs_splat(*weight), d);
  }
  qs_store(y, qs_limit(a, low, high));
  if (vectors == 1) return;
  qs_store(y + QS_LANES, qs_limit(b, low, high));
  qs_store(y + 2 * QS_LANES, qs_limit(c, low, high));
  qs_store(y + 3 * QS_LANES, qs_limit(d, low, high));
}

/* Output i has the weights from starts[i] up to starts[i + 1]. Each has the place in x of its input. */
QS_KERNEL void qs_sparse(const qs_sparse_shape *shape, const float *x, const int32_t *starts, const int32_t *places,
                         const float *weights, const float *bias, float *y) {
  const int32_t rows = shape->rows, outputs = shape->outputs;
  const qs_vector low = qs_splat(shape->low), high = qs_splat(shape->high);
  for (int32_t i = 0; i < outputs; i++, y += rows) {
    const int32_t *place = places + starts[i], *end = places + starts[i + 1];
    const float *weight = weights + starts[i], offset = bias ? bias[i] : 0.0f;
    int32_t row = 0;
    for (; row + 4 * QS_LANES <= rows; row += 4 * QS_LANES)
      qs_sparse_rows(x + row, place, end, weight, offset, low, high, y + row, 4);
    for (; row < rows; row += QS_LANES) qs_sparse_rows(x + row, place, end, weight, offset, low, high, y + row, 1);
  }
}
