/* Vectors of 128 bits as gcc and clang write them, for each instruction set that has them. Each one includes its
 * own copy, so there is no `#pragma once`. */
/* Otherwise gcc vectorises no loop that compares floats. No value changes. */
#if !defined(__clang__) && !defined(QS_HAS_SET_OPTIONS)
#pragma GCC optimize("no-trapping-math")
#endif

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
