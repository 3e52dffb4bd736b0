/* Depthwise taps by x86's dot products. qs_load_twice puts a tap's channels in both halves of a vector, which takes no
 * shuffle. qs_weights_of_tap leaves each lane the weight of only one of its four channels: `a` has the first in its lower
 * half and the second in its upper half, and `b` has the third and the fourth. */
#pragma once

typedef struct {
  qs_two_ints first, second;
} qs_tap_weights;

QS_INLINE qs_tap_weights qs_load_tap_weights(const int8_t *from) {
  const qs_tap_weights w = {qs_weights_of_tap(from), qs_weights_of_tap(from + 2 * (size_t)QS_INT_LANES)};
  return w;
}

QS_INLINE qs_two_ints qs_add_tap(qs_two_ints sums, const uint8_t *from, qs_two_ints w) {
  const qs_group x = qs_load_twice(from);
  sums.a = (qs_ints)qs_multiply_group((qs_int_sums)sums.a, x, w.a);
  sums.b = (qs_ints)qs_multiply_group((qs_int_sums)sums.b, x, w.b);
  return sums;
}

QS_INLINE qs_two_ints qs_add_one_tap(qs_two_ints sums, const uint8_t *x, qs_tap_weights w) { return qs_add_tap(sums, x, w.first); }

QS_INLINE qs_two_ints qs_add_two_taps(qs_two_ints sums, const uint8_t *first, const uint8_t *second, qs_tap_weights w) {
  return qs_add_tap(qs_add_tap(sums, first, w.first), second, w.second);
}
