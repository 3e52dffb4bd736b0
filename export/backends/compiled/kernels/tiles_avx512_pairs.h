/* Tiles for AVX-512 without VNNI. As with AVX2, int8 inputs are widened and multiplied in pairs. */
#pragma once
#include "base.h"

#define QS_FLOAT_ROWS 8
#define QS_FLOAT_PANEL 32
#define QS_INT_ROWS 8
#define QS_INT_LANES 16
#define QS_INT_VECTORS 2
#define QS_GROUP 2
#define QS_ADJACENT 2
#define QS_PATCH_BYTES 2

#if QS_HAS_INTRINSICS && defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__)
typedef int16_t qs_patch_value;
#include "tiles_avx512.h"

QS_INLINE qs_int_weights qs_load_int_weights(const int8_t *from) { return _mm512_cvtepi8_epi16(qs_load_256(from)); }

#define QS_WIDENED_AT_ONCE 32
QS_INLINE void qs_widen_some(int16_t *to, const int8_t *from) { _mm512_storeu_si512(to, qs_load_int_weights(from)); }

QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) {
  sums += (qs_int_sums)_mm512_madd_epi16(x, w);
  __asm__("" : "+v"(sums)); /* The C compiler would otherwise add up products first, and run out of registers. */
  return sums;
}

/* Of every eight channels, `a` has the first four, as unpacking leaves them. */
typedef qs_two_ints qs_tap_weights;

QS_INLINE qs_two_ints qs_load_two_ints(const int32_t *from) {
  const __m512i first = qs_load_ints(from), second = qs_load_ints(from + 16);
  const qs_two_ints two = {_mm512_shuffle_i32x4(first, second, 0x88), _mm512_shuffle_i32x4(first, second, 0xDD)};
  return two;
}

QS_INLINE qs_two_ints qs_paired(__m512i first, __m512i second) {
  const qs_two_ints two = {_mm512_unpacklo_epi16(first, second), _mm512_unpackhi_epi16(first, second)};
  return two;
}

QS_INLINE qs_tap_weights qs_load_tap_weights(const int8_t *from) { return qs_paired(qs_load_int_weights(from), qs_load_int_weights(from + 32)); }

QS_INLINE qs_two_ints qs_add_two_taps(qs_two_ints sums, const int16_t *first, const int16_t *second, qs_tap_weights w) {
  const qs_two_ints x = qs_paired(_mm512_loadu_si512(first), _mm512_loadu_si512(second));
  sums.a = (qs_ints)qs_multiply_group((qs_int_sums)sums.a, x.a, w.a);
  sums.b = (qs_ints)qs_multiply_group((qs_int_sums)sums.b, x.b, w.b);
  return sums;
}

QS_INLINE qs_two_ints qs_add_one_tap(qs_two_ints sums, const int16_t *x, qs_tap_weights w) { return qs_add_two_taps(sums, x, x, w); }

QS_INLINE void qs_store_two_int8(int8_t *y, qs_two_ints x, qs_limits limits) {
  qs_store_limited(y, _mm512_cvtsepi16_epi8(qs_narrowed(x.a, x.b, limits)), 2, limits);
}
#endif
