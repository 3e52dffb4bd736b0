/* Copying the patches that a window reads into rows, for a matrix product. */
#pragma once
#include "primitives.h"

/* The runs are too short for a call of memcpy to pay. */
QS_INLINE void qs_copy(uint8_t *to, const uint8_t *from, int32_t bytes) {
  const uint8_t *const end = from + bytes;
#if QS_LANES == 4
  if (bytes >= 16) {
    uint8_t piece __attribute__((vector_size(16)));
    for (; end - from > 16; to += 16, from += 16) memcpy(&piece, from, 16), memcpy(to, &piece, 16);
    memcpy(&piece, end - 16, 16), memcpy(to + (end - from) - 16, &piece, 16);
    return;
  }
#endif
  QS_PLAIN_LOOP
  for (; end - from >= 4; to += 4, from += 4) memcpy(to, from, 4);
  QS_PLAIN_LOOP
  while (from < end) *to++ = *from++;
}

/* Lays out what each of `count` pixels reads as one row. Values have `size` bytes. Each byte of padding is `fill`. */
QS_KERNEL void qs_gather(const qs_window *window, int32_t first, int32_t count, const void *image, int32_t size, int fill,
                         void *rows) {
  const int32_t tap = window->channels * size, line = window->x.taps * tap, depth = window->y.taps * line;
  const int32_t across = window->x.dilation * window->pixel_stride * size;
  const int32_t down = window->y.dilation * window->x.size * window->pixel_stride * size;
  int filled = 0;
  for (int32_t i = 0; i < count; i++) {
    const qs_patch patch = qs_patch_at(window, first + i);
    const int32_t lines = patch.y.last - patch.y.first, taps = patch.x.last - patch.x.first;
    const int32_t runs = across == tap ? 1 : taps, run = across == tap ? taps * tap : tap;
    const uint8_t *from = (const uint8_t *)image + patch.offset * size;
    uint8_t *row = (uint8_t *)rows + i * depth, *to = row + patch.y.first * line + patch.x.first * tap;
    if (!filled && (lines < window->y.taps || taps < window->x.taps)) {
      memset(row, fill, (size_t)(count - i) * (size_t)depth);
      filled = 1;
    }
    for (int32_t r = 0; r < runs; r++)
      for (int32_t y = 0; y < lines; y++) qs_copy(to + y * line + r * tap, from + y * down + r * across, run);
  }
}
