/* NEON on Arm. The C compiler vectorises the portable integer code. */
#pragma once
#include "vectors.h"

QS_INLINE qs_vector qs_limit(qs_vector x, qs_vector low, qs_vector high) {
  const qs_i32x4 below = x < low, above = high < x;
  return (qs_vector)((below & (qs_i32x4)low) | (above & (qs_i32x4)high) | (~(below | above) & (qs_i32x4)x));
}
