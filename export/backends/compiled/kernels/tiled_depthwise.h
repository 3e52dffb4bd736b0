/* Depthwise convolutions in float, on some pixels of a line at a time. A vector of inputs is loaded once for all the
 * pixels that it touches. Weights lie as [tap][channel], and there must be a whole vector of channels. */
#pragma once
#include <stddef.h>

#include "floats.h"

#ifndef QS_LINE_PIXELS
#define QS_LINE_PIXELS 8
#endif
#define QS_MOST_TAPS 7

/* Adds `taps` taps of a line of `length` values. Its columns lie `step` apart from `at` on, and some may be padding. */
QS_INLINE void qs_add_line_taps(qs_floats *sums, const float *line, size_t length, size_t at, size_t step, const float *weights,
                                ptrdiff_t channels, int taps, int stride) {
  qs_floats w[QS_MOST_TAPS];
  QS_UNROLLED for (int t = 0; t < taps; t++) w[t] = qs_load_floats(weights + t * channels);
  QS_UNROLLED for (int column = 0; column < (QS_LINE_PIXELS - 1) * stride + taps; column++) {
    if (QS_USUALLY(at < length)) {
      const qs_floats x = qs_load_floats(line + at);
      QS_UNROLLED for (int p = 0; p < QS_LINE_PIXELS; p++) {
        const int t = column - p * stride;
        if (t >= 0 && t < taps) sums[p] = qs_add_product(sums[p], x, w[t]);
      }
    }
    at += step;
    QS_PIN(at);
  }
}

/* It takes `taps` taps at once: those of a whole line of the window, with that `stride`, or else one. */
QS_INLINE void qs_depthwise_lines(const qs_depthwise_shape *shape, const float *image, const float *weights, const float *bias,
                                  float *y, int taps, int stride) {
  const qs_window window = shape->window; /* A copy, which no store can be thought to change. */
  const qs_floats low = qs_same_floats(shape->low), high = qs_same_floats(shape->high);
  const ptrdiff_t channels = window.channels, length = window.x.size * channels, down = window.y.dilation * length;
  const ptrdiff_t step = taps > 1 ? channels : window.x.stride * channels, width = taps > 1 ? taps : window.x.taps;
  for (int32_t row = 0; row * window.x.out_size < window.pixels; row++) {
    const qs_span span = qs_span_at(&window.y, row % window.y.out_size);
    const float *const top = image + (row / window.y.out_size * window.y.size + span.position) * length;
    for (int32_t left = 0; left < window.x.out_size; left += QS_LINE_PIXELS) {
      const int32_t count = qs_min(window.x.out_size - left, QS_LINE_PIXELS);
      const ptrdiff_t first = (left * window.x.stride - window.x.padding) * channels;
      QS_PLAIN_LOOP
      for (ptrdiff_t next = 0; next < channels; next += QS_FLOAT_LANES) {
        const ptrdiff_t c = next + QS_FLOAT_LANES > channels ? channels - QS_FLOAT_LANES : next; /* The last may overlap. */
        const float *w = weights + span.first * width * channels + c;
        qs_floats sums[QS_LINE_PIXELS];
        QS_UNROLLED for (int p = 0; p < QS_LINE_PIXELS; p++) sums[p] = qs_load_floats(bias + c);
        QS_PLAIN_LOOP
        for (ptrdiff_t line = 0, end = (span.last - span.first) * down; line != end; line += down) {
          QS_PLAIN_LOOP
          for (ptrdiff_t t = 0; t < width; t += taps, w += taps * channels) {
            const ptrdiff_t at = first + t * window.x.dilation * channels + c;
            qs_add_line_taps(sums, top + line, (size_t)length, (size_t)at, (size_t)step, w, channels, taps, stride);
          }
        }
        float *to = y + c;
        QS_UNROLLED for (int p = 0; p < QS_LINE_PIXELS; p++) {
          if (p == count) break;
          qs_store_floats(to, qs_limit_floats(sums[p], low, high));
          to += channels;
          QS_PIN(to);
        }
      }
      y += count * channels;
    }
  }
}

#define QS_DEPTHWISE(taps, stride)                                                                                      \
  QS_KERNEL void qs_tiled_depthwise_##taps##_by_##stride##_float(const qs_depthwise_shape *shape, const float *image,   \
                                                                 const float *weights, const float *bias, float *y) {   \
    qs_depthwise_lines(shape, image, weights, bias, y, taps, stride);                                                   \
  }
QS_DEPTHWISE(1, 1)
QS_DEPTHWISE(3, 1)
QS_DEPTHWISE(3, 2)
QS_DEPTHWISE(5, 1)
QS_DEPTHWISE(5, 2)
QS_DEPTHWISE(7, 1)
