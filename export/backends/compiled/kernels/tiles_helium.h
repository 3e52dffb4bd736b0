/* Tiles for Helium, as on a Cortex-M55 or M85. One instruction adds 16 products to a sum in a core register. */
#pragma once
#include "scalar.h"

#define QS_FLOAT_ROWS 3
#define QS_FLOAT_PANEL 8
#define QS_LINE_PIXELS 4
#define QS_INT_ROWS 1
#define QS_INT_LANES 4
#define QS_INT_VECTORS 1
#define QS_GROUP 16
#define QS_ADJACENT 16
#define QS_PATCH_BYTES 1
#define QS_STEPS_THROUGH_TAPS

#if QS_HAS_INTRINSICS && defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN)
#include <arm_mve.h>

#define QS_LOOKED_UP_AT_ONCE 16
QS_INLINE void qs_look_up_some(const int8_t *table, const int8_t *x, int8_t *y) {
  vstrbq_s8(y, vldrbq_gather_offset_s8(table, vaddq_n_u8(vreinterpretq_u8_s8(vldrbq_s8(x)), 128)));
}

#if __ARM_FEATURE_MVE & 2
#define QS_FLOAT_LANES 4
typedef float32x4_t qs_floats;

QS_INLINE qs_floats qs_same_floats(float x) { return vdupq_n_f32(x); }

QS_INLINE qs_floats qs_load_floats(const float *from) { return vldrwq_f32(from); }

QS_INLINE qs_floats qs_floats_of_halves(const uint16_t *from) {
#ifdef __clang__
  return vcvtbq_f32_f16(vreinterpretq_f16_u32(vldrhq_u32(from)));
#else /* The assembler of binutils 2.40 gives that instruction the wrong register. This is as qs_from_finite_half. */
  const uint32x4_t halves = vldrhq_u32(from), size = halves & 0x7FFF;
  const uint32x4_t subnormal = vreinterpretq_u32_f32(vmulq_n_f32(vcvtq_f32_u32(size), QS_LEAST_HALF));
  return vreinterpretq_f32_u32(vpselq_u32((size << 13) + QS_HALF_REBIAS, subnormal, vcmphiq_n_u32(size, 0x3FF)) | halves >> 15 << 31);
#endif
}

QS_INLINE qs_floats qs_floats_of_bytes(const int8_t *from) { return vcvtq_f32_s32(vldrbq_s32(from)); }

QS_INLINE void qs_store_floats(float *to, qs_floats x) { vstrwq_f32(to, x); }

QS_INLINE qs_floats qs_add_product(qs_floats sum, qs_floats a, qs_floats b) { return vfmaq_f32(sum, a, b); }

/* Its own minimum and maximum would lose a NaN. */
QS_INLINE qs_floats qs_limit_floats(qs_floats x, qs_floats low, qs_floats high) {
  __asm__("" : "+w"(low)); /* Clang would compare with a scalar the other way round, which is true of NaN. */
  x = vpselq_f32(low, x, vcmpgtq_f32(low, x));
  return vpselq_f32(high, x, vcmpgtq_f32(x, high));
}
#endif

#define QS_HAS_INT_TILES
#define QS_GROUPS 1
typedef int8_t qs_patch_value;
typedef int32x4_t qs_ints;
typedef int8x16_t qs_group;
typedef const int8_t *qs_int_weights, *qs_tap_weights;

typedef struct {
  int32_t a, b, c, d;
} qs_int_sums;

QS_INLINE qs_ints qs_load_ints(const int32_t *from) { return vldrwq_s32(from); }

QS_INLINE qs_ints qs_same_ints(int32_t value) { return vdupq_n_s32(value); }

QS_INLINE qs_ints qs_add_ints(qs_ints a, qs_ints b) { return vaddq_s32(a, b); }

QS_INLINE qs_ints qs_raised(const int8_t *from, int32_t zero, int32_t bits) {
  return vshlq_r_s32(vsubq_n_s32(vldrbq_s32(from), zero), bits);
}

QS_INLINE qs_int_sums qs_begin_sums(const int32_t *bias) {
  const qs_int_sums sums = {bias[0], bias[1], bias[2], bias[3]};
  return sums;
}

QS_INLINE qs_ints qs_end_sums(qs_int_sums sums) {
  const qs_ints all = {sums.a, sums.b, sums.c, sums.d};
  return all;
}

QS_INLINE qs_group qs_load_group(const int8_t *x) { return vldrbq_s8(x); }

QS_INLINE qs_int_weights qs_load_int_weights(const int8_t *from) { return from; }

QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) {
  sums.a = vmladavaq_s8(sums.a, x, vldrbq_s8(w));
  sums.b = vmladavaq_s8(sums.b, x, vldrbq_s8(w + 16));
  sums.c = vmladavaq_s8(sums.c, x, vldrbq_s8(w + 32));
  sums.d = vmladavaq_s8(sums.d, x, vldrbq_s8(w + 48));
  return sums;
}

typedef struct {
  int32x4_t multipliers, shifts;
} qs_scaling;

QS_INLINE qs_scaling qs_scaling_of(qs_ints multipliers, qs_ints places) {
  const qs_scaling by = {multipliers, vnegq_s32(places)};
  return by;
}

QS_INLINE qs_ints qs_rescaled(qs_ints x, qs_scaling by) {
  const int32x4_t high = vqrdmulhq_s32(x, by.multipliers);
  return vrshlq_s32(vaddq_s32(high, vshrq_n_s32(high, 31)), by.shifts);
}

typedef struct {
  int32_t zero, low, high;
} qs_limits;

QS_INLINE qs_limits qs_limits_of(int32_t zero, int32_t low, int32_t high) {
  const qs_limits limits = {zero, low, high};
  return limits;
}

QS_INLINE void qs_store_int8(int8_t *y, const qs_ints *x, int vectors, qs_limits limits) {
  (void)vectors;
  vstrbq_s32(y, vminq_s32(vmaxq_s32(vaddq_n_s32(*x, limits.zero), vdupq_n_s32(limits.low)), vdupq_n_s32(limits.high)));
}

/* Patches whose runs are evenly spaced. */
typedef struct {
  const int32_t *places;
  const int8_t *x, *weights;
  const int32_t *bias;
  int32_t runs, run;
  int32_t jump; /* From the end of a run to the next one. */
} qs_even_runs;

typedef struct {
  qs_even_runs runs;
  int8_t *y;
  int32_t step, zero;
  const int32_t *end;
} qs_helium_job;

#define QS_TWO_PRODUCTS(first, second) \
  "vldrb.8 q2, [r5], #16\n" \
  "vmlava.s8 " first ", q0, q2\n" \
  "vmlava.s8 " second ", q1, q2\n"

#define QS_STORE_FOUR(a, b, c, d) \
  "vmov q0[2], q0[0], " a ", " c "\n" \
  "vmov q0[3], q0[1], " b ", " d "\n" \
  "vqrdmulh.s32 q0, q0, %q[multipliers]\n" \
  "vshr.s32 q1, q0, #31\n" \
  "vadd.i32 q0, q0, q1\n" \
  "vrshl.s32 q0, q0, %q[shifts]\n" \
  "vadd.i32 q0, q0, r5\n" \
  "vmax.s32 q0, q0, %q[low]\n" \
  "vmin.s32 q0, q0, %q[high]\n" \
  "vstrb.32 q0, [r1]\n" \
  "add r1, r1, r3\n"

/* Computes two pixels at a time, and returns how many it has done. Their sums fill all the even registers, which no
 * compiler grants, so it saves them itself. */
#define QS_HAS_EVEN_TILES
QS_INLINE int32_t qs_even_tiles(const qs_even_runs *runs, int32_t rows, const qs_scaling *by, qs_limits limits, int8_t *y,
                                int32_t step) {
  if (rows < 2) return 0;
  qs_helium_job job = {*runs, y, step, limits.zero, runs->places + (rows & ~1)};
  const int32x4_t low = vdupq_n_s32(limits.low), high = vdupq_n_s32(limits.high);
  register qs_helium_job *r0 __asm__("r0") = &job;
  __asm__ volatile("push {r4-r11, lr}\n"
                   "mov r11, r0\n"
                   "0:\n"
                   "ldm r11, {r0, r2, r5, r7, r9}\n"
                   "ldrd r1, r3, [r0], #8\n"
                   "str r0, [r11]\n"
                   "add r1, r1, r2\n"
                   "add r3, r3, r2\n"
                   "ldm r7, {r0, r2, r4, r6}\n"
                   "ldm r7, {r8, r10, r12, lr}\n"
                   "b 2f\n"
                   "1:\n"
                   "ldr r7, [r11, #24]\n"
                   "add r1, r1, r7\n"
                   "add r3, r3, r7\n"
                   "2:\n"
                   "ldr r7, [r11, #20]\n"
                   "3:\n"
                   "vldrb.8 q0, [r1], #16\n"
                   "vldrb.8 q1, [r3], #16\n"
                   QS_TWO_PRODUCTS("r0", "r8") QS_TWO_PRODUCTS("r2", "r10") QS_TWO_PRODUCTS("r4", "r12") QS_TWO_PRODUCTS("r6", "lr")
                   "subs r7, r7, #16\n"
                   "bne 3b\n"
                   "subs r9, r9, #1\n"
                   "bne 1b\n"
                   "ldrd r1, r3, [r11, #28]\n"
                   "ldrd r5, r7, [r11, #36]\n"
                   QS_STORE_FOUR("r0", "r2", "r4", "r6") QS_STORE_FOUR("r8", "r10", "r12", "lr")
                   "str r1, [r11, #28]\n"
                   "ldr r0, [r11]\n"
                   "cmp r0, r7\n"
                   "bne 0b\n"
                   "pop {r4-r11, lr}"
                   : "+r"(r0)
                   : [multipliers] "w"(by->multipliers), [shifts] "w"(by->shifts), [low] "w"(low), [high] "w"(high)
                   : "r1", "r2", "r3", "r12", "q0", "q1", "q2", "cc", "memory");
  return rows & ~1;
}

/* The even channels, and then the odd ones. */
typedef struct {
  qs_ints a, b;
} qs_two_ints;

QS_INLINE qs_two_ints qs_load_two_ints(const int32_t *from) {
  const uint32x4_t even = {0, 2, 4, 6};
  const qs_two_ints two = {vldrwq_gather_shifted_offset_s32(from, even), vldrwq_gather_shifted_offset_s32(from + 1, even)};
  return two;
}

QS_INLINE qs_tap_weights qs_load_tap_weights(const int8_t *from) { return from; }

QS_INLINE qs_two_ints qs_add_halves(qs_two_ints sums, int16x8_t products) {
  sums.a = vaddq_s32(sums.a, vmovlbq_s16(products));
  sums.b = vaddq_s32(sums.b, vmovltq_s16(products));
  return sums;
}

QS_INLINE qs_two_ints qs_add_one_tap(qs_two_ints sums, const int8_t *x, qs_tap_weights w) {
  return qs_add_halves(sums, vmulq_s16(vldrbq_s16(x), vldrbq_s16(w)));
}

/* Two products fit in 16 bits, since no weight is -128. */
QS_INLINE qs_two_ints qs_add_two_taps(qs_two_ints sums, const int8_t *first, const int8_t *second, qs_tap_weights w) {
  return qs_add_halves(sums, vaddq_s16(vmulq_s16(vldrbq_s16(first), vldrbq_s16(w)), vmulq_s16(vldrbq_s16(second), vldrbq_s16(w + 8))));
}

QS_INLINE void qs_store_two_int8(int8_t *y, qs_two_ints x, qs_limits limits) {
  const int16x8_t words = vqmovntq_s32(vqmovnbq_s32(vreinterpretq_s16_s32(x.a), x.a), x.b);
  const int16x8_t placed = vqaddq_n_s16(words, (int16_t)limits.zero);
  vstrbq_s16(y, vminq_s16(vmaxq_s16(placed, vdupq_n_s16((int16_t)limits.low)), vdupq_n_s16((int16_t)limits.high)));
}
#endif
