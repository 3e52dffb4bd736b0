/* What every kernel stands on. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

/* QS_PORTABLE turns off every compiler extension, and leaves plain C99. */
#if defined(__GNUC__) && !defined(QS_PORTABLE)
#define QS_INLINE static inline __attribute__((always_inline, unused))
#define QS_KERNEL static __attribute__((noinline, unused))
#if (defined(__SSE2__) || defined(__ARM_NEON) || defined(__wasm_simd128__)) && (defined(__clang__) || __GNUC__ >= 9)
#define QS_SIMD
#elif defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_UNALIGNED) && !defined(__ARM_BIG_ENDIAN)
#define QS_DSP
/* The hottest loops need every register, which no compiler grants to inline assembly at every level. */
#define QS_ASSEMBLY static __attribute__((naked, noinline, unused))
#define QS_IN_REGISTER __attribute__((unused))
#endif
#else
#define QS_INLINE static inline
#define QS_KERNEL static inline
#endif

/* For a loop of a few turns, which would only grow. */
#if defined(__clang__) && !defined(QS_PORTABLE)
#define QS_PLAIN_LOOP _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define QS_PLAIN_LOOP
#endif

QS_INLINE int32_t qs_min(int32_t a, int32_t b) { return a < b ? a : b; }

QS_INLINE int32_t qs_max(int32_t a, int32_t b) { return a > b ? a : b; }

QS_INLINE int32_t qs_clamp(int32_t x, int32_t low, int32_t high) { return qs_min(qs_max(x, low), high); }

/* NaN passes through. */
QS_INLINE float qs_clampf(float x, float low, float high) {
  x = x < low ? low : x;
  return high < x ? high : x;
}

QS_INLINE float qs_from_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

QS_INLINE uint32_t qs_bits(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}
