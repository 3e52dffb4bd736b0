/* SSE2 on x86. */
#pragma once
#include "vectors.h"

QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) {
  return __builtin_ia32_minps(high, __builtin_ia32_maxps(low, x));
}

QS_INLINE qs_i16x8 qs_widen_eight(const int8_t *from) {
#ifdef __clang__
  int8_t bytes __attribute__((vector_size(8)));
  memcpy(&bytes, from, sizeof bytes);
  return __builtin_convertvector(bytes, qs_i16x8);
#else
  typedef char qs_bytes __attribute__((vector_size(16)));
  typedef int64_t qs_words __attribute__((vector_size(16)));
  int64_t word;
  memcpy(&word, from, sizeof word);
  const qs_words words = {word, 0};
  const qs_bytes bytes = (qs_bytes)words;
  return (qs_i16x8)__builtin_ia32_punpcklbw128(bytes, bytes) >> 8;
#endif
}

QS_INLINE qs_i32x4 qs_multiply_pairs(qs_i16x8 a, qs_i16x8 b) { return __builtin_ia32_pmaddwd128(a, b); }

#include "paired_products.h"
