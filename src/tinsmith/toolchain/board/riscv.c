/* QEMU's virt board, in machine mode. */
#include "semihosting.h"

extern uint8_t board_free[];

/* QEMU knows a semihosting call by these three instructions, uncompressed and on one page. */
static __attribute__((noinline)) int trap(uint32_t operation, const uint32_t *arguments)
{
    register uint32_t a0 __asm__("a0") = operation;
    register const uint32_t *a1 __asm__("a1") = arguments;
    __asm__ volatile(".balign 16; .option push; .option norvc\n"
                     "slli zero, zero, 0x1f; ebreak; srai zero, zero, 7\n"
                     ".option pop"
                     : "+r"(a0)
                     : "r"(a1)
                     : "memory");
    return (int)a0;
}

uint8_t *board_memory(uint32_t bytes)
{
    (void)bytes;
    return board_free;
}

__asm__(".pushsection .vectors, \"ax\"\n"
        ".option push; .option arch, +zicsr\n"
        ".global board_reset, board_ticks\n"
        "board_reset:\n"
        "    la sp, board_stack_top\n"
        "    la tp, board_thread_data\n"
        "    la t0, fault\n"
        "    csrw mtvec, t0\n"
        "    tail harness_main\n"
        "board_ticks:\n"
        "    csrr a0, minstret\n"
        "    ret\n"
        ".balign 4\n"
        "fault:\n"
        "    la sp, board_stack_top\n"
        "    csrr a0, mcause\n"
        "    csrr a1, mepc\n"
        "    tail harness_fault\n"
        ".option pop; .popsection");
