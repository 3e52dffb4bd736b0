/* Depthwise convolutions in float, vectorised over the channels. */
#pragma once
#include "primitives.h"

/* `vectors` is 1 or 4. */
QS_INLINE void qs_depthwise_vectors(const qs_depthwise_shape *shape, int32_t lines, int32_t taps, const float *x,
                                    const float *weights, const float *bias, float *y, int vectors) {
  const qs_window *window = &shape->window;
  const int32_t channels = window->channels, across = window->x.dilation * channels;
  const int32_t down = window->y.dilation * window->x.size * channels, line = window->x.taps * channels;
  const qs_vector low = qs_splat(shape->low), high = qs_splat(shape->high);
  qs_vector a = qs_load(bias), b = a, c = a, d = a;
  if (vectors > 1) b = qs_load(bias + QS_LANES), c = qs_load(bias + 2 * QS_LANES), d = qs_load(bias + 3 * QS_LANES);
  for (int32_t row = 0; row < lines; row++)
    for (int32_t tap = 0; tap < taps; tap++) {
      const float *from = x + row * down + tap * across, *w = weights + row * line + tap * channels;
      a = qs_multiply_add(qs_load(from), qs_load(w), a);
      if (vectors == 1) continue;
      b = qs_multiply_add(qs_load(from + QS_LANES), qs_load(w + QS_LANES), b);
      c = qs_multiply_add(qs_load(from + 2 * QS_LANES), qs_load(w + 2 * QS_LANES), c);
      d = qs_multiply_add(qs_load(from + 3 * QS_LANES), qs_load(w + 3 * QS_LANES), d);
    }
  qs_store(y, qs_limit(a, low, high));
  if (vectors == 1) return;
  qs_store(y + QS_LANES, qs_limit(b, low, high));
  qs_store(y + 2 * QS_LANES, qs_limit(c, low, high));
  qs_store(y + 3 * QS_LANES, qs_limit(d, low, high));
}

QS_KERNEL void qs_depthwise_float(const qs_depthwise_shape *given, const float *image, const float *weights,
                                  const float *bias, float *y) {
  const qs_depthwise_shape shape = *given; /* A copy, which no store can be thought to change. */
  const qs_window *window = &shape.window;
  const int32_t channels = window->channels;
  for (int32_t pixel = 0; pixel < window->pixels; pixel++, y += channels) {
    const qs_patch patch = qs_patch_at(window, pixel);
    const int32_t lines = patch.y.last - patch.y.first, taps = patch.x.last - patch.x.first;
    const float *x = image + patch.offset;
    const float *w = weights + (lines && taps ? patch.y.first * window->x.taps + patch.x.first : 0) * channels;
    int32_t c = 0;
    for (; c + 4 * QS_LANES <= channels; c += 4 * QS_LANES)
      qs_depthwise_vectors(&shape, lines, taps, x + c, w + c, bias + c, y + c, 4);
    for (; c + QS_LANES <= channels; c += QS_LANES)
      qs_depthwise_vectors(&shape, lines, taps, x + c, w + c, bias + c, y + c, 1);
    for (; c < channels; c++) {
      float sum = bias[c];
      for (int32_t row = 0; row < lines; row++)
        for (int32_t tap = 0; tap < taps; tap++)
          sum += x[(row * window->y.dilation * window->x.size + tap * window->x.dilation) * channels + c] *
                 w[(row * window->x.taps + tap) * channels + c];
      y[c] = qs_clampf(sum, shape.low, shape.high);
    }
  }
}
