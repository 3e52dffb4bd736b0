/* Tiles for AVX-512 with VNNI. Its dot product takes one factor unsigned, so the band holds each input plus 128. */
#pragma once
#include "base.h"

#define QS_FLOAT_ROWS 8
#define QS_FLOAT_PANEL 32
#define QS_INT_ROWS 8
#define QS_INT_LANES 16
#define QS_INT_VECTORS 2
#define QS_GROUP 4
#define QS_ADJACENT 4
#define QS_PATCH_BYTES 1
#define QS_PATCH_OFFSET 128

#if QS_HAS_INTRINSICS && defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VNNI__)
typedef uint8_t qs_patch_value;
#include "tiles_avx512.h"

QS_INLINE qs_int_weights qs_load_int_weights(const int8_t *from) { return _mm512_loadu_si512(from); }

#define QS_WIDENED_AT_ONCE 64
QS_INLINE void qs_widen_some(uint8_t *to, const int8_t *from) {
  _mm512_storeu_si512(to, _mm512_xor_si512(_mm512_loadu_si512(from), _mm512_set1_epi8(INT8_MIN)));
}

QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) {
  return (qs_int_sums)_mm512_dpbusd_epi32((__m512i)sums, x, w);
}

QS_INLINE __m512i qs_load_twice(const void *from) { return _mm512_broadcast_i64x4(qs_load_256(from)); }

QS_INLINE qs_two_ints qs_load_two_ints(const int32_t *from) {
  const __m512i first = qs_load_ints(from), second = qs_load_ints(from + 16);
  const __m512i order = _mm512_set_epi32(29, 25, 21, 17, 13, 9, 5, 1, 28, 24, 20, 16, 12, 8, 4, 0);
  const qs_two_ints two = {_mm512_permutex2var_epi32(first, order, second),
                           _mm512_permutex2var_epi32(first, qs_add_ints(order, qs_same_ints(2)), second)};
  return two;
}

QS_INLINE qs_two_ints qs_weights_of_tap(const int8_t *from) {
  const __m512i all = qs_load_twice(from), own = _mm512_mask_set1_epi32(qs_same_ints(0xFF), 0xFF00, 0xFF00);
  const qs_two_ints two = {_mm512_and_si512(all, own), _mm512_and_si512(all, _mm512_slli_epi32(own, 16))};
  return two;
}

#include "tiles_dot_taps.h"

QS_INLINE void qs_store_two_int8(int8_t *y, qs_two_ints x, qs_limits limits) {
  static const int16_t order[] = {0, 16, 4,  20, 1, 17, 5,  21, 2,  18, 6,  22, 3,  19, 7,  23,
                                  8, 24, 12, 28, 9, 25, 13, 29, 10, 26, 14, 30, 11, 27, 15, 31};
  const __m512i words = _mm512_permutexvar_epi16(_mm512_loadu_si512(order), qs_narrowed(x.a, x.b, limits));
  qs_store_limited(y, _mm512_cvtsepi16_epi8(words), 2, limits);
}
#endif
