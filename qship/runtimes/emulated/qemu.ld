/* A Cortex-M starts from the vectors. The mark lies where the plugin expects it, and the harness is no part of flash. */
SECTIONS {
  .vectors 0 : { KEEP(*(.vectors)) }
  .harness 0x60000000 : { KEEP(*(.mark)) *(.harness*) }
  .text ALIGN(16) : { flash_start = .; *(.text*) *(.rodata*) *(.srodata*) flash_end = .; }
  . = ALIGN(0x10000); /* What is written gets pages of its own. */
  .data : { *(.data*) *(.sdata*) *(.got*) }
  .bss : { *(.bss*) *(.sbss*) }
  /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) *(.eh_frame*) }
}
