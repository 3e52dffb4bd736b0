/* Tiles for a Cortex-M0, which can compute in only eight of its registers. */
#pragma once
#include "base.h"

#define QS_INT_ROWS 1
#define QS_INT_LANES 1
#define QS_INT_VECTORS 4
#define QS_GROUP 1
#define QS_ADJACENT 1
#define QS_PATCH_BYTES 1
#define QS_STEPS_THROUGH_TAPS

#if QS_HAS_INTRINSICS && defined(__thumb__)
#define QS_PRODUCT(sum, index) \
  "ldrsb r3, [r1, " index "]\n" \
  "muls r3, r2, r3\n" \
  "add " sum ", r3\n"

#define QS_FOUR_PRODUCTS(index) \
  "ldrsb r2, [r0, " index "]\n" \
  QS_PRODUCT("r8", "r4") QS_PRODUCT("r9", "r5") QS_PRODUCT("r10", "r6") QS_PRODUCT("r11", "r7") \
  "adds r1, #4\n"

/* The sums of one pixel for a full panel, which begin as `bias`. A signed byte has no load with a constant offset, so
 * r4 to r7 hold 0 to 3. The sums are in r8 to r11, a run ends at r12, and lr points at its start. */
#define QS_HAS_PIXEL_SUMS
QS_INLINE void qs_pixel_sums(const int8_t *x, const int32_t *starts, int32_t runs, int32_t run, const int8_t *weights,
                             const int32_t *bias, int32_t *sums) {
  const uintptr_t job[] = {(uintptr_t)x, (uintptr_t)weights, (uintptr_t)run, (uintptr_t)(starts + runs), (uintptr_t)sums};
  register const void *r0 __asm__("r0") = job, *r1 __asm__("r1") = bias, *r2 __asm__("r2") = starts;
  __asm__ volatile(".syntax unified\n"
                   "push {r4-r7, lr}\n"
                   "mov r4, r8\n" "mov r5, r9\n" "mov r6, r10\n" "mov r7, r11\n"
                   "push {r4-r7}\n"
                   "ldm r1!, {r4-r7}\n"
                   "mov r8, r4\n" "mov r9, r5\n" "mov r10, r6\n" "mov r11, r7\n"
                   "mov lr, r2\n"
                   "ldm r0, {r0, r1, r4, r5, r6}\n"
                   "push {r0, r4, r5, r6}\n"
                   "movs r4, #0\n" "movs r5, #1\n" "movs r6, #2\n" "movs r7, #3\n"
                   "0:\n"
                   "ldr r2, [r2]\n"
                   "ldr r0, [sp]\n"
                   "adds r0, r0, r2\n"
                   "ldr r2, [sp, #4]\n"
                   "adds r2, r0, r2\n"
                   "subs r2, #4\n"
                   "mov r12, r2\n"
                   "b 2f\n"
                   "1:\n"
                   QS_FOUR_PRODUCTS("r4") QS_FOUR_PRODUCTS("r5") QS_FOUR_PRODUCTS("r6") QS_FOUR_PRODUCTS("r7")
                   "adds r0, #4\n"
                   "2:\n"
                   "cmp r0, r12\n"
                   "bls 1b\n"
                   "add r12, r7\n"
                   "b 4f\n"
                   "3:\n"
                   QS_FOUR_PRODUCTS("r4")
                   "adds r0, #1\n"
                   "4:\n"
                   "cmp r0, r12\n"
                   "bls 3b\n"
                   "movs r2, #4\n"
                   "add r2, lr\n"
                   "mov lr, r2\n"
                   "ldr r3, [sp, #8]\n"
                   "cmp r2, r3\n"
                   "bne 0b\n"
                   "pop {r0-r3}\n"
                   "mov r4, r8\n" "mov r5, r9\n" "mov r6, r10\n" "mov r7, r11\n"
                   "stm r3!, {r4-r7}\n"
                   "pop {r4-r7}\n"
                   "mov r8, r4\n" "mov r9, r5\n" "mov r10, r6\n" "mov r11, r7\n"
                   "pop {r4-r7}\n"
                   "pop {r3}\n"
                   "mov lr, r3"
                   : "+l"(r0), "+l"(r1), "+l"(r2) : : "r3", "r12", "cc", "memory");
}
#endif
