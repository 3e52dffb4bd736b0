/* Greedy non-maximum suppression, as TFLite's. Of equal scores the earlier one comes first. */
#pragma once
#include "base.h"

QS_INLINE int qs_scores_higher(const float *scores, int32_t a, int32_t b) {
  return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
}

/* Puts `entry` at `at` or below, in a heap whose root scores highest. */
QS_INLINE void qs_sink(const float *scores, int32_t *heap, int32_t size, int32_t at, int32_t entry) {
  for (int32_t child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
    child += child + 1 < size && qs_scores_higher(scores, heap[child + 1], heap[child]);
    if (!qs_scores_higher(scores, heap[child], entry)) break;
    heap[at] = heap[child];
  }
  heap[at] = entry;
}

QS_INLINE float qs_lower(float a, float b) { return a < b ? a : b; }

QS_INLINE float qs_upper(float a, float b) { return a > b ? a : b; }

/* Intersection over union. Each box is two opposite corners. */
QS_INLINE float qs_overlap(const float *a, const float *b) {
  float shared = 1.0f, areas[2] = {1.0f, 1.0f};
  for (int32_t axis = 0; axis < 2; axis++) {
    const float a0 = qs_lower(a[axis], a[axis + 2]), a1 = qs_upper(a[axis], a[axis + 2]);
    const float b0 = qs_lower(b[axis], b[axis + 2]), b1 = qs_upper(b[axis], b[axis + 2]);
    const float length = qs_lower(a1, b1) - qs_upper(a0, b0);
    if (!(length > 0.0f)) return 0.0f;
    shared *= length;
    areas[0] *= a1 - a0;
    areas[1] *= b1 - b0;
  }
  return shared / (areas[0] + areas[1] - shared);
}

/* `kept` gets `most` places, of which the unused are 0, and then their count. `limits` holds the overlap that
   suppresses and the score to pass. */
QS_KERNEL void qs_suppress(const float *boxes, const float *scores, const float *limits, int32_t size, int32_t most,
                           int32_t *heap, int32_t *kept) {
  int32_t waiting = 0, count = 0;
  for (int32_t i = 0; i < size; i++)
    if (scores[i] > limits[1]) heap[waiting++] = i;
  for (int32_t i = waiting / 2 - 1; i >= 0; i--) qs_sink(scores, heap, waiting, i, heap[i]);
  while (waiting > 0 && count < most) {
    const int32_t best = heap[0];
    waiting--;
    qs_sink(scores, heap, waiting, 0, heap[waiting]);
    int32_t other = count - 1;
    while (other >= 0 && !(qs_overlap(&boxes[4 * best], &boxes[4 * kept[other]]) >= limits[0])) other--;
    if (other < 0) kept[count++] = best;
  }
  for (int32_t i = count; i < most; i++) kept[i] = 0;
  kept[most] = count;
}
