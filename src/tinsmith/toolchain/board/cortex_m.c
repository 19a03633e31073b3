/* QEMU's Cortex-M boards. COUNTER is the address of an MPS2 or MPS3 board's counter. */
#include "semihosting.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CPACR REGISTER(0xE000ED88)
#define NRF_TIMER(offset) REGISTER(0x40008000 + (offset))

enum { TIMER_START = 0, TIMER_CAPTURE = 0x40, TIMER_WIDTH = 0x508, TIMER_CAPTURED = 0x540 };

extern uint8_t board_stack_top[], board_free[];

static int trap(uint32_t operation, const uint32_t *arguments)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const uint32_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return (int)r0;
}

uint32_t board_ticks(void)
{
#ifdef COUNTER
    return REGISTER(COUNTER);
#else
    NRF_TIMER(TIMER_CAPTURE) = 1;
    return NRF_TIMER(TIMER_CAPTURED);
#endif
}

uint8_t *board_memory(uint32_t bytes)
{
    (void)bytes;
    return board_free;
}

void board_reset(void)
{
#ifdef __ARM_FP
    CPACR |= 0xFu << 20; /* The FPU, and Helium with it. */
#endif
#ifndef COUNTER
    NRF_TIMER(TIMER_WIDTH) = 3; /* 32 bits. */
    NRF_TIMER(TIMER_START) = 1;
#endif
    harness_main();
}

/* Passes on the exception's number, and the program counter that the CPU stacked. */
static __attribute__((naked)) void fault(void)
{
    __asm__("mrs r0, ipsr; ldr r1, [sp, #24]; bl harness_fault");
}

__attribute__((used, section(".vectors"))) static const void *const vectors[] = {
    board_stack_top, board_reset, fault, fault, fault, fault, fault, fault,
};
