/* Tiles for AVX2 with VNNI, from Alder Lake on. They work as those of tiles_avx512_dot.h do, at half the width. */
#pragma once
#include "base.h"

#define QS_FLOAT_ROWS 6
#define QS_FLOAT_PANEL 16
#define QS_INT_ROWS 6
#define QS_INT_LANES 8
#define QS_INT_VECTORS 2
#define QS_GROUP 4
#define QS_ADJACENT 4
#define QS_PATCH_BYTES 1
#define QS_PATCH_OFFSET 128

#if QS_HAS_INTRINSICS && defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && (defined(__AVXVNNI__) || (defined(__AVX512VNNI__) && defined(__AVX512VL__)))
typedef uint8_t qs_patch_value;
#include "tiles_avx2.h"

QS_INLINE qs_int_weights qs_load_int_weights(const int8_t *from) { return qs_load_256(from); }

#define QS_WIDENED_AT_ONCE 32
QS_INLINE void qs_widen_some(uint8_t *to, const int8_t *from) {
  _mm256_storeu_si256((__m256i *)(void *)to, _mm256_xor_si256(qs_load_256(from), _mm256_set1_epi8(INT8_MIN)));
}

QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) {
  return (qs_int_sums)_mm256_dpbusd_epi32((__m256i)sums, x, w);
}

QS_INLINE __m256i qs_load_twice(const void *from) { return _mm256_broadcastsi128_si256(qs_load_128(from)); }

QS_INLINE qs_two_ints qs_load_two_ints(const int32_t *from) {
  const __m256i order = _mm256_setr_epi32(0, 4, 2, 6, 1, 5, 3, 7);
  const __m256i first = _mm256_permutevar8x32_epi32(qs_load_256(from), order), second = _mm256_permutevar8x32_epi32(qs_load_256(from + 8), order);
  const qs_two_ints two = {_mm256_unpacklo_epi64(first, second), _mm256_unpackhi_epi64(first, second)};
  return two;
}

QS_INLINE qs_two_ints qs_weights_of_tap(const int8_t *from) {
  const __m256i all = qs_load_twice(from), own = _mm256_set_m128i(_mm_set1_epi32(0xFF00), _mm_set1_epi32(0xFF));
  const qs_two_ints two = {_mm256_and_si256(all, own), _mm256_and_si256(all, _mm256_slli_epi32(own, 16))};
  return two;
}

#include "tiles_dot_taps.h"

QS_INLINE void qs_store_two_int8(int8_t *y, qs_two_ints x, qs_limits limits) {
  const __m128i order = _mm_setr_epi8(0, 8, 4, 12, 1, 9, 5, 13, 2, 10, 6, 14, 3, 11, 7, 15);
  _mm_storeu_si128((__m128i *)(void *)y, _mm_shuffle_epi8(qs_narrowed(x.a, x.b, limits), order));
}
#endif
