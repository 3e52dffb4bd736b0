/* Written by qship. Changes are lost at the next export. */
#ifndef QSHIP_NET_H
#define QSHIP_NET_H

#include <stdint.h>

/* In bytes. The arena must be aligned to 16, and may hold anything. It is free again once a call returns. */
#define NET_ARENA_SIZE 16

/* in_x: float32 */
#define NET_IN_X_COUNT 2
#define NET_IN_X_SHAPE {1, 2}

/* out_y: float32 */
#define NET_OUT_Y_COUNT 1
#define NET_OUT_Y_SHAPE {1, 1}

#ifdef __cplusplus
extern "C" {
#endif

/* Arrays are row-major, and must not overlap. Calls with different arenas may run at once. */
void net_run(void *arena, const float *in_x, float *out_y);

#ifdef __cplusplus
}
#endif

#endif

/* For `qship verify`: */
/* qship: {"version":1,"name":"net","constants":68,"floats":true,"inputs":[{"name":"x","shape":[1,2],"dtype":"float32"}],"outputs":[{"name":"y","shape":[1,1],"dtype":"float32"}],"contract":{"version":1,"precision":"fp32"}} */
