/* Written by qship. Changes are lost at the next export. */
#ifndef QSHIP_NET_H
#define QSHIP_NET_H

#include <stdint.h>

/* In bytes. The arena must be aligned to 16, and may hold anything. It is free again once a call returns. */
#define NET_ARENA_SIZE 16

#define NET_DIM_N_MIN 1
#define NET_DIM_N_MAX 4
#define NET_DIM_N_STEP 1

/* in_x: float32 */
#define NET_IN_X_RANK 1
#define NET_IN_X_CAPACITY 4

/* in_total: float32 */
#define NET_IN_TOTAL_RANK 1
#define NET_IN_TOTAL_CAPACITY 1
#define NET_IN_TOTAL_COUNT 1
#define NET_IN_TOTAL_SHAPE {1}

/* out_twice: float32 */
#define NET_OUT_TWICE_RANK 1
#define NET_OUT_TWICE_CAPACITY 8

/* out_sum: float32 */
#define NET_OUT_SUM_RANK 1
#define NET_OUT_SUM_CAPACITY 1
#define NET_OUT_SUM_COUNT 1
#define NET_OUT_SUM_SHAPE {1}

/* State: at each call, in_total takes what out_sum gave at the call before.
 * Before the first call, repeat these values until they fill it. */
#define NET_IN_TOTAL_INITIAL {1.0f}

#ifdef __cplusplus
extern "C" {
#endif

/* Arrays are row-major, and must not overlap. Calls with different arenas may run at once. */
/* It returns 0, or -1 for a size that is not allowed, and then writes nothing. */
int net_run(void *arena, int32_t dim_n, const float *in_x, const float *in_total, float *out_twice, float *out_sum);

/* Each returns the number of values, or -1. Unless null, `shape` gets RANK sizes. */
int32_t net_in_x_shape(int32_t dim_n, int32_t *shape);
int32_t net_in_total_shape(int32_t dim_n, int32_t *shape);
int32_t net_out_twice_shape(int32_t dim_n, int32_t *shape);
int32_t net_out_sum_shape(int32_t dim_n, int32_t *shape);

/* In self_test/net_self_test.c. It returns how many output values are wrong. */
int net_self_test(void *arena);

#ifdef __cplusplus
}
#endif

#endif

/* For `qship verify`: */
/* qship: {"version":2,"name":"net","constants":0,"floats":true,"dims":[{"name":"n","min":1,"max":4,"step":1}],"shapes":[[[0]],[1],[[1]],[1]],"formulas":[["+",[0],[0]]],"inputs":[{"name":"x","shape":["n"],"dtype":"float32"},{"name":"total","shape":[1],"dtype":"float32"}],"outputs":[{"name":"twice","shape":[null],"dtype":"float32"},{"name":"sum","shape":[1],"dtype":"float32"}],"contract":{"version":1,"precision":"fp32","dims":[{"name":"n","sizes":"1..4","axes":[[0,0]]}],"states":[{"input":1,"output":1,"initial":[1.0]}]}} */
