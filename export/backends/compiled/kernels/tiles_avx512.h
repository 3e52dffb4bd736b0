/* What the tiles for AVX-512 share: floats, and all that follows the products of int8. */
#pragma once
#include "base.h"

#ifdef __clang__
#include <immintrin.h>
#else
#pragma GCC diagnostic push /* In C++, gcc 12 warns of the vectors that its own header leaves undefined. */
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

QS_INLINE __m128i qs_load_128(const void *from) { return _mm_loadu_si128((const __m128i *)from); }

QS_INLINE __m256i qs_load_256(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }

#define QS_HAS_COPY_COLUMNS
QS_KERNEL void qs_copy_columns(void *to, int32_t to_step, const void *from, int32_t from_step, int32_t rows, int32_t count) {
  for (int32_t done = 0; done < count; done += 64) {
    const __mmask64 wanted = ~(uint64_t)0 >> qs_max(done + 64 - count, 0);
    for (int64_t i = 0; i < rows; i++) {
      const __m512i bytes = _mm512_maskz_loadu_epi8(wanted, (const uint8_t *)from + done + i * from_step);
      _mm512_mask_storeu_epi8((uint8_t *)to + done + i * to_step, wanted, bytes);
    }
  }
}

/* Each 16-bit lane takes the word of the table that holds the result for its low byte, and shifts that result down. */
QS_INLINE __m512i qs_look_up_low_bytes(const int8_t *table, __m512i x) {
  const __m512i words = _mm512_srli_epi16(x, 1);
  const __m512i negative = _mm512_permutex2var_epi16(_mm512_loadu_si512(table), words, _mm512_loadu_si512(table + 64));
  const __m512i positive = _mm512_permutex2var_epi16(_mm512_loadu_si512(table + 128), words, _mm512_loadu_si512(table + 192));
  const __m512i both = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(x, _mm512_set1_epi16(128)), positive, negative);
  return _mm512_srlv_epi16(both, _mm512_and_si512(_mm512_slli_epi16(x, 3), _mm512_set1_epi16(8)));
}

#define QS_LOOKED_UP_AT_ONCE 64
QS_INLINE void qs_look_up_some(const int8_t *table, const int8_t *x, int8_t *y) {
  const __m512i bytes = _mm512_loadu_si512(x), odd = qs_look_up_low_bytes(table, _mm512_srli_epi16(bytes, 8));
  _mm512_storeu_si512(y, _mm512_mask_blend_epi8(0xAAAAAAAAAAAAAAAAu, qs_look_up_low_bytes(table, bytes), _mm512_slli_epi16(odd, 8)));
}

#define QS_FETCHES_AHEAD
#define QS_FLOAT_LANES 16
typedef float qs_floats __attribute__((vector_size(64)));

QS_INLINE qs_floats qs_same_floats(float x) { return _mm512_set1_ps(x); }

QS_INLINE qs_floats qs_load_floats(const float *from) { return _mm512_loadu_ps(from); }

#define QS_HAS_LOAD_REST
QS_INLINE qs_floats qs_load_rest(const float *from, int32_t count, float filler) {
  return _mm512_mask_loadu_ps(qs_same_floats(filler), (__mmask16)((1u << qs_min(count, 16)) - 1), from);
}

QS_INLINE qs_floats qs_floats_of_halves(const uint16_t *from) { return _mm512_cvtph_ps(qs_load_256(from)); }

QS_INLINE qs_floats qs_floats_of_bytes(const int8_t *from) { return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(qs_load_128(from))); }

QS_INLINE void qs_store_floats(float *to, qs_floats x) { _mm512_storeu_ps(to, x); }

QS_INLINE qs_floats qs_add_product(qs_floats sum, qs_floats a, qs_floats b) { return _mm512_fmadd_ps(a, b, sum); }

QS_INLINE qs_floats qs_limit_floats(qs_floats x, qs_floats low, qs_floats high) { return _mm512_min_ps(high, _mm512_max_ps(low, x)); }

#define QS_HAS_INT_TILES
#define QS_GROUPS 2
typedef __m512i qs_ints, qs_group, qs_int_weights;
typedef int32_t qs_int_sums __attribute__((vector_size(64)));
typedef const qs_patch_value *qs_groups;

QS_INLINE qs_ints qs_load_ints(const int32_t *from) { return _mm512_loadu_si512(from); }

QS_INLINE qs_ints qs_same_ints(int32_t value) { return _mm512_set1_epi32(value); }

QS_INLINE qs_ints qs_add_ints(qs_ints a, qs_ints b) { return _mm512_add_epi32(a, b); }

QS_INLINE qs_ints qs_raised(const int8_t *from, int32_t zero, int32_t bits) {
  return _mm512_sllv_epi32(_mm512_sub_epi32(_mm512_cvtepi8_epi32(qs_load_128(from)), qs_same_ints(zero)), qs_same_ints(bits));
}

QS_INLINE qs_int_sums qs_begin_sums(const int32_t *bias) { return (qs_int_sums)qs_load_ints(bias); }

QS_INLINE qs_ints qs_end_sums(qs_int_sums sums) { return (qs_ints)sums; }

QS_INLINE qs_group qs_load_group(const qs_patch_value *x) {
  int32_t word;
  memcpy(&word, x, sizeof word);
  return qs_same_ints(word);
}

QS_INLINE qs_groups qs_load_groups(const qs_patch_value *x) { return x; }

QS_INLINE qs_group qs_group_of(qs_groups groups, int index) { return qs_load_group(groups + QS_GROUP * index); }

/* The even and the odd lanes are multiplied apart, in 64 bits. One addend there holds the halves of both roundings. */
typedef struct {
  __m512i even, odd, even_halves, odd_halves, places;
} qs_scaling;

QS_INLINE qs_scaling qs_scaling_of(qs_ints multipliers, qs_ints places) {
  const __m512i first = qs_same_ints(INT32_MIN), second = _mm512_srli_epi32(_mm512_sllv_epi32(qs_same_ints(1), places), 1);
  const qs_scaling by = {multipliers, _mm512_srli_epi64(multipliers, 32), _mm512_mask_shuffle_epi32(first, 0xAAAA, second, _MM_PERM_CCAA),
                         _mm512_mask_mov_epi32(first, 0xAAAA, second), places};
  return by;
}

/* No sum reaches 2^30, so it may be doubled. That leaves the upper half of each product in a lane of its own. */
QS_INLINE qs_ints qs_rescaled(qs_ints x, qs_scaling by) {
  const __m512i doubled = qs_add_ints(x, x);
  const __m512i even = _mm512_add_epi64(_mm512_mul_epi32(doubled, by.even), by.even_halves);
  const __m512i odd = _mm512_add_epi64(_mm512_mul_epi32(_mm512_shuffle_epi32(doubled, _MM_PERM_DDBB), by.odd), by.odd_halves);
  const __m512i high = _mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB);
  return _mm512_srav_epi32(qs_add_ints(high, _mm512_srai_epi32(x, 31)), by.places);
}

typedef struct {
  __m512i zero;
  __m256i low, high;
} qs_limits;

QS_INLINE qs_limits qs_limits_of(int32_t zero, int32_t low, int32_t high) {
  const qs_limits limits = {_mm512_set1_epi16((int16_t)zero), _mm256_set1_epi8((char)low), _mm256_set1_epi8((char)high)};
  return limits;
}

/* Gives int16: four of `a` and four of `b` in turn. */
QS_INLINE __m512i qs_narrowed(qs_ints a, qs_ints b, qs_limits limits) { return _mm512_adds_epi16(_mm512_packs_epi32(a, b), limits.zero); }

QS_INLINE void qs_store_limited(int8_t *y, __m256i bytes, int vectors, qs_limits limits) {
  bytes = _mm256_min_epi8(_mm256_max_epi8(bytes, limits.low), limits.high);
  if (vectors == 2)
    _mm256_storeu_si256((__m256i *)(void *)y, bytes);
  else
    _mm_storeu_si128((__m128i *)(void *)y, _mm256_castsi256_si128(bytes));
}

QS_INLINE void qs_store_int8(int8_t *y, const qs_ints *x, int vectors, qs_limits limits) {
  const __m512i words = qs_narrowed(x[0], x[vectors - 1], limits), order = _mm512_set_epi32(0, 0, 0, 0, 0, 0, 0, 0, 13, 9, 5, 1, 12, 8, 4, 0);
  qs_store_limited(y, _mm512_castsi512_si256(_mm512_permutexvar_epi32(order, _mm512_packs_epi16(words, words))), vectors, limits);
}

/* The channels of a depthwise panel, in whatever order suits the products. */
typedef struct {
  qs_ints a, b;
} qs_two_ints;
