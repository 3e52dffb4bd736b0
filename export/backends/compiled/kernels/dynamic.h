/* Convolutions and linear layers between floats that multiply in int8. Each pixel's patch is rounded to its own range. */
#pragma once
#include "dynamic_dot.h"
#include "row_range.h"

#define QS_DYNAMIC_HEAD 4 /* A rounded row begins with this many words: its step, its offset and its first sum. */

QS_INLINE void qs_round_eight(int32_t *words, const float *eight, float factor, float offset) {
  float rounded[QS_DYNAMIC_STEP];
  for (int i = 0; i < QS_DYNAMIC_STEP; i += QS_LANES)
    qs_store(rounded + i, qs_load(eight + i) * qs_splat(factor) + qs_splat(QS_ROUNDER - offset));
  qs_encode_eight(words, rounded);
}

QS_KERNEL void qs_round_row(const float *x, int32_t depth, int32_t *row) {
  const int32_t whole = depth - depth % QS_DYNAMIC_STEP;
  const qs_row_range range = qs_range_of_row(x, depth);
  const float factor = 1.0f / range.step;
  float tail[QS_DYNAMIC_STEP] = {0};
  QS_PLAIN_LOOP
  for (int32_t k = whole; k < depth; k++) tail[k - whole] = x[k];
  int32_t *words = row + QS_DYNAMIC_HEAD, count = 0;
  for (int32_t k = 0; k < depth; k += QS_DYNAMIC_STEP, count += QS_DYNAMIC_STEP / 2)
    qs_round_eight(words + count, k < whole ? x + k : tail, factor, range.offset);
  row[0] = (int32_t)qs_bits(range.step), row[1] = (int32_t)qs_bits(range.offset), row[2] = qs_first_sum(words, count);
}

/* One panel of weights, and where its results go. The last panel may have fewer outputs than it has room for. */
typedef struct {
  const int8_t *weights;
  const float *scales, *totals, *bias, *residual; /* `totals` are the sums of each output's weights. */
  float *y;
  int32_t outputs;
} qs_dynamic_panel;

QS_INLINE void qs_finish_row(const qs_conv_shape *shape, const qs_dynamic_panel *panel, qs_sums sums, const int32_t *row,
                             int32_t at) {
  const qs_vector step = qs_splat(qs_from_bits((uint32_t)row[0])), offset = qs_splat(qs_from_bits((uint32_t)row[1]));
  float results[QS_DYNAMIC_PANEL];
  qs_store_sums(results, sums);
  for (int i = 0; i < QS_DYNAMIC_PANEL; i += QS_LANES) {
    const qs_vector sum = qs_load(results + i) + offset * qs_load(panel->totals + i);
    qs_vector result = sum * qs_load(panel->scales + i) * step;
    if (panel->outputs < QS_DYNAMIC_PANEL) {
      qs_store(results + i, result);
      continue;
    }
    result += qs_load(panel->bias + i);
    if (panel->residual) result += qs_load(panel->residual + at + i);
    qs_store(panel->y + at + i, qs_limit(result, qs_splat(shape->low), qs_splat(shape->high)));
  }
  if (panel->outputs >= QS_DYNAMIC_PANEL) return;
  QS_PLAIN_LOOP
  for (int32_t i = 0; i < panel->outputs; i++) {
    const float result = results[i] + panel->bias[i] + (panel->residual ? panel->residual[at + i] : 0.0f);
    panel->y[at + i] = qs_clampf(result, shape->low, shape->high);
  }
}

QS_INLINE void qs_dynamic_tiles(const qs_conv_shape *shape, const qs_dynamic_panel *panel, const int32_t *rows, int32_t count,
                                int32_t stride, qs_dot_form form) {
  const int32_t step = shape->output_stride;
  for (int32_t at = 0; count >= QS_DYNAMIC_ROWS; count -= QS_DYNAMIC_ROWS, rows += QS_DYNAMIC_ROWS * stride, at += QS_DYNAMIC_ROWS * step) {
    const int32_t *second = rows + stride, *third = second + stride, *fourth = third + stride;
    qs_sums a = qs_start_sums(rows[2]), b = qs_start_sums(second[2]), c = qs_start_sums(third[2]), d = qs_start_sums(fourth[2]);
    const int8_t *weights = panel->weights;
    const int32_t *xb = second + QS_DYNAMIC_HEAD, *xc = third + QS_DYNAMIC_HEAD, *xd = fourth + QS_DYNAMIC_HEAD;
    for (const int32_t *x = rows + QS_DYNAMIC_HEAD; x != second; x += 2, xb += 2, xc += 2, xd += 2, weights += QS_QUAD_BYTES) {
      const qs_quads w = qs_load_quads(weights);
      a = qs_add_quad(a, w, x, form), b = qs_add_quad(b, w, xb, form);
      c = qs_add_quad(c, w, xc, form), d = qs_add_quad(d, w, xd, form);
    }
    qs_finish_row(shape, panel, a, rows, at);
    qs_finish_row(shape, panel, b, second, at + step);
    qs_finish_row(shape, panel, c, third, at + 2 * step);
    qs_finish_row(shape, panel, d, fourth, at + 3 * step);
  }
}

QS_KERNEL void qs_dynamic_rows(const qs_conv_shape *shape, const qs_dynamic_panel *panel, const int32_t *rows, int32_t count,
                               int32_t stride) {
  if (qs_quickest_form() == QS_TWO_STEPS)
    qs_dynamic_tiles(shape, panel, rows, count, stride, QS_TWO_STEPS);
  else
    qs_dynamic_tiles(shape, panel, rows, count, stride, QS_ONE_STEP);
  for (int32_t i = count - count % QS_DYNAMIC_ROWS; i < count; i++) {
    const int32_t *const row = rows + i * stride;
    qs_sums sums = qs_start_sums(row[2]);
    const int8_t *weights = panel->weights;
    for (const int32_t *x = row + QS_DYNAMIC_HEAD; x != row + stride; x += 4, weights += 2 * QS_QUAD_BYTES) {
      sums = qs_add_quad(sums, qs_load_quads(weights), x, QS_ONE_STEP);
      sums = qs_add_quad(sums, qs_load_quads(weights + QS_QUAD_BYTES), x + 2, QS_ONE_STEP);
    }
    qs_finish_row(shape, panel, sums, row, i * shape->output_stride);
  }
}

/* `scales` and `totals` are padded to whole panels. Without `patch`, each pixel reads itself alone. */
QS_KERNEL void qs_conv_dynamic(const qs_conv_shape *shape, const float *image, const int8_t *weights, const float *scales,
                               const float *totals, const float *bias, const float *residual, float *y, float *patch,
                               int32_t *rows) {
  const int32_t padded = (shape->depth + QS_DYNAMIC_STEP - 1) / QS_DYNAMIC_STEP * QS_DYNAMIC_STEP;
  const int32_t stride = QS_DYNAMIC_HEAD + padded / 2;
  for (int32_t start = 0; start < shape->window.pixels; start += shape->block) {
    const int32_t count = qs_min(shape->block, shape->window.pixels - start);
    for (int32_t i = 0; i < count; i++) {
      if (patch) qs_gather(&shape->window, start + i, 1, image, sizeof(float), 0, patch);
      qs_round_row(patch ? patch : image + (start + i) * shape->window.pixel_stride, shape->depth, rows + i * stride);
    }
    for (int32_t first = 0; first < shape->outputs; first += QS_DYNAMIC_PANEL) {
      const int32_t at = start * shape->output_stride + first;
      const qs_dynamic_panel panel = {weights + first * padded,     scales + first, totals + first,        bias + first,
                                      residual ? residual + at : 0, y + at,         shape->outputs - first};
      qs_dynamic_rows(shape, &panel, rows, count, stride);
    }
  }
}
