/* The small functions that the kernels are made of, in portable C. An instruction set's header comes first, and
 * replaces any group of them by defining the macro that guards the group. It may use what channel.h and scalar.h
 * declare, and may add whole kernels, each of which needs a row in ops/kernel_table.py. */
#pragma once
#include "channel.h"
#include "scalar.h"

/* The compiler reads these sizes from here. The code is unrolled for them, so they hold on every instruction set. */
#define QS_MOST_LANES 4 /* No qs_vector has more floats. */
#define QS_PIXELS 4     /* An integer convolution computes this many pixels at once. */
#define QS_STEP 8       /* A dot product takes this many weights at a time, even past the end of their row. */

/* The compiler writes this one, from the machine's instruction sets. */
#include "instruction_set.h"

#ifndef QS_LANES
#define QS_LANES 1
typedef float qs_vector;

QS_INLINE qs_vector qs_splat(float x) { return x; }

QS_INLINE qs_vector qs_load(const float *from) { return *from; }

QS_INLINE void qs_store(float *to, qs_vector x) { *to = x; }

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) { return (float)*from; }

QS_INLINE qs_vector qs_load_halves(const uint16_t *from) { return qs_from_finite_half(*from); }

/* NaN passes through. */
QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) { return qs_clampf(x, low, high); }
#endif

#ifndef QS_HAS_MULTIPLY_ADD
QS_INLINE qs_vector qs_multiply_add(qs_vector a, qs_vector b, qs_vector sum) { return a * b + sum; }

/* Keeps a value's computation where it is written, if the C compiler would move it to a worse place. */
QS_INLINE qs_vector qs_pinned(qs_vector x) { return x; }
#endif

/* Patches are widened to int16, less their zero point, and padded with zeros to a multiple of QS_STEP. The patches
 * of several pixels are interleaved QS_RUN values at a time, and qs_slot gives the place of a patch's value k. */
#ifndef QS_RUN
#define QS_RUN 8
QS_INLINE int32_t qs_slot(int32_t k, int32_t pixels) { return (k & ~7) * pixels + (k & 7); }
#endif

#ifndef QS_HAS_DOT_PRODUCTS
/* Widens as much of a row as it can do quickly, and returns how many values that was. */
QS_INLINE int32_t qs_widen_runs(const int8_t *row, int32_t depth, int32_t zero, const int16_t *patch, int32_t pixels) {
  (void)row, (void)depth, (void)zero, (void)patch, (void)pixels;
  return 0;
}

/* Multiplies one row of weights by four patches. Each sum begins at `start`, and `eights` is at least 1. */
QS_INLINE qs_four_sums qs_dot_four(const int16_t *patches, const int8_t *weights, int32_t eights, int32_t start) {
  uint32_t a = (uint32_t)start, b = a, c = a, d = a;
  for (; eights > 0; eights--, patches += 32, weights += 8)
    for (int k = 0; k < 8; k++) {
      a += (uint32_t)((int32_t)patches[k] * weights[k]);
      b += (uint32_t)((int32_t)patches[8 + k] * weights[k]);
      c += (uint32_t)((int32_t)patches[16 + k] * weights[k]);
      d += (uint32_t)((int32_t)patches[24 + k] * weights[k]);
    }
  const qs_four_sums sums = {(int32_t)a, (int32_t)b, (int32_t)c, (int32_t)d};
  return sums;
}

QS_INLINE int32_t qs_dot_one(const int16_t *patch, const int8_t *weights, int32_t eights, int32_t start) {
  uint32_t sum = (uint32_t)start;
  for (int32_t k = 0; k < 8 * eights; k++) sum += (uint32_t)((int32_t)patch[k] * weights[k]);
  return (int32_t)sum;
}
#endif

#ifndef QS_HAS_FOUR_PIXELS
/* May compute all the int8 outputs of four pixels in one go, and returns whether it did. */
QS_INLINE int qs_try_four_pixels(const qs_integer_shape *shape, const int16_t *patches, const int8_t *weights,
                                 const qs_channel *channels, const int8_t *y) {
  (void)shape, (void)patches, (void)weights, (void)channels, (void)y;
  return 0;
}
#endif

#define QS_DEPTHWISE_BLOCK 8

QS_INLINE void qs_depthwise_block(const qs_integer_shape *shape, const qs_taps *t, const int8_t *x, const int8_t *w,
                                  const qs_channel *channels, int8_t *y, int32_t width) {
  const int16_t zero = (int16_t)shape->input_zero;
  int32_t sums[QS_DEPTHWISE_BLOCK] = {0};
  for (int32_t row = 0; row < t->lines; row++)
    for (int32_t tap = 0; tap < t->taps; tap++) {
      const int8_t *from = x + row * t->down + tap * t->across, *by = w + row * t->line + tap * t->channels;
      for (int32_t c = 0; c < width; c++) sums[c] += (int16_t)((from[c] - zero) * by[c]); /* 255 * 128 fits. */
    }
  for (int32_t c = 0; c < width; c++)
    y[c] = qs_requantise_int8(shape, channels + c, qs_wrapping_add(sums[c], (int32_t)channels[c].bias));
}

#ifndef QS_HAS_DEPTHWISE
/* Computes as many of one pixel's int8 channels as it can do quickly, and returns how many that was. */
QS_INLINE int32_t qs_depthwise_blocks(const qs_integer_shape *shape, const qs_taps *t, const int8_t *x, const int8_t *w,
                                      const qs_channel *channels, int8_t *y) {
  int32_t c = 0;
  for (; c + QS_DEPTHWISE_BLOCK <= t->channels; c += QS_DEPTHWISE_BLOCK)
    qs_depthwise_block(shape, t, x + c, w + c, channels + c, y + c, QS_DEPTHWISE_BLOCK);
  return c;
}
#endif

/* A patch's runs are too short for a call of memcpy to pay. */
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
