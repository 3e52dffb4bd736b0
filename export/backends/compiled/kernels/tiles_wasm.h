/* Tiles for WebAssembly, whose browsers mostly have 16 registers. int8 inputs are widened and multiplied in pairs,
 * since the relaxed product of bytes reads them differently on each processor. */
#pragma once
#include "base.h"

#define QS_FLOAT_ROWS 4
#define QS_FLOAT_PANEL 8
#define QS_INT_ROWS 4
#define QS_INT_LANES 4
#define QS_INT_VECTORS 2
#define QS_GROUP 2
#define QS_ADJACENT 2
#define QS_PATCH_BYTES 2

#if QS_HAS_INTRINSICS && defined(__wasm_simd128__)
#include <wasm_simd128.h>

#define QS_HAS_INT_TILES
#define QS_GROUPS 1 /* V8 would load all the operands of more groups first, and run out of registers. */
typedef int16_t qs_patch_value;
typedef v128_t qs_ints, qs_int_sums, qs_group, qs_int_weights;

QS_INLINE qs_int_weights qs_load_int_weights(const int8_t *from) { return wasm_i16x8_load8x8(from); }

#define QS_WIDENED_AT_ONCE 8
QS_INLINE void qs_widen_some(int16_t *to, const int8_t *from) { wasm_v128_store(to, wasm_i16x8_load8x8(from)); }

QS_INLINE qs_ints qs_load_ints(const int32_t *from) { return wasm_v128_load(from); }

QS_INLINE qs_ints qs_same_ints(int32_t value) { return wasm_i32x4_splat(value); }

QS_INLINE qs_ints qs_add_ints(qs_ints a, qs_ints b) { return wasm_i32x4_add(a, b); }

QS_INLINE qs_ints qs_raised(const int8_t *from, int32_t zero, int32_t bits) {
  const v128_t x = wasm_i32x4_extend_low_i16x8(wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(from)));
  return wasm_i32x4_shl(wasm_i32x4_sub(x, qs_same_ints(zero)), (uint32_t)bits);
}

QS_INLINE qs_int_sums qs_begin_sums(const int32_t *bias) { return wasm_v128_load(bias); }

QS_INLINE qs_ints qs_end_sums(qs_int_sums sums) { return sums; }

QS_INLINE qs_group qs_load_group(const int16_t *x) { return wasm_v128_load32_splat(x); }

QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) {
  sums = wasm_i32x4_add(sums, wasm_i32x4_dot_i16x8(x, w));
  QS_PIN(sums);
  return sums;
}

typedef struct {
  v128_t factors, moved; /* As floats: the whole factor, and how far from zero rounding twice moves a product. */
  v128_t multipliers, halves, kept, steps;
} qs_scaling;

QS_INLINE v128_t qs_power_of_two(v128_t exponents) { return wasm_i32x4_shl(qs_add_ints(exponents, wasm_i32x4_const_splat(127)), 23); }

QS_INLINE qs_scaling qs_scaling_of(qs_ints multipliers, qs_ints places) {
  const v128_t unit = qs_power_of_two(wasm_i32x4_sub(wasm_i32x4_const_splat(-31), places));
  const v128_t moved = qs_power_of_two(wasm_v128_not(places));
  const v128_t halves = wasm_i32x4_trunc_sat_f32x4(qs_power_of_two(wasm_i32x4_sub(places, wasm_i32x4_const_splat(1))));
  const qs_scaling by = {wasm_f32x4_mul(wasm_f32x4_convert_i32x4(multipliers), unit),
                         moved,
                         multipliers,
                         halves,
                         wasm_i32x4_neg(qs_add_ints(halves, halves)),
                         qs_power_of_two(wasm_i32x4_neg(places))};
  return by;
}

/* No sum reaches 2^30, so it may be doubled. No instruction shifts each lane by a count of its own, so the low bits
 * are cleared and a float scales the rest. That is exact up to 2^24, and anything beyond is clamped later. */
QS_INLINE v128_t qs_rescaled_exactly(qs_ints x, qs_scaling by) {
  const v128_t doubled = qs_add_ints(x, x);
  const v128_t first = wasm_i64x2_extmul_low_i32x4(doubled, by.multipliers);
  const v128_t second = wasm_i64x2_extmul_high_i32x4(doubled, by.multipliers);
  const v128_t high = wasm_i32x4_sub(wasm_i32x4_shuffle(first, second, 1, 3, 5, 7),
                                     wasm_i32x4_shr(wasm_i32x4_shuffle(first, second, 0, 2, 4, 6), 31));
  const v128_t rounded = wasm_v128_and(qs_add_ints(high, qs_add_ints(wasm_i32x4_shr(x, 31), by.halves)), by.kept);
  return wasm_f32x4_mul(wasm_f32x4_convert_i32x4(rounded), by.steps);
}

QS_INLINE qs_ints qs_whole_numbers(v128_t x) {
#ifdef __wasm_relaxed_simd__
  return wasm_i32x4_relaxed_trunc_f32x4(x);
#else
  return wasm_i32x4_trunc_sat_f32x4(x);
#endif
}

QS_INLINE qs_ints qs_rescaled(qs_ints x, qs_scaling by) { return qs_whole_numbers(qs_rescaled_exactly(x, by)); }

QS_INLINE v128_t qs_add_float_product(v128_t sum, v128_t a, v128_t b) {
  return (v128_t)qs_multiply_add((qs_vector)a, (qs_vector)b, (qs_vector)sum);
}

/* Rounds one or two vectors, and says whether all were less than `safe` from a whole number. */
QS_INLINE int qs_round_safely(const v128_t *x, int vectors, v128_t safe, qs_ints *results) {
  v128_t furthest;
  QS_UNROLLED for (int v = 0; v < vectors; v++) {
    const v128_t nearest = wasm_f32x4_nearest(x[v]), distance = wasm_f32x4_abs(wasm_f32x4_sub(x[v], nearest));
    furthest = v ? wasm_i32x4_max(furthest, distance) : distance; /* Positive floats are ordered as their bits are. */
    results[v] = qs_whole_numbers(nearest);
  }
  return !wasm_v128_any_true(wasm_f32x4_gt(furthest, safe));
}

/* Floats give the same results, unless one lies near a half. They err by less than 2^-13 within int8's reach. */
#define QS_HAS_LAST_RESCALING
QS_INLINE void qs_rescale_for_int8(qs_ints *x, const qs_scaling *by, int vectors) {
  v128_t products[2], results[2];
  QS_UNROLLED for (int v = 0; v < vectors; v++) {
    const v128_t moved = wasm_v128_or(wasm_v128_and(x[v], wasm_i32x4_const_splat(INT32_MIN)), by[v].moved);
    products[v] = qs_add_float_product(moved, wasm_f32x4_convert_i32x4(x[v]), by[v].factors);
  }
  if (!QS_USUALLY(qs_round_safely(products, vectors, wasm_f32x4_const_splat(0.5f - 1.0f / 8192), results)))
    QS_UNROLLED for (int v = 0; v < vectors; v++) results[v] = qs_rescaled(x[v], by[v]);
  QS_UNROLLED for (int v = 0; v < vectors; v++) x[v] = results[v];
}

/* An ADD in floats, likewise. */
#define QS_HAS_ESTIMATED_SUMS
typedef struct {
  v128_t zeros[2], factors[2], safe;
} qs_sum_estimate;

/* Each addend's rounding moves the sum by less than the last factor, and rounding that twice by `moved`. */
QS_INLINE qs_sum_estimate qs_sum_estimate_of(const qs_add_shape *add, qs_scaling own, int32_t own_bits, qs_scaling other,
                                             int32_t other_bits, qs_scaling sum) {
  const float last = wasm_f32x4_extract_lane(sum.factors, 0);
  const float a = wasm_f32x4_extract_lane(own.factors, 0) * (float)(1 << own_bits) * last;
  const float b = wasm_f32x4_extract_lane(other.factors, 0) * (float)(1 << other_bits) * last;
  const float error = (a + b + 1.0f) / 8192 + 2 * last + wasm_f32x4_extract_lane(sum.moved, 0);
  const qs_sum_estimate estimate = {{wasm_i16x8_splat((int16_t)add->own.zero), wasm_i16x8_splat((int16_t)add->other.zero)},
                                    {wasm_f32x4_splat(a), wasm_f32x4_splat(b)},
                                    wasm_f32x4_splat(0.5f - error)};
  return estimate;
}

QS_INLINE int qs_estimate_sums(const int8_t *own, const int8_t *other, const qs_sum_estimate *by, qs_ints *results) {
  const v128_t a = wasm_i16x8_sub(wasm_i16x8_load8x8(own), by->zeros[0]), b = wasm_i16x8_sub(wasm_i16x8_load8x8(other), by->zeros[1]);
  v128_t sums[2];
  QS_UNROLLED for (int v = 0; v < 2; v++) {
    const v128_t first = wasm_f32x4_convert_i32x4(v ? wasm_i32x4_extend_high_i16x8(a) : wasm_i32x4_extend_low_i16x8(a));
    const v128_t second = wasm_f32x4_convert_i32x4(v ? wasm_i32x4_extend_high_i16x8(b) : wasm_i32x4_extend_low_i16x8(b));
    sums[v] = qs_add_float_product(wasm_f32x4_mul(first, by->factors[0]), second, by->factors[1]);
  }
  return qs_round_safely(sums, 2, by->safe, results);
}

typedef struct {
  v128_t zero, low, high;
} qs_limits;

QS_INLINE qs_limits qs_limits_of(int32_t zero, int32_t low, int32_t high) {
  const qs_limits limits = {wasm_i16x8_splat((int16_t)zero), wasm_i8x16_splat((int8_t)low), wasm_i8x16_splat((int8_t)high)};
  return limits;
}

QS_INLINE void qs_store_int8(int8_t *y, const qs_ints *x, int vectors, qs_limits limits) {
  const v128_t words = wasm_i16x8_add_sat(wasm_i16x8_narrow_i32x4(x[0], x[vectors - 1]), limits.zero);
  const v128_t bytes = wasm_i8x16_min(wasm_i8x16_max(wasm_i8x16_narrow_i16x8(words, words), limits.low), limits.high);
  if (vectors == 2)
    wasm_v128_store64_lane(y, bytes, 0);
  else
    wasm_v128_store32_lane(y, bytes, 0);
}

typedef struct {
  qs_ints a, b;
} qs_two_ints, qs_tap_weights;

QS_INLINE qs_two_ints qs_load_two_ints(const int32_t *from) {
  const qs_two_ints two = {wasm_v128_load(from), wasm_v128_load(from + 4)};
  return two;
}

QS_INLINE qs_two_ints qs_paired(v128_t first, v128_t second) {
  const qs_two_ints two = {wasm_i16x8_shuffle(first, second, 0, 8, 1, 9, 2, 10, 3, 11),
                           wasm_i16x8_shuffle(first, second, 4, 12, 5, 13, 6, 14, 7, 15)};
  return two;
}

QS_INLINE qs_tap_weights qs_load_tap_weights(const int8_t *from) { return qs_paired(qs_load_int_weights(from), qs_load_int_weights(from + 8)); }

QS_INLINE qs_two_ints qs_add_two_taps(qs_two_ints sums, const int16_t *first, const int16_t *second, qs_tap_weights w) {
  const qs_two_ints x = qs_paired(wasm_v128_load(first), wasm_v128_load(second));
  sums.a = qs_multiply_group(sums.a, x.a, w.a);
  sums.b = qs_multiply_group(sums.b, x.b, w.b);
  return sums;
}

QS_INLINE qs_two_ints qs_add_one_tap(qs_two_ints sums, const int16_t *x, qs_tap_weights w) { return qs_add_two_taps(sums, x, x, w); }

QS_INLINE void qs_store_two_int8(int8_t *y, qs_two_ints x, qs_limits limits) {
  const qs_ints both[] = {x.a, x.b};
  qs_store_int8(y, both, 2, limits);
}
#endif
