/* Vectors and start-up for an Xtensa core with register windows. */
    .section .vectors, "ax"

/* The first six vectors move a window of 4, 8 or 12 registers to the stack and back, at the places
 * that the ABI fixes. Clang makes only calls of 8, so every other vector is a fault. */
vectors:
    .rept 2; j fault; .balign 64; .endr
overflow_of_8:
    s32e a0, a9, -16; s32e a1, a9, -12; s32e a2, a9, -8; s32e a3, a9, -4
    l32e a0, a1, -12
    s32e a4, a0, -32; s32e a5, a0, -28; s32e a6, a0, -24; s32e a7, a0, -20
    rfwo
    .balign 64
underflow_of_8:
    l32e a0, a9, -16; l32e a1, a9, -12; l32e a2, a9, -8; l32e a3, a9, -4
    l32e a7, a1, -12
    l32e a4, a7, -32; l32e a5, a7, -28; l32e a6, a7, -24; l32e a7, a7, -20
    rfwu
    .balign 64
    .rept 12; j fault; .balign 64; .endr

base: .long vectors
top: .long board_stack_top
on_reset: .long harness_main
on_fault: .long harness_fault
windows_on: .long 0x40000

    .global board_reset
board_reset:
    l32r a2, base; wsr a2, vecbase
    movi a2, 255; wsr a2, cpenable
    l32r a8, on_reset
    j start
fault:
    movi a2, 0; wsr a2, windowbase; rsync
    rsr a10, exccause; rsr a11, epc1
    l32r a8, on_fault
start:
    /* To be spilled, the first frame needs the stack pointer of a caller. */
    l32r a2, top; addi a1, a2, -32; s32e a2, a1, -12
    movi a2, 1; wsr a2, windowstart
    l32r a2, windows_on; wsr a2, ps; rsync
    callx8 a8
