/* Functions of single values, for the generated loops. Few have a branch, so that those loops vectorise. */
#pragma once
#include "base.h"

/* exp(x) - 1 for |x| up to half of log(2), within 4e-8 of its size. It serves floats and vectors, and `xx` is x * x. */
#define QS_SMALL_EXPM1(x, xx) \
  ((x) + (xx) * ((0.499999942f + (x) * 0.166664309f) + (xx) * ((0.041668004f + (x) * 0.00837418492f) + (xx) * 0.00138436196f)))
/* x - n * log(2), with the logarithm in two parts, of which the first multiplies exactly. */
#define QS_LESS_LOGARITHMS(x, n) (((x) - (n) * 0.693359375f) + (n) * 2.12194440e-4f)
#define QS_LOG2_E 1.44269504f
#define QS_ROUNDER 12582912.0f /* Adding 1.5 * 2^23 leaves the nearest whole number in the low bits. */

/* exp(x) is 2^n * (1 + excess). */
typedef struct {
  uint32_t n;
  float excess;
} qs_exponential;

QS_INLINE qs_exponential qs_split_exp(float x) {
  const uint32_t n = qs_bits(x * QS_LOG2_E + QS_ROUNDER) - qs_bits(QS_ROUNDER);
  const float rest = QS_LESS_LOGARITHMS(x, (float)(int32_t)n);
  const qs_exponential parts = {n, QS_SMALL_EXPM1(rest, rest * rest)};
  return parts;
}

/* It gives 0 for n = -127. */
QS_INLINE float qs_two_to_the(uint32_t n) { return qs_from_bits((n + 127) << 23); }

QS_INLINE float qs_exp(float x) {
  const qs_exponential e = qs_split_exp(qs_clampf(x, -104.0f, 89.0f));
  const uint32_t half = (uint32_t)((int32_t)e.n >> 1); /* With two factors, results may be subnormal or infinite. */
  return (1.0f + e.excess) * qs_two_to_the(half) * qs_two_to_the(e.n - half);
}

/* exp(x) + addend, for x up to 0. An exponential below the normal floats counts as 0. */
QS_INLINE float qs_exp_plus(float x, float addend) {
  const qs_exponential e = qs_split_exp(x < -88.0f ? -88.0f : x);
  const float power = qs_two_to_the(e.n);
  return power * e.excess + (addend == 0.0f ? power : power + addend);
}

QS_INLINE float qs_logistic(float x) {
  const float e = qs_exp_plus(-fabsf(x), 0.0f);
  return (x < 0.0f ? e : 1.0f) / (1.0f + e);
}

QS_INLINE float qs_tanh(float x) {
  const float e = qs_exp_plus(-2.0f * fabsf(x), -1.0f);
  return copysignf(e / (e + 2.0f), x);
}

/* The normal distribution's tail is the square of a rational function, fitted so that the result errs by at most 2e-7
 * before its last rounding. It reaches 0 at 6. */
QS_INLINE float qs_gelu(float x) {
  const float a = qs_from_bits((uint32_t)qs_min((int32_t)qs_bits(fabsf(x)), (int32_t)qs_bits(6.0f)));
  const float above = 0.117851122f + a * (0.0109824789f + a * (-0.0257029159f + a * (0.00571001879f + a * -0.000379043664f)));
  const float below = 1.0f + a * (0.32546161f + a * (-0.0241831441f + a * (0.0662443808f + a * (-0.00877353635f + a * 0.00275514806f))));
  const float root = (6.0f - a) * above / below, tail = root * root;
  return x * (x < 0.0f ? tail : 1.0f - tail);
}

QS_INLINE float qs_floor_modf(float a, float b) {
  const float rest = fmodf(a, b);
  return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

/* Halves go to the even neighbour. */
QS_INLINE float qs_round_even(float x) {
#ifdef __AVR__ /* Its library has no rintf. */
  const float away = roundf(x);
  return fabsf(away - x) == 0.5f ? 2.0f * roundf(0.5f * x) : away;
#else
  return rintf(x);
#endif
}

#define QS_LEAST_HALF 5.96046448e-8f /* 2^-24 */
#define QS_HALF_REBIAS 0x38000000u   /* From the exponent of a float16 to that of a float32. */

/* A subnormal float16 is a count of QS_LEAST_HALF. It must not pass through a subnormal float32, which many
 * processors flush to zero. */
QS_INLINE float qs_from_finite_half(uint16_t half) {
  const uint32_t moved = (uint32_t)(int32_t)(int16_t)half << 13 & 0x8FFFE000u;
  if (half & 0x7C00) return qs_from_bits(moved + QS_HALF_REBIAS);
  return (float)(half & 0x3FF) * (half & 0x8000 ? -QS_LEAST_HALF : QS_LEAST_HALF);
}

QS_INLINE float qs_from_half(uint16_t half) {
  return qs_from_bits(qs_bits(qs_from_finite_half(half)) | ((half & 0x7C00) == 0x7C00 ? 0x7F800000u : 0));
}

/* Value `at` of int4 values that lie two to a byte, the first one lowest. */
QS_INLINE int32_t qs_nibble(const uint8_t *bytes, int32_t at) { return ((bytes[at >> 1] >> (at & 1) * 4 & 15) ^ 8) - 8; }

/* C leaves the cast undefined outside the integers' range. */
QS_INLINE int32_t qs_to_int32(float x) { return fabsf(x) < 2147483648.0f ? (int32_t)x : INT32_MIN; }

QS_INLINE int64_t qs_to_int64(float x) { return fabsf(x) < 9223372036854775808.0f ? (int64_t)x : INT64_MIN; }

/* Conversions of integers that lie within 2^22 of zero. */
#if defined(__wasm_simd128__) && !defined(__FAST_MATH__) /* There the casts take many instructions, or leave the vectors. */
QS_INLINE float qs_small_to_float(int32_t x) { return qs_from_bits(qs_bits(QS_ROUNDER) + (uint32_t)x) - QS_ROUNDER; }

QS_INLINE int32_t qs_small_to_int(float x) { return (int32_t)(qs_bits(truncf(x) + QS_ROUNDER) - qs_bits(QS_ROUNDER)); }
#else
QS_INLINE float qs_small_to_float(int32_t x) { return (float)x; }

QS_INLINE int32_t qs_small_to_int(float x) { return (int32_t)x; }
#endif

/* Halves round away from zero. NaN gives `low`. */
QS_INLINE int32_t qs_round_within(float x, float low, float high) {
  x = x > low ? x : low;
  x = x < high ? x : high;
  return qs_small_to_int(x + copysignf(0.49999997f, x));
}

/* A divisor of 0 gives 0, where C would trap. */
QS_INLINE int64_t qs_divide(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b; }

QS_INLINE int64_t qs_floor_mod(int64_t a, int64_t b) {
  const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

QS_INLINE int64_t qs_floor_divide(int64_t a, int64_t b) {
  return qs_divide(a, b) - (qs_floor_mod(a, b) != 0 && (a < 0) != (b < 0));
}

QS_INLINE int64_t qs_power(int64_t base, int64_t exponent) {
  uint64_t result = 1, square = (uint64_t)base;
  for (; exponent > 0; exponent >>= 1, square *= square) result *= exponent & 1 ? square : 1;
  return (int64_t)result;
}

/* An index from the caller never leads outside its table. */
QS_INLINE int32_t qs_index(int64_t index, int32_t size) { return index < 0 ? 0 : index < size ? (int32_t)index : size - 1; }

/* An integer that sorts as the float does, with both zeros equal. */
QS_INLINE int32_t qs_sort_key(float x) {
  const int32_t size = (int32_t)(qs_bits(x) & 0x7FFFFFFFu);
  return x < 0.0f ? -size : size;
}
