/* The program around a model under QEMU. It has no C library, and reaches its two files by semihosting.
 * For each INPUT_BYTES in in.bin, it calls the model and adds OUTPUT_BYTES to out.bin. Its findings come last. */
#include <math.h>
#include <stdint.h>

#include "call.h"

#define HARNESS __attribute__((section(".harness"), used))
#define IS_CORTEX_M (__ARM_ARCH_PROFILE == 'M')
enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20, READING = 1, WRITING = 5, HAS_ENDED = 0x20026 };
enum { STACK_BYTES = 0x10000, GUARD_BYTES = 64, PAINT = 0xFF };

extern const uint8_t flash_start[], flash_end[];
static _Alignas(16) uint8_t inputs[INPUT_BYTES], outputs[OUTPUT_BYTES], guarded[ARENA_BYTES + 2 * GUARD_BYTES];

/* The plugin notes its count here. */
__attribute__((section(".mark"), noinline)) void qs_mark(void) { __asm__ volatile("" ::: "memory"); }

HARNESS __attribute__((noinline)) static uintptr_t ask(uintptr_t what, uintptr_t a, uintptr_t b, uintptr_t c) {
  const uintptr_t block[] = {a, b, c};
#if IS_CORTEX_M
  register uintptr_t first __asm__("r0") = what, second __asm__("r1") = (uintptr_t)block;
  __asm__ volatile("bkpt 0xAB" : "+r"(first) : "r"(second) : "memory");
#elif defined(__aarch64__)
  register uintptr_t first __asm__("x0") = what, second __asm__("x1") = (uintptr_t)block;
  __asm__ volatile("hlt 0xF000" : "+r"(first) : "r"(second) : "memory");
#else
  register uintptr_t first __asm__("a0") = what, second __asm__("a1") = (uintptr_t)block;
  __asm__ volatile(".balign 16\n.option push\n.option norvc\nslli x0, x0, 31\nebreak\nsrai x0, x0, 7\n.option pop"
                   : "+r"(first) : "r"(second) : "memory");
#endif
  return first;
}

/* In a profile, each step lies between qs_mark and this. */
HARNESS void qs_end_step(int step) {
  static uintptr_t file;
  qs_mark();
  if (!file) file = ask(OPEN, (uintptr_t)"steps.bin", WRITING, 9);
  ask(WRITE, file, (uintptr_t)&step, sizeof step);
}

HARNESS __attribute__((noinline)) static void serve(void) {
  const uintptr_t in = ask(OPEN, (uintptr_t)"in.bin", READING, 6), out = ask(OPEN, (uintptr_t)"out.bin", WRITING, 7);
  volatile uint8_t *top, *const painted = guarded;
  uint8_t *const arena = guarded + GUARD_BYTES;
  uint32_t stack = 0, overran = 0;
#ifdef __riscv
  __asm__ volatile("mv %0, sp" : "=r"(top));
#else
  __asm__ volatile("mov %0, sp" : "=r"(top));
#endif
  for (uint32_t i = 1; i <= STACK_BYTES; i++) *(top - i) = PAINT;
  for (uint32_t i = 0; i < sizeof guarded; i++) painted[i] = PAINT;
  while (!ask(READ, in, (uintptr_t)inputs, INPUT_BYTES)) {
    qs_mark();
    CALL;
    qs_mark();
    ask(WRITE, out, (uintptr_t)outputs, OUTPUT_BYTES);
  }
  for (uint32_t i = 1; i <= STACK_BYTES; i++) stack = *(top - i) == PAINT ? stack : i;
  for (uint32_t i = 0; i < GUARD_BYTES; i++) overran |= (painted[i] & painted[sizeof guarded - 1 - i]) != PAINT;
  const uint32_t findings[] = {(uint32_t)(flash_end - flash_start), stack, overran};
  ask(WRITE, out, (uintptr_t)findings, sizeof findings);
}

HARNESS void start(void) {
#if IS_CORTEX_M
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* CPACR turns on the FPU and Helium. */
#ifndef __ARM_FEATURE_UNALIGNED
  *(volatile uint32_t *)0xE000ED14 |= 8; /* CCR makes an unaligned access fault, as it does on the smallest cores. */
#endif
  __asm__ volatile("dsb\nisb" ::: "memory");
#endif
  serve();
  ask(EXIT, HAS_ENDED, 0, 0);
}

#if IS_CORTEX_M
HARNESS static void fault(void) { ask(EXIT, HAS_ENDED, 1, 0); }

static _Alignas(16) uint8_t room[2 * STACK_BYTES];
__attribute__((section(".vectors"), used)) static const void *const vectors[] = {room + sizeof room, start, fault, fault};
#endif

/* The library that zig links without an operating system lacks these two. */
float rintf(float x) { return fabsf(x) < 0x1p23f ? copysignf(fabsf(x) + 0x1p23f - 0x1p23f, x) : x; }

float powf(float x, float y) {
  if (y == 0 || x == 1 || (x == -1 && isinf(y))) return 1;
  if (x < 0 && isfinite(x) && floorf(y) != y) return NAN;
  const float size = (float)exp(y * log(fabs(x)));
  return fabsf(fmodf(y, 2)) == 1 ? copysignf(size, x) : size;
}
