/* How the harness starts under Bochs. It is the PC's whole ROM, and loads the model from the disk that holds its inputs.
 * A second disk takes its outputs. Bochs prints what goes to port 0xE9, and its clock ticks once an instruction. */
#define COPY_STACK_POINTER "mov %%rsp, %0"
enum { CONSOLE = 0xE9, TIME_STAMP = 0x10 };
enum { IN_DISK = 0x1F0, OUT_DISK = 0x170, READ_SECTORS = 0x20, WRITE_SECTORS = 0x30, BUSY = 0x80 };
enum { SECTOR_WORDS = 256, COMMAND_WORDS = 256 * SECTOR_WORDS };

extern uint8_t image_end[];
static uint32_t words_taken, words_given;

/* From reset to long mode, with the first 2 GB mapped to themselves and every vector register turned on. */
__asm__(".section .boot, \"ax\"\n"
        ".code16\n"
        "rom: lgdtl %cs:descriptors - rom\n"
        "  movl $0x2003, 0x1000\n"
        "  movl $0x83, 0x2000\n"
        "  movl $0x40000083, 0x2008\n"
        "  mov $0x1000, %eax; mov %eax, %cr3\n"
        "  mov $0x40620, %eax; mov %eax, %cr4\n" /* OSXSAVE, OSXMMEXCPT, OSFXSR and PAE. */
        "  mov $0xC0000080, %ecx; rdmsr; or $0x100, %eax; wrmsr\n"
        "  mov $0x80000023, %eax; mov %eax, %cr0\n"
        "  ljmpl $8, $long_mode\n"
        "descriptors: .word 15; .long descriptors; .word 0; .quad 0x00209B0000000000\n"
        ".code64\n"
        "long_mode: mov $0xD, %eax; xor %ecx, %ecx; cpuid; xor %ecx, %ecx; and $0xE7, %eax; xsetbv\n"
        "  mov $0x90000, %esp\n"
        "  call start\n"
        ".section .reset, \"ax\"\n"
        ".code16\n"
        "  ljmp $0xF000, $0\n"
        "  .balign 16\n"
        ".code64\n"
        ".text");

HARNESS static void put(uint16_t port, uint8_t value) { __asm__ volatile("out %0, %1" ::"a"(value), "d"(port)); }

HARNESS static void wait_for(uint16_t disk) {
  uint8_t status;
  do __asm__ volatile("in %1, %0" : "=a"(status) : "d"((uint16_t)(disk + 7)));
  while (status & BUSY);
}

/* Makes an ATA disk ready for the word at `position`, which follows the last one. */
HARNESS static void reach(uint16_t disk, uint8_t command, uint32_t position) {
  if (position % COMMAND_WORDS == 0) {
    const uint32_t sector = position / SECTOR_WORDS;
    wait_for(disk);
    put(disk + 6, 0xE0), put(disk + 2, 0); /* Linear addresses, and 256 sectors. */
    put(disk + 3, sector), put(disk + 4, sector >> 8), put(disk + 5, sector >> 16), put(disk + 7, command);
  }
  if (position % SECTOR_WORDS == 0) wait_for(disk);
}

HARNESS static void take(void *to, uint32_t bytes) {
  for (; bytes; bytes -= 2) {
    reach(IN_DISK, READ_SECTORS, words_taken++);
    __asm__ volatile("insw" : "+D"(to) : "d"(IN_DISK) : "memory");
  }
}

HARNESS static void give(const void *from, uint32_t bytes) {
  for (; bytes; bytes -= 2) {
    reach(OUT_DISK, WRITE_SECTORS, words_given++);
    __asm__ volatile("outsw" : "+S"(from) : "d"(OUT_DISK) : "memory");
  }
}

/* Prints "@", the kind, and 16 hexadecimal digits. */
HARNESS static void report(char kind, uint64_t value) {
  put(CONSOLE, '@'), put(CONSOLE, kind);
  for (int shift = 60; shift >= 0; shift -= 4) {
    const int digit = value >> shift & 15;
    put(CONSOLE, digit < 10 ? '0' + digit : 'a' + digit - 10);
  }
}

/* The clock is set back afterwards, so that printing is not counted. */
HARNESS static void report_and_resume(char kind, uint64_t value, uint64_t now) {
  report(kind, value);
  __asm__ volatile("wrmsr" ::"c"(TIME_STAMP), "a"((uint32_t)now), "d"((uint32_t)(now >> 32)) : "memory");
}

HARNESS __attribute__((noinline)) void qs_mark(void) {
  const uint64_t now = __builtin_ia32_rdtsc();
  report_and_resume('m', now, now);
}

HARNESS void qs_end_step(int step) {
  qs_mark();
  report_and_resume('s', step, __builtin_ia32_rdtsc());
}

HARNESS void start(void) {
  const uint16_t filling = 0;
  take((void *)flash_start, image_end - flash_start);
  serve();
  while (words_given % SECTOR_WORDS) give(&filling, sizeof filling);
  wait_for(OUT_DISK);
  report('e', 0);
  __builtin_trap(); /* No exception has a handler, so this stops the machine. */
}
