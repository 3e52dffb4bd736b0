/* The first 64 KB are the ROM, with the harness. The rest is loaded from a disk, in whole words. */
OUTPUT_FORMAT(binary)
SECTIONS {
  .harness 0xF0000 : { KEEP(*(.boot)) *(.harness*) }
  .reset 0xFFFF0 : { KEEP(*(.reset)) }
  .text 0x100000 : { flash_start = .; *(.text*) *(.rodata*) flash_end = .; }
  .data ALIGN(0x1000) : { *(.data*) *(.got*) . = ALIGN(4); LONG(0) image_end = .; }
  .bss : { *(.bss*) }
  /DISCARD/ : { *(.eh_frame*) *(.note*) }
}
