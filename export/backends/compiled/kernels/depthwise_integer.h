/* Depthwise convolutions on int8 and int16. */
#pragma once
#include "primitives.h"

QS_KERNEL void qs_depthwise_int8(const qs_integer_shape *given, const int8_t *image, const int8_t *weights,
                                 const qs_channel *channels, int8_t *y) {
  const qs_integer_shape shape = *given;
  for (int32_t pixel = 0; pixel < shape.window.pixels; pixel++, y += shape.outputs) {
    const qs_taps t = qs_taps_at(&shape.window, pixel);
    const int8_t *x = image + t.image_offset, *w = weights + t.weights_offset;
    int32_t c = qs_depthwise_blocks(&shape, &t, x, w, channels, y);
    for (; c < t.channels; c++) qs_depthwise_block(&shape, &t, x + c, w + c, channels + c, y + c, 1);
  }
}

QS_KERNEL void qs_depthwise_int16(const qs_integer_shape *shape, const int16_t *image, const int8_t *weights,
                                  const qs_channel *channels, int16_t *y) {
  for (int32_t pixel = 0; pixel < shape->window.pixels; pixel++, y += shape->outputs) {
    const qs_taps t = qs_taps_at(&shape->window, pixel);
    const int16_t *x = image + t.image_offset;
    const int8_t *w = weights + t.weights_offset;
    for (int32_t c = 0; c < t.channels; c++) {
      int64_t sum = 0;
      for (int32_t row = 0; row < t.lines; row++)
        for (int32_t tap = 0; tap < t.taps; tap++)
          sum += (int32_t)x[row * t.down + tap * t.across + c] * w[row * t.line + tap * t.channels + c];
      y[c] = qs_requantise_int16(shape, channels + c, sum);
    }
  }
}
