/* The int8 products of dynamic layers, for each instruction set.
 * Weights come as [panel][quad of inputs][output within the panel][input 0, 2, 1 and 3 of the quad].
 * A quad of inputs takes two words, in whichever form its instruction set multiplies best. */
#pragma once
#include "primitives.h"

/* The compiler reads these sizes from here. The code is unrolled for them. */
#define QS_DYNAMIC_PANEL 8
#define QS_DYNAMIC_ROWS 4
#define QS_DYNAMIC_STEP 8 /* Rows are padded to a multiple of this many inputs. */
#define QS_QUAD_BYTES (4 * QS_DYNAMIC_PANEL)

/* Relaxed wasm has two forms of the product, which give the same sums. Which is quicker depends on the processor. */
typedef enum { QS_ONE_STEP, QS_TWO_STEPS } qs_dot_form;

#ifndef __wasm_relaxed_simd__
QS_INLINE qs_dot_form qs_quickest_form(void) { return QS_ONE_STEP; }
#endif

/* Each variant has these functions:
 * qs_encode_eight takes eight floats whose low bits hold an input from -127 to 127, and gives their four words.
 * qs_first_sum gives the value at which the sums of a row must start.
 * qs_add_quad adds the products of one quad to the sums of a panel. */

#if QS_LANES == 1 || !(defined(__wasm_simd128__) || defined(__SSE2__) || defined(__ARM_FEATURE_DOTPROD)) || \
    (defined(__ARM_FEATURE_DOTPROD) && !defined(__AARCH64EL__))
typedef const int8_t *qs_quads;
typedef struct {
  uint32_t of[QS_DYNAMIC_PANEL];
} qs_sums;

QS_INLINE qs_quads qs_load_quads(const int8_t *from) { return from; }

QS_INLINE qs_sums qs_start_sums(int32_t start) {
  qs_sums sums;
  for (int i = 0; i < QS_DYNAMIC_PANEL; i++) sums.of[i] = (uint32_t)start;
  return sums;
}

QS_INLINE void qs_encode_eight(int32_t *words, const float *rounded) {
  uint16_t inputs[8];
  for (int i = 0; i < 8; i++) inputs[i] = (uint16_t)qs_bits(rounded[i]);
  memcpy(words, inputs, sizeof inputs);
}

QS_INLINE qs_sums qs_add_quad(qs_sums sums, qs_quads w, const int32_t *words, qs_dot_form form) {
  (void)form;
  int16_t x[4];
  memcpy(x, words, sizeof x);
  for (int i = 0; i < QS_DYNAMIC_PANEL; i++, w += 4)
    sums.of[i] += (uint32_t)((int32_t)x[0] * w[0] + (int32_t)x[2] * w[1] + (int32_t)x[1] * w[2] + (int32_t)x[3] * w[3]);
  return sums;
}

QS_INLINE void qs_store_sums(float *to, qs_sums sums) {
  for (int i = 0; i < QS_DYNAMIC_PANEL; i++) to[i] = (float)(int32_t)sums.of[i];
}
#else
#ifdef __AVX2__
#define QS_DOT_BYTES 32
#else
#define QS_DOT_BYTES 16
#endif
typedef int32_t qs_dot_words __attribute__((vector_size(QS_DOT_BYTES)));
typedef uint32_t qs_dot_sums __attribute__((vector_size(QS_DOT_BYTES)));
typedef float qs_dot_floats __attribute__((vector_size(QS_DOT_BYTES)));

QS_INLINE qs_dot_words qs_splat_word(int32_t word) {
  const qs_dot_words zero = {0};
  return zero + word;
}

#if defined(__wasm_relaxed_simd__) || defined(__ARM_FEATURE_DOTPROD)
typedef qs_dot_words qs_dot_weights;

QS_INLINE qs_dot_weights qs_prepare_weights(qs_dot_words bytes) { return bytes; }
#endif

#ifdef __wasm_relaxed_simd__
/* The relaxed dot product is the same on every processor only if its second operand has 7 bits. So an input is
 * its size and its sign, and a sign flips the bits of the weight. That turns w into -w - 1, which the first sum
 * makes up for. */
typedef signed char qs_dot_bytes __attribute__((vector_size(16)));

QS_INLINE qs_dot_sums qs_relaxed_dot(qs_dot_words weights, qs_dot_words sizes, qs_dot_sums sums) {
  return (qs_dot_sums)__builtin_wasm_relaxed_dot_i8x16_i7x16_add_s_i32x4((qs_dot_bytes)weights, (qs_dot_bytes)sizes,
                                                                         (qs_dot_words)sums);
}

/* The loader asks this, since the baseline compiler of V8 11 overwrites the sums before it adds them. */
__attribute__((export_name("miscompiles"))) int qs_miscompiles(void) {
  static volatile qs_dot_words operands[3] = {{1}, {1}, {100}};
  return qs_relaxed_dot(operands[0], operands[1], (qs_dot_sums)operands[2])[0] != 101;
}

/* A product that saturates is x86's without VNNI. Browsers make the one step out of five instructions there. */
QS_INLINE qs_dot_form qs_quickest_form(void) {
  static volatile qs_dot_words operands[3] = {{0x7F7F}, {0xFFFF}, {0}};
  return qs_relaxed_dot(operands[0], operands[1], (qs_dot_sums)operands[2])[0] == INT16_MAX ? QS_TWO_STEPS : QS_ONE_STEP;
}

QS_INLINE void qs_encode_eight(int32_t *words, const float *rounded) {
  const qs_dot_bytes x = __builtin_shufflevector((qs_dot_bytes)qs_load(rounded), (qs_dot_bytes)qs_load(rounded + 4), 0, 8,
                                                 4, 12, 0, 8, 4, 12, 16, 24, 20, 28, 16, 24, 20, 28);
  const qs_dot_bytes signs = x < 0, sizes = (x ^ signs) - signs;
  const qs_dot_words both = __builtin_shufflevector((qs_dot_words)sizes, (qs_dot_words)signs, 0, 5, 2, 7);
  memcpy(words, &both, sizeof both);
}

#define QS_HAS_FIRST_SUM
QS_INLINE int32_t qs_first_sum(const int32_t *words, int32_t count) {
  qs_dot_sums sums = {0};
  for (int32_t i = 0; i < count; i += 4) {
    qs_dot_words both;
    memcpy(&both, words + i, sizeof both);
    sums = qs_relaxed_dot(__builtin_shufflevector(both, both, 1, 1, 3, 3), both, sums);
  }
  return (int32_t)(0 - sums[0] - sums[2]);
}

QS_INLINE qs_dot_sums qs_dot_quad(qs_dot_sums sums, qs_dot_weights w, const int32_t *words, qs_dot_form form) {
  const qs_dot_words flipped = w ^ qs_splat_word(words[1]), sizes = qs_splat_word(words[0]);
  if (form == QS_ONE_STEP) {
    sums = qs_relaxed_dot(flipped, sizes, sums);
  } else {
    const qs_i16x8 ones = {1, 1, 1, 1, 1, 1, 1, 1};
    const qs_i16x8 pairs = __builtin_wasm_relaxed_dot_i8x16_i7x16_s_i16x8((qs_dot_bytes)flipped, (qs_dot_bytes)sizes);
    sums += (qs_dot_sums)qs_multiply_pairs(pairs, ones);
  }
  return (qs_dot_sums)qs_pinned((qs_vector)sums);
}
#elif defined(__ARM_FEATURE_DOTPROD)
QS_INLINE void qs_encode_eight(int32_t *words, const float *rounded) {
  for (int i = 0; i < 8; i += 4, words += 2)
    *words = (int32_t)((qs_bits(rounded[i]) & 255) | (qs_bits(rounded[i + 2]) & 255) << 8 |
                       (qs_bits(rounded[i + 1]) & 255) << 16 | qs_bits(rounded[i + 3]) << 24);
}

QS_INLINE qs_dot_sums qs_dot_quad(qs_dot_sums sums, qs_dot_weights w, const int32_t *words, qs_dot_form form) {
  (void)form;
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(w), "w"(qs_splat_word(*words)));
  return sums;
}
#else
typedef int16_t qs_dot_shorts __attribute__((vector_size(QS_DOT_BYTES)));
typedef uint16_t qs_dot_unsigned_shorts __attribute__((vector_size(QS_DOT_BYTES)));
typedef struct {
  qs_dot_shorts first, second;
} qs_dot_weights;

QS_INLINE qs_dot_weights qs_prepare_weights(qs_dot_words bytes) {
  const qs_dot_weights w = {(qs_dot_shorts)((qs_dot_unsigned_shorts)bytes << 8) >> 8, (qs_dot_shorts)bytes >> 8};
  return w;
}

QS_INLINE void qs_encode_eight(int32_t *words, const float *rounded) {
  uint32_t wide __attribute__((vector_size(32)));
  typedef uint16_t qs_eight_shorts __attribute__((vector_size(16)));
  memcpy(&wide, rounded, sizeof wide);
  const qs_eight_shorts narrow = __builtin_convertvector(wide, qs_eight_shorts);
  memcpy(words, &narrow, sizeof narrow);
}

QS_INLINE qs_dot_sums qs_dot_pair(qs_dot_shorts w, int32_t pair) {
  const qs_dot_shorts x = (qs_dot_shorts)qs_splat_word(pair);
#ifdef __wasm_simd128__
  return (qs_dot_sums)__builtin_wasm_dot_s_i32x4_i16x8(w, x);
#elif defined(__AVX2__)
  return (qs_dot_sums)__builtin_ia32_pmaddwd256(w, x);
#else
  return (qs_dot_sums)__builtin_ia32_pmaddwd128(w, x);
#endif
}

QS_INLINE qs_dot_sums qs_dot_quad(qs_dot_sums sums, qs_dot_weights w, const int32_t *words, qs_dot_form form) {
  (void)form;
  sums += qs_dot_pair(w.first, words[0]) + qs_dot_pair(w.second, words[1]);
#ifdef __wasm_simd128__
  sums = (qs_dot_sums)qs_pinned((qs_vector)sums);
#endif
  return sums;
}
#endif

/* One vector of 32 bytes holds a whole panel, and then `right` is never read. */
typedef struct {
  qs_dot_weights left, right;
} qs_quads;
typedef struct {
  qs_dot_sums left, right;
} qs_sums;

QS_INLINE qs_quads qs_load_quads(const int8_t *from) {
  qs_dot_words left, right;
  memcpy(&left, from, sizeof left);
  memcpy(&right, from + 32 - QS_DOT_BYTES, sizeof right);
  const qs_quads quads = {qs_prepare_weights(left), qs_prepare_weights(right)};
  return quads;
}

QS_INLINE qs_sums qs_start_sums(int32_t start) {
  const qs_sums sums = {(qs_dot_sums)qs_splat_word(start), (qs_dot_sums)qs_splat_word(start)};
  return sums;
}

QS_INLINE qs_sums qs_add_quad(qs_sums sums, qs_quads w, const int32_t *words, qs_dot_form form) {
  const int32_t quad[2] = {words[0], words[1]};
  sums.left = qs_dot_quad(sums.left, w.left, quad, form);
  if (QS_DOT_BYTES == 16) sums.right = qs_dot_quad(sums.right, w.right, quad, form);
  return sums;
}

QS_INLINE void qs_store_sums(float *to, qs_sums sums) {
  const qs_dot_floats left = __builtin_convertvector((qs_dot_words)sums.left, qs_dot_floats);
  const qs_dot_floats right = __builtin_convertvector((qs_dot_words)sums.right, qs_dot_floats);
  memcpy(to, &left, sizeof left);
  if (QS_DOT_BYTES == 16) memcpy(to + 4, &right, 16);
}
#endif

#ifndef QS_HAS_FIRST_SUM
QS_INLINE int32_t qs_first_sum(const int32_t *words, int32_t count) {
  (void)words, (void)count;
  return 0;
}
#endif
