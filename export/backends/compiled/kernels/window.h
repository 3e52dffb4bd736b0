/* A window that slides over images whose channels come last, and the parameters of the float layers that use one. */
#pragma once
#include "base.h"

typedef struct {
  int32_t size, out_size, taps, stride, dilation, padding;
} qs_axis;

typedef struct {
  qs_axis y, x;
  int32_t pixels;       /* Of the output, over the whole batch. */
  int32_t channels;     /* That the window reads. */
  int32_t pixel_stride; /* Of the input. More than `channels` in a grouped convolution. */
} qs_window;

typedef struct {
  qs_window window;
  float low, high;
  int32_t depth, outputs, output_stride;
  int32_t block; /* Pixels that meet one panel of weights before the next is read. */
} qs_conv_shape;

typedef struct {
  qs_window window;
  float low, high;
} qs_depthwise_shape;

/* The taps from `first` up to `last` lie inside the image, and tap `first` reads `position`. */
typedef struct {
  int32_t first, last, position;
} qs_span;

QS_INLINE qs_span qs_span_at(const qs_axis *axis, int32_t out) {
  const int32_t start = out * axis->stride - axis->padding;
  qs_span span = {0, axis->taps, start};
  for (; span.first < span.last && span.position < 0; span.first++) span.position += axis->dilation;
  while (span.first < span.last && start + (span.last - 1) * axis->dilation >= axis->size) span.last--;
  if (span.first == span.last) span.position = 0;
  return span;
}

/* What one output pixel reads. `offset` leads to its first tap inside the image. */
typedef struct {
  qs_span y, x;
  int32_t offset;
} qs_patch;

QS_INLINE qs_patch qs_patch_at(const qs_window *window, int32_t pixel) {
  const int32_t row = pixel / window->x.out_size, image = row / window->y.out_size;
  qs_patch patch;
  patch.y = qs_span_at(&window->y, row - image * window->y.out_size);
  patch.x = qs_span_at(&window->x, pixel - row * window->x.out_size);
  patch.offset = ((image * window->y.size + patch.y.position) * window->x.size + patch.x.position) * window->pixel_stride;
  return patch;
}

/* The taps of one pixel that lie inside the image, and the steps between them. */
typedef struct {
  int32_t lines, taps, across, down, channels, line;
  int32_t image_offset, weights_offset;
} qs_taps;

QS_INLINE qs_taps qs_taps_at(const qs_window *window, int32_t pixel) {
  const qs_patch patch = qs_patch_at(window, pixel);
  qs_taps t;
  t.taps = patch.x.last - patch.x.first;
  t.lines = t.taps ? patch.y.last - patch.y.first : 0;
  t.channels = window->channels;
  t.across = window->x.dilation * t.channels;
  t.down = window->y.dilation * window->x.size * t.channels;
  t.line = window->x.taps * t.channels;
  t.image_offset = patch.offset;
  t.weights_offset = t.lines ? patch.y.first * t.line + patch.x.first * t.channels : 0;
  return t;
}

QS_INLINE void qs_copy(uint8_t *to, const uint8_t *from, int32_t bytes); /* It is in primitives.h. */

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
