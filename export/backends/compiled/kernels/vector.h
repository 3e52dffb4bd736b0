/* Four floats where the processor has vectors, and one elsewhere. */
#pragma once
#include "scalar.h"

#ifdef QS_SIMD
#define QS_LANES 4
typedef float qs_vector __attribute__((vector_size(16)));
typedef int32_t qs_i32x4 __attribute__((vector_size(16)));
typedef uint32_t qs_u32x4 __attribute__((vector_size(16)));
typedef int16_t qs_i16x4 __attribute__((vector_size(8)));

QS_INLINE qs_vector qs_splat(float x) { return (qs_vector){x, x, x, x}; }

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) {
  int32_t word;
  memcpy(&word, from, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  /* Each lane keeps its own byte, less the 128 that made it unsigned, at its place in the word. */
  const qs_i32x4 kept = ((qs_i32x4){word, word, word, word >> 24} ^ (qs_i32x4){0x80, 0x8000, 0x800000, 0x80}) &
                        (qs_i32x4){0xFF, 0xFF00, 0xFF0000, 0xFF};
  return __builtin_convertvector(kept, qs_vector) * (qs_vector){1.0f, 0x1p-8f, 0x1p-16f, 1.0f} - 128.0f;
#else
  return (qs_vector){from[0], from[1], from[2], from[3]};
#endif
}

/* Finite values only. */
QS_INLINE qs_vector qs_load_halves(const uint16_t *from) {
  qs_i16x4 halves;
  memcpy(&halves, from, sizeof halves);
  return (qs_vector)((qs_u32x4) __builtin_convertvector(halves, qs_i32x4) << 13 & 0x8FFFE000u) * 0x1p112f;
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

QS_INLINE qs_vector qs_load_halves(const uint16_t *from) { return qs_from_half(*from); }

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
