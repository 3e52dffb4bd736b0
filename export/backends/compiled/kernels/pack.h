/* Laying out weights in panels, where the compiler could not: they come from a file or from another layer. */
#pragma once
#include "product.h"

typedef struct {
  int32_t outputs, height, width, channels;
  int32_t output_stride, y_stride, x_stride, channel_stride;
} qs_pack_shape;

QS_KERNEL void qs_pack_panel(const qs_pack_shape *given, const float *weights, float *panel) {
  const qs_pack_shape shape = *given;
  for (int32_t i = 0; i < QS_PANEL; i++) {
    float *to = panel + i;
    for (int32_t y = 0; y < shape.height; y++)
      for (int32_t x = 0; x < shape.width; x++) {
        const float *from = weights + qs_min(i, shape.outputs - 1) * shape.output_stride + y * shape.y_stride + x * shape.x_stride;
        for (int32_t c = 0; c < shape.channels; c++, to += QS_PANEL) *to = from[c * shape.channel_stride];
      }
  }
}

QS_KERNEL void qs_pack(const qs_pack_shape *shape, const float *weights, float *panels) {
  const int32_t size = shape->height * shape->width * shape->channels * QS_PANEL;
  for (int32_t panel = 0; panel * QS_PANEL < shape->outputs; panel++)
    qs_pack_panel(shape, weights + qs_first_output(panel, shape->outputs) * shape->output_stride, panels + panel * size);
}
