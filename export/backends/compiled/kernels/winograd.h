/* 3x3 convolutions by Winograd's F(2x2, 3x3): 16 multiplications for four outputs, in place of 36.
 * Its only factors are halves, so whole numbers stay exact. It needs vectors, and channels in fours. */
#pragma once
#include "product.h"

typedef struct {
  qs_window window;
  float low, high;
  int32_t outputs, padded_outputs;
  int32_t tiles; /* Of 2x2 outputs, over the whole batch. */
  int32_t block; /* Tiles that are transformed together: a multiple of QS_ROWS. */
} qs_winograd_shape;

typedef struct {
  qs_vector a, b, c, d;
} qs_four;

QS_INLINE qs_four qs_spread_weights(qs_vector a, qs_vector b, qs_vector c) {
  const qs_four spread = {a, (a + c + b) * 0.5f, (a + c - b) * 0.5f, c};
  return spread;
}

QS_INLINE qs_four qs_spread_inputs(qs_vector a, qs_vector b, qs_vector c, qs_vector d) {
  const qs_four spread = {a - c, b + c, c - b, b - d};
  return spread;
}

QS_INLINE void qs_store_four(float *to, int32_t step, qs_four x) {
  qs_store(to, x.a);
  qs_store(to + step, x.b);
  qs_store(to + 2 * step, x.c);
  qs_store(to + 3 * step, x.d);
}

/* From panels of 9 taps to 16 matrices in panels. */
QS_KERNEL void qs_winograd_weights(const qs_winograd_shape *shape, const float *panels, float *matrices) {
  const int32_t tap = shape->window.channels * QS_PANEL, step = shape->window.channels * shape->padded_outputs;
  for (int32_t panel = 0; panel < shape->padded_outputs / QS_PANEL; panel++)
    for (int32_t i = 0; i < tap; i += QS_LANES) {
      const float *from = panels + panel * 9 * tap + i;
      float *to = matrices + panel * tap + i;
      qs_four x[3];
      for (int k = 0; k < 3; k++)
        x[k] = qs_spread_weights(qs_load(from + k * tap), qs_load(from + (3 + k) * tap), qs_load(from + (6 + k) * tap));
      qs_store_four(to, step, qs_spread_weights(x[0].a, x[1].a, x[2].a));
      qs_store_four(to + 4 * step, step, qs_spread_weights(x[0].b, x[1].b, x[2].b));
      qs_store_four(to + 8 * step, step, qs_spread_weights(x[0].c, x[1].c, x[2].c));
      qs_store_four(to + 12 * step, step, qs_spread_weights(x[0].d, x[1].d, x[2].d));
    }
}

typedef struct {
  int32_t image, y, x;
} qs_corner;

QS_INLINE qs_corner qs_corner_of(const qs_window *window, int32_t tile) {
  const int32_t across = (window->x.out_size + 1) / 2, down = (window->y.out_size + 1) / 2;
  const qs_corner corner = {tile / across / down, tile / across % down * 2, tile % across * 2};
  return corner;
}

/* One tile's inputs, as [16][vector of channels][4 tiles][lane]: a product then needs one pointer. */
QS_KERNEL void qs_winograd_in(const qs_window *window, int32_t tile, const float *image, const float *zeros, float *to,
                              int32_t step) {
  const qs_corner corner = qs_corner_of(window, tile);
  const int32_t channels = window->channels;
  const float *from[16];
  for (int i = 0; i < 16; i++) {
    const int32_t y = corner.y + i / 4 - window->y.padding, x = corner.x + i % 4 - window->x.padding;
    const int inside = y >= 0 && y < window->y.size && x >= 0 && x < window->x.size;
    from[i] = inside ? image + ((corner.image * window->y.size + y) * window->x.size + x) * channels : zeros;
  }
  for (int32_t c = 0; c < channels; c += QS_LANES, to += 4 * QS_LANES) {
    qs_four x[4];
    for (int k = 0; k < 4; k++)
      x[k] = qs_spread_inputs(qs_load(from[k] + c), qs_load(from[4 + k] + c), qs_load(from[8 + k] + c),
                              qs_load(from[12 + k] + c));
    qs_store_four(to, step, qs_spread_inputs(x[0].a, x[1].a, x[2].a, x[3].a));
    qs_store_four(to + 4 * step, step, qs_spread_inputs(x[0].b, x[1].b, x[2].b, x[3].b));
    qs_store_four(to + 8 * step, step, qs_spread_inputs(x[0].c, x[1].c, x[2].c, x[3].c));
    qs_store_four(to + 12 * step, step, qs_spread_inputs(x[0].d, x[1].d, x[2].d, x[3].d));
  }
}

/* One of the 16 products. Its sums go to [panel][tile][16][output within the panel]. */
QS_KERNEL void qs_winograd_product(const float *inputs, int32_t tiles, int32_t depth, const float *weights,
                                   int32_t outputs, float *sums) {
  for (int32_t column = 0; column < outputs; column += QS_PANEL, weights += QS_PANEL * depth) {
    const float *x = inputs;
    for (int32_t tile = 0; tile < tiles; tile += QS_ROWS, sums += 64 * QS_PANEL) {
      const float *w = weights;
      qs_tile sum = qs_empty_tile();
      for (int32_t k = 0; k < depth; k += 4, x += 16, w += 4 * QS_PANEL) {
        sum = qs_tile_step(sum, x, 4, 0, qs_weights_at(w, 0, QS_FLOATS));
        sum = qs_tile_step(sum, x, 4, 1, qs_weights_at(w, QS_PANEL, QS_FLOATS));
        sum = qs_tile_step(sum, x, 4, 2, qs_weights_at(w, 2 * QS_PANEL, QS_FLOATS));
        sum = qs_tile_step(sum, x, 4, 3, qs_weights_at(w, 3 * QS_PANEL, QS_FLOATS));
      }
      qs_store_pair(sums, sum.a);
      qs_store_pair(sums + 16 * QS_PANEL, sum.b);
      qs_store_pair(sums + 32 * QS_PANEL, sum.c);
      qs_store_pair(sums + 48 * QS_PANEL, sum.d);
    }
  }
}

QS_KERNEL void qs_winograd_out(const qs_winograd_shape *shape, int32_t tile, const float *sums, int32_t panel_step,
                               const float *bias, const float *residual, float *y) {
  const qs_window *window = &shape->window;
  const qs_corner corner = qs_corner_of(window, tile);
  const int32_t outputs = shape->outputs, line = window->x.out_size * outputs;
  const int32_t first = (corner.image * window->y.out_size + corner.y) * line + corner.x * outputs;
  const int wide = corner.x + 1 < window->x.out_size, tall = corner.y + 1 < window->y.out_size;
  const qs_vector low = qs_splat(shape->low), high = qs_splat(shape->high);
  for (int32_t c = 0; c < outputs; c += QS_LANES) {
    const float *from = sums + (c >> 3) * panel_step + c - qs_first_output(c >> 3, outputs);
    const qs_vector offset = bias ? qs_load(bias + c) : qs_splat(0.0f);
    qs_vector top[4], bottom[4], out[4];
    for (int k = 0; k < 4; k++) {
      const qs_vector second = qs_load(from + (4 + k) * QS_PANEL), third = qs_load(from + (8 + k) * QS_PANEL);
      top[k] = qs_load(from + k * QS_PANEL) + second + third;
      bottom[k] = second - third - qs_load(from + (12 + k) * QS_PANEL);
    }
    out[0] = top[0] + top[1] + top[2];
    out[1] = top[1] - top[2] - top[3];
    out[2] = bottom[0] + bottom[1] + bottom[2];
    out[3] = bottom[1] - bottom[2] - bottom[3];
#pragma GCC unroll 4
    for (int k = 0; k < 4; k++) {
      const int32_t at = first + k / 2 * line + k % 2 * outputs + c;
      if ((k % 2 && !wide) || (k / 2 && !tall)) continue;
      qs_store(y + at, qs_limit(residual ? out[k] + offset + qs_load(residual + at) : out[k] + offset, low, high));
    }
  }
}

/* `work` holds a row of zeros, then a block's inputs, then its sums. */
QS_KERNEL void qs_winograd(const qs_winograd_shape *shape, const float *image, const float *matrices, const float *bias,
                           const float *residual, float *y, float *work) {
  const int32_t depth = shape->window.channels, outputs = shape->padded_outputs;
  float *inputs = work + depth, *sums = inputs + 16 * shape->block * depth;
  for (int32_t c = 0; c < depth; c += QS_LANES) qs_store(work + c, qs_splat(0.0f));
  for (int32_t start = 0; start < shape->tiles; start += shape->block) {
    const int32_t count = qs_min(shape->block, shape->tiles - start), padded = (count + QS_ROWS - 1) & -QS_ROWS;
    /* Spare rows repeat the last tile, since leftovers in memory could be slow subnormals. */
    for (int32_t t = 0; t < padded; t++)
      qs_winograd_in(&shape->window, start + qs_min(t, count - 1), image, work, inputs + (t & ~3) * depth + (t & 3) * 4,
                     padded * depth);
    for (int32_t i = 0; i < 16; i++)
      qs_winograd_product(inputs + i * padded * depth, padded, depth, matrices + i * depth * outputs, outputs,
                          sums + i * QS_PANEL);
    for (int32_t t = 0; t < count; t++)
      qs_winograd_out(shape, start + t, sums + t * 16 * QS_PANEL, padded * 16 * QS_PANEL, bias, residual, y);
  }
}
