/* Convolutions and linear layers on int8, four pixels at a time. */
#pragma once
#include "channel.h"
#include "dot.h"

/* How an ADD brings one operand, or its result, to another grid. */
typedef struct {
  int32_t zero, multiplier, shift;
} qs_grid;

typedef struct {
  qs_grid own, other, sum;
  int32_t low, high;
} qs_add_shape;

QS_INLINE int32_t qs_addend(const qs_grid *grid, int32_t x) {
  return qs_shift_right(qs_multiply_high((x - grid->zero) * (1 << 20), grid->multiplier), -grid->shift);
}

/* No shift is positive. */
QS_KERNEL void qs_add_int8(const qs_add_shape *given, const int8_t *own, const int8_t *other, int32_t count, int8_t *y) {
  const qs_add_shape add = *given;
  for (int32_t i = 0; i < count; i++) {
    const int32_t sum = qs_addend(&add.own, own[i]) + qs_addend(&add.other, other[i]);
    const int32_t scaled = qs_shift_right(qs_multiply_high(sum, add.sum.multiplier), -add.sum.shift);
    y[i] = (int8_t)qs_place(scaled, add.sum.zero, add.low, add.high);
  }
}

QS_KERNEL void qs_four_pixels(const qs_integer_shape *given, const int16_t *patches, const int8_t *weights,
                              const qs_channel *channel, int8_t *y) {
  const qs_integer_shape shape = *given;
  const int32_t eights = (shape.depth + 7) / 8, step = shape.output_stride;
  for (const qs_channel *end = channel + shape.outputs; channel < end; channel++, weights += shape.depth, y++) {
    const qs_four_sums sums = qs_dot_four(patches, weights, eights, (int32_t)channel->bias);
#ifdef QS_DSP
    if (shape.high - shape.low == 255 && qs_is_quick(channel->shift)) {
      const int32_t multiplier = channel->multiplier, places = -channel->shift;
      const int32_t nudge = qs_nudge(shape.output_zero, places);
      y[0] = qs_end_quickly(sums.a, multiplier, nudge, places);
      y[step] = qs_end_quickly(sums.b, multiplier, nudge, places);
      y[2 * step] = qs_end_quickly(sums.c, multiplier, nudge, places);
      y[3 * step] = qs_end_quickly(sums.d, multiplier, nudge, places);
      continue;
    }
#endif
    const qs_channel own = *channel;
    y[0] = qs_end_int8(&shape, &own, sums.a);
    y[step] = qs_end_int8(&shape, &own, sums.b);
    y[2 * step] = qs_end_int8(&shape, &own, sums.c);
    y[3 * step] = qs_end_int8(&shape, &own, sums.d);
  }
}

QS_KERNEL void qs_one_pixel(const qs_integer_shape *shape, const int16_t *patch, const int8_t *weights,
                            const qs_channel *channels, int8_t *y) {
  const int32_t eights = (shape->depth + 7) / 8;
  for (int32_t c = 0; c < shape->outputs; c++, weights += shape->depth)
    y[c] = qs_end_int8(shape, channels + c, qs_dot_one(patch, weights, eights, (int32_t)channels[c].bias));
}

/* `row` is room for one patch, or null where each pixel reads itself alone.
 * With an `add`, results pass through `held` and are added to `residual`. */
QS_KERNEL void qs_conv_int8(const qs_integer_shape *shape, const int8_t *image, const int8_t *weights,
                            const qs_channel *channels, int8_t *y, int16_t *patches, int8_t *row,
                            const qs_add_shape *add, const int8_t *residual, int8_t *held) {
  const qs_window *window = &shape->window;
  for (int32_t start = 0, pixels; start < window->pixels; start += pixels) {
    const int32_t at = start * shape->output_stride;
    pixels = start + 4 <= window->pixels ? 4 : 1;
    for (int32_t i = 0; i < pixels; i++) {
      if (row) qs_gather(window, start + i, image, 1, shape->input_zero, row);
      qs_widen(row ? row : image + (start + i) * window->pixel_stride, shape->depth, shape->input_zero,
               patches + i * QS_RUN, pixels);
    }
    if (pixels == 4)
      qs_four_pixels(shape, patches, weights, channels, add ? held : y + at);
    else
      qs_one_pixel(shape, patches, weights, channels, add ? held : y + at);
    if (add) qs_add_int8(add, held, residual + at, pixels * shape->outputs, y + at);
  }
}
