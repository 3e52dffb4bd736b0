/* Convolutions and linear layers between floats that multiply in int8. Each pixel's patch is rounded to its own range. */
#pragma once
#include "dynamic_dot.h"

#define QS_DYNAMIC_HEAD 4 /* A rounded row begins with this many words: its step, its offset and its first sum. */

typedef struct {
  qs_vector low, high, poison; /* The last one is 0, or NaN once a value has not been finite. */
} qs_extent;

QS_INLINE qs_extent qs_extend(qs_extent extent, const float *eight) {
  for (int i = 0; i < QS_DYNAMIC_STEP; i += QS_LANES) {
    const qs_vector x = qs_load(eight + i);
    extent.low = qs_limit(extent.low, qs_splat(-QS_INFINITY), x);
    extent.high = qs_limit(extent.high, x, qs_splat(QS_INFINITY));
    extent.poison += x * qs_splat(0.0f);
  }
  return extent;
}

QS_INLINE void qs_round_eight(int32_t *words, const float *eight, float factor, float offset) {
  float rounded[QS_DYNAMIC_STEP];
  for (int i = 0; i < QS_DYNAMIC_STEP; i += QS_LANES)
    qs_store(rounded + i, qs_load(eight + i) * qs_splat(factor) + qs_splat(QS_ROUNDER - offset));
  qs_encode_eight(words, rounded);
}

/* x is about step * (input + offset). The range has 253 steps, so that no rounding leads beyond 127. */
QS_KERNEL void qs_round_row(const float *x, int32_t depth, int32_t *row) {
  const int32_t whole = depth - depth % QS_DYNAMIC_STEP;
  float tail[QS_DYNAMIC_STEP] = {0}, lows[QS_LANES], highs[QS_LANES], poisons[QS_LANES];
  float low = 0.0f, high = 0.0f, poison = 0.0f;
  qs_extent extent = {qs_splat(0.0f), qs_splat(0.0f), qs_splat(0.0f)};
  QS_PLAIN_LOOP
  for (int32_t k = whole; k < depth; k++) tail[k - whole] = x[k];
  for (int32_t k = 0; k < depth; k += QS_DYNAMIC_STEP) extent = qs_extend(extent, k < whole ? x + k : tail);
  qs_store(lows, extent.low), qs_store(highs, extent.high), qs_store(poisons, extent.poison);
  for (int i = 0; i < QS_LANES; i++) {
    low = lows[i] < low ? lows[i] : low;
    high = highs[i] > high ? highs[i] : high;
    poison += poisons[i];
  }
  const float step = qs_clampf(high / 253.0f - low / 253.0f, 1e-35f, QS_INFINITY) + poison, factor = 1.0f / step;
  const float offset = (float)(qs_round_within(low * factor, -254.0f, 0.0f) + 127);
  int32_t *words = row + QS_DYNAMIC_HEAD, count = 0;
  for (int32_t k = 0; k < depth; k += QS_DYNAMIC_STEP, count += QS_DYNAMIC_STEP / 2)
    qs_round_eight(words + count, k < whole ? x + k : tail, factor, offset);
  row[0] = (int32_t)qs_bits(step), row[1] = (int32_t)qs_bits(offset), row[2] = qs_first_sum(words, count);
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

QS_KERNEL void qs_dynamic_rows(const qs_conv_shape *shape, const qs_dynamic_panel *panel, const int32_t *rows, int32_t count,
                               int32_t stride) {
  const int32_t step = shape->output_stride, quad = 4 * QS_DYNAMIC_PANEL;
  int32_t at = 0;
  for (; count >= QS_DYNAMIC_ROWS; count -= QS_DYNAMIC_ROWS, rows += QS_DYNAMIC_ROWS * stride, at += QS_DYNAMIC_ROWS * step) {
    const int32_t *second = rows + stride, *third = second + stride, *fourth = third + stride;
    qs_sums a = qs_start_sums(rows[2]), b = qs_start_sums(second[2]), c = qs_start_sums(third[2]), d = qs_start_sums(fourth[2]);
    const int8_t *weights = panel->weights;
    for (const int32_t *x = rows + QS_DYNAMIC_HEAD; x != second; x += 4, weights += 2 * quad) {
      const int32_t *xb = x + stride, *xc = xb + stride, *xd = xc + stride;
      qs_quads w = qs_load_quads(weights);
      a = qs_add_quad(a, w, x), b = qs_add_quad(b, w, xb), c = qs_add_quad(c, w, xc), d = qs_add_quad(d, w, xd);
      w = qs_load_quads(weights + quad);
      a = qs_add_quad(a, w, x + 2), b = qs_add_quad(b, w, xb + 2), c = qs_add_quad(c, w, xc + 2), d = qs_add_quad(d, w, xd + 2);
    }
    qs_finish_row(shape, panel, a, rows, at);
    qs_finish_row(shape, panel, b, second, at + step);
    qs_finish_row(shape, panel, c, third, at + 2 * step);
    qs_finish_row(shape, panel, d, fourth, at + 3 * step);
  }
  for (; count > 0; count--, rows += stride, at += step) {
    qs_sums sums = qs_start_sums(rows[2]);
    const int8_t *weights = panel->weights;
    for (const int32_t *x = rows + QS_DYNAMIC_HEAD; x != rows + stride; x += 4, weights += 2 * quad)
      sums = qs_add_quad(qs_add_quad(sums, qs_load_quads(weights), x), qs_load_quads(weights + quad), x + 2);
    qs_finish_row(shape, panel, sums, rows, at);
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
