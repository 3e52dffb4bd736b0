/* Layers between floats that multiply in int8, on the tiles of tiled_int8.h. Each pixel's patch is rounded to its own range. */
#pragma once
#include "row_range.h"
#include "tiled_int8.h"

#ifdef QS_PATCH_OFFSET
#define QS_INPUT_OFFSET QS_PATCH_OFFSET
#else
#define QS_INPUT_OFFSET 0
#endif

/* A block of rounded rows and one panel. Its `factors` are the scales, the sums of the weights and the biases. */
typedef struct {
  const qs_patch_value *x;
  const float *ranges;
  int32_t depth;
  const int8_t *weights;
  const int32_t *first_sums; /* They make up for QS_INPUT_OFFSET. */
  const float *factors, *residual;
  float *y;
  int32_t outputs; /* The last panel may have fewer than it has room for. */
} qs_rounded_panel;

QS_INLINE void qs_scale_sums(const qs_conv_shape *shape, const qs_rounded_panel *panel, const float *sums, int32_t row) {
  const float step = panel->ranges[2 * row], offset = panel->ranges[2 * row + 1], *const factors = panel->factors;
  const float *residual = panel->residual ? panel->residual + row * shape->output_stride : 0;
  const int is_whole = panel->outputs >= QS_INT_PANEL;
  float spare[QS_INT_PANEL], *const y = panel->y + row * shape->output_stride;
  for (int i = 0; i < QS_INT_PANEL; i += QS_FLOAT_LANES) {
    const qs_floats sum = qs_load_floats(sums + i) + qs_load_floats(factors + QS_INT_PANEL + i) * offset;
    qs_floats result = sum * qs_load_floats(factors + i) * step + qs_load_floats(factors + 2 * QS_INT_PANEL + i);
    if (residual && i < panel->outputs)
      result += is_whole ? qs_load_floats(residual + i) : qs_load_rest(residual + i, panel->outputs - i, 0.0f);
    qs_store_floats((is_whole ? y : spare) + i, qs_limit_floats(result, qs_same_floats(shape->low), qs_same_floats(shape->high)));
  }
  if (!is_whole) qs_copy_columns(y, 0, spare, 0, 1, 4 * panel->outputs);
}

QS_INLINE void qs_rounded_tile(const qs_rounded_panel *panel, int32_t first, int rows, int32_t *results) {
  const qs_patch_value *x[QS_INT_ROWS];
  uintptr_t ahead = qs_quarter_ahead(panel->weights, panel->depth * QS_INT_PANEL, first / QS_INT_ROWS);
  qs_int_sums sums[QS_INT_ROWS][QS_INT_VECTORS];
  QS_UNROLLED for (int i = 0; i < rows; i++) {
    x[i] = panel->x + (first + i) * panel->depth;
    QS_UNROLLED for (int v = 0; v < QS_INT_VECTORS; v++) sums[i][v] = qs_begin_sums(panel->first_sums + v * QS_INT_LANES);
  }
  qs_int_products(sums, x, 0, panel->depth, panel->weights, &ahead, rows, QS_INT_VECTORS);
  QS_UNROLLED for (int i = 0; i < rows; i++) {
    QS_UNROLLED for (int v = 0; v < QS_INT_VECTORS; v++) {
      const qs_ints ended = qs_end_sums(sums[i][v]);
      memcpy(results + i * QS_INT_PANEL + v * QS_INT_LANES, &ended, sizeof ended);
    }
  }
}

QS_KERNEL void qs_rounded_tiles(const qs_conv_shape *shape, const qs_rounded_panel *panel, int32_t count) {
  for (int32_t first = 0, rows; first < count; first += rows) {
    int32_t results[QS_INT_ROWS * QS_INT_PANEL];
#if QS_INT_ROWS > 1
    if (count - first >= QS_INT_ROWS)
      qs_rounded_tile(panel, first, rows = QS_INT_ROWS, results);
    else if (count - first >= 2)
      qs_rounded_tile(panel, first, rows = 2, results);
    else
#endif
      qs_rounded_tile(panel, first, rows = 1, results);
    QS_PLAIN_LOOP
    for (int32_t row = 0; row < rows; row++) {
      float sums[QS_INT_PANEL];
      for (int i = 0; i < QS_INT_PANEL; i++) sums[i] = (float)results[row * QS_INT_PANEL + i];
      qs_scale_sums(shape, panel, sums, first + row);
    }
  }
}

/* The row is padded to whole groups, whose further weights are zero. */
QS_KERNEL void qs_round_patch(const float *QS_RESTRICT x, int32_t depth, qs_patch_value *QS_RESTRICT row, float *found) {
  const qs_row_range range = qs_range_of_row(x, depth);
  const float factor = 1.0f / range.step, shift = QS_ROUNDER + (QS_INPUT_OFFSET - range.offset);
  int32_t k = 0;
  for (; k + 32 <= depth; k += 32)
    for (int i = 0; i < 32; i++) row[k + i] = (qs_patch_value)qs_bits(x[k + i] * factor + shift);
  QS_PLAIN_LOOP
  for (; k < depth || k % QS_GROUP; k++) row[k] = (qs_patch_value)(k < depth ? qs_bits(x[k] * factor + shift) : 0);
  if (range.step != range.step) memset(row, 0, (size_t)depth * sizeof *row); /* No sum may overflow. */
  found[0] = range.step, found[1] = range.offset;
}

/* Without `patch`, each pixel reads itself alone. */
QS_KERNEL void qs_tiled_dynamic(const qs_conv_shape *shape, const float *image, const int8_t *weights, const int32_t *first_sums,
                                const float *factors, const float *residual, float *y, float *patch, qs_patch_value *rows,
                                float *ranges) {
  const int32_t depth = (shape->depth + QS_GROUP - 1) / QS_GROUP * QS_GROUP;
  for (int32_t start = 0; start < shape->window.pixels; start += shape->block) {
    const int32_t count = qs_min(shape->block, shape->window.pixels - start);
    for (int32_t i = 0; i < count; i++) {
      if (patch) qs_gather(&shape->window, start + i, 1, image, sizeof(float), 0, patch);
      qs_round_patch(patch ? patch : image + (start + i) * shape->window.pixel_stride, shape->depth, rows + i * depth, ranges + 2 * i);
    }
    for (int32_t c = 0; c < shape->outputs; c += QS_INT_PANEL) {
      const int32_t at = start * shape->output_stride + c;
      const qs_rounded_panel panel = {rows,   ranges, depth, weights + c * depth, first_sums + c, factors + 3 * c, residual ? residual + at : 0,
                                      y + at, shape->outputs - c};
      qs_rounded_tiles(shape, &panel, count);
    }
  }
}
