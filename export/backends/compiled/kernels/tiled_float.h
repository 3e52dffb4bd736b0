/* Tiled convolutions and matrix products in float. A panel's weights lie as [input][output]. */
#pragma once
#include "floats.h"
#include "product.h"
#include "tiled.h"

#ifndef QS_HAS_FOUR_INPUTS /* Four inputs of a row, for an instruction set that multiplies by a lane. */
typedef const float *qs_four_inputs;

QS_INLINE qs_four_inputs qs_load_four_inputs(const float *from) { return from; }

QS_INLINE qs_floats qs_input_of(qs_four_inputs four, int index) { return qs_same_floats(four[index]); }
#endif

#define QS_FLOAT_VECTORS (QS_FLOAT_PANEL / QS_FLOAT_LANES)
#define QS_HALF_PANEL (QS_FLOAT_PANEL / 2)

typedef struct {
  qs_walk walk;
  float low, high;
} qs_tiled_float_shape;

/* A block of rows and one panel. `scales`, `bias` and `residual` may be null. */
typedef struct {
  const float *x;
  const int32_t *places, *starts;
  int32_t rows, runs, run;
  const void *weights;
  const float *scales, *bias, *residual;
  float *y;
  int32_t step;
  float low, high;
} qs_float_panel;

QS_INLINE qs_floats qs_float_weights(const void *weights, int32_t at, qs_storage storage) {
  if (storage == QS_FLOATS) return qs_load_floats((const float *)weights + at);
  if (storage == QS_HALVES) return qs_floats_of_halves((const uint16_t *)weights + at);
  return qs_floats_of_bytes((const int8_t *)weights + at);
}

QS_INLINE void qs_float_tile(const qs_float_panel *panel, int32_t row, int rows, int vectors, qs_storage storage) {
  const int width = vectors * QS_FLOAT_LANES;
  const int ways = rows == 1 && QS_FLOAT_ROWS >= 4 ? 4 : 1; /* A lone row has several sums, so that none is waited for. */
  const int32_t *start = panel->starts, *const last_start = start + panel->runs;
  const void *weights = panel->weights;
  uintptr_t ahead = qs_quarter_ahead(weights, panel->runs * panel->run * width * qs_weight_bytes(storage), row / QS_FLOAT_ROWS);
  const float *x[QS_FLOAT_ROWS];
  qs_floats sums[QS_FLOAT_ROWS][QS_FLOAT_VECTORS], w[QS_FLOAT_VECTORS];
  QS_UNROLLED for (int i = 0; i < rows; i++) x[i] = panel->x + panel->places[row + i];
  QS_UNROLLED for (int v = 0; v < vectors; v++) {
    QS_UNROLLED for (int i = 0; i < rows * ways; i++) {
      sums[i][v] = qs_same_floats(0.0f);
      if (i < rows && storage != QS_BYTES) sums[i][v] = qs_load_floats(panel->bias + v * QS_FLOAT_LANES);
    }
  }
  QS_PLAIN_LOOP
  do {
    ptrdiff_t k = *start;
    const ptrdiff_t end = k + panel->run;
    QS_PLAIN_LOOP
    for (const ptrdiff_t last = end - 4; k <= last; k += 4, weights = qs_skip_weights(weights, 4 * width, storage)) {
      qs_four_inputs four[QS_FLOAT_ROWS];
      if (rows == QS_FLOAT_ROWS) ahead = qs_fetch_ahead(ahead, 4 * width * qs_weight_bytes(storage));
      QS_UNROLLED for (int i = 0; i < rows; i++) four[i] = qs_load_four_inputs(x[i] + k);
      QS_UNROLLED for (int j = 0; j < 4; j++) {
        QS_UNROLLED for (int v = 0; v < vectors; v++) w[v] = qs_float_weights(weights, j * width + v * QS_FLOAT_LANES, storage);
        QS_UNROLLED for (int i = 0; i < rows; i++) {
          const qs_floats input = qs_input_of(four[i], j);
          QS_UNROLLED for (int v = 0; v < vectors; v++) sums[i + j % ways][v] = qs_add_product(sums[i + j % ways][v], input, w[v]);
        }
      }
    }
    QS_PLAIN_LOOP
    for (; k < end; k++, weights = qs_skip_weights(weights, width, storage)) {
      QS_UNROLLED for (int v = 0; v < vectors; v++) w[v] = qs_float_weights(weights, v * QS_FLOAT_LANES, storage);
      QS_UNROLLED for (int i = 0; i < rows; i++) {
        const qs_floats input = qs_same_floats(x[i][k]);
        QS_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = qs_add_product(sums[i][v], input, w[v]);
      }
    }
  } while (++start != last_start);
  const ptrdiff_t step = panel->step;
  QS_UNROLLED for (int v = 0; v < vectors; v++) {
    QS_UNROLLED for (int i = 1; i < ways; i++) sums[0][v] += sums[i][v];
    if (storage != QS_BYTES) continue;
    const qs_floats bias = qs_load_floats(panel->bias + v * QS_FLOAT_LANES);
    const qs_floats scale = qs_load_floats(panel->scales + v * QS_FLOAT_LANES);
    QS_UNROLLED for (int i = 0; i < rows; i++) sums[i][v] = qs_add_product(bias, sums[i][v], scale);
  }
  if (panel->residual) {
    const float *residual = panel->residual + row * step;
    QS_UNROLLED for (int i = 0; i < rows; i++, residual += step) {
      QS_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] += qs_load_floats(residual + v * QS_FLOAT_LANES);
    }
  }
  if (panel->low > -QS_INFINITY) {
    const qs_floats low = qs_same_floats(panel->low), high = qs_same_floats(panel->high);
    QS_UNROLLED for (int i = 0; i < rows; i++) {
      QS_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = qs_limit_floats(sums[i][v], low, high);
    }
  }
  float *y = panel->y + row * step;
  QS_UNROLLED for (int i = 0; i < rows; i++, y += step) {
    QS_UNROLLED for (int v = 0; v < vectors; v++) qs_store_floats(y + v * QS_FLOAT_LANES, sums[i][v]);
  }
}

QS_INLINE void qs_float_tiles(const qs_float_panel *panel, int vectors, qs_storage storage) {
  int32_t row = 0;
  for (; row + QS_FLOAT_ROWS <= panel->rows; row += QS_FLOAT_ROWS) qs_float_tile(panel, row, QS_FLOAT_ROWS, vectors, storage);
#if QS_FLOAT_ROWS > 4
  if (row + 4 <= panel->rows) qs_float_tile(panel, row, 4, vectors, storage), row += 4;
#endif
  for (; row < panel->rows; row++) qs_float_tile(panel, row, 1, vectors, storage);
}

QS_INLINE void qs_float_tiles_of_width(const qs_float_panel *panel, int32_t width, qs_storage storage) {
  if (width == QS_FLOAT_PANEL)
    qs_float_tiles(panel, QS_FLOAT_VECTORS, storage);
  else
    qs_float_tiles(panel, QS_FLOAT_VECTORS / 2, storage);
}

QS_KERNEL void qs_panel_of_floats(const qs_float_panel *panel, int32_t width) { qs_float_tiles_of_width(panel, width, QS_FLOATS); }

QS_KERNEL void qs_panel_of_halves(const qs_float_panel *panel, int32_t width) { qs_float_tiles_of_width(panel, width, QS_HALVES); }

QS_KERNEL void qs_panel_of_bytes(const qs_float_panel *panel, int32_t width) { qs_float_tiles_of_width(panel, width, QS_BYTES); }

QS_KERNEL int qs_next_float_block(const qs_walk *walk, const float *image, float *band, qs_cursor *block) {
  const qs_widths widths = {sizeof(float), sizeof(float)};
  return qs_next_block(walk, image, 0, widths, band, block);
}

QS_INLINE const float *qs_no_bias(void) {
  static const float zeros[QS_FLOAT_PANEL] = {0};
  return zeros;
}

/* Each group has panels of its own, and the walk counts the outputs of one. */
QS_INLINE void qs_tiled_conv(const qs_tiled_float_shape *shape, const float *image, const void *weights, const float *scales,
                             const float *bias, const float *residual, float *y, int32_t *table, float *band, float *spare,
                             int32_t groups, qs_storage storage) {
  const qs_walk *walk = &shape->walk;
  const int32_t outputs = walk->outputs, depth = walk->runs * walk->run, step = groups * outputs;
  const int32_t padded = (outputs + QS_HALF_PANEL - 1) / QS_HALF_PANEL * QS_HALF_PANEL;
  qs_cursor block;
  qs_begin_walk(walk, table, &block);
  while (qs_next_float_block(walk, image, band, &block))
    for (int32_t group = 0; group < groups; group++)
      for (int32_t c = 0; c < outputs; c += QS_FLOAT_PANEL) {
        const int32_t at = block.first * step + group * outputs + c, first = group * padded + c;
        const int32_t width = qs_panel_width(outputs - c, QS_FLOAT_PANEL, QS_HALF_PANEL);
        const int is_whole = c + width <= outputs;
        qs_float_panel panel = {(const float *)block.x + group * walk->run, block.places, block.starts, block.rows, walk->runs, walk->run,
                                qs_skip_weights(weights, first * depth, storage), scales ? scales + first : 0,
                                bias ? bias + first : qs_no_bias(), residual ? residual + at : 0, y + at, step, shape->low, shape->high};
        if (!is_whole) {
          if (residual) qs_copy_columns(spare, 4 * width, residual + at, 4 * step, block.rows, 4 * (outputs - c));
          panel.residual = residual ? spare : 0, panel.y = spare, panel.step = width;
        }
        (storage == QS_FLOATS ? qs_panel_of_floats : storage == QS_HALVES ? qs_panel_of_halves : qs_panel_of_bytes)(&panel, width);
        if (!is_whole) qs_copy_columns(y + at, 4 * step, spare, 4 * width, block.rows, 4 * (outputs - c));
      }
}

QS_KERNEL void qs_tiled_float32(const qs_tiled_float_shape *shape, const float *image, const float *weights, const float *bias,
                                const float *residual, float *y, int32_t *table, float *band, float *spare) {
  qs_tiled_conv(shape, image, weights, 0, bias, residual, y, table, band, spare, 1, QS_FLOATS);
}

QS_KERNEL void qs_tiled_grouped_float32(const qs_tiled_float_shape *shape, const float *image, const float *weights,
                                        const float *bias, const float *residual, float *y, int32_t *table, float *band,
                                        float *spare) {
  qs_tiled_conv(shape, image, weights, 0, bias, residual, y, table, band, spare, shape->walk.window.channels / shape->walk.run, QS_FLOATS);
}

QS_KERNEL void qs_tiled_float16(const qs_tiled_float_shape *shape, const float *image, const uint16_t *weights,
                                const float *bias, const float *residual, float *y, int32_t *table, float *band, float *spare) {
  qs_tiled_conv(shape, image, weights, 0, bias, residual, y, table, band, spare, 1, QS_HALVES);
}

QS_KERNEL void qs_tiled_scaled(const qs_tiled_float_shape *shape, const float *image, const int8_t *weights, const float *scales,
                               const float *bias, const float *residual, float *y, int32_t *table, float *band, float *spare) {
  qs_tiled_conv(shape, image, weights, scales, bias, residual, y, table, band, spare, 1, QS_BYTES);
}

/* Lays out in panels a matrix that another layer has computed. */
QS_KERNEL void qs_tiled_pack(const float *matrix, int32_t outputs, int32_t depth, int32_t output_stride, int32_t depth_stride,
                             float *panels) {
  for (int32_t c = 0; c < outputs; c += QS_FLOAT_PANEL) {
    const int32_t width = qs_panel_width(outputs - c, QS_FLOAT_PANEL, QS_HALF_PANEL), count = qs_min(outputs - c, width);
    float *const panel = panels + c * depth;
    if (count < width) memset(panel, 0, (size_t)(width * depth) * sizeof(float));
    if (output_stride == 1)
      qs_copy_columns(panel, 4 * width, matrix + c, 4 * depth_stride, depth, 4 * count);
    else
      for (int32_t i = 0; i < count; i++) {
        const float *from = matrix + (c + i) * output_stride;
        QS_PLAIN_LOOP
        for (float *to = panel + i, *const end = to + (depth - 1) * width; to <= end; to += width, from += depth_stride) *to = *from;
      }
  }
}
