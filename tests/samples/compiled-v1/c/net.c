/* Written by qship. Changes are lost at the next export. */
#include "net.h"

/* Functions of single values, for the generated loops. Few have a branch, so that those loops vectorise. */
/* What every kernel stands on. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* QS_PORTABLE turns off every compiler extension, and leaves plain C99. */
#if defined(__GNUC__) && !defined(QS_PORTABLE)
#define QS_INLINE static inline __attribute__((always_inline, unused))
#define QS_KERNEL static __attribute__((noinline, unused))
#if (defined(__SSE2__) || defined(__ARM_NEON) || defined(__wasm_simd128__)) && (defined(__clang__) || __GNUC__ >= 9)
#define QS_SIMD
#elif defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_UNALIGNED) && !defined(__ARM_BIG_ENDIAN)
#define QS_DSP
/* The hottest loops need every register, which no compiler grants to inline assembly at every level. */
#define QS_ASSEMBLY static __attribute__((naked, noinline, unused))
#define QS_IN_REGISTER __attribute__((unused))
#endif
#else
#define QS_INLINE static inline
#define QS_KERNEL static inline
#endif

/* For a loop of a few turns, which would only grow. */
#if defined(__clang__) && !defined(QS_PORTABLE)
#define QS_PLAIN_LOOP _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define QS_PLAIN_LOOP
#endif

QS_INLINE int32_t qs_min(int32_t a, int32_t b) { return a < b ? a : b; }

QS_INLINE int32_t qs_max(int32_t a, int32_t b) { return a > b ? a : b; }

QS_INLINE int32_t qs_clamp(int32_t x, int32_t low, int32_t high) { return qs_min(qs_max(x, low), high); }

/* NaN passes through. */
QS_INLINE float qs_clampf(float x, float low, float high) {
  x = x < low ? low : x;
  return high < x ? high : x;
}

QS_INLINE float qs_from_bits(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

QS_INLINE uint32_t qs_bits(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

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
  const float near = qs_small_expm1(x), far = qs_exp(x) - 1.0f;
  return fabsf(x) < 0.34f ? near : far;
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

QS_INLINE float qs_from_half(uint16_t half) {
  const uint32_t sign = (uint32_t)(half & 0x8000) << 16, size = (uint32_t)(half & 0x7FFF) << 13;
  const uint32_t finite = qs_bits(qs_from_bits(size) * 0x1p112f);
  return qs_from_bits(sign | (size >= 0x0F800000u ? size | 0x7F800000u : finite));
}

/* C leaves the cast undefined outside the integers' range. */
QS_INLINE int32_t qs_to_int32(float x) { return fabsf(x) < 0x1p31f ? (int32_t)x : INT32_MIN; }

QS_INLINE int64_t qs_to_int64(float x) { return fabsf(x) < 0x1p63f ? (int64_t)x : INT64_MIN; }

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

/* Integer arithmetic that rounds exactly as TFLite Micro's reference kernels do. */

/* a * b / 2^31, with halves rounded up. */
QS_INLINE int32_t qs_multiply_high(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + 0x40000000) >> 31); }

/* x / 2^shift, with halves rounded away from zero. */
QS_INLINE int32_t qs_shift_right(int32_t x, int32_t shift) {
  const int32_t mask = (int32_t)((1u << shift) - 1);
  return (x >> shift) + ((x & mask) > (mask >> 1) + (x < 0));
}

QS_INLINE int32_t qs_wrapping_add(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }

/* x * multiplier * 2^(shift - 31), rounded twice. */
QS_INLINE int32_t qs_rescale(int32_t x, int32_t multiplier, int32_t shift) {
  const int32_t raised = (int32_t)((uint32_t)x << qs_max(shift, 0));
  return qs_shift_right(qs_multiply_high(raised, multiplier), qs_max(-shift, 0));
}

/* The same for the 64-bit sums of 16-bit layers, where only 16 bits of the multiplier count. */
QS_INLINE int32_t qs_rescale_wide(int64_t x, int32_t multiplier, int32_t shift) {
  const uint64_t reduced = multiplier < 0x7FFF0000 ? (uint64_t)(multiplier + 0x8000) >> 16 : 0x7FFF;
  const int32_t places = qs_max(15 - shift, 1);
  return (int32_t)((int64_t)((uint64_t)x * reduced + ((uint64_t)1 << (places - 1))) >> places);
}

/* Adds the zero point and clamps, in the order that cannot overflow. */
QS_INLINE int32_t qs_place(int32_t x, int32_t zero, int32_t low, int32_t high) {
  return qs_clamp(x, low - zero, high - zero) + zero;
}

QS_INLINE int32_t qs_leading_zeros(int32_t x) {
  int32_t count = 0;
  while (count < 31 && !((uint32_t)x << count & 0x80000000u)) count++;
  return count;
}

QS_INLINE int32_t qs_saturate(int64_t x) { return x > INT32_MAX ? INT32_MAX : x < INT32_MIN ? INT32_MIN : (int32_t)x; }

/* 1 / x with 31 bits of fraction, once x is shifted into [1, 2): three steps of Newton's method. */
QS_INLINE int32_t qs_reciprocal(int32_t x) {
  const int32_t half = (int32_t)((uint32_t)x << qs_leading_zeros(x) >> 1);
  int32_t guess = 1515870810 + qs_multiply_high(half, -1010580540); /* 48/17 - 32/17 * half */
  for (int step = 0; step < 3; step++)
    guess += 4 * qs_multiply_high(guess, (1 << 29) - qs_multiply_high(half, guess));
  return qs_saturate((int64_t)guess * 2);
}

/* x * 2^shift / sqrt(square): five steps of Newton's method, with 28 bits of fraction. */
QS_INLINE int32_t qs_over_root(int32_t x, int32_t square, int32_t shift) {
  if (square <= 1) return qs_rescale(x, INT32_MAX, shift);
  const int32_t pairs = (qs_leading_zeros(square) - 1) / 2 - 1;
  const int32_t half = qs_shift_right((pairs < 0 ? square >> 2 : square << 2 * pairs) >> 1, 1);
  int32_t guess = 1 << 28;
  for (int step = 0; step < 5; step++) {
    const int32_t cube = qs_saturate((int64_t)qs_multiply_high(qs_multiply_high(guess, guess), guess) * 64);
    guess = qs_saturate((int64_t)(qs_multiply_high(3 << 27, guess) - qs_multiply_high(half, cube)) * 8);
  }
  guess = qs_multiply_high(guess, 1518500250); /* sqrt(1/2) */
  return qs_rescale(x, guess << qs_max(pairs - 11, 0), shift + qs_min(pairs - 11, 0));
}

/* A function of int16, from a table of every 128th value. */
QS_INLINE int32_t qs_interpolate(const int16_t *table, int32_t x) {
  const int32_t place = qs_clamp(x, INT16_MIN, INT16_MAX) - INT16_MIN, first = table[place >> 7];
  return first + (((table[(place >> 7) + 1] - first) * (place & 127) + 64) >> 7);
}

/* The logistic function of |x| / (24 << bits), times 65536 << bits. The table has an entry for each 24th. */
QS_INLINE int32_t qs_logistic_of_size(const uint16_t *table, int32_t x, int32_t bits, int32_t beyond) {
  const int32_t size = x < 0 ? -x : x, place = size >> bits;
  if (place >= 255) return beyond << bits;
  return ((int32_t)table[place] << bits) + (size & ((1 << bits) - 1)) * ((int32_t)table[place + 1] - table[place]);
}

QS_INLINE int32_t qs_logistic_int16(const uint16_t *table, int32_t x) {
  const int32_t upper = qs_logistic_of_size(table, x, 9, 65534);
  return ((x >= 0 ? upper : (1 << 25) - 1 - upper) + 512) >> 10;
}

QS_INLINE int32_t qs_tanh_int16(const uint16_t *table, int32_t x) {
  const int32_t size = qs_logistic_of_size(table, x, 8, 65535) - (1 << 23);
  return (x >= 0 ? size + 128 : 127 - size) >> 8;
}

/* Convolutions and linear layers in float: a few pixels' patches at a time, times the weights. */
/* Matrix products in float, in tiles that stay in registers.
 * Weights come in panels of QS_PANEL outputs, as [panel][input][output within the panel].
 * The last panel overlaps the one before if it must, so only a layer of fewer outputs has a narrow one. */
/* Four floats where the processor has vectors, and one elsewhere. */

#ifdef QS_SIMD
#define QS_LANES 4
typedef float qs_vector __attribute__((vector_size(16)));
typedef int32_t qs_i32x4 __attribute__((vector_size(16)));
typedef uint32_t qs_u32x4 __attribute__((vector_size(16)));
typedef int16_t qs_i16x4 __attribute__((vector_size(8)));

QS_INLINE qs_vector qs_splat(float x) { return (qs_vector){x, x, x, x}; }

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) {
  int32_t word;
  memcpy(&word, from, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  /* Each lane keeps its own byte, less the 128 that made it unsigned, at its place in the word. */
  const qs_i32x4 kept = ((qs_i32x4){word, word, word, word >> 24} ^ (qs_i32x4){0x80, 0x8000, 0x800000, 0x80}) &
                        (qs_i32x4){0xFF, 0xFF00, 0xFF0000, 0xFF};
  return __builtin_convertvector(kept, qs_vector) * (qs_vector){1.0f, 0x1p-8f, 0x1p-16f, 1.0f} - 128.0f;
#else
  return (qs_vector){from[0], from[1], from[2], from[3]};
#endif
}

/* Finite values only. */
QS_INLINE qs_vector qs_load_halves(const uint16_t *from) {
  qs_i16x4 halves;
  memcpy(&halves, from, sizeof halves);
  return (qs_vector)((qs_u32x4) __builtin_convertvector(halves, qs_i32x4) << 13 & 0x8FFFE000u) * 0x1p112f;
}

/* NaN passes through. */
QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) {
#if defined(__wasm_simd128__)
  return __builtin_wasm_pmin_f32x4(__builtin_wasm_pmax_f32x4(x, low), high);
#elif defined(__SSE2__)
  return __builtin_ia32_minps(high, __builtin_ia32_maxps(low, x));
#else
  const qs_i32x4 below = x < low, above = high < x;
  return (qs_vector)((below & (qs_i32x4)low) | (above & (qs_i32x4)high) | (~(below | above) & (qs_i32x4)x));
#endif
}
#else
#define QS_LANES 1
typedef float qs_vector;

QS_INLINE qs_vector qs_splat(float x) { return x; }

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) { return (float)*from; }

QS_INLINE qs_vector qs_load_halves(const uint16_t *from) { return qs_from_half(*from); }

QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) { return qs_clampf(x, low, high); }
#endif

QS_INLINE qs_vector qs_load(const float *from) {
#ifdef QS_SIMD
  qs_vector x;
  memcpy(&x, from, sizeof x);
  return x;
#else
  return *from;
#endif
}

QS_INLINE void qs_store(float *to, qs_vector x) {
#ifdef QS_SIMD
  memcpy(to, &x, sizeof x);
#else
  *to = x;
#endif
}

/* Keeps a value's computation where it is written. To suit the stack machine, clang would move each chain of
 * multiply-adds to its end, and the browser would then run out of registers for their operands. */
QS_INLINE qs_vector qs_pinned(qs_vector x) {
#ifdef __wasm_simd128__
  __asm__ volatile("" : "+r"(x));
#endif
  return x;
}

QS_INLINE qs_vector qs_multiply_add(qs_vector a, qs_vector b, qs_vector sum) {
#if defined(QS_SIMD) && defined(__wasm_relaxed_simd__)
  return __builtin_wasm_relaxed_madd_f32x4(a, b, sum);
#else
  return a * b + sum;
#endif
}

#define QS_PANEL 8
#define QS_TILE_WIDTH (2 * QS_LANES)

typedef enum { QS_FLOATS, QS_HALVES, QS_BYTES } qs_storage;

typedef struct {
  qs_vector left, right;
} qs_pair;

typedef struct {
  qs_pair a, b, c, d;
} qs_tile;

QS_INLINE int32_t qs_first_output(int32_t panel, int32_t outputs) {
  return qs_max(qs_min(panel * QS_PANEL, outputs - QS_PANEL), 0);
}

QS_INLINE qs_pair qs_weights_at(const void *weights, int32_t at, qs_storage storage) {
  qs_pair pair;
  if (storage == QS_FLOATS) {
    pair.left = qs_load((const float *)weights + at);
    pair.right = qs_load((const float *)weights + at + QS_LANES);
  } else if (storage == QS_HALVES) {
    pair.left = qs_load_halves((const uint16_t *)weights + at);
    pair.right = qs_load_halves((const uint16_t *)weights + at + QS_LANES);
  } else {
    pair.left = qs_load_bytes((const int8_t *)weights + at);
    pair.right = qs_load_bytes((const int8_t *)weights + at + QS_LANES);
  }
  return pair;
}

QS_INLINE const void *qs_skip_weights(const void *weights, int32_t count, qs_storage storage) {
  return (const uint8_t *)weights + count * (storage == QS_FLOATS ? 4 : storage == QS_HALVES ? 2 : 1);
}

QS_INLINE qs_pair qs_accumulate(qs_pair sum, float x, qs_pair weights) {
  sum.left = qs_pinned(qs_multiply_add(qs_splat(x), weights.left, sum.left));
  sum.right = qs_pinned(qs_multiply_add(qs_splat(x), weights.right, sum.right));
  return sum;
}

QS_INLINE qs_tile qs_empty_tile(void) {
  const qs_pair zero = {qs_splat(0.0f), qs_splat(0.0f)};
  const qs_tile tile = {zero, zero, zero, zero};
  return tile;
}

QS_INLINE qs_tile qs_tile_step(qs_tile sum, const float *x, int32_t stride, int32_t k, qs_pair weights) {
  sum.a = qs_accumulate(sum.a, x[k], weights);
  sum.b = qs_accumulate(sum.b, (x + stride)[k], weights);
  sum.c = qs_accumulate(sum.c, (x + 2 * stride)[k], weights);
  sum.d = qs_accumulate(sum.d, (x + 3 * stride)[k], weights);
  return sum;
}

QS_INLINE qs_tile qs_four_rows(const float *x, int32_t stride, int32_t depth, const void *weights, qs_storage storage) {
  qs_tile sum = qs_empty_tile();
  for (; depth >= 4; depth -= 4, x += 4, weights = qs_skip_weights(weights, 4 * QS_PANEL, storage)) {
    sum = qs_tile_step(sum, x, stride, 0, qs_weights_at(weights, 0, storage));
    sum = qs_tile_step(sum, x, stride, 1, qs_weights_at(weights, QS_PANEL, storage));
    sum = qs_tile_step(sum, x, stride, 2, qs_weights_at(weights, 2 * QS_PANEL, storage));
    sum = qs_tile_step(sum, x, stride, 3, qs_weights_at(weights, 3 * QS_PANEL, storage));
  }
  for (int32_t k = 0; k < depth; k++) sum = qs_tile_step(sum, x, stride, k, qs_weights_at(weights, k * QS_PANEL, storage));
  return sum;
}

/* Four partial sums, so that no multiply-add waits for the one before. */
QS_INLINE qs_pair qs_one_row(const float *x, int32_t depth, const void *weights, qs_storage storage) {
  qs_tile sum = qs_empty_tile();
  for (; depth >= 4; depth -= 4, x += 4, weights = qs_skip_weights(weights, 4 * QS_PANEL, storage)) {
    sum.a = qs_accumulate(sum.a, x[0], qs_weights_at(weights, 0, storage));
    sum.b = qs_accumulate(sum.b, x[1], qs_weights_at(weights, QS_PANEL, storage));
    sum.c = qs_accumulate(sum.c, x[2], qs_weights_at(weights, 2 * QS_PANEL, storage));
    sum.d = qs_accumulate(sum.d, x[3], qs_weights_at(weights, 3 * QS_PANEL, storage));
  }
  for (int32_t k = 0; k < depth; k++) sum.a = qs_accumulate(sum.a, x[k], qs_weights_at(weights, k * QS_PANEL, storage));
  sum.a.left = (sum.a.left + sum.b.left) + (sum.c.left + sum.d.left);
  sum.a.right = (sum.a.right + sum.b.right) + (sum.c.right + sum.d.right);
  return sum.a;
}

QS_INLINE void qs_store_pair(float *to, qs_pair pair) {
  qs_store(to, pair.left);
  qs_store(to + QS_LANES, pair.right);
}
/* A window that slides over images whose channels come last. */

typedef struct {
  int32_t size, out_size, taps, stride, dilation, padding;
} qs_axis;

typedef struct {
  qs_axis y, x;
  int32_t pixels;       /* Of the output, over the whole batch. */
  int32_t channels;     /* That the window reads. */
  int32_t pixel_stride; /* Of the input. More than `channels` in a grouped convolution. */
} qs_window;

/* The taps from `first` up to `last` lie inside the image, and tap `first` reads `position`. */
typedef struct {
  int32_t first, last, position;
} qs_span;

QS_INLINE qs_span qs_span_at(const qs_axis *axis, int32_t out) {
  const int32_t start = out * axis->stride - axis->padding;
  qs_span span = {0, axis->taps, start};
  for (; span.first < span.last && span.position < 0; span.first++) span.position += axis->dilation;
  while (span.first < span.last && start + (span.last - 1) * axis->dilation >= axis->size) span.last--;
  if (span.first == span.last) span.position = 0;
  return span;
}

/* What one output pixel reads. `offset` leads to its first tap inside the image. */
typedef struct {
  qs_span y, x;
  int32_t offset;
} qs_patch;

QS_INLINE qs_patch qs_patch_at(const qs_window *window, int32_t pixel) {
  const int32_t row = pixel / window->x.out_size, image = row / window->y.out_size;
  qs_patch patch;
  patch.y = qs_span_at(&window->y, row - image * window->y.out_size);
  patch.x = qs_span_at(&window->x, pixel - row * window->x.out_size);
  patch.offset = ((image * window->y.size + patch.y.position) * window->x.size + patch.x.position) * window->pixel_stride;
  return patch;
}

/* The runs are too short for a call of memcpy to pay. */
QS_INLINE void qs_copy(uint8_t *to, const uint8_t *from, int32_t bytes) {
  const uint8_t *const end = from + bytes;
#ifdef QS_SIMD
  if (bytes >= 16) {
    uint8_t piece __attribute__((vector_size(16)));
    for (; end - from > 16; to += 16, from += 16) memcpy(&piece, from, 16), memcpy(to, &piece, 16);
    memcpy(&piece, end - 16, 16), memcpy(to + (end - from) - 16, &piece, 16);
    return;
  }
#endif
  QS_PLAIN_LOOP
  for (; end - from >= 4; to += 4, from += 4) memcpy(to, from, 4);
  QS_PLAIN_LOOP
  while (from < end) *to++ = *from++;
}

/* Lays out what each of `count` pixels reads as one row. Values have `size` bytes. Each byte of padding is `fill`. */
QS_KERNEL void qs_gather(const qs_window *window, int32_t first, int32_t count, const void *image, int32_t size, int fill,
                         void *rows) {
  const int32_t tap = window->channels * size, line = window->x.taps * tap, depth = window->y.taps * line;
  const int32_t across = window->x.dilation * window->pixel_stride * size;
  const int32_t down = window->y.dilation * window->x.size * window->pixel_stride * size;
  int filled = 0;
  for (int32_t i = 0; i < count; i++) {
    const qs_patch patch = qs_patch_at(window, first + i);
    const int32_t lines = patch.y.last - patch.y.first, taps = patch.x.last - patch.x.first;
    const int32_t runs = across == tap ? 1 : taps, run = across == tap ? taps * tap : tap;
    const uint8_t *from = (const uint8_t *)image + patch.offset * size;
    uint8_t *row = (uint8_t *)rows + i * depth, *to = row + patch.y.first * line + patch.x.first * tap;
    if (!filled && (lines < window->y.taps || taps < window->x.taps)) {
      memset(row, fill, (size_t)(count - i) * (size_t)depth);
      filled = 1;
    }
    for (int32_t r = 0; r < runs; r++)
      for (int32_t y = 0; y < lines; y++) qs_copy(to + y * line + r * tap, from + y * down + r * across, run);
  }
}

typedef struct {
  qs_window window;
  int32_t depth, outputs, output_stride;
  int32_t block; /* Pixels that meet one panel of weights before the next is read. */
  float low, high;
} qs_conv_shape;

/* What turns the sums of one panel into outputs. */
typedef struct {
  qs_pair scale, bias;
  qs_vector low, high;
} qs_ending;

QS_INLINE void qs_end_row(qs_pair sum, const qs_ending *ending, const float *residual, float *y, int32_t at,
                          qs_storage storage) {
  sum.left = (storage == QS_BYTES ? sum.left * ending->scale.left : sum.left) + ending->bias.left;
  sum.right = (storage == QS_BYTES ? sum.right * ending->scale.right : sum.right) + ending->bias.right;
  if (residual) {
    sum.left += qs_load(residual + at);
    sum.right += qs_load(residual + at + QS_LANES);
  }
  sum.left = qs_limit(sum.left, ending->low, ending->high);
  sum.right = qs_limit(sum.right, ending->low, ending->high);
  qs_store_pair(y + at, sum);
}

/* The rows of one block, and where their results go. `scales`, `bias` and `residual` may be null. */
typedef struct {
  const float *x, *scales, *bias, *residual;
  float *y;
  int32_t rows, stride;
} qs_block;

QS_INLINE void qs_conv_columns(const qs_conv_shape *shape, qs_block block, const void *weights, int32_t column,
                               qs_storage storage) {
  const int32_t depth = shape->depth, step = shape->output_stride;
  int32_t row = 0, at = column;
  qs_ending ending;
  ending.low = qs_splat(shape->low);
  ending.high = qs_splat(shape->high);
  ending.bias = block.bias ? qs_weights_at(block.bias, column, QS_FLOATS) : qs_empty_tile().a;
  ending.scale = storage == QS_BYTES ? qs_weights_at(block.scales, column, QS_FLOATS) : ending.bias;
  for (; row + 4 <= block.rows; row += 4, at += 4 * step) {
    const qs_tile sum = qs_four_rows(block.x + row * block.stride, block.stride, depth, weights, storage);
    qs_end_row(sum.a, &ending, block.residual, block.y, at, storage);
    qs_end_row(sum.b, &ending, block.residual, block.y, at + step, storage);
    qs_end_row(sum.c, &ending, block.residual, block.y, at + 2 * step, storage);
    qs_end_row(sum.d, &ending, block.residual, block.y, at + 3 * step, storage);
  }
  for (; row < block.rows; row++, at += step)
    qs_end_row(qs_one_row(block.x + row * block.stride, depth, weights, storage), &ending, block.residual, block.y, at,
               storage);
}

QS_INLINE void qs_conv_narrow(const qs_conv_shape *shape, qs_block block, const void *weights, qs_storage storage) {
  float sums[QS_PANEL] = {0};
  for (int32_t row = 0; row < block.rows; row++) {
    for (int32_t i = 0; i < shape->outputs; i += QS_TILE_WIDTH)
      qs_store_pair(sums + i, qs_one_row(block.x + row * block.stride, shape->depth, qs_skip_weights(weights, i, storage), storage));
    QS_PLAIN_LOOP
    for (int32_t i = 0; i < shape->outputs; i++) {
      const int32_t at = row * shape->output_stride + i;
      const float sum = (block.scales ? sums[i] * block.scales[i] : sums[i]) + (block.bias ? block.bias[i] : 0.0f);
      block.y[at] = qs_clampf(block.residual ? sum + block.residual[at] : sum, shape->low, shape->high);
    }
  }
}

/* Without `patches`, each pixel reads itself alone. */
QS_INLINE void qs_conv(const qs_conv_shape *shape, const float *image, const void *weights, const float *scales,
                       const float *bias, const float *residual, float *y, float *patches, qs_storage storage) {
  const int32_t depth = shape->depth, stride = patches ? depth : shape->window.pixel_stride;
  for (int32_t start = 0; start < shape->window.pixels; start += shape->block) {
    const int32_t at = start * shape->output_stride, rows = qs_min(shape->block, shape->window.pixels - start);
    const qs_block block = {patches ? patches : image + start * stride, scales, bias, residual ? residual + at : 0, y + at, rows, stride};
    if (patches) qs_gather(&shape->window, start, rows, image, sizeof(float), 0, patches);
    if (shape->outputs < QS_PANEL)
      qs_conv_narrow(shape, block, weights, storage);
    else
      for (int32_t panel = 0; panel * QS_PANEL < shape->outputs; panel++)
        for (int32_t i = 0; i < QS_PANEL; i += QS_TILE_WIDTH)
          qs_conv_columns(shape, block, qs_skip_weights(weights, panel * QS_PANEL * depth + i, storage),
                          qs_first_output(panel, shape->outputs) + i, storage);
  }
}

QS_KERNEL void qs_conv_float32(const qs_conv_shape *shape, const float *image, const float *weights, const float *bias,
                               const float *residual, float *y, float *patches) {
  qs_conv(shape, image, weights, 0, bias, residual, y, patches, QS_FLOATS);
}

QS_KERNEL void qs_conv_float16(const qs_conv_shape *shape, const float *image, const uint16_t *weights,
                               const float *bias, const float *residual, float *y, float *patches) {
  qs_conv(shape, image, weights, 0, bias, residual, y, patches, QS_HALVES);
}

QS_KERNEL void qs_conv_scaled(const qs_conv_shape *shape, const float *image, const int8_t *weights,
                              const float *scales, const float *bias, const float *residual, float *y, float *patches) {
  qs_conv(shape, image, weights, scales, bias, residual, y, patches, QS_BYTES);
}

static const qs_conv_shape qs_shape_0 = {.window = {.y = {1, 1, 1, 1, 1, 0}, .x = {1, 1, 1, 1, 1, 0}, .pixels = 1, .channels = 2, .pixel_stride = 2}, .low = -INFINITY, .high = INFINITY, .depth = 2, .outputs = 1, .output_stride = 1, .block = 1};
static const float qs_constant_1[16] = {
1.00000000e+00f,1.00000000e+00f,1.00000000e+00f,1.00000000e+00f,1.00000000e+00f,1.00000000e+00f,1.00000000e+00f,1.00000000e+00f,2.00000000e+00f,2.00000000e+00f,2.00000000e+00f,2.00000000e+00f,
2.00000000e+00f,2.00000000e+00f,2.00000000e+00f,2.00000000e+00f
};
static const float qs_constant_2[1] = {
5.00000000e-01f
};

void net_run(void *arena, const float *in_x, float *out_y) {
  uint8_t *const memory = (uint8_t *)arena;
  (void)memory;
  qs_conv_float32(&qs_shape_0, in_x, qs_constant_1, qs_constant_2, 0, out_y, 0);
}
