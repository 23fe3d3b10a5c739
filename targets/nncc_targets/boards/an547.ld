/* QEMU's mps3-an547. QEMU loads each section where it runs, and everything but the vectors lies in its large DDR. */
SECTIONS {
    .board_vectors 0 : { KEEP(*(.board_vectors)) }
    .text 0x60000000 : { *(.text .text.*) }
    .harness : { KEEP(*(.harness)) }
    .rodata : { *(.rodata .rodata.*) }
    .data : ALIGN(4096) { *(.data .data.*) }
    .bss : { *(.bss .bss.* COMMON) }
    .board_memory (NOLOAD) : ALIGN(32) { *(.board_memory) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
