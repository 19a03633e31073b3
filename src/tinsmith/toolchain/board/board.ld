/* QEMU loads every section in place, so start-up copies nothing. The regions have no ends here:
 * a model that is too large for the board must still link, to have its sizes reported. */
ENTRY(board_reset)
SECTIONS
{
    .vectors board_vectors : { KEEP(*(.vectors)) }
    /* Clang forgets to align Xtensa's literals. */
    .text.clang MAX(., board_flash) : SUBALIGN(4) { *.clang.o(.literal .literal.* .text .text.*) }
    .text MAX(., board_flash) : { *(.literal .literal.* .text .text.*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    board_flash_end = .;

    /* The stack comes first, so that an overflow leaves RAM. */
    board_stack_top = board_ram + board_stack_bytes;
    . = board_stack_top;
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss : { *(.bss .bss.* .sbss .sbss.* COMMON) }
    .tbss : { board_thread_data = .; *(.tbss .tbss.*) }
    board_free = ALIGN(. + SIZEOF(.tbss), 64);

    /* Without these, Xtensa's objdump takes literals and padding for instructions. */
    .xt.prop 0 : { KEEP(*(.xt.prop .xt.prop.*)) }
    /DISCARD/ : { *(.eh_frame) }
}
