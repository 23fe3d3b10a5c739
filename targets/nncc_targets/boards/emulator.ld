/* The emulated board. The emulator loads each section where it runs and calls functions directly,
 * so there is no vector table and no start-up code. Stack, arena and external memory lie above these. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00100000, LENGTH = 0x1FF00000
    RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 0x01000000
}

SECTIONS {
    .text : { *(.text .text.*) } > FLASH
    .harness : { KEEP(*(.harness)) } > FLASH
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > FLASH
    .data : { *(.data .data.* .sdata .sdata.*) } > RAM
    .bss : { *(.bss .bss.* .sbss .sbss.* COMMON) } > RAM
    .layer_marks 0 : { KEEP(*(.layer_marks)) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
