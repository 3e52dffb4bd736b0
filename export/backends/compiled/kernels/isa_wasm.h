/* WebAssembly's SIMD, with or without its relaxed instructions. */
#pragma once
#include "vectors.h"

QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) {
  return __builtin_wasm_pmin_f32x4(__builtin_wasm_pmax_f32x4(x, low), high);
}

#define QS_HAS_MULTIPLY_ADD
QS_INLINE qs_vector qs_multiply_add(qs_vector a, qs_vector b, qs_vector sum) {
#ifdef __wasm_relaxed_simd__
  return __builtin_wasm_relaxed_madd_f32x4(a, b, sum);
#else
  return a * b + sum;
#endif
}

/* To suit the stack machine, clang would move each chain of multiply-adds to its end, and the browser would then run
 * out of registers for their operands. */
QS_INLINE qs_vector qs_pinned(qs_vector x) {
  __asm__ volatile("" : "+r"(x));
  return x;
}

QS_INLINE qs_i16x8 qs_widen_eight(const int8_t *from) {
  int8_t bytes __attribute__((vector_size(8)));
  memcpy(&bytes, from, sizeof bytes);
  return __builtin_convertvector(bytes, qs_i16x8);
}

QS_INLINE qs_i32x4 qs_multiply_pairs(qs_i16x8 a, qs_i16x8 b) { return __builtin_wasm_dot_s_i32x4_i16x8(a, b); }

#include "paired_products.h"
