/* A function of int8, as a table of its 256 results from -128 on. `y` may be `x`. */
#pragma once
#include "primitives.h"

QS_KERNEL void qs_look_up(const int8_t *table, const int8_t *x, int32_t count, int8_t *y) {
  int32_t i = 0;
#ifdef QS_LOOKED_UP_AT_ONCE
  int8_t held[256]; /* A copy, which no store can be thought to change. */
  memcpy(held, table, sizeof held);
  for (; i + QS_LOOKED_UP_AT_ONCE <= count; i += QS_LOOKED_UP_AT_ONCE) qs_look_up_some(held, x + i, y + i);
#endif
  for (; i < count; i++) y[i] = table[x[i] + 128];
}
