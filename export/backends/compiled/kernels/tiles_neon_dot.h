/* Tiles for 64-bit Arm cores with dot products, from the Cortex-A55 and A75 on. */
#pragma once
#include "base.h"

#define QS_FLOAT_ROWS 4
#define QS_FLOAT_PANEL 16
#define QS_INT_ROWS 4
#define QS_INT_LANES 4
#define QS_INT_VECTORS 4
#define QS_GROUP 4
#define QS_ADJACENT 4
#define QS_PATCH_BYTES 1

#if QS_HAS_INTRINSICS && defined(__AARCH64EL__) && defined(__ARM_FEATURE_DOTPROD)
#include "tiles_neon.h"

QS_INLINE qs_group qs_load_group(const int8_t *x) {
  int32_t word;
  memcpy(&word, x, sizeof word);
  return vreinterpretq_s8_s32(vdupq_n_s32(word));
}

QS_INLINE qs_group qs_group_of(qs_groups groups, int index) {
  return vreinterpretq_s8_s32(vdupq_n_s32(vreinterpretq_s32_s8(groups)[index]));
}

QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) { return vdotq_s32(sums, w, x); }
#endif
