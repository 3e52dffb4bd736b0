/* Convolutions and linear layers in float whose weights stay as they are stored, with a row for each output.
 * They serve int4, and a head that shares its weights with a table. Two rows at a time are widened. */
#pragma once
#include "primitives.h"

typedef struct {
  int32_t bits;  /* Of a weight: float32, float16, int8 or int4. */
  int32_t block; /* So many weights in int4 share a scale, if they have scales by block. */
} qs_row_format;

QS_INLINE const float *qs_widened_row(const qs_row_format *format, const void *weights, const uint16_t *blocks,
                                      int32_t first, int32_t depth, float *to) {
  int32_t k = 0;
  if (format->bits == 32) return (const float *)weights + first;
  if (format->bits == 16) {
    const uint16_t *from = (const uint16_t *)weights + first;
    for (; k + QS_LANES <= depth; k += QS_LANES) qs_store(to + k, qs_load_halves(from + k));
    for (; k < depth; k++) to[k] = qs_from_finite_half(from[k]);
  } else if (format->bits == 8) {
    const int8_t *from = (const int8_t *)weights + first;
    for (; k + QS_LANES <= depth; k += QS_LANES) qs_store(to + k, qs_load_bytes(from + k));
    for (; k < depth; k++) to[k] = (float)from[k];
  } else {
    const uint8_t *from = (const uint8_t *)weights + first / 2;
    for (int32_t block = first / format->block; k < depth; block++) {
      const float scale = blocks ? qs_from_finite_half(blocks[block]) : 1.0f;
      for (const int32_t end = k + format->block; k < end; k += 2, from++)
        to[k] = (float)qs_nibble(from, 0) * scale, to[k + 1] = (float)qs_nibble(from, 1) * scale;
    }
  }
  return to;
}

/* The sums of one pixel for two outputs, each spread over the lanes. */
typedef struct {
  qs_vector first, second;
} qs_two_sums;

QS_INLINE qs_two_sums qs_add_products(qs_two_sums sums, const float *x, qs_vector first, qs_vector second) {
  const qs_vector inputs = qs_load(x);
  sums.first = qs_pinned(qs_multiply_add(inputs, first, sums.first));
  sums.second = qs_pinned(qs_multiply_add(inputs, second, sums.second));
  return sums;
}

/* `scales`, `bias` and `residual` may be null. */
typedef struct {
  const float *rows[2], *scales, *bias, *residual;
  float *y;
  int32_t outputs;
} qs_two_rows;

/* Adds up the lanes and the products that fill no vector, and stores one pixel's outputs. */
QS_INLINE void qs_finish_two(const qs_conv_shape *shape, const qs_two_rows *w, qs_two_sums sums, const float *x, int32_t at) {
  float lanes[2][QS_LANES];
  qs_store(lanes[0], sums.first), qs_store(lanes[1], sums.second);
  for (int32_t i = 0; i < w->outputs; i++) {
    float sum = 0.0f;
    for (int lane = 0; lane < QS_LANES; lane++) sum += lanes[i][lane];
    QS_PLAIN_LOOP
    for (int32_t k = shape->depth - shape->depth % QS_LANES; k < shape->depth; k++) sum += x[k] * w->rows[i][k];
    sum = (w->scales ? sum * w->scales[i] : sum) + (w->bias ? w->bias[i] : 0.0f);
    w->y[at + i] = qs_clampf(w->residual ? sum + w->residual[at + i] : sum, shape->low, shape->high);
  }
}

QS_KERNEL void qs_times_two_rows(const qs_conv_shape *shape, const qs_two_rows *w, const float *x, int32_t count, int32_t stride) {
  const qs_two_sums zero = {qs_splat(0.0f), qs_splat(0.0f)};
  const int32_t whole = shape->depth - shape->depth % QS_LANES, step = shape->output_stride;
  const float *first = w->rows[0], *second = w->rows[1];
  int32_t at = 0;
  for (; count >= 4; count -= 4, x += 4 * stride, at += 4 * step) {
    qs_two_sums a = zero, b = zero, c = zero, d = zero;
    for (int32_t k = 0; k < whole; k += QS_LANES) {
      const qs_vector left = qs_load(first + k), right = qs_load(second + k);
      a = qs_add_products(a, x + k, left, right), b = qs_add_products(b, x + stride + k, left, right);
      c = qs_add_products(c, x + 2 * stride + k, left, right), d = qs_add_products(d, x + 3 * stride + k, left, right);
    }
    const qs_two_sums sums[4] = {a, b, c, d};
    for (int32_t i = 0; i < 4; i++) qs_finish_two(shape, w, sums[i], x + i * stride, at + i * step);
  }
  for (; count > 0; count--, x += stride, at += step) {
    qs_two_sums sums = zero;
    for (int32_t k = 0; k < whole; k += QS_LANES) sums = qs_add_products(sums, x + k, qs_load(first + k), qs_load(second + k));
    qs_finish_two(shape, w, sums, x, at);
  }
}

/* `blocks` has the scales by block, and `scales` those by output. Without `patches`, each pixel reads itself alone. */
QS_KERNEL void qs_conv_row_major(const qs_conv_shape *shape, const qs_row_format *format, const float *image,
                                 const void *weights, const uint16_t *blocks, const float *scales, const float *bias,
                                 const float *residual, float *y, float *patches, float *widened) {
  const int32_t depth = shape->depth, stride = patches ? depth : shape->window.pixel_stride;
  for (int32_t start = 0; start < shape->window.pixels; start += shape->block) {
    const int32_t count = qs_min(shape->block, shape->window.pixels - start);
    if (patches) qs_gather(&shape->window, start, count, image, sizeof(float), 0, patches);
    for (int32_t first = 0; first < shape->outputs; first += 2) {
      const int32_t at = start * shape->output_stride + first, outputs = qs_min(2, shape->outputs - first);
      qs_two_rows w = {{0, 0}, scales ? scales + first : 0, bias ? bias + first : 0, residual ? residual + at : 0, y + at, outputs};
      for (int32_t i = 0; i < outputs; i++)
        w.rows[1] = w.rows[i] = qs_widened_row(format, weights, blocks, (first + i) * depth, depth, widened + i * depth);
      qs_times_two_rows(shape, &w, patches ? patches : image + start * stride, count, stride);
    }
  }
}
