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
