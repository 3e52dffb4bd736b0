/* Pooling. Padding never counts, and every window holds some of the image. */
#pragma once
#include "primitives.h"

#define QS_POOL_BLOCK 16

QS_INLINE void qs_pool_float(const qs_window *window, const float *image, float *y, int average) {
  const int32_t channels = window->channels;
  for (int32_t pixel = 0; pixel < window->pixels; pixel++, y += channels) {
    const qs_patch patch = qs_patch_at(window, pixel);
    const int32_t lines = patch.y.last - patch.y.first, taps = patch.x.last - patch.x.first;
    for (int32_t c = 0; c < channels; c++) y[c] = average ? 0.0f : -QS_INFINITY;
    for (int32_t row = 0; row < lines; row++)
      for (int32_t tap = 0; tap < taps; tap++) {
        const float *x = image + patch.offset + (row * window->x.size + tap) * channels;
        for (int32_t c = 0; c < channels; c++) y[c] = average ? y[c] + x[c] : y[c] > x[c] || y[c] != y[c] ? y[c] : x[c];
      }
    for (int32_t c = 0; average && c < channels; c++) y[c] /= (float)(lines * taps);
  }
}

QS_KERNEL void qs_average_pool_float32(const qs_window *window, const float *image, float *y) {
  qs_pool_float(window, image, y, 1);
}

QS_KERNEL void qs_max_pool_float32(const qs_window *window, const float *image, float *y) {
  qs_pool_float(window, image, y, 0);
}

/* `wide` says that values have 16 bits, and not 8. */
QS_INLINE void qs_pool_integers(const qs_window *window, const void *image, void *y, int average, int wide) {
  const int32_t channels = window->channels;
  for (int32_t pixel = 0; pixel < window->pixels; pixel++) {
    const qs_patch patch = qs_patch_at(window, pixel);
    const int32_t lines = patch.y.last - patch.y.first, taps = patch.x.last - patch.x.first, count = lines * taps;
    for (int32_t first = 0; first < channels; first += QS_POOL_BLOCK) {
      const int32_t width = qs_min(QS_POOL_BLOCK, channels - first);
      int32_t found[QS_POOL_BLOCK];
      for (int32_t c = 0; c < QS_POOL_BLOCK; c++) found[c] = average ? 0 : INT32_MIN;
      for (int32_t row = 0; row < lines; row++)
        for (int32_t tap = 0; tap < taps; tap++) {
          const int32_t at = patch.offset + (row * window->x.size + tap) * channels + first;
          for (int32_t c = 0; c < width; c++) {
            const int32_t x = wide ? ((const int16_t *)image)[at + c] : ((const int8_t *)image)[at + c];
            found[c] = average ? found[c] + x : qs_max(found[c], x);
          }
        }
      for (int32_t c = 0; c < width; c++) {
        const int32_t x = average ? (found[c] + (found[c] > 0 ? count : -count) / 2) / count : found[c];
        if (wide)
          ((int16_t *)y)[pixel * channels + first + c] = (int16_t)x;
        else
          ((int8_t *)y)[pixel * channels + first + c] = (int8_t)x;
      }
    }
  }
}

QS_KERNEL void qs_average_pool_int8(const qs_window *window, const int8_t *image, int8_t *y) {
  qs_pool_integers(window, image, y, 1, 0);
}

QS_KERNEL void qs_max_pool_int8(const qs_window *window, const int8_t *image, int8_t *y) {
  qs_pool_integers(window, image, y, 0, 0);
}

QS_KERNEL void qs_average_pool_int16(const qs_window *window, const int16_t *image, int16_t *y) {
  qs_pool_integers(window, image, y, 1, 1);
}

QS_KERNEL void qs_max_pool_int16(const qs_window *window, const int16_t *image, int16_t *y) {
  qs_pool_integers(window, image, y, 0, 1);
}
