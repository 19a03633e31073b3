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
    /* These bytes are simcall, which Clang cannot assemble. */
    __asm__ volatile(".byte 0, 0x51, 0" : "+r"(a2), "+r"(a3) : "r"(a4), "r"(a5) : "memory");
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

#ifdef __XTENSA_CALL0_ABI__ /* Otherwise they are in xtensa_windowed.S. */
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
