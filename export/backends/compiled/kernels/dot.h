/* Dot products of one row of int8 weights with the patches of one or four pixels.
 *
 * Patches are widened to int16, less their zero point, and interleaved QS_RUN values at a time. They are padded
 * with zeros to a multiple of 8, so weights are read up to 7 bytes past a row's end. */
#pragma once
#include "base.h"

#ifdef QS_DSP
#define QS_RUN 4
/* SXTB16 widens bytes 0 and 2, or 1 and 3, so that is the order of a run. */
QS_INLINE int32_t qs_slot(int32_t k, int32_t pixels) { return (k & ~3) * pixels + (k & 1) * 2 + (k >> 1 & 1); }
#else
#define QS_RUN 8
QS_INLINE int32_t qs_slot(int32_t k, int32_t pixels) { return (k & ~7) * pixels + (k & 7); }
#endif

#if defined(QS_SIMD) && (defined(__wasm_simd128__) || defined(__SSE2__))
#define QS_PAIRED_PRODUCTS
typedef int16_t qs_i16x8 __attribute__((vector_size(16)));
typedef int32_t qs_sums __attribute__((vector_size(16)));

QS_INLINE qs_i16x8 qs_widen_eight(const int8_t *from) {
#ifdef __clang__
  int8_t bytes __attribute__((vector_size(8)));
  memcpy(&bytes, from, sizeof bytes);
  return __builtin_convertvector(bytes, qs_i16x8);
#else
  typedef char qs_bytes __attribute__((vector_size(16)));
  typedef int64_t qs_words __attribute__((vector_size(16)));
  int64_t word;
  memcpy(&word, from, sizeof word);
  const qs_words words = {word, 0};
  const qs_bytes bytes = (qs_bytes)words;
  return (qs_i16x8)__builtin_ia32_punpcklbw128(bytes, bytes) >> 8;
#endif
}

QS_INLINE qs_sums qs_paired_products(const int16_t *run, qs_i16x8 weights) {
  qs_i16x8 x;
  memcpy(&x, run, sizeof x);
#ifdef __SSE2__
  return __builtin_ia32_pmaddwd128(x, weights);
#else
  return __builtin_wasm_dot_s_i32x4_i16x8(x, weights);
#endif
}

/* {a0 + a2, b0 + b2, a1 + a3, b1 + b3} */
QS_INLINE qs_sums qs_fold(qs_sums a, qs_sums b) {
  const qs_sums first = {a[0], b[0], a[1], b[1]}, second = {a[2], b[2], a[3], b[3]};
  return first + second;
}
#endif

/* `patch` points at this pixel's first run, of `pixels` that are interleaved. */
QS_INLINE void qs_widen(const int8_t *row, int32_t depth, int32_t zero, int16_t *patch, int32_t pixels) {
  int32_t k = 0;
#if defined(QS_DSP)
  const uint32_t offset = (uint32_t)(-zero & 0xFFFF) * 0x10001u;
  const int8_t *from = row;
  int16_t *to = patch;
  uint32_t even, odd;
  k = depth & ~3;
  if (k)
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
#elif defined(QS_PAIRED_PRODUCTS)
  for (; k + 8 <= depth; k += 8) {
    const qs_i16x8 run = qs_widen_eight(row + k) - (int16_t)zero;
    memcpy(patch + k * pixels, &run, sizeof run);
  }
#endif
  for (; k < depth; k++) patch[qs_slot(k, pixels)] = (int16_t)(row[k] - zero);
  for (; k & 7; k++) patch[qs_slot(k, pixels)] = 0;
}

typedef struct {
  int32_t a, b, c, d;
} qs_four_sums;

#ifdef QS_DSP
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
#endif

/* Each sum begins at `start`, and takes `eights` times 8 products: at least 8. */
QS_INLINE qs_four_sums qs_dot_four(const int16_t *patches, const int8_t *weights, int32_t eights, int32_t start) {
#if defined(QS_DSP)
  register int32_t a __asm__("r0") = start, d __asm__("r3") = eights;
  register int32_t b __asm__("r1") = (int32_t)(intptr_t)patches, c __asm__("r2") = (int32_t)(intptr_t)weights;
  __asm__(QS_SAVING_REGISTERS("mov r10, r1\n"
                              "mov r11, r2\n"
                              "sub r12, r3, #1\n" QS_FOUR_SUMS)
          : "+r"(a), "+r"(b), "+r"(c), "+r"(d) : : "r12", "cc", "memory");
  const qs_four_sums sums = {a, b, c, d};
#elif defined(QS_PAIRED_PRODUCTS)
  typedef uint32_t qs_wrapping __attribute__((vector_size(16)));
  qs_sums a = {0}, b = {0}, c = {0}, d = {0};
  do {
    const qs_i16x8 w = qs_widen_eight(weights);
    a += qs_paired_products(patches, w);
    b += qs_paired_products(patches + 8, w);
    c += qs_paired_products(patches + 16, w);
    d += qs_paired_products(patches + 24, w);
    patches += 32, weights += 8;
  } while (--eights);
  a = (qs_sums)((qs_wrapping)qs_fold(qs_fold(a, c), qs_fold(b, d)) + (uint32_t)start);
  const qs_four_sums sums = {a[0], a[1], a[2], a[3]};
#else
  uint32_t a = (uint32_t)start, b = a, c = a, d = a;
  for (; eights > 0; eights--, patches += 32, weights += 8)
    for (int k = 0; k < 8; k++) {
      a += (uint32_t)((int32_t)patches[k] * weights[k]);
      b += (uint32_t)((int32_t)patches[8 + k] * weights[k]);
      c += (uint32_t)((int32_t)patches[16 + k] * weights[k]);
      d += (uint32_t)((int32_t)patches[24 + k] * weights[k]);
    }
  const qs_four_sums sums = {(int32_t)a, (int32_t)b, (int32_t)c, (int32_t)d};
#endif
  return sums;
}

QS_INLINE int32_t qs_dot_one(const int16_t *patch, const int8_t *weights, int32_t eights, int32_t start) {
  uint32_t sum = (uint32_t)start;
#if defined(QS_DSP)
  uint32_t even, odd;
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
#elif defined(QS_PAIRED_PRODUCTS)
  qs_sums sums = {0};
  for (; eights > 0; eights--, patch += 8, weights += 8) sums += qs_paired_products(patch, qs_widen_eight(weights));
  sum += (uint32_t)(sums[0] + sums[1] + sums[2] + sums[3]);
#else
  for (int32_t k = 0; k < 8 * eights; k++) sum += (uint32_t)((int32_t)patch[k] * weights[k]);
#endif
  return (int32_t)sum;
}
