/* What every kernel stands on. All of it is both C99 and C++11, and an `int` may have only 16 bits. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

/* QS_PORTABLE turns off every vector type and all assembly, and leaves plain C99. */
#if defined(__GNUC__) && !defined(QS_PORTABLE)
#define QS_INLINE static inline __attribute__((always_inline, unused))
#define QS_KERNEL static __attribute__((noinline, unused))
#elif defined(__clang__) /* It warns even of an inline function that is not used. */
#define QS_INLINE static inline __attribute__((unused))
#define QS_KERNEL QS_INLINE
#else
#define QS_INLINE static inline
#define QS_KERNEL static inline
#endif

#if defined(__GNUC__) && !defined(QS_PORTABLE) && (defined(__clang__) || __GNUC__ >= 9)
#define QS_HAS_INTRINSICS 1
/* Has an integer or a pointer computed where it is written. Otherwise the C compiler would run out of registers. */
#define QS_PIN(x) __asm__ volatile("" : "+r"(x))
#define QS_USUALLY(condition) __builtin_expect(condition, 1)
#define QS_ALIGNED(bytes) __attribute__((aligned(bytes)))
#else
#define QS_HAS_INTRINSICS 0
#define QS_PIN(x) (void)0
#define QS_USUALLY(condition) (condition)
#define QS_ALIGNED(bytes)
#endif

#if defined(__cplusplus) || defined(_MSC_VER)
#define QS_RESTRICT __restrict
#else
#define QS_RESTRICT restrict
#endif

/* Under -ffast-math, code that meets an infinity or NaN is undefined. Most networks need one only as a bound. */
#if !defined(__FINITE_MATH_ONLY__) || !__FINITE_MATH_ONLY__
#define QS_INFINITY INFINITY
#elif !defined(QS_NOT_FINITE)
#define QS_INFINITY 3.40282347e38f
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-fast-math")
#define QS_HAS_SET_OPTIONS /* In C++, another such pragma would undo this one. */
#define QS_INFINITY INFINITY
#else
#error "This network computes with infinities or NaN. Add -fno-finite-math-only to this file's flags."
#endif

/* For a loop of a few turns, which would only grow. */
#if defined(__clang__) && !defined(QS_PORTABLE)
#define QS_PLAIN_LOOP _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define QS_PLAIN_LOOP
#endif

/* For a loop over the registers of a tile, whose count is known once its function is inlined. */
#if defined(QS_PORTABLE)
#define QS_UNROLLED
#elif defined(__clang__)
#define QS_UNROLLED _Pragma("clang loop unroll(full)")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define QS_UNROLLED _Pragma("GCC unroll 32")
#else
#define QS_UNROLLED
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
