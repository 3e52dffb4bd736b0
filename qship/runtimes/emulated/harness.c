/* The program around a model under an emulator. It has no C library.
 * It takes a count, and then INPUT_BYTES for each call. It gives OUTPUT_BYTES for each, and then its findings. */
#include <math.h>
#include <stdint.h>

#include "call.h"

#define HARNESS __attribute__((section(".harness"), used))
enum { STACK_BYTES = 0x10000, GUARD_BYTES = 64, PAINT = 0xFF };

extern const uint8_t flash_start[], flash_end[];
static _Alignas(16) uint8_t inputs[INPUT_BYTES], outputs[OUTPUT_BYTES], guarded[ARENA_BYTES + 2 * GUARD_BYTES];
static void serve(void);

/* It has start, take, give and qs_mark. In a profile, each step lies between qs_mark and its qs_end_step. */
#include "emulator.h"

HARNESS __attribute__((noinline)) static void serve(void) {
  volatile uint8_t *top, *const painted = guarded;
  uint8_t *const arena = guarded + GUARD_BYTES;
  uint32_t calls, stack = 0, overran = 0;
  take(&calls, sizeof calls);
  __asm__ volatile(COPY_STACK_POINTER : "=r"(top));
  for (uint32_t i = 1; i <= STACK_BYTES; i++) *(top - i) = PAINT;
  for (uint32_t i = 0; i < sizeof guarded; i++) painted[i] = PAINT;
  while (calls--) {
    take(inputs, INPUT_BYTES);
    qs_mark();
    CALL;
    qs_mark();
    give(outputs, OUTPUT_BYTES);
  }
  for (uint32_t i = 1; i <= STACK_BYTES; i++) stack = *(top - i) == PAINT ? stack : i;
  for (uint32_t i = 0; i < GUARD_BYTES; i++) overran |= (painted[i] & painted[sizeof guarded - 1 - i]) != PAINT;
  const uint32_t findings[] = {(uint32_t)(flash_end - flash_start), stack, overran};
  give(findings, sizeof findings);
}

/* The library that zig links without an operating system lacks these two. */
float rintf(float x) { return fabsf(x) < 0x1p23f ? copysignf(fabsf(x) + 0x1p23f - 0x1p23f, x) : x; }

float powf(float x, float y) {
  if (y == 0 || x == 1 || (x == -1 && isinf(y))) return 1;
  if (x < 0 && isfinite(x) && floorf(y) != y) return NAN;
  const float size = (float)exp(y * log(fabs(x)));
  return fabsf(fmodf(y, 2)) == 1 ? copysignf(size, x) : size;
}
