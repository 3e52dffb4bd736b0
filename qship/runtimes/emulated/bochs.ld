/* The first 64 KB are the ROM, with the harness. The rest is loaded from a disk, in whole words. */
OUTPUT_FORMAT(binary)
SECTIONS {
  .harness 0xF0000 : { KEEP(*(.boot)) *(.harness*) }
  .size 0xFFFEC : { LONG(memory_end) }
  .reset 0xFFFF0 : { KEEP(*(.reset)) }
  .text 0x100000 : { flash_start = .; *(.text*) *(.rodata*) flash_end = .; }
  .data ALIGN(0x1000) : { *(.data*) *(.got*) . = ALIGN(4); LONG(0) image_end = .; }
  .bss : { *(.bss*) memory_end = .; }
  /DISCARD/ : { *(.eh_frame*) *(.note*) }
}
