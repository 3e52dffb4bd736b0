/* How the harness starts under QEMU, and reaches its files by semihosting. */
#define IS_CORTEX_M (__ARM_ARCH_PROFILE == 'M')
#ifdef __riscv
#define COPY_STACK_POINTER "mv %0, sp"
#else
#define COPY_STACK_POINTER "mov %0, sp"
#endif
enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20, READING = 1, WRITING = 5, HAS_ENDED = 0x20026 };

static uintptr_t in, out;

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

HARNESS void qs_end_step(int step) {
  static uintptr_t file;
  qs_mark();
  if (!file) file = ask(OPEN, (uintptr_t)"steps.bin", WRITING, 9);
  ask(WRITE, file, (uintptr_t)&step, sizeof step);
}

HARNESS static void take(void *to, uint32_t bytes) { ask(READ, in, (uintptr_t)to, bytes); }

HARNESS static void give(const void *from, uint32_t bytes) { ask(WRITE, out, (uintptr_t)from, bytes); }

HARNESS void start(void) {
#if IS_CORTEX_M
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* CPACR turns on the FPU and Helium. */
#ifndef __ARM_FEATURE_UNALIGNED
  *(volatile uint32_t *)0xE000ED14 |= 8; /* CCR makes an unaligned access fault, as it does on the smallest cores. */
#endif
  __asm__ volatile("dsb\nisb" ::: "memory");
#endif
  in = ask(OPEN, (uintptr_t)"in.bin", READING, 6), out = ask(OPEN, (uintptr_t)"out.bin", WRITING, 7);
  serve();
  ask(EXIT, HAS_ENDED, 0, 0);
}

#if IS_CORTEX_M
HARNESS static void fault(void) { ask(EXIT, HAS_ENDED, 1, 0); }

static _Alignas(16) uint8_t room[2 * STACK_BYTES];
__attribute__((section(".vectors"), used)) static const void *const vectors[] = {room + sizeof room, start, fault, fault};
#endif
