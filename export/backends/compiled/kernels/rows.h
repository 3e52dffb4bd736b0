/* What a loop of the network needs. */
#pragma once
#include "primitives.h"

/* Stores one step's item as that row of a sequence. */
QS_KERNEL void qs_put_row(const int32_t *step, const void *item, int32_t bytes, void *sequence) {
  qs_copy((uint8_t *)sequence + *step * bytes, (const uint8_t *)item, bytes);
}
