/* How the tiled kernels walk over an image. They serve a processor that is known when the code is written, whose
 * header tiles_*.h gives the sizes of its tiles and the instructions for them.
 *
 * A few lines of the image at a time are copied to a band, with their padding around them. A pixel's patch is then
 * some runs of values at fixed distances, and no kernel meets an edge. A block of pixels meets each panel of weights
 * in turn, in tiles whose sums stay in registers. The last panel may have half the width. */
#pragma once
#include <stddef.h>

#include "primitives.h"

typedef struct {
  qs_window window;
  int32_t outputs;
  int32_t runs, run; /* A patch has so many runs, each of so many values. */
  int32_t line;      /* The values in a line of the band. */
  int32_t lines;     /* The lines of outputs that a band serves, or 0 where each pixel reads itself alone. */
  int32_t block;
} qs_walk;

typedef struct {
  const void *x;
  int32_t *places, *starts;  /* Where each pixel's patch begins in `x`, and where each run begins in a patch. */
  int32_t first, rows;       /* The block's pixels. */
  int32_t image, next_line;  /* What the next band serves. */
  int32_t left, column, top; /* The pixels that this band has yet to serve, and where the next one lies. */
} qs_cursor;

#ifndef QS_PATCH_OFFSET
#define QS_PATCH_OFFSET 0
#endif

/* Sizes of values in bytes. Only int8 values ever change: they are widened to int16, or an offset makes them uint8. */
typedef struct {
  int32_t image, band;
} qs_widths;

/* `table` has room for the runs and for a block. */
QS_KERNEL void qs_begin_walk(const qs_walk *walk, int32_t *table, qs_cursor *cursor) {
  const qs_window *window = &walk->window;
  const int32_t across = walk->runs > window->y.taps ? window->x.taps : 1;
  memset(cursor, 0, sizeof *cursor);
  cursor->starts = table;
  cursor->places = table + walk->runs;
  QS_PLAIN_LOOP
  for (int32_t y = 0; y < window->y.taps; y++) {
    QS_PLAIN_LOOP
    for (int32_t x = 0; x < across; x++)
      *table++ = y * window->y.dilation * walk->line + x * window->x.dilation * window->channels;
  }
  for (int32_t i = 0; !walk->lines && i < walk->block; i++) table[i] = i * window->channels;
}

QS_INLINE void qs_copy_values(uint8_t *to, const uint8_t *from, int32_t count, qs_widths widths) {
  const int is_offset = QS_PATCH_OFFSET && widths.image == 1;
  if (widths.band == widths.image && !is_offset) {
    memcpy(to, from, (size_t)count * (size_t)widths.band);
    return;
  }
  int32_t i = 0;
#ifdef QS_WIDENED_AT_ONCE
  for (; i + QS_WIDENED_AT_ONCE <= count; i += QS_WIDENED_AT_ONCE)
    qs_widen_some((qs_patch_value *)(void *)to + i, (const int8_t *)from + i);
  if (i && i < count) { /* The last ones overlap those before them. */
    qs_widen_some((qs_patch_value *)(void *)to + count - QS_WIDENED_AT_ONCE, (const int8_t *)from + count - QS_WIDENED_AT_ONCE);
    return;
  }
  QS_PLAIN_LOOP
#endif
  for (; i < count; i++)
    if (is_offset)
      to[i] = (uint8_t)(from[i] + QS_PATCH_OFFSET);
    else
      ((int16_t *)(void *)to)[i] = ((const int8_t *)from)[i];
}

QS_INLINE void qs_pad_values(uint8_t *to, int32_t count, int32_t zero, qs_widths widths) {
  if (widths.band != widths.image)
    for (int32_t i = 0; i < count; i++) ((int16_t *)(void *)to)[i] = (int16_t)zero;
  else if (count)
    memset(to, (int)(widths.image == 1 ? zero + QS_PATCH_OFFSET : zero), (size_t)count * (size_t)widths.band);
}

/* Copies `count` lines of one image, from line `top` on, which may lie in the padding. */
QS_INLINE void qs_fill_band(const qs_walk *walk, const uint8_t *image, int32_t top, int32_t count, int32_t zero,
                            qs_widths widths, uint8_t *band) {
  const qs_window *window = &walk->window;
  const int32_t line = walk->line, width = window->x.size * window->channels, padding = window->x.padding * window->channels;
  const int32_t before = qs_clamp(padding, 0, line), skipped = qs_clamp(-padding, 0, width);
  const int32_t inside = qs_min(width - skipped, line - before);
  int32_t done = 0; /* The padding between two lines is written at once. */
  for (int32_t y = qs_max(top, 0); y < qs_min(top + count, window->y.size); y++) {
    const int32_t at = (y - top) * line + before;
    qs_pad_values(band + done * widths.band, at - done, zero, widths);
    qs_copy_values(band + at * widths.band, image + (y * width + skipped) * widths.image, inside, widths);
    done = at + inside;
  }
  qs_pad_values(band + done * widths.band, count * line - done, zero, widths);
}

/* Moves on to the next block, and returns whether there is one. Without a band, the image itself serves. */
QS_INLINE int qs_next_block(const qs_walk *walk, const void *images, int32_t zero, qs_widths widths, void *band,
                            qs_cursor *cursor) {
  const qs_window *window = &walk->window;
  const uint8_t *image = (const uint8_t *)images;
  cursor->first += cursor->rows;
  if (cursor->first >= window->pixels) return 0;
  if (!walk->lines) {
    cursor->rows = qs_min(walk->block, window->pixels - cursor->first);
    image += cursor->first * window->channels * widths.image;
    if (band) qs_copy_values((uint8_t *)band, image, cursor->rows * window->channels, widths);
    cursor->x = band ? (const void *)band : image;
    return 1;
  }
  if (!cursor->left) {
    if (cursor->next_line == window->y.out_size) cursor->image++, cursor->next_line = 0;
    const int32_t lines = qs_min(walk->lines, window->y.out_size - cursor->next_line);
    const int32_t top = cursor->next_line * window->y.stride - window->y.padding;
    const int32_t count = (lines - 1) * window->y.stride + (window->y.taps - 1) * window->y.dilation + 1;
    image += cursor->image * window->y.size * window->x.size * window->channels * widths.image;
    if (band) qs_fill_band(walk, image, top, count, zero, widths, (uint8_t *)band);
    cursor->x = band ? (const void *)band : image + top * walk->line * widths.image;
    cursor->next_line += lines;
    cursor->left = lines * window->x.out_size;
    cursor->top = 0;
  }
  const int32_t rows = qs_min(walk->block, cursor->left), step = window->x.stride * window->channels;
  cursor->rows = rows;
  cursor->left -= rows;
  for (int32_t *place = cursor->places, *const end = place + rows; place < end;) {
    const int32_t count = qs_min((int32_t)(end - place), window->x.out_size - cursor->column);
    int32_t at = cursor->top + cursor->column * step;
    QS_PLAIN_LOOP
    for (const int32_t *const stop = place + count; place < stop; at += step) *place++ = at;
    cursor->column += count;
    if (cursor->column == window->x.out_size) cursor->column = 0, cursor->top += window->y.stride * walk->line;
  }
  return 1;
}

/* Each of the first four tiles that pass over a panel of `size` bytes fetches a quarter of the next one, which would
 * otherwise be waited for. Its address is a number, since it may lie past the weights. */
QS_INLINE uintptr_t qs_quarter_ahead(const void *panel, int32_t size, int32_t tile) {
  return (uintptr_t)panel + (uintptr_t)size + (uintptr_t)(size / 4 * (tile & 3));
}

/* Follows `count` bytes of the panel in use, and returns the address for the next ones. */
QS_INLINE uintptr_t qs_fetch_ahead(uintptr_t address, int count) {
#ifdef QS_FETCHES_AHEAD
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is read through it. */
  QS_UNROLLED for (int at = 0; at < count / 4; at += 64) __builtin_prefetch((const void *)(address + (uintptr_t)at), 0, 2);
#endif
  return address + (uintptr_t)(count / 4);
}

/* The width of a panel that holds `count` outputs. */
QS_INLINE int32_t qs_panel_width(int32_t count, int32_t full, int32_t narrow) { return count > narrow ? full : narrow; }

#ifndef QS_HAS_COPY_COLUMNS
/* A panel with outputs to spare works in memory of its own, and these are copied in and out. All counts are in bytes. */
QS_KERNEL void qs_copy_columns(void *to, int32_t to_step, const void *from, int32_t from_step, int32_t rows, int32_t count) {
  for (int32_t i = 0; i < rows; i++) qs_copy((uint8_t *)to + i * to_step, (const uint8_t *)from + i * from_step, count);
}
#endif
