/* Integer arithmetic that rounds exactly as TFLite Micro's reference kernels do. */
#pragma once
#include "base.h"

/* a * b / 2^31, with halves rounded up. */
QS_INLINE int32_t qs_multiply_high(int32_t a, int32_t b) {
#if defined(__thumb__) && !defined(__thumb2__) /* A Cortex-M0 has no long multiplication. */
  const int32_t a_low = a & 0xFFFF, b_low = b & 0xFFFF;
  const int32_t first = (a >> 16) * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
  const int32_t second = a_low * (b >> 16) + (first & 0xFFFF) + 0x4000;
  return (int32_t)(2 * (uint32_t)((a >> 16) * (b >> 16) + (first >> 16)) + (uint32_t)(second >> 15));
#else
  return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
#endif
}

/* x / 2^shift, with halves rounded away from zero. */
QS_INLINE int32_t qs_shift_right(int32_t x, int32_t shift) {
  const int32_t mask = (int32_t)(((uint32_t)1 << shift) - 1);
  return (x >> shift) + ((x & mask) > (mask >> 1) + (x < 0));
}

QS_INLINE int32_t qs_wrapping_add(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }

/* x * multiplier * 2^(shift - 31), rounded twice. */
QS_INLINE int32_t qs_rescale(int32_t x, int32_t multiplier, int32_t shift) {
  const int32_t raised = (int32_t)((uint32_t)x << qs_max(shift, 0));
  return qs_shift_right(qs_multiply_high(raised, multiplier), qs_max(-shift, 0));
}

/* The same for the 64-bit sums of 16-bit layers, where only 16 bits of the multiplier count. */
QS_INLINE int32_t qs_rescale_wide(int64_t x, int32_t multiplier, int32_t shift) {
  const uint64_t reduced = multiplier < 0x7FFF0000 ? (uint64_t)(multiplier + 0x8000) >> 16 : 0x7FFF;
  const int32_t places = qs_max(15 - shift, 1);
  return (int32_t)((int64_t)((uint64_t)x * reduced + ((uint64_t)1 << (places - 1))) >> places);
}

/* Adds the zero point and clamps, in the order that cannot overflow. */
QS_INLINE int32_t qs_place(int32_t x, int32_t zero, int32_t low, int32_t high) {
  return qs_clamp(x, low - zero, high - zero) + zero;
}

QS_INLINE int32_t qs_leading_zeros(int32_t x) {
  int32_t count = 0;
  while (count < 31 && !((uint32_t)x << count & 0x80000000u)) count++;
  return count;
}

QS_INLINE int32_t qs_saturate(int64_t x) { return x > INT32_MAX ? INT32_MAX : x < INT32_MIN ? INT32_MIN : (int32_t)x; }

/* 1 / x with 31 bits of fraction, once x is shifted into [1, 2): three steps of Newton's method. */
QS_INLINE int32_t qs_reciprocal(int32_t x) {
  const int32_t half = (int32_t)((uint32_t)x << qs_leading_zeros(x) >> 1);
  int32_t guess = 1515870810 + qs_multiply_high(half, -1010580540); /* 48/17 - 32/17 * half */
  for (int step = 0; step < 3; step++)
    guess += 4 * qs_multiply_high(guess, ((int32_t)1 << 29) - qs_multiply_high(half, guess));
  return qs_saturate((int64_t)guess * 2);
}

/* x * 2^shift / sqrt(square): five steps of Newton's method, with 28 bits of fraction. */
QS_INLINE int32_t qs_over_root(int32_t x, int32_t square, int32_t shift) {
  if (square <= 1) return qs_rescale(x, INT32_MAX, shift);
  const int32_t pairs = (qs_leading_zeros(square) - 1) / 2 - 1;
  const int32_t half = qs_shift_right((pairs < 0 ? square >> 2 : square << 2 * pairs) >> 1, 1);
  int32_t guess = (int32_t)1 << 28;
  for (int step = 0; step < 5; step++) {
    const int32_t cube = qs_saturate((int64_t)qs_multiply_high(qs_multiply_high(guess, guess), guess) * 64);
    guess = qs_saturate((int64_t)(qs_multiply_high((int32_t)3 << 27, guess) - qs_multiply_high(half, cube)) * 8);
  }
  guess = qs_multiply_high(guess, 1518500250); /* sqrt(1/2) */
  return qs_rescale(x, guess << qs_max(pairs - 11, 0), shift + qs_min(pairs - 11, 0));
}

/* A function of int16, from a table of every 128th value. */
QS_INLINE int32_t qs_interpolate(const int16_t *table, int32_t x) {
  const int32_t place = qs_clamp(x, INT16_MIN, INT16_MAX) - INT16_MIN, first = table[place >> 7];
  return first + (((table[(place >> 7) + 1] - first) * (place & 127) + 64) >> 7);
}

/* The logistic function of |x| / (24 << bits), times 65536 << bits. The table has an entry for each 24th. */
QS_INLINE int32_t qs_logistic_of_size(const uint16_t *table, int32_t x, int32_t bits, int32_t beyond) {
  const int32_t size = x < 0 ? -x : x, place = size >> bits;
  if (place >= 255) return beyond << bits;
  return ((int32_t)table[place] << bits) + (size & ((1 << bits) - 1)) * ((int32_t)table[place + 1] - table[place]);
}

QS_INLINE int32_t qs_logistic_int16(const uint16_t *table, int32_t x) {
  const int32_t upper = qs_logistic_of_size(table, x, 9, 65534);
  return ((x >= 0 ? upper : ((int32_t)1 << 25) - 1 - upper) + 512) >> 10;
}

QS_INLINE int32_t qs_tanh_int16(const uint16_t *table, int32_t x) {
  const int32_t size = qs_logistic_of_size(table, x, 8, 65535) - ((int32_t)1 << 23);
  return (x >= 0 ? size + 128 : 127 - size) >> 8;
}
