/* A Linux process on Hexagon under QEMU's user mode, with no C library. */
#include "board.h"

enum { SYS_OPENAT = 56, SYS_CLOSE = 57, SYS_READ = 63, SYS_WRITE = 64, SYS_EXIT = 93, SYS_BRK = 214 };
enum { HERE = -100, READ_ONLY = 0, WRITE_NEW = 0x241 };

static uint32_t system_call(int number, uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    register uint32_t r0 __asm__("r0") = a, r1 __asm__("r1") = b;
    register uint32_t r2 __asm__("r2") = c, r3 __asm__("r3") = d, r6 __asm__("r6") = number;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r6) : "memory");
    return r0;
}

int board_open(const char *name, int for_writing)
{
    return system_call(SYS_OPENAT, HERE, (uint32_t)name, for_writing ? WRITE_NEW : READ_ONLY, 0600);
}

void board_read(int file, void *data, uint32_t bytes)
{
    if (system_call(SYS_READ, file, (uint32_t)data, bytes, 0) != bytes)
        board_exit(2);
}

void board_write(int file, const void *data, uint32_t bytes)
{
    if (system_call(SYS_WRITE, file, (uint32_t)data, bytes, 0) != bytes)
        board_exit(2);
}

void board_exit(int status)
{
    for (;;)
        system_call(SYS_EXIT, status, 0, 0, 0);
}

/* The counter is in QEMU's plugin, which sees this call and records a reading. */
uint32_t board_ticks(void)
{
    system_call(SYS_CLOSE, COUNT_DESCRIPTOR, 0, 0, 0);
    return 0;
}

uint8_t *board_memory(uint32_t bytes)
{
    const uint32_t start = (system_call(SYS_BRK, 0, 0, 0, 0) + 127) & -128;
    if (system_call(SYS_BRK, start + bytes, 0, 0, 0) < start + bytes)
        board_exit(2);
    return (uint8_t *)start;
}

void _start(void)
{
    harness_main();
}
