/* softmax(scale * queries x keys + bias) x values, for one head, without ever storing all the scores.
 *
 * Each lane of a vector serves one query. So the softmax needs no sum across lanes, and keys and values are read where
 * they lie, one float at a time. A panel of queries meets a block of keys at a time, and whatever it has summed so far
 * is scaled down whenever it meets a larger score. */
#pragma once
#include <stddef.h>

#include "lanes.h"

#ifdef QS_FLOAT_PANEL
#define QS_QUERY_VECTORS (QS_FLOAT_PANEL / QS_FLOAT_LANES)
#define QS_ATTENTION_ROWS QS_FLOAT_ROWS
#else
#define QS_QUERY_VECTORS 2
#define QS_ATTENTION_ROWS 4
#endif
#define QS_QUERIES (QS_QUERY_VECTORS * QS_FLOAT_LANES)

typedef struct {
  int32_t queries, keys, depth, value_depth;
  int32_t query_stride, key_stride, value_stride, output_stride;
  int32_t mask_stride;     /* Masks lie as [key][query], or with a stride of 1 as [key] for all the queries. */
  int32_t block, panels;   /* So many keys meet so many panels of queries before the next keys are read. */
  int32_t nan_becomes_zero; /* Whether weights that are NaN, as those of a fully masked query are, count as 0. */
  float scale;
} qs_attention_shape;

/* The work of one panel. Each row of each array has QS_QUERIES floats. */
typedef struct {
  float *largest, *total, *queries, *sums;
} qs_query_panel;

QS_INLINE void qs_lane_step(qs_floats sums[][QS_QUERY_VECTORS], const float *a, ptrdiff_t row_step, const float *b, int rows,
                            int vectors) {
  qs_floats lanes[QS_QUERY_VECTORS];
  QS_UNROLLED for (int v = 0; v < vectors; v++) lanes[v] = qs_load_floats(b + v * QS_FLOAT_LANES);
  QS_UNROLLED for (int i = 0; i < rows; i++) {
    const qs_floats factor = qs_same_floats(a[i * row_step]);
    QS_UNROLLED for (int v = 0; v < vectors; v++) {
      sums[i][v] = qs_add_product(sums[i][v], factor, lanes[v]);
#ifdef __wasm_simd128__
      sums[i][v] = qs_pinned(sums[i][v]);
#endif
    }
  }
}

/* y[row] = y[row] * kept + the sum over k of a[row][k] * b[k]. Without `kept`, it is the sum alone. */
QS_INLINE void qs_lane_tile(const float *a, ptrdiff_t row_step, ptrdiff_t depth_step, int32_t depth, const float *b,
                            const float *kept, float *y, int rows, int vectors) {
  qs_floats sums[QS_ATTENTION_ROWS][QS_QUERY_VECTORS];
  QS_UNROLLED for (int i = 0; i < rows; i++) {
    QS_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = qs_same_floats(0.0f);
  }
  QS_PLAIN_LOOP
  for (; depth > 4; depth -= 4, a += 4 * depth_step, b += 4 * QS_QUERIES) {
    QS_UNROLLED for (int k = 0; k < 4; k++) qs_lane_step(sums, a + k * depth_step, row_step, b + k * QS_QUERIES, rows, vectors);
  }
  QS_PLAIN_LOOP
  for (int32_t k = 0; k < depth; k++) qs_lane_step(sums, a + k * depth_step, row_step, b + k * QS_QUERIES, rows, vectors);
  QS_UNROLLED for (int i = 0; i < rows; i++) {
    QS_UNROLLED for (int v = 0; v < vectors; v++) {
      float *const to = y + i * QS_QUERIES + v * QS_FLOAT_LANES;
      qs_store_floats(to, kept ? qs_add_product(sums[i][v], qs_load_floats(to), qs_load_floats(kept + v * QS_FLOAT_LANES)) : sums[i][v]);
    }
  }
}

QS_INLINE void qs_lane_product(const float *a, ptrdiff_t row_step, ptrdiff_t depth_step, int32_t depth, const float *b,
                               const float *kept, float *y, int32_t rows, int vectors) {
  enum { MOST = QS_ATTENTION_ROWS, FEW = MOST < 4 ? MOST : 4 };
  /* Two tiles of four are quicker than one of six and two lone rows. */
  for (; MOST > FEW && rows >= MOST && (MOST == 8 || rows != 8); rows -= MOST, a += MOST * row_step, y += MOST * QS_QUERIES)
    qs_lane_tile(a, row_step, depth_step, depth, b, kept, y, MOST, vectors);
  for (; rows >= FEW; rows -= FEW, a += FEW * row_step, y += FEW * QS_QUERIES)
    qs_lane_tile(a, row_step, depth_step, depth, b, kept, y, FEW, vectors);
  for (; rows > 0; rows--, a += row_step, y += QS_QUERIES) qs_lane_tile(a, row_step, depth_step, depth, b, kept, y, 1, vectors);
}

/* `count` queries of the panel are in use. Few enough take half the work. */
QS_KERNEL void qs_score_keys(const qs_attention_shape *shape, const float *keys, int32_t rows, const float *queries, int32_t count,
                             float *scores) {
  if (count > QS_QUERIES / 2)
    qs_lane_product(keys, shape->key_stride, 1, shape->depth, queries, 0, scores, rows, QS_QUERY_VECTORS);
  else
    qs_lane_product(keys, shape->key_stride, 1, shape->depth, queries, 0, scores, rows, QS_QUERY_VECTORS / 2);
}

QS_KERNEL void qs_mix_values(const qs_attention_shape *shape, const float *values, int32_t rows, const float *weights,
                             const float *kept, int32_t count, float *sums) {
  if (count > QS_QUERIES / 2)
    qs_lane_product(values, 1, shape->value_stride, rows, weights, kept, sums, shape->value_depth, QS_QUERY_VECTORS);
  else
    qs_lane_product(values, 1, shape->value_stride, rows, weights, kept, sums, shape->value_depth, QS_QUERY_VECTORS / 2);
}

QS_INLINE qs_floats qs_load_mask(const void *mask, int32_t key, int32_t stride) {
  qs_floats lanes;
  float one;
  if (stride != 1) return memcpy(&lanes, (const uint32_t *)mask + key * stride, sizeof lanes), lanes;
  return memcpy(&one, (const uint32_t *)mask + key, sizeof one), qs_same_floats(one);
}

/* Turns one vector of each row of scores into weights, and returns the factor for all that was summed before.
 * `open` has all bits set where a score counts, and none where the bias stands in its place. */
QS_INLINE qs_floats qs_weigh(float *scores, int32_t rows, const float *bias, const int32_t *open, int32_t stride,
                             float *largest_so_far, float *total_so_far) {
  const qs_floats before = qs_load_floats(largest_so_far);
  qs_floats largest = before, other = before, total = qs_same_floats(0.0f);
  for (int32_t key = 0; bias && key < rows; key++) {
    qs_floats score = qs_load_floats(scores + key * QS_QUERIES);
    if (open) score = qs_floats_of_bits(qs_bits_of_floats(score) & qs_bits_of_floats(qs_load_mask(open, key, stride)));
    qs_store_floats(scores + key * QS_QUERIES, score + qs_load_mask(bias, key, stride));
  }
  for (int32_t first = 0, last = rows - 1; first <= last; first++, last--) {
    largest = qs_larger_floats(qs_load_floats(scores + first * QS_QUERIES), largest);
    other = qs_larger_floats(qs_load_floats(scores + last * QS_QUERIES), other);
  }
  largest = qs_larger_floats(largest, other);
  for (int32_t key = 0; key < rows; key++) {
    const qs_floats weight = qs_raised_exp(qs_load_floats(scores + key * QS_QUERIES) - largest, 0);
    qs_store_floats(scores + key * QS_QUERIES, weight);
    total += weight;
  }
  const qs_floats kept = qs_raised_exp(before - largest, 0);
  qs_store_floats(largest_so_far, largest);
  qs_store_floats(total_so_far, qs_add_product(total, qs_load_floats(total_so_far), kept));
  return kept;
}

QS_INLINE qs_query_panel qs_panel_at(const qs_attention_shape *shape, float *work, int32_t first_query) {
  float *const at = work + first_query * (2 + shape->depth + shape->value_depth);
  const qs_query_panel panel = {at, at + QS_QUERIES, at + 2 * QS_QUERIES, at + (2 + shape->depth) * QS_QUERIES};
  return panel;
}

/* The largest score starts finite, so that a block whose keys are all masked by -infinity adds nothing. */
QS_KERNEL void qs_begin_queries(const qs_attention_shape *shape, const float *queries, int32_t count, qs_query_panel panel) {
  const int32_t depth = shape->depth;
  const float scale = shape->scale;
  memset(panel.total, 0, (size_t)(1 + depth + shape->value_depth) * QS_QUERIES * sizeof(float));
  for (int i = 0; i < QS_QUERIES; i++) panel.largest[i] = QS_LOWEST_FLOAT;
  qs_transpose(queries, shape->query_stride, count, depth, panel.queries, QS_QUERIES);
  for (int32_t i = 0; i < depth * QS_QUERIES; i += QS_FLOAT_LANES)
    qs_store_floats(panel.queries + i, qs_load_floats(panel.queries + i) * scale);
}

QS_KERNEL void qs_end_queries(const qs_attention_shape *shape, const float *values, int32_t count, qs_query_panel panel, float *y) {
  const int32_t depth = shape->value_depth;
  for (int32_t v = 0; v < count; v += QS_FLOAT_LANES) {
    const qs_floats inverse = 1.0f / qs_load_floats(panel.total + v);
    for (int32_t i = v; i < depth * QS_QUERIES; i += QS_QUERIES) qs_store_floats(panel.sums + i, qs_load_floats(panel.sums + i) * inverse);
  }
  qs_transpose(panel.sums, QS_QUERIES, depth, count, y, shape->output_stride);
  for (int32_t query = 0; shape->nan_becomes_zero && query < count; query++, y += shape->output_stride) {
    if (panel.total[query] > 0.0f) continue;
    memset(y, 0, (size_t)depth * sizeof(float));
    for (int32_t key = 0; key < shape->keys; key++) /* A value that is not finite still shows. */
      for (int32_t i = 0; i < depth; i++) y[i] += 0.0f * values[key * shape->value_stride + i];
  }
}

/* `bias` and `open` may be null. Their last row may be read up to a vector past its end. */
QS_KERNEL void qs_attention(const qs_attention_shape *shape, const float *queries, const float *keys, const float *values,
                            const float *bias, const int32_t *open, float *y, float *scratch) {
  /* The scratch has room to begin at a whole vector, so that none straddles two lines of the cache. */
  float *const kept = scratch + (0 - (uintptr_t)scratch) % sizeof(qs_floats) / sizeof(float);
  float *const scores = kept + QS_QUERIES, *const work = scores + shape->block * QS_QUERIES;
  const int32_t stride = shape->mask_stride;
  for (int32_t first = 0; first < shape->queries; first += shape->panels * QS_QUERIES) {
    const int32_t end = qs_min(shape->panels * QS_QUERIES, shape->queries - first);
    for (int32_t q = 0; q < end; q += QS_QUERIES)
      qs_begin_queries(shape, queries + (first + q) * shape->query_stride, qs_min(QS_QUERIES, end - q), qs_panel_at(shape, work, q));
    for (int32_t key = 0; key < shape->keys; key += shape->block)
      for (int32_t q = 0; q < end; q += QS_QUERIES) {
        const int32_t rows = qs_min(shape->block, shape->keys - key), count = qs_min(QS_QUERIES, end - q);
        const qs_query_panel panel = qs_panel_at(shape, work, q);
        qs_score_keys(shape, keys + key * shape->key_stride, rows, panel.queries, count, scores);
        memset(kept, 0, QS_QUERIES * sizeof(float));
        for (int32_t v = 0; v < count; v += QS_FLOAT_LANES) {
          const int32_t at = key * stride + (stride == 1 ? 0 : first + q + v);
          qs_store_floats(kept + v, qs_weigh(scores + v, rows, bias ? bias + at : 0, open ? open + at : 0, stride,
                                             panel.largest + v, panel.total + v));
        }
        qs_mix_values(shape, values + key * shape->value_stride, rows, scores, kept, count, panel.sums);
      }
    for (int32_t q = 0; q < end; q += QS_QUERIES)
      qs_end_queries(shape, values, qs_min(QS_QUERIES, end - q), qs_panel_at(shape, work, q), y + (first + q) * shape->output_stride);
  }
}
