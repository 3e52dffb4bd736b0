/* Matrix products in float, in tiles that stay in registers.
 * Weights come in panels of QS_PANEL outputs, as [panel][input][output within the panel].
 * The last panel overlaps the one before if it must, so only a layer of fewer outputs has a narrow one. */
#pragma once
#include "primitives.h"

/* The compiler reads these two sizes from here. The code is unrolled for them. */
#define QS_ROWS 4
#define QS_PANEL 8
#define QS_TILE_WIDTH (2 * QS_LANES)

typedef enum { QS_FLOATS, QS_HALVES, QS_BYTES } qs_storage;

typedef struct {
  qs_vector left, right;
} qs_pair;

typedef struct {
  qs_pair a, b, c, d;
} qs_tile;

QS_INLINE int32_t qs_first_output(int32_t panel, int32_t outputs) {
  return qs_max(qs_min(panel * QS_PANEL, outputs - QS_PANEL), 0);
}

QS_INLINE qs_pair qs_weights_at(const void *weights, int32_t at, qs_storage storage) {
  qs_pair pair;
  if (storage == QS_FLOATS) {
    pair.left = qs_load((const float *)weights + at);
    pair.right = qs_load((const float *)weights + at + QS_LANES);
  } else if (storage == QS_HALVES) {
    pair.left = qs_load_halves((const uint16_t *)weights + at);
    pair.right = qs_load_halves((const uint16_t *)weights + at + QS_LANES);
  } else {
    pair.left = qs_load_bytes((const int8_t *)weights + at);
    pair.right = qs_load_bytes((const int8_t *)weights + at + QS_LANES);
  }
  return pair;
}

QS_INLINE int qs_weight_bytes(qs_storage storage) { return storage == QS_FLOATS ? 4 : storage == QS_HALVES ? 2 : 1; }

QS_INLINE const void *qs_skip_weights(const void *weights, int32_t count, qs_storage storage) {
  return (const uint8_t *)weights + count * qs_weight_bytes(storage);
}

QS_INLINE qs_pair qs_accumulate(qs_pair sum, float x, qs_pair weights) {
  sum.left = qs_pinned(qs_multiply_add(qs_splat(x), weights.left, sum.left));
  sum.right = qs_pinned(qs_multiply_add(qs_splat(x), weights.right, sum.right));
  return sum;
}

QS_INLINE qs_tile qs_empty_tile(void) {
  const qs_pair zero = {qs_splat(0.0f), qs_splat(0.0f)};
  const qs_tile tile = {zero, zero, zero, zero};
  return tile;
}

QS_INLINE qs_tile qs_tile_step(qs_tile sum, const float *x, int32_t stride, int32_t k, qs_pair weights) {
  sum.a = qs_accumulate(sum.a, x[k], weights);
  sum.b = qs_accumulate(sum.b, (x + stride)[k], weights);
  sum.c = qs_accumulate(sum.c, (x + 2 * stride)[k], weights);
  sum.d = qs_accumulate(sum.d, (x + 3 * stride)[k], weights);
  return sum;
}

QS_INLINE qs_tile qs_four_rows(const float *x, int32_t stride, int32_t depth, const void *weights, qs_storage storage) {
  qs_tile sum = qs_empty_tile();
  for (; depth >= 4; depth -= 4, x += 4, weights = qs_skip_weights(weights, 4 * QS_PANEL, storage)) {
    sum = qs_tile_step(sum, x, stride, 0, qs_weights_at(weights, 0, storage));
    sum = qs_tile_step(sum, x, stride, 1, qs_weights_at(weights, QS_PANEL, storage));
    sum = qs_tile_step(sum, x, stride, 2, qs_weights_at(weights, 2 * QS_PANEL, storage));
    sum = qs_tile_step(sum, x, stride, 3, qs_weights_at(weights, 3 * QS_PANEL, storage));
  }
  for (int32_t k = 0; k < depth; k++) sum = qs_tile_step(sum, x, stride, k, qs_weights_at(weights, k * QS_PANEL, storage));
  return sum;
}

/* Four partial sums, so that no multiply-add waits for the one before. */
QS_INLINE qs_pair qs_one_row(const float *x, int32_t depth, const void *weights, qs_storage storage) {
  qs_tile sum = qs_empty_tile();
  for (; depth >= 4; depth -= 4, x += 4, weights = qs_skip_weights(weights, 4 * QS_PANEL, storage)) {
    sum.a = qs_accumulate(sum.a, x[0], qs_weights_at(weights, 0, storage));
    sum.b = qs_accumulate(sum.b, x[1], qs_weights_at(weights, QS_PANEL, storage));
    sum.c = qs_accumulate(sum.c, x[2], qs_weights_at(weights, 2 * QS_PANEL, storage));
    sum.d = qs_accumulate(sum.d, x[3], qs_weights_at(weights, 3 * QS_PANEL, storage));
  }
  for (int32_t k = 0; k < depth; k++) sum.a = qs_accumulate(sum.a, x[k], qs_weights_at(weights, k * QS_PANEL, storage));
  sum.a.left = (sum.a.left + sum.b.left) + (sum.c.left + sum.d.left);
  sum.a.right = (sum.a.right + sum.b.right) + (sum.c.right + sum.d.right);
  return sum.a;
}

QS_INLINE void qs_store_pair(float *to, qs_pair pair) {
  qs_store(to, pair.left);
  qs_store(to + QS_LANES, pair.right);
}
