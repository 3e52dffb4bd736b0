/* Where the largest keys of a row are, largest first. Of equal keys the earlier one comes first. */
#pragma once
#include "base.h"

QS_INLINE int qs_ranks_lower(const int32_t *keys, int32_t a, int32_t b) {
  return keys[a] < keys[b] || (keys[a] == keys[b] && a > b);
}

/* Puts `entry` at `at` or below, in a heap whose root ranks lowest. */
QS_INLINE void qs_sift(const int32_t *keys, int32_t *heap, int32_t size, int32_t at, int32_t entry) {
  for (int32_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
    child += child + 1 < size && qs_ranks_lower(keys, heap[child + 1], heap[child]);
    if (!qs_ranks_lower(keys, heap[child], entry)) break;
    heap[at] = heap[child];
  }
  heap[at] = entry;
}

QS_KERNEL void qs_top_k(const int32_t *keys, int32_t size, int32_t k, int32_t *places) {
  for (int32_t i = k - 1; i >= 0; i--) qs_sift(keys, places, k, i, i);
  for (int32_t i = k; i < size; i++)
    if (qs_ranks_lower(keys, places[0], i)) qs_sift(keys, places, k, 0, i);
  for (int32_t last = k - 1; last > 0; last--) {
    const int32_t entry = places[last];
    places[last] = places[0];
    qs_sift(keys, places, last, 0, entry);
  }
}
