/* Laying out weights in panels, where the compiler could not: they come from a file or from another layer. */
#pragma once
#include "product.h"

typedef struct {
  int32_t outputs, height, width, channels;
  int32_t output_stride, y_stride, x_stride, channel_stride;
} qs_pack_shape;

QS_KERNEL void qs_pack_panel(const qs_pack_shape *shape, const float *weights, int32_t width, float *panel) {
  const int32_t stride = shape->output_stride;
  for (int32_t y = 0; y < shape->height; y++)
    for (int32_t x = 0; x < shape->width; x++)
      for (int32_t c = 0; c < shape->channels; c++, panel += QS_PANEL) {
        const float *from = weights + y * shape->y_stride + x * shape->x_stride + c * shape->channel_stride;
        for (int32_t i = 0; i < QS_PANEL; i++) panel[i] = i < width ? from[i * stride] : 0.0f;
      }
}

QS_KERNEL void qs_pack(const qs_pack_shape *shape, const float *weights, float *panels) {
  const int32_t depth = shape->height * shape->width * shape->channels;
  for (int32_t first = 0; first < shape->outputs; first += QS_PANEL)
    qs_pack_panel(shape, weights + first * shape->output_stride, shape->outputs - first, panels + first * depth);
}
