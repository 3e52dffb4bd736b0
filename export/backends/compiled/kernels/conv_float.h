/* Convolutions and linear layers in float: a few pixels' patches at a time, times the weights. */
#pragma once
#include "product.h"
#include "window.h"

typedef struct {
  qs_window window;
  int32_t depth, outputs, output_stride;
  int32_t block; /* Pixels that meet one panel of weights before the next is read. */
  float low, high;
} qs_conv_shape;

/* What turns the sums of one panel into outputs. */
typedef struct {
  qs_pair scale, bias;
  qs_vector low, high;
  int32_t width;
} qs_ending;

/* The last panel may be narrow, and nothing beyond it is touched. */
QS_INLINE qs_pair qs_load_columns(const float *from, int32_t width) {
  float padded[QS_TILE_WIDTH] = {0};
  if (width == QS_TILE_WIDTH) return qs_weights_at(from, 0, QS_FLOATS);
  for (int32_t i = 0; i < width; i++) padded[i] = from[i];
  return qs_weights_at(padded, 0, QS_FLOATS);
}

QS_INLINE qs_pair qs_biased(qs_pair sum, const qs_ending *ending, qs_storage storage) {
  sum.left = (storage == QS_BYTES ? sum.left * ending->scale.left : sum.left) + ending->bias.left;
  sum.right = (storage == QS_BYTES ? sum.right * ending->scale.right : sum.right) + ending->bias.right;
  return sum;
}

QS_KERNEL void qs_end_narrow_row(const float *sums, const qs_conv_shape *shape, int32_t width, const float *residual,
                                 float *y) {
  for (int32_t i = 0; i < width; i++) y[i] = qs_clampf(residual ? sums[i] + residual[i] : sums[i], shape->low, shape->high);
}

QS_INLINE void qs_end_row(qs_pair sum, const qs_conv_shape *shape, const qs_ending *ending, const float *residual,
                          float *y, int32_t at) {
  if (ending->width < QS_TILE_WIDTH) {
    float sums[QS_TILE_WIDTH];
    qs_store_pair(sums, sum);
    qs_end_narrow_row(sums, shape, ending->width, residual ? residual + at : 0, y + at);
    return;
  }
  if (residual) {
    sum.left += qs_load(residual + at);
    sum.right += qs_load(residual + at + QS_LANES);
  }
  qs_store(y + at, qs_limit(sum.left, ending->low, ending->high));
  qs_store(y + at + QS_LANES, qs_limit(sum.right, ending->low, ending->high));
}

/* `bias`, `residual` and `patches` may be null. Without `patches`, each pixel reads itself alone. */
QS_INLINE void qs_conv(const qs_conv_shape *shape, const float *image, const void *weights, const float *scales,
                       const float *bias, const float *residual, float *y, float *patches, qs_storage storage) {
  const int32_t depth = shape->depth, step = shape->output_stride;
  const int32_t stride = patches ? depth : shape->window.pixel_stride;
  for (int32_t start = 0; start < shape->window.pixels; start += shape->block) {
    const int32_t rows = qs_min(shape->block, shape->window.pixels - start);
    const float *x = patches ? patches : image + start * stride;
    for (int32_t row = 0; patches && row < rows; row++)
      qs_gather(&shape->window, start + row, image, sizeof(float), 0, patches + row * depth);
    for (int32_t column = 0; column < shape->outputs; column += QS_TILE_WIDTH) {
      const int32_t within = column & (QS_PANEL - 1);
      const void *panel = qs_skip_weights(weights, (column - within) * depth + within, storage);
      int32_t row = 0, at = start * step + column;
      qs_ending ending;
      ending.width = qs_min(QS_TILE_WIDTH, shape->outputs - column);
      ending.low = qs_splat(shape->low);
      ending.high = qs_splat(shape->high);
      ending.bias = bias ? qs_load_columns(bias + column, ending.width) : qs_empty_tile().a;
      ending.scale = storage == QS_BYTES ? qs_load_columns(scales + column, ending.width) : ending.bias;
      for (; row + 4 <= rows; row += 4, at += 4 * step) {
        const qs_tile sum = qs_four_rows(x + row * stride, stride, depth, panel, storage);
        qs_end_row(qs_biased(sum.a, &ending, storage), shape, &ending, residual, y, at);
        qs_end_row(qs_biased(sum.b, &ending, storage), shape, &ending, residual, y, at + step);
        qs_end_row(qs_biased(sum.c, &ending, storage), shape, &ending, residual, y, at + 2 * step);
        qs_end_row(qs_biased(sum.d, &ending, storage), shape, &ending, residual, y, at + 3 * step);
      }
      for (; row < rows; row++, at += step) {
        const qs_pair sum = qs_one_row(x + row * stride, depth, panel, storage);
        qs_end_row(qs_biased(sum, &ending, storage), shape, &ending, residual, y, at);
      }
    }
  }
}

QS_KERNEL void qs_conv_float32(const qs_conv_shape *shape, const float *image, const float *weights, const float *bias,
                               const float *residual, float *y, float *patches) {
  qs_conv(shape, image, weights, 0, bias, residual, y, patches, QS_FLOATS);
}

QS_KERNEL void qs_conv_float16(const qs_conv_shape *shape, const float *image, const uint16_t *weights,
                               const float *bias, const float *residual, float *y, float *patches) {
  qs_conv(shape, image, weights, 0, bias, residual, y, patches, QS_HALVES);
}

QS_KERNEL void qs_conv_scaled(const qs_conv_shape *shape, const float *image, const int8_t *weights,
                              const float *scales, const float *bias, const float *residual, float *y, float *patches) {
  qs_conv(shape, image, weights, scales, bias, residual, y, patches, QS_BYTES);
}
