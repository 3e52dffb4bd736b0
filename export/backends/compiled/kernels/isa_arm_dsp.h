/* The DSP extension of Thumb-2, as on a Cortex-M4, M7 or M33: two int16 multiply-adds in one instruction. */
#pragma once

/* The hottest loops need every register, which no compiler grants to inline assembly at every level, so they save
 * and restore r4 to r11 and lr themselves. A `naked` function would not do: gcc puts its stack protector and its
 * instrumentation even there. */
#define QS_SAVING_REGISTERS(code) "push {r4-r11, lr}\n" code "pop {r4-r11, lr}"

#define QS_RUN 4
/* SXTB16 widens bytes 0 and 2, or 1 and 3, so that is the order of a run. */
QS_INLINE int32_t qs_slot(int32_t k, int32_t pixels) { return (k & ~3) * pixels + (k & 1) * 2 + (k >> 1 & 1); }

#define QS_HAS_DOT_PRODUCTS
QS_INLINE int32_t qs_widen_runs(const int8_t *row, int32_t depth, int32_t zero, int16_t *patch, int32_t pixels) {
  const uint32_t offset = (uint32_t)(-zero & 0xFFFF) * 0x10001u;
  const int8_t *from = row;
  int16_t *to = patch;
  uint32_t even, odd;
  const int32_t k = depth & ~3;
  if (__builtin_expect(k != 0, 1))
    __asm__ volatile("1:\n"
                     "ldr %[odd], [%[from]], #4\n"
                     "sxtab16 %[even], %[offset], %[odd]\n"
                     "sxtab16 %[odd], %[offset], %[odd], ror #8\n"
                     "strd %[even], %[odd], [%[to]]\n"
                     "add %[to], %[to], %[step]\n"
                     "cmp %[from], %[end]\n"
                     "bne 1b"
                     : [from] "+&r"(from), [to] "+&r"(to), [even] "=&r"(even), [odd] "=&r"(odd)
                     : [offset] "r"(offset), [step] "r"(8 * pixels), [end] "r"(row + k)
                     : "cc", "memory");
  return k;
}

/* Adds to r0 to r3 the products of the patches at r10 with the weights at r11, and moves both on. */
#define QS_FOUR_RUNS \
  "ldr r9, [r11], #4\n" \
  "ldm r10!, {r4-r7}\n" \
  "sxtb16 r8, r9\n" \
  "sxtb16 r9, r9, ror #8\n" \
  "smlad r0, r4, r8, r0\n" \
  "smlad r0, r5, r9, r0\n" \
  "smlad r1, r6, r8, r1\n" \
  "smlad r1, r7, r9, r1\n" \
  "ldm r10!, {r4-r7}\n" \
  "smlad r2, r4, r8, r2\n" \
  "smlad r2, r5, r9, r2\n" \
  "smlad r3, r6, r8, r3\n" \
  "smlad r3, r7, r9, r3\n"

/* Likewise r12 + 1 times 8 values, from four sums that equal r0. An odd count enters the loop halfway. */
#define QS_FOUR_SUMS \
  "mov r1, r0\n" \
  "mov r2, r0\n" \
  "mov r3, r0\n" \
  "lsrs r12, r12, #1\n" \
  "bcc 2f\n" \
  "1:\n" QS_FOUR_RUNS QS_FOUR_RUNS "2:\n" QS_FOUR_RUNS QS_FOUR_RUNS "subs r12, r12, #1\n" \
  "bpl 1b\n"

QS_INLINE qs_four_sums qs_dot_four(const int16_t *patches, const int8_t *weights, int32_t eights, int32_t start) {
  register int32_t a __asm__("r0") = start, d __asm__("r3") = eights;
  register int32_t b __asm__("r1") = (int32_t)(intptr_t)patches, c __asm__("r2") = (int32_t)(intptr_t)weights;
  __asm__(QS_SAVING_REGISTERS("mov r10, r1\n"
                              "mov r11, r2\n"
                              "sub r12, r3, #1\n" QS_FOUR_SUMS)
          : "+r"(a), "+r"(b), "+r"(c), "+r"(d) : : "r12", "cc", "memory");
  const qs_four_sums sums = {a, b, c, d};
  return sums;
}

QS_INLINE int32_t qs_dot_one(const int16_t *patch, const int8_t *weights, int32_t eights, int32_t start) {
  uint32_t sum = (uint32_t)start, even, odd;
  __asm__("1:\n"
          "ldm %[x]!, {r8, r10, r11, r12}\n"
          "ldr %[odd], [%[w]], #4\n"
          "sxtb16 %[even], %[odd]\n"
          "sxtb16 %[odd], %[odd], ror #8\n"
          "smlad %[sum], r8, %[even], %[sum]\n"
          "smlad %[sum], r10, %[odd], %[sum]\n"
          "ldr %[odd], [%[w]], #4\n"
          "sxtb16 %[even], %[odd]\n"
          "sxtb16 %[odd], %[odd], ror #8\n"
          "smlad %[sum], r11, %[even], %[sum]\n"
          "smlad %[sum], r12, %[odd], %[sum]\n"
          "subs %[n], #1\n"
          "bne 1b"
          : [sum] "+r"(sum), [x] "+r"(patch), [w] "+r"(weights), [n] "+r"(eights), [even] "=&r"(even), [odd] "=&r"(odd)
          :
          : "r8", "r10", "r11", "r12", "cc", "memory");
  return (int32_t)sum;
}

/* qs_requantise_int8 for a sum in a register. `doubled` has its top bit set, so it reads as 2^32 too little, which
 * adding the sum makes good. The last bit that is shifted out rounds. It clamps to the whole of int8. */
#define QS_REQUANTISE(sum, doubled, places, zero) \
  "smmlar " sum ", " sum ", " doubled ", " sum "\n" \
  "add " sum ", " sum ", " sum ", asr #31\n" \
  "asrs " sum ", " sum ", " places "\n" \
  "adc " sum ", " sum ", " zero "\n" \
  "ssat " sum ", #8, " sum "\n"

QS_INLINE void qs_narrow_range(const qs_integer_shape *shape, int8_t *y, int32_t count) {
  const int32_t low = shape->low, high = shape->high;
  for (int32_t i = 0; high - low < 255 && i < count; i++) y[i] = (int8_t)qs_clamp(y[i], low, high);
}

typedef struct {
  int32_t zero, step;
  int8_t *y;
  const qs_channel *end;
  const int16_t *patches;
  int32_t last_eight;
  int32_t overshoot; /* Of the weights, past the end of their row. */
} qs_pixels_job;

/* The job is copied to the stack, from where one instruction brings most of it back after each channel. */
QS_KERNEL void qs_four_pixels_dsp(const qs_pixels_job *job, const int8_t *weights, const qs_channel *channels) {
  register const void *r0 __asm__("r0") = job, *r1 __asm__("r1") = weights, *r2 __asm__("r2") = channels;
  __asm__ volatile(QS_SAVING_REGISTERS(
          "mov r11, r1\n"
          "ldm r0, {r4, r5, r8, r9, r10, r12, lr}\n"
          "push {r4, r5, r8, r9, r10, r12, lr}\n"
          "mov lr, r2\n"
          "0:\n"
          "ldr r0, [lr]\n"
          QS_FOUR_SUMS
          "ldm lr!, {r4-r7}\n"
          "ldm sp, {r4, r5, r8, r9, r10, r12}\n"
          QS_REQUANTISE("r0", "r6", "r7", "r4")
          QS_REQUANTISE("r1", "r6", "r7", "r4")
          QS_REQUANTISE("r2", "r6", "r7", "r4")
          QS_REQUANTISE("r3", "r6", "r7", "r4")
          "add r6, r8, r5\n"
          "strb r3, [r6, r5, lsl #1]\n"
          "strb r2, [r6, r5]\n"
          "strb r1, [r6]\n"
          "strb r0, [r8], #1\n"
          "str r8, [sp, #8]\n"
          "ldr r0, [sp, #24]\n"
          "sub r11, r11, r0\n"
          "cmp lr, r9\n"
          "bne 0b\n"
          "add sp, sp, #28\n")
          : "+r"(r0), "+r"(r1), "+r"(r2) : : "r3", "r12", "cc", "memory");
}

#define QS_HAS_FOUR_PIXELS
QS_INLINE int qs_try_four_pixels(const qs_integer_shape *shape, const int16_t *patches, const int8_t *weights,
                                 const qs_channel *channels, int8_t *y) {
  if (!shape->shifts_right) return 0;
  const qs_pixels_job job = {shape->output_zero, shape->output_stride,    y, channels + shape->outputs,
                             patches,            (shape->depth - 1) >> 3, -shape->depth & 7};
  qs_four_pixels_dsp(&job, weights, channels);
  if (shape->high - shape->low < 255)
    for (int32_t i = 0; i < QS_PIXELS; i++) qs_narrow_range(shape, y + i * shape->output_stride, shape->outputs);
  return 1;
}

typedef struct {
  int32_t last_tap, down, line; /* In bytes. */
  int32_t zero;
  const qs_channel *channel;
  int8_t *y;
  const int8_t *end;
  const int8_t *x, *weights;
  int32_t channels;
  uint32_t offset; /* Minus the input's zero point, in both halves. */
  int32_t lines;
} qs_depthwise_job;

#define QS_STORE_CHANNEL(sum) \
  "ldm r9!, {r4-r7}\n" \
  "add " sum ", " sum ", r4\n" QS_REQUANTISE(sum, "r6", "r7", "r8") "strb " sum ", [r10], #1\n"

/* One pixel, four channels at a time. Neighbouring taps are as far apart in the image as in the weights.
 * The job is copied to the stack. r8 is the image, r9 the weights, r10 the tap, and lr counts the lines. */
QS_INLINE void qs_depthwise_dsp(const qs_depthwise_job *job) {
  register const void *r0 __asm__("r0") = job;
  __asm__ volatile(QS_SAVING_REGISTERS(
          "ldm r0, {r1-r9, r11, r12, lr}\n"
          "push {r1-r9, r11, r12, lr}\n"
          "0:\n"
          "movs r0, #0\n"
          "movs r1, #0\n"
          "movs r2, #0\n"
          "movs r3, #0\n"
          "ldr r10, [sp]\n"
          "1:\n"
          "ldr r5, [r8, r10]\n"
          "ldr r7, [r9, r10]\n"
          "sxtab16 r4, r12, r5\n"
          "sxtab16 r5, r12, r5, ror #8\n"
          "sxtb16 r6, r7\n"
          "sxtb16 r7, r7, ror #8\n"
          "smlabb r0, r4, r6, r0\n"
          "smlabb r1, r5, r7, r1\n"
          "smlatt r2, r4, r6, r2\n"
          "smlatt r3, r5, r7, r3\n"
          "subs r10, r10, r11\n"
          "bpl 1b\n"
          "ldr r10, [sp]\n"
          "ldrd r4, r5, [sp, #4]\n"
          "add r8, r8, r4\n"
          "add r9, r9, r5\n"
          "subs lr, lr, #1\n"
          "bne 1b\n"
          "add lr, sp, #12\n"
          "ldm lr!, {r8, r9, r10}\n"
          QS_STORE_CHANNEL("r0")
          QS_STORE_CHANNEL("r1")
          QS_STORE_CHANNEL("r2")
          QS_STORE_CHANNEL("r3")
          "strd r9, r10, [sp, #16]\n"
          "ldm lr, {r7, r8, r9, r11, r12, lr}\n"
          "add r8, r8, #4\n"
          "add r9, r9, #4\n"
          "strd r8, r9, [sp, #28]\n"
          "cmp r8, r7\n"
          "bne 0b\n"
          "add sp, sp, #48\n")
          : "+r"(r0) : : "r1", "r2", "r3", "r12", "cc", "memory");
}

#define QS_HAS_DEPTHWISE
QS_INLINE int32_t qs_depthwise_blocks(const qs_integer_shape *shape, const qs_taps *t, const int8_t *x, const int8_t *w,
                                      const qs_channel *channels, int8_t *y) {
  if (!(shape->shifts_right && t->across == t->channels && t->channels >= 4 && t->lines)) return 0;
  const qs_depthwise_job job = {(t->taps - 1) * t->channels, t->down, t->line, shape->output_zero, channels, y,
                                x + (t->channels & ~3), x, w, t->channels,
                                (uint32_t)(-shape->input_zero & 0xFFFF) * 0x10001u, t->lines};
  qs_depthwise_dsp(&job);
  qs_narrow_range(shape, y, t->channels & ~3);
  return t->channels & ~3;
}
