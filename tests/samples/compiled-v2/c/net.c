/* Written by qship. Changes are lost at the next export. */
#include "net.h"

/* The small functions that the kernels are made of, in portable C. An instruction set's header comes first, and
 * replaces any group of them by defining the macro that guards the group. It may use what channel.h and scalar.h
 * declare, and may add whole kernels, each of which needs a row in ops/kernel_table.py. */
/* The parameters of integer layers, and how their sums are requantised. */
/* Integer arithmetic that rounds exactly as TFLite Micro's reference kernels do. */
/* What every kernel stands on. All of it is both C99 and C++11, and an `int` may have only 16 bits. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* QS_PORTABLE turns off every vector type and all assembly, and leaves plain C99. */
#if defined(__GNUC__) && !defined(QS_PORTABLE)
#define QS_INLINE static inline __attribute__((always_inline, unused))
#define QS_KERNEL static __attribute__((noinline, unused))
#elif defined(__clang__) /* It warns even of an inline function that is not used. */
#define QS_INLINE static inline __attribute__((unused))
#define QS_KERNEL QS_INLINE
#else
#define QS_INLINE static inline
#define QS_KERNEL static inline
#endif

#if defined(__cplusplus) || defined(_MSC_VER)
#define QS_RESTRICT __restrict
#else
#define QS_RESTRICT restrict
#endif

/* Under -ffast-math, code that meets an infinity or NaN is undefined. Most networks need one only as a bound. */
#if !defined(__FINITE_MATH_ONLY__) || !__FINITE_MATH_ONLY__
#define QS_INFINITY INFINITY
#elif !defined(QS_NOT_FINITE)
#define QS_INFINITY 3.40282347e38f
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-fast-math")
#define QS_INFINITY INFINITY
#else
#error "This network computes with infinities or NaN. Add -fno-finite-math-only to this file's flags."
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

/* a * b / 2^31, with halves rounded up. */
QS_INLINE int32_t qs_multiply_high(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + 0x40000000) >> 31); }

/* x / 2^shift, with halves rounded away from zero. */
QS_INLINE int32_t qs_shift_right(int32_t x, int32_t shift) {
  const int32_t mask = (int32_t)(((uint32_t)1 << shift) - 1);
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
    guess += 4 * qs_multiply_high(guess, ((int32_t)1 << 29) - qs_multiply_high(half, guess));
  return qs_saturate((int64_t)guess * 2);
}

/* x * 2^shift / sqrt(square): five steps of Newton's method, with 28 bits of fraction. */
QS_INLINE int32_t qs_over_root(int32_t x, int32_t square, int32_t shift) {
  if (square <= 1) return qs_rescale(x, INT32_MAX, shift);
  const int32_t pairs = (qs_leading_zeros(square) - 1) / 2 - 1;
  const int32_t half = qs_shift_right((pairs < 0 ? square >> 2 : square << 2 * pairs) >> 1, 1);
  int32_t guess = (int32_t)1 << 28;
  for (int step = 0; step < 5; step++) {
    const int32_t cube = qs_saturate((int64_t)qs_multiply_high(qs_multiply_high(guess, guess), guess) * 64);
    guess = qs_saturate((int64_t)(qs_multiply_high((int32_t)3 << 27, guess) - qs_multiply_high(half, cube)) * 8);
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
  return ((x >= 0 ? upper : ((int32_t)1 << 25) - 1 - upper) + 512) >> 10;
}

QS_INLINE int32_t qs_tanh_int16(const uint16_t *table, int32_t x) {
  const int32_t size = qs_logistic_of_size(table, x, 8, 65535) - ((int32_t)1 << 23);
  return (x >= 0 ? size + 128 : 127 - size) >> 8;
}
/* A window that slides over images whose channels come last, and the parameters of the float layers that use one. */

typedef struct {
  int32_t size, out_size, taps, stride, dilation, padding;
} qs_axis;

typedef struct {
  qs_axis y, x;
  int32_t pixels;       /* Of the output, over the whole batch. */
  int32_t channels;     /* That the window reads. */
  int32_t pixel_stride; /* Of the input. More than `channels` in a grouped convolution. */
} qs_window;

typedef struct {
  qs_window window;
  float low, high;
  int32_t depth, outputs, output_stride;
  int32_t block; /* Pixels that meet one panel of weights before the next is read. */
} qs_conv_shape;

typedef struct {
  qs_window window;
  float low, high;
  int32_t run; /* How many pixels of a line may be written before all of them are read. Over 1 only for 3x3. */
} qs_depthwise_shape;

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

/* The taps of one pixel that lie inside the image, and the steps between them. */
typedef struct {
  int32_t lines, taps, across, down, channels, line;
  int32_t image_offset, weights_offset;
} qs_taps;

QS_INLINE qs_taps qs_taps_at(const qs_window *window, int32_t pixel) {
  const qs_patch patch = qs_patch_at(window, pixel);
  qs_taps t;
  t.taps = patch.x.last - patch.x.first;
  t.lines = t.taps ? patch.y.last - patch.y.first : 0;
  t.channels = window->channels;
  t.across = window->x.dilation * t.channels;
  t.down = window->y.dilation * window->x.size * t.channels;
  t.line = window->x.taps * t.channels;
  t.image_offset = patch.offset;
  t.weights_offset = t.lines ? patch.y.first * t.line + patch.x.first * t.channels : 0;
  return t;
}

QS_INLINE void qs_copy(uint8_t *to, const uint8_t *from, int32_t bytes); /* It is in primitives.h. */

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

/* A multiplier and a shift, in the form that costs a Cortex-M4 the fewest instructions. */
typedef struct {
  int64_t bias;
  uint32_t doubled; /* Twice the multiplier. */
  int32_t places;   /* To the right. 32 goes with a multiplier of 0. */
} qs_channel;

QS_INLINE int32_t qs_multiplier_of(const qs_channel *channel) { return (int32_t)(channel->doubled >> 1); }

QS_INLINE int32_t qs_shift_of(const qs_channel *channel) { return -qs_min(channel->places, 31); }

typedef struct {
  qs_window window;
  int32_t depth, outputs, output_stride;
  int32_t input_zero, output_zero, low, high;
  int32_t wide_sums; /* Whether a 16-bit layer rescales in 64 bits. */
  int32_t shifts_right; /* Whether every channel is known to shift right, which is quicker. */
} qs_integer_shape;

/* How an ADD brings one operand, or its result, to another scale. */
typedef struct {
  int32_t zero, multiplier, shift;
} qs_rescaling;

typedef struct {
  qs_rescaling own, other, sum;
  int32_t low, high;
} qs_add_shape;

typedef struct {
  int32_t a, b, c, d;
} qs_four_sums;

/* `sum` includes the bias. */
QS_INLINE int8_t qs_requantise_int8(const qs_integer_shape *shape, const qs_channel *channel, int32_t sum) {
  return (int8_t)qs_place(qs_rescale(sum, qs_multiplier_of(channel), qs_shift_of(channel)), shape->output_zero, shape->low, shape->high);
}

/* `sum` lacks the bias. */
QS_INLINE int16_t qs_requantise_int16(const qs_integer_shape *shape, const qs_channel *channel, int64_t sum) {
  const int64_t biased = (int64_t)((uint64_t)sum + (uint64_t)channel->bias);
  const int32_t scaled = shape->wide_sums ? qs_rescale_wide(biased, qs_multiplier_of(channel), qs_shift_of(channel))
                                          : qs_rescale((int32_t)biased, qs_multiplier_of(channel), qs_shift_of(channel));
  return (int16_t)qs_place(scaled, shape->output_zero, shape->low, shape->high);
}
/* Functions of single values, for the generated loops. Few have a branch, so that those loops vectorise. */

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
  const float series = qs_small_expm1(x), direct = qs_exp(x) - 1.0f;
  return fabsf(x) < 0.34f ? series : direct;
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

/* Halves go to the even neighbour. */
QS_INLINE float qs_round_even(float x) {
#ifdef __AVR__ /* Its library has no rintf. */
  const float away = roundf(x);
  return fabsf(away - x) == 0.5f ? 2.0f * roundf(0.5f * x) : away;
#else
  return rintf(x);
#endif
}

#define QS_LEAST_HALF 5.96046448e-8f /* 2^-24 */
#define QS_HALF_REBIAS 0x38000000u   /* From the exponent of a float16 to that of a float32. */

/* A subnormal float16 is a count of QS_LEAST_HALF. It must not pass through a subnormal float32, which many
 * processors flush to zero. */
QS_INLINE float qs_from_finite_half(uint16_t half) {
  const uint32_t moved = (uint32_t)(int32_t)(int16_t)half << 13 & 0x8FFFE000u;
  if (half & 0x7C00) return qs_from_bits(moved + QS_HALF_REBIAS);
  return (float)(half & 0x3FF) * (half & 0x8000 ? -QS_LEAST_HALF : QS_LEAST_HALF);
}

QS_INLINE float qs_from_half(uint16_t half) {
  return qs_from_bits(qs_bits(qs_from_finite_half(half)) | ((half & 0x7C00) == 0x7C00 ? 0x7F800000u : 0));
}

/* C leaves the cast undefined outside the integers' range. */
QS_INLINE int32_t qs_to_int32(float x) { return fabsf(x) < 2147483648.0f ? (int32_t)x : INT32_MIN; }

QS_INLINE int64_t qs_to_int64(float x) { return fabsf(x) < 9223372036854775808.0f ? (int64_t)x : INT64_MIN; }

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

/* The compiler reads these sizes from here. The code is unrolled for them, so they hold on every instruction set. */
#define QS_MOST_LANES 4 /* No qs_vector has more floats. */
#define QS_PIXELS 4     /* An integer convolution computes this many pixels at once. */
#define QS_STEP 8       /* A dot product takes this many weights at a time, even past the end of their row. */

/* The compiler writes this one, from the machine's instruction sets. */
#if !defined(__GNUC__) || defined(QS_PORTABLE)
#elif defined(__wasm_simd128__)
/* WebAssembly's SIMD, with or without its relaxed instructions. */
/* Vectors of 128 bits as gcc and clang write them, for each instruction set that has them. Each one includes its
 * own copy, so there is no `#pragma once`. */
#define QS_LANES 4
typedef float qs_vector __attribute__((vector_size(16)));
typedef int32_t qs_i32x4 __attribute__((vector_size(16)));
typedef int16_t qs_i16x4 __attribute__((vector_size(8)));
typedef int16_t qs_i16x8 __attribute__((vector_size(16)));

QS_INLINE qs_vector qs_splat(float x) {
  const qs_vector all = {x, x, x, x};
  return all;
}

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  int32_t word;
  memcpy(&word, from, sizeof word);
  /* Each lane keeps its own byte, less the 128 that made it unsigned, at its place in the word. */
  const qs_i32x4 words = {word, word, word, word >> 24};
  const qs_i32x4 signs = {0x80, 0x8000, 0x800000, 0x80}, own = {0xFF, 0xFF00, 0xFF0000, 0xFF};
  const qs_vector places = {1.0f, 1.0f / 256, 1.0f / 65536, 1.0f};
  return __builtin_convertvector((words ^ signs) & own, qs_vector) * places - 128.0f;
#else
  const qs_i32x4 bytes = {from[0], from[1], from[2], from[3]};
  return __builtin_convertvector(bytes, qs_vector);
#endif
}

/* As qs_from_finite_half. */
QS_INLINE qs_vector qs_load_halves(const uint16_t *from) {
  qs_i16x4 halves;
  memcpy(&halves, from, sizeof halves);
  const qs_i32x4 wide = __builtin_convertvector(halves, qs_i32x4), size = wide & 0x7FFF, is_normal = size > 0x3FF;
  const qs_i32x4 subnormal = (qs_i32x4)(__builtin_convertvector(size, qs_vector) * QS_LEAST_HALF);
  const qs_i32x4 normal = (size << 13) + (int32_t)QS_HALF_REBIAS;
  return (qs_vector)((is_normal & normal) | (~is_normal & subnormal) | (wide & INT32_MIN));
}

QS_INLINE qs_vector qs_load(const float *from) {
  qs_vector x;
  memcpy(&x, from, sizeof x);
  return x;
}

QS_INLINE void qs_store(float *to, qs_vector x) { memcpy(to, &x, sizeof x); }

QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) {
  return __builtin_wasm_pmin_f32x4(__builtin_wasm_pmax_f32x4(x, low), high);
}

#define QS_HAS_MULTIPLY_ADD
QS_INLINE qs_vector qs_multiply_add(qs_vector a, qs_vector b, qs_vector sum) {
#ifdef __wasm_relaxed_simd__
  return __builtin_wasm_relaxed_madd_f32x4(a, b, sum);
#else
  return a * b + sum;
#endif
}

/* To suit the stack machine, clang would move each chain of multiply-adds to its end, and the browser would then run
 * out of registers for their operands. */
QS_INLINE qs_vector qs_pinned(qs_vector x) {
  __asm__ volatile("" : "+r"(x));
  return x;
}

QS_INLINE qs_i16x8 qs_widen_eight(const int8_t *from) {
  int8_t bytes __attribute__((vector_size(8)));
  memcpy(&bytes, from, sizeof bytes);
  return __builtin_convertvector(bytes, qs_i16x8);
}

QS_INLINE qs_i32x4 qs_multiply_pairs(qs_i16x8 a, qs_i16x8 b) { return __builtin_wasm_dot_s_i32x4_i16x8(a, b); }

/* The int8 dot products of an instruction set that has defined qs_widen_eight, and qs_multiply_pairs, which multiplies
 * eight int16 values by eight others and adds neighbouring products. Each one includes its own copy. */
#define QS_HAS_DOT_PRODUCTS

QS_INLINE qs_i32x4 qs_paired_products(const int16_t *run, qs_i16x8 weights) {
  qs_i16x8 x;
  memcpy(&x, run, sizeof x);
  return qs_multiply_pairs(x, weights);
}

/* Gives {a0 + a2, b0 + b2, a1 + a3, b1 + b3}. */
QS_INLINE qs_i32x4 qs_fold(qs_i32x4 a, qs_i32x4 b) {
  const qs_i32x4 first = {a[0], b[0], a[1], b[1]}, second = {a[2], b[2], a[3], b[3]};
  return first + second;
}

QS_INLINE int32_t qs_widen_runs(const int8_t *row, int32_t depth, int32_t zero, int16_t *patch, int32_t pixels) {
  int32_t k = 0;
  for (; k + 8 <= depth; k += 8) {
    const qs_i16x8 run = qs_widen_eight(row + k) - (int16_t)zero;
    memcpy(patch + k * pixels, &run, sizeof run);
  }
  return k;
}

QS_INLINE qs_four_sums qs_dot_four(const int16_t *patches, const int8_t *weights, int32_t eights, int32_t start) {
  typedef uint32_t qs_wrapping __attribute__((vector_size(16)));
  qs_i32x4 a = {0}, b = {0}, c = {0}, d = {0};
  do {
    const qs_i16x8 w = qs_widen_eight(weights);
    a += qs_paired_products(patches, w);
    b += qs_paired_products(patches + 8, w);
    c += qs_paired_products(patches + 16, w);
    d += qs_paired_products(patches + 24, w);
    patches += 32, weights += 8;
  } while (--eights);
  a = (qs_i32x4)((qs_wrapping)qs_fold(qs_fold(a, c), qs_fold(b, d)) + (uint32_t)start);
  const qs_four_sums sums = {a[0], a[1], a[2], a[3]};
  return sums;
}

QS_INLINE int32_t qs_dot_one(const int16_t *patch, const int8_t *weights, int32_t eights, int32_t start) {
  qs_i32x4 sums = {0};
  for (; eights > 0; eights--, patch += 8, weights += 8) sums += qs_paired_products(patch, qs_widen_eight(weights));
  return (int32_t)((uint32_t)start + (uint32_t)(sums[0] + sums[1] + sums[2] + sums[3]));
}
#elif defined(__SSE2__) && (defined(__clang__) || __GNUC__ >= 9)
/* SSE2 on x86. */
/* Vectors of 128 bits as gcc and clang write them, for each instruction set that has them. Each one includes its
 * own copy, so there is no `#pragma once`. */
#define QS_LANES 4
typedef float qs_vector __attribute__((vector_size(16)));
typedef int32_t qs_i32x4 __attribute__((vector_size(16)));
typedef int16_t qs_i16x4 __attribute__((vector_size(8)));
typedef int16_t qs_i16x8 __attribute__((vector_size(16)));

QS_INLINE qs_vector qs_splat(float x) {
  const qs_vector all = {x, x, x, x};
  return all;
}

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  int32_t word;
  memcpy(&word, from, sizeof word);
  /* Each lane keeps its own byte, less the 128 that made it unsigned, at its place in the word. */
  const qs_i32x4 words = {word, word, word, word >> 24};
  const qs_i32x4 signs = {0x80, 0x8000, 0x800000, 0x80}, own = {0xFF, 0xFF00, 0xFF0000, 0xFF};
  const qs_vector places = {1.0f, 1.0f / 256, 1.0f / 65536, 1.0f};
  return __builtin_convertvector((words ^ signs) & own, qs_vector) * places - 128.0f;
#else
  const qs_i32x4 bytes = {from[0], from[1], from[2], from[3]};
  return __builtin_convertvector(bytes, qs_vector);
#endif
}

/* As qs_from_finite_half. */
QS_INLINE qs_vector qs_load_halves(const uint16_t *from) {
  qs_i16x4 halves;
  memcpy(&halves, from, sizeof halves);
  const qs_i32x4 wide = __builtin_convertvector(halves, qs_i32x4), size = wide & 0x7FFF, is_normal = size > 0x3FF;
  const qs_i32x4 subnormal = (qs_i32x4)(__builtin_convertvector(size, qs_vector) * QS_LEAST_HALF);
  const qs_i32x4 normal = (size << 13) + (int32_t)QS_HALF_REBIAS;
  return (qs_vector)((is_normal & normal) | (~is_normal & subnormal) | (wide & INT32_MIN));
}

QS_INLINE qs_vector qs_load(const float *from) {
  qs_vector x;
  memcpy(&x, from, sizeof x);
  return x;
}

QS_INLINE void qs_store(float *to, qs_vector x) { memcpy(to, &x, sizeof x); }

QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) {
  return __builtin_ia32_minps(high, __builtin_ia32_maxps(low, x));
}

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

QS_INLINE qs_i32x4 qs_multiply_pairs(qs_i16x8 a, qs_i16x8 b) { return __builtin_ia32_pmaddwd128(a, b); }

/* The int8 dot products of an instruction set that has defined qs_widen_eight, and qs_multiply_pairs, which multiplies
 * eight int16 values by eight others and adds neighbouring products. Each one includes its own copy. */
#define QS_HAS_DOT_PRODUCTS

QS_INLINE qs_i32x4 qs_paired_products(const int16_t *run, qs_i16x8 weights) {
  qs_i16x8 x;
  memcpy(&x, run, sizeof x);
  return qs_multiply_pairs(x, weights);
}

/* Gives {a0 + a2, b0 + b2, a1 + a3, b1 + b3}. */
QS_INLINE qs_i32x4 qs_fold(qs_i32x4 a, qs_i32x4 b) {
  const qs_i32x4 first = {a[0], b[0], a[1], b[1]}, second = {a[2], b[2], a[3], b[3]};
  return first + second;
}

QS_INLINE int32_t qs_widen_runs(const int8_t *row, int32_t depth, int32_t zero, int16_t *patch, int32_t pixels) {
  int32_t k = 0;
  for (; k + 8 <= depth; k += 8) {
    const qs_i16x8 run = qs_widen_eight(row + k) - (int16_t)zero;
    memcpy(patch + k * pixels, &run, sizeof run);
  }
  return k;
}

QS_INLINE qs_four_sums qs_dot_four(const int16_t *patches, const int8_t *weights, int32_t eights, int32_t start) {
  typedef uint32_t qs_wrapping __attribute__((vector_size(16)));
  qs_i32x4 a = {0}, b = {0}, c = {0}, d = {0};
  do {
    const qs_i16x8 w = qs_widen_eight(weights);
    a += qs_paired_products(patches, w);
    b += qs_paired_products(patches + 8, w);
    c += qs_paired_products(patches + 16, w);
    d += qs_paired_products(patches + 24, w);
    patches += 32, weights += 8;
  } while (--eights);
  a = (qs_i32x4)((qs_wrapping)qs_fold(qs_fold(a, c), qs_fold(b, d)) + (uint32_t)start);
  const qs_four_sums sums = {a[0], a[1], a[2], a[3]};
  return sums;
}

QS_INLINE int32_t qs_dot_one(const int16_t *patch, const int8_t *weights, int32_t eights, int32_t start) {
  qs_i32x4 sums = {0};
  for (; eights > 0; eights--, patch += 8, weights += 8) sums += qs_paired_products(patch, qs_widen_eight(weights));
  return (int32_t)((uint32_t)start + (uint32_t)(sums[0] + sums[1] + sums[2] + sums[3]));
}
#elif defined(__ARM_NEON) && (defined(__clang__) || __GNUC__ >= 9)
/* NEON on Arm. The C compiler vectorises the portable integer code. */
/* Vectors of 128 bits as gcc and clang write them, for each instruction set that has them. Each one includes its
 * own copy, so there is no `#pragma once`. */
#define QS_LANES 4
typedef float qs_vector __attribute__((vector_size(16)));
typedef int32_t qs_i32x4 __attribute__((vector_size(16)));
typedef int16_t qs_i16x4 __attribute__((vector_size(8)));
typedef int16_t qs_i16x8 __attribute__((vector_size(16)));

QS_INLINE qs_vector qs_splat(float x) {
  const qs_vector all = {x, x, x, x};
  return all;
}

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  int32_t word;
  memcpy(&word, from, sizeof word);
  /* Each lane keeps its own byte, less the 128 that made it unsigned, at its place in the word. */
  const qs_i32x4 words = {word, word, word, word >> 24};
  const qs_i32x4 signs = {0x80, 0x8000, 0x800000, 0x80}, own = {0xFF, 0xFF00, 0xFF0000, 0xFF};
  const qs_vector places = {1.0f, 1.0f / 256, 1.0f / 65536, 1.0f};
  return __builtin_convertvector((words ^ signs) & own, qs_vector) * places - 128.0f;
#else
  const qs_i32x4 bytes = {from[0], from[1], from[2], from[3]};
  return __builtin_convertvector(bytes, qs_vector);
#endif
}

/* As qs_from_finite_half. */
QS_INLINE qs_vector qs_load_halves(const uint16_t *from) {
  qs_i16x4 halves;
  memcpy(&halves, from, sizeof halves);
  const qs_i32x4 wide = __builtin_convertvector(halves, qs_i32x4), size = wide & 0x7FFF, is_normal = size > 0x3FF;
  const qs_i32x4 subnormal = (qs_i32x4)(__builtin_convertvector(size, qs_vector) * QS_LEAST_HALF);
  const qs_i32x4 normal = (size << 13) + (int32_t)QS_HALF_REBIAS;
  return (qs_vector)((is_normal & normal) | (~is_normal & subnormal) | (wide & INT32_MIN));
}

QS_INLINE qs_vector qs_load(const float *from) {
  qs_vector x;
  memcpy(&x, from, sizeof x);
  return x;
}

QS_INLINE void qs_store(float *to, qs_vector x) { memcpy(to, &x, sizeof x); }

QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) {
  const qs_i32x4 below = x < low, above = high < x;
  return (qs_vector)((below & (qs_i32x4)low) | (above & (qs_i32x4)high) | (~(below | above) & (qs_i32x4)x));
}
#elif defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_UNALIGNED) && !defined(__ARM_BIG_ENDIAN)
/* The DSP extension of Thumb-2, as on a Cortex-M4, M7 or M33: two int16 multiply-adds in one instruction. */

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
#endif

#ifndef QS_LANES
#define QS_LANES 1
typedef float qs_vector;

QS_INLINE qs_vector qs_splat(float x) { return x; }

QS_INLINE qs_vector qs_load(const float *from) { return *from; }

QS_INLINE void qs_store(float *to, qs_vector x) { *to = x; }

QS_INLINE qs_vector qs_load_bytes(const int8_t *from) { return (float)*from; }

QS_INLINE qs_vector qs_load_halves(const uint16_t *from) { return qs_from_finite_half(*from); }

/* NaN passes through. */
QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) { return qs_clampf(x, low, high); }
#endif

#ifndef QS_HAS_MULTIPLY_ADD
QS_INLINE qs_vector qs_multiply_add(qs_vector a, qs_vector b, qs_vector sum) { return a * b + sum; }

/* Keeps a value's computation where it is written, if the C compiler would move it to a worse place. */
QS_INLINE qs_vector qs_pinned(qs_vector x) { return x; }
#endif

/* Patches are widened to int16, less their zero point, and padded with zeros to a multiple of QS_STEP. The patches
 * of several pixels are interleaved QS_RUN values at a time, and qs_slot gives the place of a patch's value k. */
#ifndef QS_RUN
#define QS_RUN 8
QS_INLINE int32_t qs_slot(int32_t k, int32_t pixels) { return (k & ~7) * pixels + (k & 7); }
#endif

#ifndef QS_HAS_DOT_PRODUCTS
/* Widens as much of a row as it can do quickly, and returns how many values that was. */
QS_INLINE int32_t qs_widen_runs(const int8_t *row, int32_t depth, int32_t zero, const int16_t *patch, int32_t pixels) {
  (void)row, (void)depth, (void)zero, (void)patch, (void)pixels;
  return 0;
}

/* Multiplies one row of weights by four patches. Each sum begins at `start`, and `eights` is at least 1. */
QS_INLINE qs_four_sums qs_dot_four(const int16_t *patches, const int8_t *weights, int32_t eights, int32_t start) {
  uint32_t a = (uint32_t)start, b = a, c = a, d = a;
  for (; eights > 0; eights--, patches += 32, weights += 8)
    for (int k = 0; k < 8; k++) {
      a += (uint32_t)((int32_t)patches[k] * weights[k]);
      b += (uint32_t)((int32_t)patches[8 + k] * weights[k]);
      c += (uint32_t)((int32_t)patches[16 + k] * weights[k]);
      d += (uint32_t)((int32_t)patches[24 + k] * weights[k]);
    }
  const qs_four_sums sums = {(int32_t)a, (int32_t)b, (int32_t)c, (int32_t)d};
  return sums;
}

QS_INLINE int32_t qs_dot_one(const int16_t *patch, const int8_t *weights, int32_t eights, int32_t start) {
  uint32_t sum = (uint32_t)start;
  for (int32_t k = 0; k < 8 * eights; k++) sum += (uint32_t)((int32_t)patch[k] * weights[k]);
  return (int32_t)sum;
}
#endif

#ifndef QS_HAS_FOUR_PIXELS
/* May compute all the int8 outputs of four pixels in one go, and returns whether it did. */
QS_INLINE int qs_try_four_pixels(const qs_integer_shape *shape, const int16_t *patches, const int8_t *weights,
                                 const qs_channel *channels, const int8_t *y) {
  (void)shape, (void)patches, (void)weights, (void)channels, (void)y;
  return 0;
}
#endif

#define QS_DEPTHWISE_BLOCK 8

QS_INLINE void qs_depthwise_block(const qs_integer_shape *shape, const qs_taps *t, const int8_t *x, const int8_t *w,
                                  const qs_channel *channels, int8_t *y, int32_t width) {
  const int16_t zero = (int16_t)shape->input_zero;
  int32_t sums[QS_DEPTHWISE_BLOCK] = {0};
  for (int32_t row = 0; row < t->lines; row++)
    for (int32_t tap = 0; tap < t->taps; tap++) {
      const int8_t *from = x + row * t->down + tap * t->across, *by = w + row * t->line + tap * t->channels;
      for (int32_t c = 0; c < width; c++) sums[c] += (int16_t)((from[c] - zero) * by[c]); /* 255 * 128 fits. */
    }
  for (int32_t c = 0; c < width; c++)
    y[c] = qs_requantise_int8(shape, channels + c, qs_wrapping_add(sums[c], (int32_t)channels[c].bias));
}

#ifndef QS_HAS_DEPTHWISE
/* Computes as many of one pixel's int8 channels as it can do quickly, and returns how many that was. */
QS_INLINE int32_t qs_depthwise_blocks(const qs_integer_shape *shape, const qs_taps *t, const int8_t *x, const int8_t *w,
                                      const qs_channel *channels, int8_t *y) {
  int32_t c = 0;
  for (; c + QS_DEPTHWISE_BLOCK <= t->channels; c += QS_DEPTHWISE_BLOCK)
    qs_depthwise_block(shape, t, x + c, w + c, channels + c, y + c, QS_DEPTHWISE_BLOCK);
  return c;
}
#endif

/* A patch's runs are too short for a call of memcpy to pay. */
QS_INLINE void qs_copy(uint8_t *to, const uint8_t *from, int32_t bytes) {
  const uint8_t *const end = from + bytes;
#if QS_LANES == 4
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

QS_KERNEL void qs_loop_0(float *QS_RESTRICT p0, const float *QS_RESTRICT p1, int32_t n0) {
  for (int32_t i0 = 0; i0 < n0; i0++) {
    float v1 = p1[i0];
    p0[i0] = v1;
  }
}

QS_KERNEL void qs_loop_1(float *QS_RESTRICT p0, const float *QS_RESTRICT p1, int32_t n0, int32_t n1, int32_t n2) {
  float r[4];
  for (int lane = 0; lane < 4; lane++) r[lane] = 0;
  for (int32_t i0 = 0; i0 < n0; i0++) {
    for (int32_t i1 = 0; i1 < 4; i1++) {
      float v1 = p1[i0 * 4 + i1];
      r[i1] = (float)(r[i1] + v1);
    }
  }
  for (int32_t i0 = 0; i0 < 3; i0++) {
    r[0] = (float)(r[0] + r[i0 + 1]);
  }
  for (int32_t i0 = n1; i0 < n2; i0++) {
    float v2 = p1[i0];
    r[0] = (float)(r[0] + v2);
  }
  p0[0] = r[0];
}

QS_KERNEL void qs_loop_2(float *QS_RESTRICT p0, const float *QS_RESTRICT p1, const float *QS_RESTRICT p2) {
  float v1 = p1[0];
  float v2 = p2[0];
  float v3 = v1 + v2;
  p0[0] = v3;
}


int net_run(void *arena, int32_t dim_n, const float *in_x, const float *in_total, float *out_twice, float *out_sum) {
  uint8_t *const memory = (uint8_t *)arena;
  (void)memory;
  if (dim_n < 1 || dim_n > 4) return -1;
  const int32_t size0 = (int32_t)(dim_n / 4);
  const int32_t size1 = (int32_t)(size0 * 4);
  qs_loop_0(out_twice, in_x, dim_n);
  qs_loop_0(out_twice + dim_n, in_x, dim_n);
  qs_loop_1((float *)(void *)(memory + 0), in_x, size0, size1, dim_n);
  qs_loop_2(out_sum, in_total, (float *)(void *)(memory + 0));
  return 0;
}

int32_t net_in_x_shape(int32_t dim_n, int32_t *shape) {
  if (dim_n < 1 || dim_n > 4) return -1;
  if (shape) {
    shape[0] = dim_n;
  }
  return dim_n;
}

int32_t net_in_total_shape(int32_t dim_n, int32_t *shape) {
  if (dim_n < 1 || dim_n > 4) return -1;
  if (shape) {
    shape[0] = 1;
  }
  return 1;
}

int32_t net_out_twice_shape(int32_t dim_n, int32_t *shape) {
  if (dim_n < 1 || dim_n > 4) return -1;
  const int32_t size0 = (int32_t)(dim_n + dim_n);
  if (shape) {
    shape[0] = size0;
  }
  return size0;
}

int32_t net_out_sum_shape(int32_t dim_n, int32_t *shape) {
  if (dim_n < 1 || dim_n > 4) return -1;
  if (shape) {
    shape[0] = 1;
  }
  return 1;
}
