/* The widest vector of floats that the machine has, or else one float. */
#pragma once
#include "primitives.h"

#ifndef QS_FLOAT_LANES /* What the tiles are made of, unless a header tiles_*.h has better. */
#define QS_FLOAT_LANES QS_LANES
typedef qs_vector qs_floats;

QS_INLINE qs_floats qs_same_floats(float x) { return qs_splat(x); }

QS_INLINE qs_floats qs_load_floats(const float *from) { return qs_load(from); }

QS_INLINE qs_floats qs_floats_of_halves(const uint16_t *from) { return qs_load_halves(from); }

QS_INLINE qs_floats qs_floats_of_bytes(const int8_t *from) { return qs_load_bytes(from); }

QS_INLINE void qs_store_floats(float *to, qs_floats x) { qs_store(to, x); }

QS_INLINE qs_floats qs_add_product(qs_floats sum, qs_floats a, qs_floats b) { return qs_pinned(qs_multiply_add(a, b, sum)); }

/* NaN passes through. */
QS_INLINE qs_floats qs_limit_floats(qs_floats x, qs_floats low, qs_floats high) { return qs_limit(x, low, high); }
#endif
