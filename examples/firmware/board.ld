MEMORY
{
    FLASH (rx) : ORIGIN = 0, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}

ENTRY(reset)
SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) } > FLASH
    /* The weights have a section of their own, which could go to external flash. */
    .weights : { *(.rodata.waves_weights) } > FLASH
    .rodata : { *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    .bss : { bss_start = .; *(.bss* COMMON) bss_end = .; } > RAM
    data_image = LOADADDR(.data);
    end = .;
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
