/* Tiles for 64-bit Arm cores without dot products, such as the Cortex-A53 and A72. */
#pragma once
#include "base.h"

#define QS_FLOAT_ROWS 4
#define QS_FLOAT_PANEL 16
#define QS_INT_ROWS 4
#define QS_INT_LANES 4
#define QS_INT_VECTORS 4
#define QS_GROUP 4
#define QS_ADJACENT 2
#define QS_PATCH_BYTES 1

#if QS_HAS_INTRINSICS && defined(__AARCH64EL__) && defined(__ARM_NEON)
#include "tiles_neon.h"

/* A group's first pair of inputs fills the lower half of a vector, and its second pair the upper half. */
QS_INLINE qs_group qs_group_of(qs_groups groups, int index) {
  const uint8x16_t pairs = {0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3, 2, 3};
  return vqtbl1q_s8(groups, vaddq_u8(pairs, vdupq_n_u8((uint8_t)(4 * index))));
}

QS_INLINE qs_group qs_load_group(const int8_t *x) {
  int32_t word;
  memcpy(&word, x, sizeof word);
  return qs_group_of(vreinterpretq_s8_s32(vdupq_n_s32(word)), 0);
}

/* Two products fit in 16 bits, since no weight is -128. */
QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) {
  return vpadalq_s16(sums, vmlal_high_s8(vmull_s8(vget_low_s8(x), vget_low_s8(w)), x, w));
}
#endif
