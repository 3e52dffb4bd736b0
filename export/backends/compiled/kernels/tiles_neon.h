/* What the tiles of all 64-bit Arm cores share. The header of each adds its int8 products. */
#pragma once
#include <arm_neon.h>

/* One instruction reads 64 entries, and leaves alone the lanes whose index lies beyond them. */
#define QS_LOOKED_UP_AT_ONCE 16
QS_INLINE void qs_look_up_some(const int8_t *table, const int8_t *x, int8_t *y) {
  const uint8x16_t bytes = vreinterpretq_u8_s8(vld1q_s8(x));
  int8x16_t found = vqtbl4q_s8(vld1q_s8_x4(table + 128), bytes);
  QS_UNROLLED for (int i = 64; i < 256; i += 64)
    found = vqtbx4q_s8(found, vld1q_s8_x4(table + (i ^ 128)), veorq_u8(bytes, vdupq_n_u8((uint8_t)i)));
  vst1q_s8(y, found);
}

#define QS_FLOAT_LANES 4
typedef float32x4_t qs_floats;

QS_INLINE qs_floats qs_same_floats(float x) { return vdupq_n_f32(x); }

QS_INLINE qs_floats qs_load_floats(const float *from) { return vld1q_f32(from); }

QS_INLINE qs_floats qs_floats_of_halves(const uint16_t *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }

QS_INLINE int32x4_t qs_four_bytes(const int8_t *from) {
  int32_t word;
  memcpy(&word, from, sizeof word);
  return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(word)))));
}

QS_INLINE qs_floats qs_floats_of_bytes(const int8_t *from) { return vcvtq_f32_s32(qs_four_bytes(from)); }

QS_INLINE void qs_store_floats(float *to, qs_floats x) { vst1q_f32(to, x); }

QS_INLINE qs_floats qs_add_product(qs_floats sum, qs_floats a, qs_floats b) { return vfmaq_f32(sum, a, b); }

QS_INLINE qs_floats qs_limit_floats(qs_floats x, qs_floats low, qs_floats high) { return vminq_f32(vmaxq_f32(x, low), high); }

#define QS_HAS_FOUR_INPUTS
typedef float32x4_t qs_four_inputs;

QS_INLINE qs_four_inputs qs_load_four_inputs(const float *from) { return vld1q_f32(from); }

QS_INLINE qs_floats qs_input_of(qs_four_inputs four, int index) { return vdupq_n_f32(four[index]); }

#define QS_HAS_INT_TILES
#define QS_GROUPS 4
typedef int8_t qs_patch_value;
typedef int32x4_t qs_ints, qs_int_sums;
typedef int8x16_t qs_group, qs_groups, qs_int_weights;

QS_INLINE qs_ints qs_load_ints(const int32_t *from) { return vld1q_s32(from); }

QS_INLINE qs_ints qs_same_ints(int32_t value) { return vdupq_n_s32(value); }

QS_INLINE qs_ints qs_add_ints(qs_ints a, qs_ints b) { return vaddq_s32(a, b); }

QS_INLINE qs_ints qs_raised(const int8_t *from, int32_t zero, int32_t bits) {
  return vshlq_s32(vsubq_s32(qs_four_bytes(from), vdupq_n_s32(zero)), vdupq_n_s32(bits));
}

QS_INLINE qs_int_sums qs_begin_sums(const int32_t *bias) { return vld1q_s32(bias); }

QS_INLINE qs_ints qs_end_sums(qs_int_sums sums) { return sums; }

QS_INLINE qs_groups qs_load_groups(const int8_t *x) { return vld1q_s8(x); }

QS_INLINE qs_int_weights qs_load_int_weights(const int8_t *from) { return vld1q_s8(from); }

typedef struct {
  int32x4_t multipliers, shifts;
} qs_scaling;

QS_INLINE qs_scaling qs_scaling_of(qs_ints multipliers, qs_ints places) {
  const qs_scaling by = {multipliers, vnegq_s32(places)};
  return by;
}

QS_INLINE qs_ints qs_rescaled(qs_ints x, qs_scaling by) {
  const int32x4_t high = vqrdmulhq_s32(x, by.multipliers);
  return vrshlq_s32(vsraq_n_s32(high, high, 31), by.shifts);
}

typedef struct {
  int16x8_t zero;
  int8x16_t low, high;
} qs_limits;

QS_INLINE qs_limits qs_limits_of(int32_t zero, int32_t low, int32_t high) {
  const qs_limits limits = {vdupq_n_s16((int16_t)zero), vdupq_n_s8((int8_t)low), vdupq_n_s8((int8_t)high)};
  return limits;
}

QS_INLINE int16x8_t qs_narrowed(qs_ints a, qs_ints b, qs_limits limits) {
  return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), limits.zero);
}

QS_INLINE void qs_store_int8(int8_t *y, const qs_ints *x, int vectors, qs_limits limits) {
  const int8x8_t first = vqmovn_s16(qs_narrowed(x[0], x[1], limits));
  if (vectors == 2)
    vst1_s8(y, vmin_s8(vmax_s8(first, vget_low_s8(limits.low)), vget_low_s8(limits.high)));
  else
    vst1q_s8(y, vminq_s8(vmaxq_s8(vqmovn_high_s16(first, qs_narrowed(x[2], x[3], limits)), limits.low), limits.high));
}

typedef struct {
  qs_ints a, b;
} qs_two_ints;

typedef struct {
  int8x8_t first, second;
} qs_tap_weights;

QS_INLINE qs_two_ints qs_load_two_ints(const int32_t *from) {
  const qs_two_ints two = {vld1q_s32(from), vld1q_s32(from + 4)};
  return two;
}

QS_INLINE qs_tap_weights qs_load_tap_weights(const int8_t *from) {
  const qs_tap_weights w = {vld1_s8(from), vld1_s8(from + 8)};
  return w;
}

QS_INLINE qs_two_ints qs_add_halves(qs_two_ints sums, int16x8_t products) {
  sums.a = vaddw_s16(sums.a, vget_low_s16(products));
  sums.b = vaddw_high_s16(sums.b, products);
  return sums;
}

QS_INLINE qs_two_ints qs_add_one_tap(qs_two_ints sums, const int8_t *x, qs_tap_weights w) {
  return qs_add_halves(sums, vmull_s8(vld1_s8(x), w.first));
}

/* Two products fit in 16 bits, since no weight is -128. */
QS_INLINE qs_two_ints qs_add_two_taps(qs_two_ints sums, const int8_t *first, const int8_t *second, qs_tap_weights w) {
  return qs_add_halves(sums, vmlal_s8(vmull_s8(vld1_s8(first), w.first), vld1_s8(second), w.second));
}

QS_INLINE void qs_store_two_int8(int8_t *y, qs_two_ints x, qs_limits limits) {
  const qs_ints both[] = {x.a, x.b};
  qs_store_int8(y, both, 2, limits);
}
