/* 3x3 convolutions by Winograd's method, on the float tiles. The inputs of a square of outputs are spread to points,
 * at each of which one matrix product takes the place of nine. The sums are then gathered to the square. */
#pragma once
#include "tiled_float.h"

/* Along each axis: F(2, 3) with 4 points; F(4, 3) with 6; and two outputs at a stride of 2 with 5, where the even
 * inputs take F(2, 2) and the odd ones share the middle tap. A square reads as many inputs as it has points. */
typedef enum { QS_TWO_OUTPUTS = 4, QS_STRIDED_OUTPUTS = 5, QS_FOUR_OUTPUTS = 6 } qs_points;
#define QS_MOST_POINTS 6
#define QS_NEAR 0.625f /* F(4, 3) is taken at 0, infinity and these with both signs, where it rounds least. */
#define QS_FAR 1.5f

typedef struct {
  qs_window window;
  float low, high;
  int32_t outputs;
  int32_t squares, block; /* Over the whole batch, and those that meet the weights together. */
} qs_winograd_shape;

QS_INLINE int qs_side(qs_points points) { return points == QS_FOUR_OUTPUTS ? 4 : 2; }

/* The points along an axis whose weights differ. */
QS_INLINE int qs_distinct(qs_points points) { return points == QS_FOUR_OUTPUTS ? 6 : 4; }

QS_INLINE qs_floats qs_add_times(qs_floats sum, qs_floats x, float factor) { return qs_add_product(sum, x, qs_same_floats(factor)); }

QS_INLINE void qs_spread_line(const qs_floats *x, qs_floats *to, qs_points points) {
  if (points == QS_TWO_OUTPUTS) {
    to[0] = x[0] - x[2], to[1] = x[1] + x[2], to[2] = x[2] - x[1], to[3] = x[1] - x[3];
  } else if (points == QS_STRIDED_OUTPUTS) {
    to[0] = x[0] - x[2], to[1] = x[2], to[2] = x[4] - x[2], to[3] = x[1], to[4] = x[3];
  } else {
    const float near2 = QS_NEAR * QS_NEAR, far2 = QS_FAR * QS_FAR;
    const qs_floats near_even = qs_add_times(x[4], x[2], -far2), near_odd = qs_add_times(x[3], x[1], -far2);
    const qs_floats far_even = qs_add_times(x[4], x[2], -near2), far_odd = qs_add_times(x[3], x[1], -near2);
    to[0] = qs_add_times(qs_add_times(x[4], x[2], -near2 - far2), x[0], near2 * far2);
    to[1] = qs_add_times(near_even, near_odd, QS_NEAR), to[2] = qs_add_times(near_even, near_odd, -QS_NEAR);
    to[3] = qs_add_times(far_even, far_odd, QS_FAR), to[4] = qs_add_times(far_even, far_odd, -QS_FAR);
    to[5] = qs_add_times(qs_add_times(x[5], x[3], -near2 - far2), x[1], near2 * far2);
  }
}

QS_INLINE void qs_gather_line(const qs_floats *x, qs_floats *to, qs_points points) {
  if (points == QS_TWO_OUTPUTS) {
    to[0] = x[0] + x[1] + x[2], to[1] = x[1] - x[2] - x[3];
  } else if (points == QS_STRIDED_OUTPUTS) {
    to[0] = x[0] + x[1] + x[3], to[1] = x[1] + x[2] + x[4];
  } else {
    const qs_floats near_even = x[1] + x[2], near_odd = x[1] - x[2], far_even = x[3] + x[4], far_odd = x[3] - x[4];
    to[0] = x[0] + near_even + far_even;
    to[1] = qs_add_times(near_odd * qs_same_floats(QS_NEAR), far_odd, QS_FAR);
    to[2] = qs_add_times(near_even * qs_same_floats(QS_NEAR * QS_NEAR), far_even, QS_FAR * QS_FAR);
    to[3] = qs_add_times(qs_add_times(x[5], near_odd, QS_NEAR * QS_NEAR * QS_NEAR), far_odd, QS_FAR * QS_FAR * QS_FAR);
  }
}

/* Turns panels of 3x3 taps into panels of points. `factors` is the method's matrix G, with `distinct` rows. */
QS_KERNEL void qs_spread_weights(const float *panels, int32_t outputs, int32_t depth, const float *factors, int32_t distinct,
                                 float *spread) {
  for (int32_t c = 0; c < outputs; c += QS_FLOAT_PANEL) {
    const ptrdiff_t size = depth * qs_min(outputs - c, QS_FLOAT_PANEL);
    for (const float *down = factors; down != factors + 3 * distinct; down += 3, spread += distinct * size)
      for (ptrdiff_t i = 0; i < size; i += QS_FLOAT_LANES) {
        const float *const from = panels + 9 * c * depth + i;
        qs_floats line[3];
        QS_UNROLLED for (int x = 0; x < 3; x++) {
          line[x] = qs_same_floats(0.0f);
          QS_UNROLLED for (int y = 0; y < 3; y++) line[x] = qs_add_times(line[x], qs_load_floats(from + (3 * y + x) * size), down[y]);
        }
        QS_PLAIN_LOOP
        for (int32_t point = 0; point < distinct; point++) {
          qs_floats sum = qs_same_floats(0.0f);
          QS_UNROLLED for (int x = 0; x < 3; x++) sum = qs_add_times(sum, line[x], factors[3 * point + x]);
          qs_store_floats(spread + point * size + i, sum);
        }
      }
  }
}

/* A square's first output. */
typedef struct {
  int32_t image, y, x;
} qs_corner;

QS_INLINE qs_corner qs_next_corner(const qs_window *window, qs_corner corner, qs_points points) {
  corner.x += qs_side(points);
  if (corner.x >= window->x.out_size) corner.x = 0, corner.y += qs_side(points);
  if (corner.y >= window->y.out_size) corner.y = 0, corner.image++;
  return corner;
}

/* Copies the inputs of a square at the image's edge, with their padding. */
QS_KERNEL void qs_pad_square(const qs_window *given, const float *image, int32_t top, int32_t left, int32_t side, float *patch) {
  const ptrdiff_t channels = given->channels, height = given->y.size, width = given->x.size;
  for (ptrdiff_t y = top; y < top + side; y++)
    for (ptrdiff_t x = left; x < left + side; x++) {
      const int is_inside = (size_t)y < (size_t)height && (size_t)x < (size_t)width;
      QS_PLAIN_LOOP
      for (ptrdiff_t at = (y * width + x) * channels, end = at + channels; at < end; at += QS_FLOAT_LANES, patch += QS_FLOAT_LANES)
        qs_store_floats(patch, is_inside ? qs_load_floats(image + at) : qs_same_floats(0.0f));
    }
}

/* Gives [point][square][channel], with `step` between the points. */
QS_INLINE void qs_spread_squares(const qs_window *window, const float *images, qs_corner corner, int32_t count, float *patch,
                                 float *spread, ptrdiff_t step, qs_points points) {
  const int n = (int)points, stride = points == QS_STRIDED_OUTPUTS ? 2 : 1;
  const ptrdiff_t channels = window->channels;
  for (; count > 0; count--, corner = qs_next_corner(window, corner, points)) {
    const int32_t top = corner.y * stride - window->y.padding, left = corner.x * stride - window->x.padding;
    ptrdiff_t line = window->x.size * channels;
    const float *x = images + corner.image * window->y.size * line;
    if (top >= 0 && left >= 0 && top + n <= window->y.size && left + n <= window->x.size) {
      x += top * line + left * channels;
    } else {
      qs_pad_square(window, x, top, left, n, patch);
      x = patch, line = n * channels;
    }
    QS_PLAIN_LOOP
    for (const float *const end = x + channels; x < end; x += QS_FLOAT_LANES, spread += QS_FLOAT_LANES) {
      qs_floats columns[QS_MOST_POINTS][QS_MOST_POINTS], given[QS_MOST_POINTS], found[QS_MOST_POINTS];
      const float *from = x;
      float *to = spread;
      QS_UNROLLED for (int k = 0; k < n; k++) {
        QS_UNROLLED for (int i = 0; i < n; i++) given[i] = qs_load_floats(from + i * line);
        qs_spread_line(given, columns[k], points);
        if (k + 1 < n) from += channels;
        QS_PIN(from);
      }
      QS_UNROLLED for (int i = 0; i < n; i++) {
        QS_UNROLLED for (int k = 0; k < n; k++) given[k] = columns[k][i];
        qs_spread_line(given, found, points);
        QS_UNROLLED for (int k = 0; k < n; k++) {
          qs_store_floats(to, found[k]);
          to += step;
          QS_PIN(to);
        }
      }
    }
  }
}

/* Takes the sums of one panel of `width` outputs, as [square][point][output]. Returns the corner that follows. */
QS_INLINE qs_corner qs_gather_squares(const qs_winograd_shape *shape, const float *sums, qs_corner corner, int32_t count,
                                      int32_t width, const float *bias, const float *residual, float *y, qs_points points) {
  const int n = (int)points, side = qs_side(points);
  const qs_window *window = &shape->window;
  const ptrdiff_t outputs = shape->outputs, line = window->x.out_size * outputs;
  const qs_floats low = qs_same_floats(shape->low), high = qs_same_floats(shape->high);
  for (; count > 0; count--, sums += n * n * QS_FLOAT_PANEL, corner = qs_next_corner(window, corner, points)) {
    const ptrdiff_t first = (corner.image * window->y.out_size + corner.y) * line + corner.x * outputs;
    const int32_t lines = window->y.out_size - corner.y, pixels = window->x.out_size - corner.x;
    QS_PLAIN_LOOP
    for (int32_t c = 0; c < width; c += QS_FLOAT_LANES) {
      qs_floats columns[QS_MOST_POINTS][QS_MOST_POINTS], given[QS_MOST_POINTS], found[QS_MOST_POINTS];
      QS_UNROLLED for (int k = 0; k < n; k++) {
        QS_UNROLLED for (int i = 0; i < n; i++) given[i] = qs_load_floats(sums + c + (i * n + k) * QS_FLOAT_PANEL);
        qs_gather_line(given, columns[k], points);
      }
      const qs_floats offset = qs_load_floats(bias + c);
      QS_UNROLLED for (int i = 0; i < side; i++) {
        if (i && i == lines) break;
        QS_UNROLLED for (int k = 0; k < n; k++) given[k] = columns[k][i];
        qs_gather_line(given, found, points);
        QS_UNROLLED for (int k = 0; k < side; k++) {
          if (k && k == pixels) break;
          const ptrdiff_t at = first + i * line + k * outputs + c;
          const qs_floats sum = found[k] + offset;
          qs_store_floats(y + at, qs_limit_floats(residual ? sum + qs_load_floats(residual + at) : sum, low, high));
        }
      }
    }
  }
  return corner;
}

/* Multiplies a block's spread inputs by one panel, and returns the weights that follow. */
QS_KERNEL const float *qs_multiply_points(qs_float_panel panel, const float *weights, int32_t width, ptrdiff_t step, qs_points points) {
  const int32_t n = (int32_t)points, distinct = qs_distinct(points), size = panel.run * width;
  for (int32_t i = 0; i < n; i++)
    for (int32_t k = 0; k < n; k++, panel.x += step, panel.y += QS_FLOAT_PANEL) {
      panel.weights = weights + (qs_min(i, distinct - 1) * distinct + qs_min(k, distinct - 1)) * size;
      qs_panel_of_floats(&panel, width);
    }
  return weights + distinct * distinct * size;
}

/* `rows` has room for a block. `work` has room, at each point, for a block's sums and inputs and one more of each. */
QS_INLINE void qs_winograd(const qs_winograd_shape *given, const float *image, const float *weights, const float *bias,
                           const float *residual, float *y, int32_t *rows, float *work, qs_points points) {
  const qs_winograd_shape shape = *given; /* A copy, which no store can be thought to change. */
  const int32_t all = (int32_t)points * (int32_t)points, depth = shape.window.channels;
  const ptrdiff_t step = shape.block * depth + QS_FLOAT_PANEL; /* A power of two would put all points in one set of the cache. */
  float *const sums = work, *const patch = sums + all * QS_FLOAT_PANEL * shape.block, *const spread = patch + all * depth;
  qs_corner corner = {0, 0, 0}, next = corner;
  for (int32_t i = 0; i < shape.block; i++) rows[i] = i * depth;
  for (int32_t left = shape.squares; left > 0; left -= shape.block, corner = next) {
    const int32_t count = qs_min(left, shape.block);
    const qs_float_panel panel = {spread, rows, rows, count, 1, depth, 0, 0, qs_no_bias(), 0, sums, all * QS_FLOAT_PANEL, -QS_INFINITY, QS_INFINITY};
    const float *w = weights;
    qs_spread_squares(&shape.window, image, corner, count, patch, spread, step, points);
    for (int32_t c = 0; c < shape.outputs; c += QS_FLOAT_PANEL) {
      const int32_t width = qs_min(shape.outputs - c, QS_FLOAT_PANEL);
      w = qs_multiply_points(panel, w, width, step, points);
      next = qs_gather_squares(&shape, sums, corner, count, width, bias ? bias + c : qs_no_bias(), residual ? residual + c : 0, y + c, points);
    }
  }
}

#define QS_WINOGRAD(name, points)                                                                                      \
  QS_KERNEL void name(const qs_winograd_shape *shape, const float *image, const float *weights, const float *bias,     \
                      const float *residual, float *y, int32_t *rows, float *work) {                                   \
    qs_winograd(shape, image, weights, bias, residual, y, rows, work, points);                                         \
  }
QS_WINOGRAD(qs_winograd_2x2, QS_TWO_OUTPUTS)
QS_WINOGRAD(qs_winograd_4x4, QS_FOUR_OUTPUTS)
QS_WINOGRAD(qs_winograd_strided, QS_STRIDED_OUTPUTS)
