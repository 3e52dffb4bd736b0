/* Four floats where the processor has vectors, and one elsewhere. */
#pragma once
#include "scalar.h"

#ifdef QS_SIMD
#define QS_LANES 4
typedef float qs_vector __attribute__((vector_size(16)));
typedef int32_t qs_i32x4 __attribute__((vector_size(16)));
typedef int16_t qs_i16x4 __attribute__((vector_size(8)));

QS_INLINE qs_vector qs_splat(float x) {
  const qs_vector all = {x, x, x, x};
  return all;
}

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  int32_t word;
  memcpy(&word, from, sizeof word);
  /* Each lane keeps its own byte, less the 128 that made it unsigned, at its place in the word. */
  const qs_i32x4 words = {word, word, word, word >> 24};
  const qs_i32x4 signs = {0x80, 0x8000, 0x800000, 0x80}, own = {0xFF, 0xFF00, 0xFF0000, 0xFF};
  const qs_vector places = {1.0f, 1.0f / 256, 1.0f / 65536, 1.0f};
  return __builtin_convertvector((words ^ signs) & own, qs_vector) * places - 128.0f;
#else
  const qs_i32x4 bytes = {from[0], from[1], from[2], from[3]};
  return __builtin_convertvector(bytes, qs_vector);
#endif
}

/* As qs_from_finite_half. */
QS_INLINE qs_vector qs_load_halves(const uint16_t *from) {
  qs_i16x4 halves;
  memcpy(&halves, from, sizeof halves);
  const qs_i32x4 wide = __builtin_convertvector(halves, qs_i32x4), size = wide & 0x7FFF, is_normal = size > 0x3FF;
  const qs_i32x4 subnormal = (qs_i32x4)(__builtin_convertvector(size, qs_vector) * QS_LEAST_HALF);
  const qs_i32x4 normal = (size << 13) + (int32_t)QS_HALF_REBIAS;
  return (qs_vector)((is_normal & normal) | (~is_normal & subnormal) | (wide & INT32_MIN));
}

/* NaN passes through. */
QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) {
#if defined(__wasm_simd128__)
  return __builtin_wasm_pmin_f32x4(__builtin_wasm_pmax_f32x4(x, low), high);
#elif defined(__SSE2__)
  return __builtin_ia32_minps(high, __builtin_ia32_maxps(low, x));
#else
  const qs_i32x4 below = x < low, above = high < x;
  return (qs_vector)((below & (qs_i32x4)low) | (above & (qs_i32x4)high) | (~(below | above) & (qs_i32x4)x));
#endif
}
#else
#define QS_LANES 1
typedef float qs_vector;

QS_INLINE qs_vector qs_splat(float x) { return x; }

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) { return (float)*from; }

QS_INLINE qs_vector qs_load_halves(const uint16_t *from) { return qs_from_finite_half(*from); }

QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) { return qs_clampf(x, low, high); }
#endif

QS_INLINE qs_vector qs_load(const float *from) {
#ifdef QS_SIMD
  qs_vector x;
  memcpy(&x, from, sizeof x);
  return x;
#else
  return *from;
#endif
}

QS_INLINE void qs_store(float *to, qs_vector x) {
#ifdef QS_SIMD
  memcpy(to, &x, sizeof x);
#else
  *to = x;
#endif
}

/* Keeps a value's computation where it is written. To suit the stack machine, clang would move each chain of
 * multiply-adds to its end, and the browser would then run out of registers for their operands. */
QS_INLINE qs_vector qs_pinned(qs_vector x) {
#ifdef __wasm_simd128__
  __asm__ volatile("" : "+r"(x));
#endif
  return x;
}

QS_INLINE qs_vector qs_multiply_add(qs_vector a, qs_vector b, qs_vector sum) {
#if defined(QS_SIMD) && defined(__wasm_relaxed_simd__)
  return __builtin_wasm_relaxed_madd_f32x4(a, b, sum);
#else
  return a * b + sum;
#endif
}
