/* Convolutions and linear layers in float: a few pixels' patches at a time, times the weights. */
#pragma once
#include "product.h"

/* What turns the sums of one panel into outputs. */
typedef struct {
  qs_pair scale, bias;
  qs_vector low, high;
} qs_epilogue;

QS_INLINE void qs_store_row(qs_pair sum, const qs_epilogue *epilogue, const float *residual, float *y, int32_t at,
                          qs_storage storage) {
  sum.left = (storage == QS_BYTES ? sum.left * epilogue->scale.left : sum.left) + epilogue->bias.left;
  sum.right = (storage == QS_BYTES ? sum.right * epilogue->scale.right : sum.right) + epilogue->bias.right;
  if (residual) {
    sum.left += qs_load(residual + at);
    sum.right += qs_load(residual + at + QS_LANES);
  }
  sum.left = qs_limit(sum.left, epilogue->low, epilogue->high);
  sum.right = qs_limit(sum.right, epilogue->low, epilogue->high);
  qs_store_pair(y + at, sum);
}

/* The rows of one block, and where their results go. `scales`, `bias` and `residual` may be null. */
typedef struct {
  const float *x, *scales, *bias, *residual;
  float *y;
  int32_t rows, stride;
} qs_block;

QS_INLINE void qs_conv_columns(const qs_conv_shape *shape, qs_block block, const void *weights, int32_t column,
                               qs_storage storage) {
  const int32_t depth = shape->depth, step = shape->output_stride;
  int32_t row = 0, at = column;
  qs_epilogue epilogue;
  epilogue.low = qs_splat(shape->low);
  epilogue.high = qs_splat(shape->high);
  epilogue.bias = block.bias ? qs_weights_at(block.bias, column, QS_FLOATS) : qs_empty_tile().a;
  epilogue.scale = storage == QS_BYTES ? qs_weights_at(block.scales, column, QS_FLOATS) : epilogue.bias;
  for (; row + QS_ROWS <= block.rows; row += QS_ROWS, at += QS_ROWS * step) {
    const qs_tile sum = qs_four_rows(block.x + row * block.stride, block.stride, depth, weights, storage);
    qs_store_row(sum.a, &epilogue, block.residual, block.y, at, storage);
    qs_store_row(sum.b, &epilogue, block.residual, block.y, at + step, storage);
    qs_store_row(sum.c, &epilogue, block.residual, block.y, at + 2 * step, storage);
    qs_store_row(sum.d, &epilogue, block.residual, block.y, at + 3 * step, storage);
  }
  for (; row < block.rows; row++, at += step)
    qs_store_row(qs_one_row(block.x + row * block.stride, depth, weights, storage), &epilogue, block.residual, block.y, at,
               storage);
}

QS_INLINE void qs_conv_narrow(const qs_conv_shape *shape, qs_block block, const void *weights, qs_storage storage) {
  float sums[QS_PANEL] = {0};
  for (int32_t row = 0; row < block.rows; row++) {
    for (int32_t i = 0; i < shape->outputs; i += QS_TILE_WIDTH)
      qs_store_pair(sums + i, qs_one_row(block.x + row * block.stride, shape->depth, qs_skip_weights(weights, i, storage), storage));
    QS_PLAIN_LOOP
    for (int32_t i = 0; i < shape->outputs; i++) {
      const int32_t at = row * shape->output_stride + i;
      const float sum = (block.scales ? sums[i] * block.scales[i] : sums[i]) + (block.bias ? block.bias[i] : 0.0f);
      block.y[at] = qs_clampf(block.residual ? sum + block.residual[at] : sum, shape->low, shape->high);
    }
  }
}

/* Without `patches`, each pixel reads itself alone. */
QS_INLINE void qs_conv(const qs_conv_shape *shape, const float *image, const void *weights, const float *scales,
                       const float *bias, const float *residual, float *y, float *patches, qs_storage storage) {
  const int32_t depth = shape->depth, stride = patches ? depth : shape->window.pixel_stride;
  for (int32_t start = 0; start < shape->window.pixels; start += shape->block) {
    const int32_t at = start * shape->output_stride, rows = qs_min(shape->block, shape->window.pixels - start);
    const qs_block block = {patches ? patches : image + start * stride, scales, bias, residual ? residual + at : 0, y + at, rows, stride};
    if (patches) qs_gather(&shape->window, start, rows, image, sizeof(float), 0, patches);
    if (shape->outputs < QS_PANEL)
      qs_conv_narrow(shape, block, weights, storage);
    else
      for (int32_t panel = 0; panel * QS_PANEL < shape->outputs; panel++)
        for (int32_t i = 0; i < QS_PANEL; i += QS_TILE_WIDTH)
          qs_conv_columns(shape, block, qs_skip_weights(weights, panel * QS_PANEL * depth + i, storage),
                          qs_first_output(panel, shape->outputs) + i, storage);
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
