/* Convolutions and linear layers on int16 with int8 weights, four pixels at a time. */
#pragma once
#include "primitives.h"

#define QS_SAFE_EIGHTS 63 /* So many times 8 products cannot overflow 32 bits. */

QS_INLINE void qs_interleave(const int16_t *row, int32_t depth, int16_t *patch, int32_t pixels) {
  int32_t k = 0;
  for (; QS_RUN == 8 && k + 8 <= depth; k += 8) memcpy(patch + k * pixels, row + k, 8 * sizeof *row);
  for (; k < depth; k++) patch[qs_slot(k, pixels)] = row[k];
  for (; k & (QS_STEP - 1); k++) patch[qs_slot(k, pixels)] = 0;
}

/* `row` is room for one patch, or null where each pixel reads itself alone. */
QS_KERNEL void qs_conv_int16(const qs_integer_shape *shape, const int16_t *image, const int8_t *weights,
                             const qs_channel *channels, int16_t *y, int16_t *patches, int16_t *row) {
  const qs_window *window = &shape->window;
  const int32_t eights = (shape->depth + QS_STEP - 1) / QS_STEP;
  for (int32_t start = 0, pixels; start < window->pixels; start += pixels) {
    pixels = start + QS_PIXELS <= window->pixels ? QS_PIXELS : 1;
    for (int32_t i = 0; i < pixels; i++) {
      if (row) qs_gather(window, start + i, 1, image, sizeof *image, 0, row);
      qs_interleave(row ? row : image + (start + i) * window->pixel_stride, shape->depth, patches + i * QS_RUN, pixels);
    }
    for (int32_t c = 0; c < shape->outputs; c++) {
      int64_t sums[QS_PIXELS] = {0};
      for (int32_t done = 0; done < eights; done += QS_SAFE_EIGHTS) {
        const int16_t *x = patches + 8 * done * pixels;
        const int8_t *w = weights + c * shape->depth + 8 * done;
        const int32_t count = qs_min(QS_SAFE_EIGHTS, eights - done);
        if (pixels == QS_PIXELS) {
          const qs_four_sums part = qs_dot_four(x, w, count, 0);
          sums[0] += part.a, sums[1] += part.b, sums[2] += part.c, sums[3] += part.d;
        } else {
          sums[0] += qs_dot_one(x, w, count, 0);
        }
      }
      for (int32_t i = 0; i < pixels; i++)
        y[(start + i) * shape->output_stride + c] = qs_requantise_int16(shape, channels + c, sums[i]);
    }
  }
}
