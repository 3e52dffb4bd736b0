/* What the tiles for AVX2 share: floats, and all that follows the products of int8. */
#pragma once
#include <immintrin.h>

#include "base.h"

QS_INLINE __m128i qs_load_64(const void *from) { return _mm_loadl_epi64((const __m128i *)from); }

QS_INLINE __m128i qs_load_128(const void *from) { return _mm_loadu_si128((const __m128i *)from); }

QS_INLINE __m256i qs_load_256(const void *from) { return _mm256_loadu_si256((const __m256i *)from); }

/* A shuffle reads 16 entries, and gives 0 for an index of 128 or more, as the saturating sum makes all the others. */
#define QS_LOOKED_UP_AT_ONCE 32
QS_INLINE void qs_look_up_some(const int8_t *table, const int8_t *x, int8_t *y) {
  __m256i places = _mm256_xor_si256(qs_load_256(x), _mm256_set1_epi8(INT8_MIN)), found = _mm256_setzero_si256();
  QS_UNROLLED for (int i = 0; i < 256; i += 16) {
    const __m256i entries = _mm256_broadcastsi128_si256(qs_load_128(table + i));
    found = _mm256_or_si256(found, _mm256_shuffle_epi8(entries, _mm256_adds_epu8(places, _mm256_set1_epi8(112))));
    places = _mm256_sub_epi8(places, _mm256_set1_epi8(16));
  }
  _mm256_storeu_si256((__m256i *)(void *)y, found);
}

#define QS_FETCHES_AHEAD
#define QS_FLOAT_LANES 8
typedef float qs_floats __attribute__((vector_size(32)));

QS_INLINE qs_floats qs_same_floats(float x) { return _mm256_set1_ps(x); }

QS_INLINE qs_floats qs_load_floats(const float *from) { return _mm256_loadu_ps(from); }

QS_INLINE qs_floats qs_floats_of_halves(const uint16_t *from) { return _mm256_cvtph_ps(qs_load_128(from)); }

QS_INLINE qs_floats qs_floats_of_bytes(const int8_t *from) { return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(qs_load_64(from))); }

QS_INLINE void qs_store_floats(float *to, qs_floats x) { _mm256_storeu_ps(to, x); }

QS_INLINE qs_floats qs_add_product(qs_floats sum, qs_floats a, qs_floats b) { return _mm256_fmadd_ps(a, b, sum); }

QS_INLINE qs_floats qs_limit_floats(qs_floats x, qs_floats low, qs_floats high) { return _mm256_min_ps(high, _mm256_max_ps(low, x)); }

#define QS_HAS_INT_TILES
#define QS_GROUPS 2
typedef __m256i qs_ints, qs_group, qs_int_weights;
typedef int32_t qs_int_sums __attribute__((vector_size(32)));
typedef const qs_patch_value *qs_groups;

QS_INLINE qs_ints qs_load_ints(const int32_t *from) { return qs_load_256(from); }

QS_INLINE qs_ints qs_same_ints(int32_t value) { return _mm256_set1_epi32(value); }

QS_INLINE qs_ints qs_add_ints(qs_ints a, qs_ints b) { return _mm256_add_epi32(a, b); }

QS_INLINE qs_ints qs_raised(const int8_t *from, int32_t zero, int32_t bits) {
  return _mm256_sllv_epi32(_mm256_sub_epi32(_mm256_cvtepi8_epi32(qs_load_64(from)), qs_same_ints(zero)), qs_same_ints(bits));
}

QS_INLINE qs_int_sums qs_begin_sums(const int32_t *bias) { return (qs_int_sums)qs_load_256(bias); }

QS_INLINE qs_ints qs_end_sums(qs_int_sums sums) { return (qs_ints)sums; }

QS_INLINE qs_group qs_load_group(const qs_patch_value *x) {
  int32_t word;
  memcpy(&word, x, sizeof word);
  return qs_same_ints(word);
}

QS_INLINE qs_groups qs_load_groups(const qs_patch_value *x) { return x; }

QS_INLINE qs_group qs_group_of(qs_groups groups, int index) { return qs_load_group(groups + QS_GROUP * index); }

typedef struct {
  __m256i even, odd, places, halves;
} qs_scaling;

QS_INLINE qs_scaling qs_scaling_of(qs_ints multipliers, qs_ints places) {
  const __m256i halves = _mm256_srli_epi32(_mm256_sllv_epi32(qs_same_ints(1), places), 1);
  const qs_scaling by = {multipliers, _mm256_srli_epi64(multipliers, 32), places, halves};
  return by;
}

QS_INLINE qs_ints qs_rescaled(qs_ints x, qs_scaling by) {
  const __m256i half = _mm256_set1_epi64x(0x40000000);
  const __m256i even = _mm256_add_epi64(_mm256_mul_epi32(x, by.even), half);
  const __m256i odd = _mm256_add_epi64(_mm256_mul_epi32(_mm256_shuffle_epi32(x, 0xF5), by.odd), half);
  const __m256i high = _mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xAA);
  return _mm256_srav_epi32(qs_add_ints(high, qs_add_ints(_mm256_srai_epi32(x, 31), by.halves)), by.places);
}

typedef struct {
  __m256i zero;
  __m128i low, high;
} qs_limits;

QS_INLINE qs_limits qs_limits_of(int32_t zero, int32_t low, int32_t high) {
  const qs_limits limits = {_mm256_set1_epi16((int16_t)zero), _mm_set1_epi8((char)low), _mm_set1_epi8((char)high)};
  return limits;
}

/* Gives the lower halves of both, and then their upper halves. */
QS_INLINE __m128i qs_narrowed(qs_ints a, qs_ints b, qs_limits limits) {
  const __m256i words = _mm256_adds_epi16(_mm256_packs_epi32(a, b), limits.zero);
  const __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  return _mm_min_epi8(_mm_max_epi8(bytes, limits.low), limits.high);
}

QS_INLINE void qs_store_int8(int8_t *y, const qs_ints *x, int vectors, qs_limits limits) {
  const __m128i bytes = _mm_shuffle_epi32(qs_narrowed(x[0], x[vectors - 1], limits), 0xD8);
  memcpy(y, &bytes, (size_t)vectors * 8);
}

/* The channels of a depthwise panel, in whatever order suits the products. */
typedef struct {
  qs_ints a, b;
} qs_two_ints;
