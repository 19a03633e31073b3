/* Files over Arm's semihosting protocol, which RISC-V shares. The board defines the trap. */
#include <string.h>

#include "board.h"

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT_EXTENDED = 0x20 };
enum { MODE_READ = 1, MODE_WRITE = 5, APPLICATION_EXIT = 0x20026 };

static int trap(uint32_t operation, const uint32_t *arguments);

int board_open(const char *name, int for_writing)
{
    uint32_t mode = for_writing ? MODE_WRITE : MODE_READ;
    return trap(SYS_OPEN, (uint32_t[]){(uint32_t)name, mode, strlen(name)});
}

void board_read(int file, void *data, uint32_t bytes)
{
    trap(SYS_READ, (uint32_t[]){(uint32_t)file, (uint32_t)data, bytes});
}

void board_write(int file, const void *data, uint32_t bytes)
{
    trap(SYS_WRITE, (uint32_t[]){(uint32_t)file, (uint32_t)data, bytes});
}

void board_exit(int status)
{
    for (;;)
        trap(SYS_EXIT_EXTENDED, (uint32_t[]){APPLICATION_EXIT, (uint32_t)status});
}
