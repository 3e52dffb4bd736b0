/* 3x3 convolutions by Winograd's F(2x2, 3x3), on the float tiles. The walk takes each square of 2x2 outputs for one
 * pixel, with 4x4 taps and a stride of 2. Each panel has 16 matrices of weights, one for each point of the transform. */
#pragma once
#include "tiled_float.h"

typedef struct {
  qs_walk walk;
  float low, high;
  int32_t height, width; /* Of the output. */
} qs_tiled_winograd_shape;

/* Gives [point][square][channel]. */
QS_KERNEL void qs_spread_squares(const qs_walk *walk, const qs_cursor *block, float *spread, ptrdiff_t step) {
  const ptrdiff_t channels = walk->window.channels, line = walk->line;
  for (int32_t i = 0; i < block->rows; i++) {
    const float *x = (const float *)block->x + block->places[i], *const end = x + channels;
    QS_PLAIN_LOOP
    for (; x < end; x += QS_FLOAT_LANES, spread += QS_FLOAT_LANES) {
      qs_floats t[4][4];
      QS_UNROLLED for (int k = 0; k < 4; k++) {
        const float *const from = x + k * channels;
        const qs_floats second = qs_load_floats(from + line), third = qs_load_floats(from + 2 * line);
        t[0][k] = qs_load_floats(from) - third, t[1][k] = second + third;
        t[2][k] = third - second, t[3][k] = second - qs_load_floats(from + 3 * line);
      }
      QS_UNROLLED for (int k = 0; k < 4; k++) {
        float *const to = spread + 4 * k * step;
        qs_store_floats(to, t[k][0] - t[k][2]);
        qs_store_floats(to + step, t[k][1] + t[k][2]);
        qs_store_floats(to + 2 * step, t[k][2] - t[k][1]);
        qs_store_floats(to + 3 * step, t[k][1] - t[k][3]);
      }
    }
  }
}

/* Takes one panel's sums, as [square][point][output]. */
QS_KERNEL void qs_gather_squares(const qs_tiled_winograd_shape *given, const qs_cursor *block, const float *sums, int32_t count,
                                 const float *residual, float *y) {
  const qs_tiled_winograd_shape shape = *given;
  const int32_t across = shape.walk.window.x.out_size, down = shape.walk.window.y.out_size;
  const ptrdiff_t outputs = shape.walk.outputs, line = shape.width * outputs;
  const qs_floats low = qs_same_floats(shape.low), high = qs_same_floats(shape.high);
  int32_t image = block->first / across / down, top = block->first / across % down * 2, left = block->first % across * 2;
  for (int32_t i = block->rows; i > 0; i--, sums += 16 * QS_FLOAT_PANEL) {
    const ptrdiff_t first = (image * shape.height + top) * line + left * outputs;
    const int is_wide = left + 1 < shape.width, is_tall = top + 1 < shape.height;
    QS_PLAIN_LOOP
    for (int32_t c = 0; c < count; c += QS_FLOAT_LANES) {
      qs_floats t[2][4];
      QS_UNROLLED for (int k = 0; k < 4; k++) {
        const float *const from = sums + k * QS_FLOAT_PANEL + c;
        const qs_floats second = qs_load_floats(from + 4 * QS_FLOAT_PANEL), third = qs_load_floats(from + 8 * QS_FLOAT_PANEL);
        t[0][k] = qs_load_floats(from) + second + third;
        t[1][k] = second - third - qs_load_floats(from + 12 * QS_FLOAT_PANEL);
      }
      QS_UNROLLED for (int k = 0; k < 4; k++) {
        const qs_floats *const row = t[k / 2];
        const qs_floats sum = k % 2 ? row[1] - row[2] - row[3] : row[0] + row[1] + row[2];
        const ptrdiff_t at = first + k / 2 * line + k % 2 * outputs + c;
        if ((k % 2 && !is_wide) || (k / 2 && !is_tall)) continue;
        qs_store_floats(y + at, qs_limit_floats(residual ? sum + qs_load_floats(residual + at) : sum, low, high));
      }
    }
    left += 2;
    if (left >= shape.width) left = 0, top += 2;
  }
}

/* Point 5 adds to all four outputs alike, so it carries the bias. `work` has room for a block's sums and its spread inputs. */
QS_KERNEL void qs_tiled_winograd(const qs_tiled_winograd_shape *shape, const float *image, const float *weights, const float *bias,
                                 const float *residual, float *y, int32_t *table, float *band, float *work) {
  const int32_t outputs = shape->walk.outputs, depth = shape->walk.window.channels, most = shape->walk.block;
  const int32_t step = most * depth + QS_FLOAT_PANEL; /* A power of two would put all the points in one set of the cache. */
  int32_t *const rows = table + shape->walk.runs + most;
  float *const spread = work + 16 * QS_FLOAT_PANEL * most;
  qs_cursor block;
  qs_begin_walk(&shape->walk, table, &block);
  for (int32_t i = 0; i < most; i++) rows[i] = i * depth;
  while (qs_next_float_block(&shape->walk, image, band, &block)) {
    qs_float_panel panel = {0, rows, rows, block.rows, 1, depth, 0, 0, 0, 0, 0, 16 * QS_FLOAT_PANEL, -QS_INFINITY, QS_INFINITY};
    const float *w = weights;
    qs_spread_squares(&shape->walk, &block, spread, step);
    for (int32_t c = 0; c < outputs; c += QS_FLOAT_PANEL) {
      const int32_t width = qs_min(outputs - c, QS_FLOAT_PANEL);
      for (int32_t point = 0; point < 16; point++, w += depth * width) {
        panel.x = spread + point * step, panel.weights = w, panel.y = work + point * QS_FLOAT_PANEL;
        panel.bias = point == 5 && bias ? bias + c : qs_no_bias();
        qs_panel_of_floats(&panel, width);
      }
      qs_gather_squares(shape, &block, work, width, residual ? residual + c : 0, y + c);
    }
  }
}
