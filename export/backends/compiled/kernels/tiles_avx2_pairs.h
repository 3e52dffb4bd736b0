/* Tiles for x86-64 with AVX2. Its product of bytes saturates, so int8 inputs are widened and multiplied in pairs. */
#pragma once
#include "base.h"

#define QS_FLOAT_ROWS 6
#define QS_FLOAT_PANEL 16
#define QS_INT_ROWS 6
#define QS_INT_LANES 8
#define QS_INT_VECTORS 2
#define QS_GROUP 2
#define QS_ADJACENT 2
#define QS_PATCH_BYTES 2

#if QS_HAS_INTRINSICS && defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
typedef int16_t qs_patch_value;
#include "tiles_avx2.h"

QS_INLINE qs_int_weights qs_load_int_weights(const int8_t *from) { return _mm256_cvtepi8_epi16(qs_load_128(from)); }

#define QS_WIDENED_AT_ONCE 16
QS_INLINE void qs_widen_some(int16_t *to, const int8_t *from) { _mm256_storeu_si256((__m256i *)(void *)to, qs_load_int_weights(from)); }

QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) {
  sums += (qs_int_sums)_mm256_madd_epi16(x, w);
  __asm__("" : "+x"(sums)); /* The C compiler would otherwise add up products first, and run out of registers. */
  return sums;
}

/* Channels 0 to 3 and 8 to 11, and then the others, as unpacking leaves them. */
typedef qs_two_ints qs_tap_weights;

QS_INLINE qs_two_ints qs_load_two_ints(const int32_t *from) {
  const __m256i first = qs_load_256(from), second = qs_load_256(from + 8);
  const qs_two_ints two = {_mm256_permute2x128_si256(first, second, 0x20), _mm256_permute2x128_si256(first, second, 0x31)};
  return two;
}

QS_INLINE qs_two_ints qs_paired(__m256i first, __m256i second) {
  const qs_two_ints two = {_mm256_unpacklo_epi16(first, second), _mm256_unpackhi_epi16(first, second)};
  return two;
}

QS_INLINE qs_tap_weights qs_load_tap_weights(const int8_t *from) { return qs_paired(qs_load_int_weights(from), qs_load_int_weights(from + 16)); }

QS_INLINE qs_two_ints qs_add_two_taps(qs_two_ints sums, const int16_t *first, const int16_t *second, qs_tap_weights w) {
  const qs_two_ints x = qs_paired(qs_load_256(first), qs_load_256(second));
  sums.a = (qs_ints)qs_multiply_group((qs_int_sums)sums.a, x.a, w.a);
  sums.b = (qs_ints)qs_multiply_group((qs_int_sums)sums.b, x.b, w.b);
  return sums;
}

QS_INLINE qs_two_ints qs_add_one_tap(qs_two_ints sums, const int16_t *x, qs_tap_weights w) { return qs_add_two_taps(sums, x, x, w); }

QS_INLINE void qs_store_two_int8(int8_t *y, qs_two_ints x, qs_limits limits) {
  const __m128i bytes = qs_narrowed(x.a, x.b, limits);
  memcpy(y, &bytes, sizeof bytes);
}
#endif
