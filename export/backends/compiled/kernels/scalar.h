/* Functions of single values, for the generated loops. Few have a branch, so that those loops vectorise. */
#pragma once
#include "base.h"

/* exp(x) - 1 for |x| up to half of log(2), by Taylor's series. */
QS_INLINE float qs_small_expm1(float x) {
  const float tail = 1.0f / 24 + x * (1.0f / 120 + x * (1.0f / 720 + x * (1.0f / 5040)));
  return x + x * x * (0.5f + x * (1.0f / 6 + x * tail));
}

QS_INLINE float qs_exp(float x) {
  const float bounded = qs_clampf(x, -104.0f, 89.0f);
  /* Adding 1.5 * 2^23 leaves the nearest whole number in the low bits. */
  const uint32_t n = qs_bits(bounded * 1.44269504f + 12582912.0f) - 0x4B400000u;
  const float whole = (float)(int32_t)n;
  const float rest = (bounded - whole * 0.693359375f) + whole * 2.12194440e-4f;
  /* 2^n in two factors, so that results may be subnormal or infinite. */
  const uint32_t half = (uint32_t)((int32_t)n >> 1);
  return (1.0f + qs_small_expm1(rest)) * qs_from_bits((half + 127) << 23) * qs_from_bits((n - half + 127) << 23);
}

QS_INLINE float qs_expm1(float x) {
  const float series = qs_small_expm1(x), direct = qs_exp(x) - 1.0f;
  return fabsf(x) < 0.34f ? series : direct;
}

QS_INLINE float qs_logistic(float x) {
  const float e = qs_exp(-fabsf(x));
  return (x < 0.0f ? e : 1.0f) / (1.0f + e);
}

QS_INLINE float qs_tanh(float x) {
  const float e = qs_expm1(-2.0f * fabsf(x));
  return copysignf(e / (e + 2.0f), x);
}

/* With formula 7.1.26 of Abramowitz and Stegun for erfc, which errs by at most 1.5e-7. */
QS_INLINE float qs_gelu(float x) {
  const float t = 1.0f / (1.0f + 0.3275911f * 0.70710678f * fabsf(x));
  const float series = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  const float tail = 0.5f * t * series * qs_exp(-0.5f * x * x);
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

/* Halves round away from zero. NaN gives `low`. */
QS_INLINE int32_t qs_round_within(float x, float low, float high) {
  x = x > low ? x : low;
  x = x < high ? x : high;
  return (int32_t)(x + copysignf(0.49999997f, x));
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
