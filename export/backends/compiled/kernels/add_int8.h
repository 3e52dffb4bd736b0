/* The ADD that an int8 layer has taken over. */
#pragma once
#include "channel.h"

QS_INLINE int32_t qs_addend(const qs_rescaling *by, int32_t x) {
  return qs_shift_right(qs_multiply_high((x - by->zero) * ((int32_t)1 << 20), by->multiplier), -by->shift);
}

/* No shift is positive. */
QS_KERNEL void qs_add_int8(const qs_add_shape *given, const int8_t *own, const int8_t *other, int32_t count, int8_t *y) {
  const qs_add_shape add = *given;
  for (int32_t i = 0; i < count; i++) {
    const int32_t sum = qs_addend(&add.own, own[i]) + qs_addend(&add.other, other[i]);
    const int32_t scaled = qs_shift_right(qs_multiply_high(sum, add.sum.multiplier), -add.sum.shift);
    y[i] = (int8_t)qs_place(scaled, add.sum.zero, add.low, add.high);
  }
}
