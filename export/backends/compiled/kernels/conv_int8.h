/* Convolutions and linear layers on int8, four pixels at a time. */
#pragma once
#include "add_int8.h"
#include "primitives.h"

/* `patch` points at this pixel's first run, of `pixels` that are interleaved. */
QS_INLINE void qs_widen(const int8_t *row, int32_t depth, int32_t zero, int16_t *patch, int32_t pixels) {
  int32_t k = qs_widen_runs(row, depth, zero, patch, pixels);
  for (; k < depth; k++) patch[qs_slot(k, pixels)] = (int16_t)(row[k] - zero);
  for (; k & (QS_STEP - 1); k++) patch[qs_slot(k, pixels)] = 0;
}

QS_KERNEL void qs_four_pixels(const qs_integer_shape *given, const int16_t *patches, const int8_t *weights,
                              const qs_channel *channel, int8_t *y) {
  const qs_integer_shape shape = *given;
  const int32_t eights = (shape.depth + QS_STEP - 1) / QS_STEP, step = shape.output_stride;
  for (const qs_channel *end = channel + shape.outputs; channel < end; channel++, weights += shape.depth, y++) {
    const qs_four_sums sums = qs_dot_four(patches, weights, eights, (int32_t)channel->bias);
    const qs_channel own = *channel;
    y[0] = qs_requantise_int8(&shape, &own, sums.a);
    y[step] = qs_requantise_int8(&shape, &own, sums.b);
    y[2 * step] = qs_requantise_int8(&shape, &own, sums.c);
    y[3 * step] = qs_requantise_int8(&shape, &own, sums.d);
  }
}

QS_INLINE void qs_four_pixels_quickly(const qs_integer_shape *shape, const int16_t *patches, const int8_t *weights,
                                      const qs_channel *channels, int8_t *y) {
  if (!qs_try_four_pixels(shape, patches, weights, channels, y)) qs_four_pixels(shape, patches, weights, channels, y);
}

QS_KERNEL void qs_one_pixel(const qs_integer_shape *shape, const int16_t *patch, const int8_t *weights,
                            const qs_channel *channels, int8_t *y) {
  const int32_t eights = (shape->depth + QS_STEP - 1) / QS_STEP;
  for (int32_t c = 0; c < shape->outputs; c++, weights += shape->depth)
    y[c] = qs_requantise_int8(shape, channels + c, qs_dot_one(patch, weights, eights, (int32_t)channels[c].bias));
}

/* `row` is room for one patch, or null where each pixel reads itself alone.
 * With an `add`, results pass through `held` and are added to `residual`. */
QS_KERNEL void qs_conv_int8(const qs_integer_shape *shape, const int8_t *image, const int8_t *weights,
                            const qs_channel *channels, int8_t *y, int16_t *patches, int8_t *row,
                            const qs_add_shape *add, const int8_t *residual, int8_t *held) {
  const qs_window *window = &shape->window;
  for (int32_t start = 0, pixels; start < window->pixels; start += pixels) {
    const int32_t at = start * shape->output_stride;
    pixels = start + QS_PIXELS <= window->pixels ? QS_PIXELS : 1;
    for (int32_t i = 0; i < pixels; i++) {
      if (row) qs_gather(window, start + i, 1, image, 1, shape->input_zero, row);
      qs_widen(row ? row : image + (start + i) * window->pixel_stride, shape->depth, shape->input_zero,
               patches + i * QS_RUN, pixels);
    }
    if (pixels == QS_PIXELS)
      qs_four_pixels_quickly(shape, patches, weights, channels, add ? held : y + at);
    else
      qs_one_pixel(shape, patches, weights, channels, add ? held : y + at);
    if (add) qs_add_int8(add, held, residual + at, pixels * shape->outputs, y + at);
  }
}
