/* What the int8 tiles are made of, in portable C. It serves cores without vectors, and code that is built for another
 * processor than it was written for. A header tiles_*.h replaces all of it by defining QS_HAS_INT_TILES. */
#pragma once
#include "primitives.h"

#ifndef QS_HAS_INT_TILES
#if QS_PATCH_BYTES == 2
typedef int16_t qs_patch_value;
#elif defined(QS_PATCH_OFFSET) && QS_PATCH_OFFSET
typedef uint8_t qs_patch_value;
#else
typedef int8_t qs_patch_value;
#endif

#if QS_INT_LANES > 4 /* Unrolled, so many would take the C compiler three times as long. */
#define QS_EACH_LANE for (int lane = 0; lane < QS_INT_LANES; lane++)
#else
#define QS_EACH_LANE QS_UNROLLED for (int lane = 0; lane < QS_INT_LANES; lane++)
#endif

/* One value for each of QS_INT_LANES outputs. */
typedef struct {
  int32_t lanes[QS_INT_LANES];
} qs_ints;

QS_INLINE qs_ints qs_load_ints(const int32_t *from) {
  qs_ints x;
  QS_EACH_LANE x.lanes[lane] = from[lane];
  return x;
}

QS_INLINE qs_ints qs_same_ints(int32_t value) {
  qs_ints x;
  QS_EACH_LANE x.lanes[lane] = value;
  return x;
}

QS_INLINE qs_ints qs_add_ints(qs_ints a, qs_ints b) {
  QS_EACH_LANE a.lanes[lane] += b.lanes[lane];
  return a;
}

/* Takes away the zero point, and shifts left. */
QS_INLINE qs_ints qs_raised(const int8_t *from, int32_t zero, int32_t bits) {
  qs_ints x;
  QS_EACH_LANE x.lanes[lane] = (from[lane] - zero) * ((int32_t)1 << bits);
  return x;
}

/* Sums while they grow. */
typedef qs_ints qs_int_sums;

QS_INLINE qs_int_sums qs_begin_sums(const int32_t *bias) { return qs_load_ints(bias); }

QS_INLINE qs_ints qs_end_sums(qs_int_sums sums) { return sums; }

/* A group is the QS_GROUP inputs that one step multiplies. A main loop loads QS_GROUPS of them at once. */
#ifndef QS_GROUPS
#define QS_GROUPS 1
#endif
typedef const qs_patch_value *qs_groups;

typedef struct {
  qs_patch_value values[QS_GROUP];
} qs_group;

typedef struct {
  int8_t values[QS_GROUP * QS_INT_LANES];
} qs_int_weights;

QS_INLINE qs_group qs_load_group(const qs_patch_value *x) {
  qs_group group;
  memcpy(&group, x, sizeof group);
  return group;
}

QS_INLINE qs_groups qs_load_groups(const qs_patch_value *x) { return x; }

QS_INLINE qs_group qs_group_of(qs_groups groups, int index) { return qs_load_group(groups + index * QS_GROUP); }

QS_INLINE qs_int_weights qs_load_int_weights(const int8_t *from) {
  qs_int_weights w;
  memcpy(&w, from, sizeof w);
  return w;
}

QS_INLINE int32_t qs_add_one_product(int32_t sum, int32_t a, int32_t b) {
  sum += a * b;
#if QS_INT_LANES == 1
  QS_PIN(sum);
#endif
  return sum;
}

QS_INLINE qs_int_sums qs_multiply_group(qs_int_sums sums, qs_group x, qs_int_weights w) {
  QS_EACH_LANE
    for (int k = 0; k < QS_GROUP; k++) {
      const int at = (k / QS_ADJACENT * QS_INT_LANES + lane) * QS_ADJACENT + k % QS_ADJACENT;
      sums.lanes[lane] = qs_add_one_product(sums.lanes[lane], x.values[k], w.values[at]);
    }
  return sums;
}

typedef struct {
  qs_ints multipliers, places, halves;
} qs_scaling;

QS_INLINE qs_scaling qs_scaling_of(qs_ints multipliers, qs_ints places) {
  qs_scaling by = {multipliers, places, places};
  QS_EACH_LANE by.halves.lanes[lane] = (int32_t)1 << (places.lanes[lane] - 1);
  return by;
}

/* As qs_rescale, for a shift to the right. No sum reaches 2^30, so nothing overflows. */
QS_INLINE qs_ints qs_rescaled(qs_ints x, qs_scaling by) {
  QS_EACH_LANE {
#ifdef __riscv /* It needs only the upper half of this product. */
    const int32_t doubled = 2 * x.lanes[lane];
    const int32_t high = ((int32_t)((int64_t)doubled * (2 * (uint32_t)by.multipliers.lanes[lane]) >> 32) + 1) >> 1;
#else
    const int32_t high = qs_multiply_high(x.lanes[lane], by.multipliers.lanes[lane]);
#endif
    x.lanes[lane] = (high + (high >> 31) + by.halves.lanes[lane]) >> by.places.lanes[lane];
  }
  return x;
}

typedef struct {
  int32_t zero, low, high;
} qs_limits;

QS_INLINE qs_limits qs_limits_of(int32_t zero, int32_t low, int32_t high) {
  const qs_limits limits = {zero, low, high};
  return limits;
}

QS_INLINE void qs_store_int8(int8_t *y, const qs_ints *x, int vectors, qs_limits limits) {
  QS_UNROLLED for (int v = 0; v < vectors; v++)
    QS_EACH_LANE {
      const int32_t value = x[v].lanes[lane] + limits.zero;
      y[v * QS_INT_LANES + lane] = (int8_t)(value < limits.low ? limits.low : qs_min(value, limits.high));
    }
}

/* The channels of a depthwise panel, in whatever order suits the instructions. */
typedef struct {
  qs_ints a, b;
} qs_two_ints;

typedef const int8_t *qs_tap_weights; /* Those of two taps. */

QS_INLINE qs_two_ints qs_load_two_ints(const int32_t *from) {
  const qs_two_ints two = {qs_load_ints(from), qs_load_ints(from + QS_INT_LANES)};
  return two;
}

QS_INLINE qs_tap_weights qs_load_tap_weights(const int8_t *from) { return from; }

QS_INLINE qs_two_ints qs_add_one_tap(qs_two_ints sums, const qs_patch_value *x, qs_tap_weights w) {
  QS_EACH_LANE {
    sums.a.lanes[lane] = qs_add_one_product(sums.a.lanes[lane], x[lane], w[lane]);
    sums.b.lanes[lane] = qs_add_one_product(sums.b.lanes[lane], x[QS_INT_LANES + lane], w[QS_INT_LANES + lane]);
  }
  return sums;
}

QS_INLINE qs_two_ints qs_add_two_taps(qs_two_ints sums, const qs_patch_value *first, const qs_patch_value *second,
                                      qs_tap_weights w) {
  return qs_add_one_tap(qs_add_one_tap(sums, first, w), second, w + 2 * QS_INT_LANES);
}

QS_INLINE void qs_store_two_int8(int8_t *y, qs_two_ints x, qs_limits limits) {
  qs_store_int8(y, &x.a, 1, limits);
  qs_store_int8(y + QS_INT_LANES, &x.b, 1, limits);
}
#endif
