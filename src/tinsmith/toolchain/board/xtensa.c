/* QEMU's sim board with an Xtensa core, whose simcall instruction offers POSIX calls. */
#include "board.h"

enum { SYS_EXIT = 1, SYS_READ = 3, SYS_WRITE = 4, SYS_OPEN = 5 };
enum { READ_ONLY = 0, WRITE_NEW = 0x241 }; /* Open flags, as Linux numbers them. */

extern uint8_t board_free[];

static int simcall(uint32_t operation, uint32_t first, uint32_t second, uint32_t third)
{
    register uint32_t a2 __asm__("a2") = operation;
    register uint32_t a3 __asm__("a3") = first;
    register uint32_t a4 __asm__("a4") = second;
    register uint32_t a5 __asm__("a5") = third;
    __asm__ volatile("simcall" : "+r"(a2), "+r"(a3) : "r"(a4), "r"(a5) : "memory");
    return (int)a2;
}

int board_open(const char *name, int for_writing)
{
    return simcall(SYS_OPEN, (uint32_t)name, for_writing ? WRITE_NEW : READ_ONLY, 0600);
}

void board_read(int file, void *data, uint32_t bytes)
{
    simcall(SYS_READ, (uint32_t)file, (uint32_t)data, bytes);
}

void board_write(int file, const void *data, uint32_t bytes)
{
    simcall(SYS_WRITE, (uint32_t)file, (uint32_t)data, bytes);
}

void board_exit(int status)
{
    for (;;)
        simcall(SYS_EXIT, (uint32_t)status, 0, 0);
}

uint32_t board_ticks(void)
{
    uint32_t ticks;
    __asm__ volatile("rsr.ccount %0" : "=r"(ticks));
    return ticks;
}

uint8_t *board_memory(uint32_t bytes)
{
    (void)bytes;
    return board_free;
}

#ifdef __XTENSA_WINDOWED_ABI__
/* The first six vectors move a window of 4, 8 or 12 registers to the stack and back, to the places
 * that the ABI fixes. Compilers make only calls of 8, so the other sizes are faults too. */
__asm__(".pushsection .vectors, \"ax\"\n"
        "vectors: .rept 2; j fault; .balign 64; .endr\n"
        "    s32e a0, a9, -16; s32e a1, a9, -12; s32e a2, a9, -8; s32e a3, a9, -4\n"
        "    l32e a0, a1, -12\n"
        "    s32e a4, a0, -32; s32e a5, a0, -28; s32e a6, a0, -24; s32e a7, a0, -20\n"
        "    rfwo; .balign 64\n"
        "    l32e a0, a9, -16; l32e a1, a9, -12; l32e a2, a9, -8; l32e a3, a9, -4\n"
        "    l32e a7, a1, -12\n"
        "    l32e a4, a7, -32; l32e a5, a7, -28; l32e a6, a7, -24; l32e a7, a7, -20\n"
        "    rfwu; .balign 64\n"
        "    .rept 12; j fault; .balign 64; .endr\n"
        "base: .long vectors\n"
        "top: .long board_stack_top\n"
        "on_reset: .long harness_main\n"
        "on_fault: .long harness_fault\n"
        "windows_on: .long 0x40000\n"
        ".global board_reset\n"
        "board_reset:\n"
        "    l32r a2, base; wsr a2, vecbase\n"
        "    movi a2, 255; wsr a2, cpenable\n"
        "    l32r a8, on_reset; j start\n"
        "fault:\n"
        "    movi a2, 0; wsr a2, windowbase; rsync\n"
        "    rsr a10, exccause; rsr a11, epc1; l32r a8, on_fault\n"
        /* The first frame needs the stack pointer of a caller, below which it is spilled. */
        "start:\n"
        "    l32r a2, top; addi a1, a2, -32; s32e a2, a1, -12\n"
        "    movi a2, 1; wsr a2, windowstart\n"
        "    l32r a2, windows_on; wsr a2, ps; rsync\n"
        "    callx8 a8\n"
        ".popsection");
#else
/* The vectors are the first 128 bytes of flash, and every one leads to the fault handler. */
__asm__(".pushsection .vectors, \"ax\"\n"
        "vectors: .rept 8; j fault; .balign 16; .endr\n"
        ".literal_position\n"
        ".global board_reset; .balign 4\n"
        "board_reset:\n"
        "    movi a2, vectors; wsr.vecbase a2\n"
        "    movi a2, 0; wsr.ps a2; rsync\n"
        "    movi sp, board_stack_top\n"
        "    movi a0, harness_main; jx a0\n"
        "fault:\n"
        "    rsr.exccause a2; rsr.epc1 a3\n"
        "    movi sp, board_stack_top\n"
        "    movi a0, harness_fault; jx a0\n"
        ".popsection");
#endif
