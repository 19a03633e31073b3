/* A Linux process under QEMU's user mode, with a C library. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "board.h"

int board_open(const char *name, int for_writing)
{
    return open(name, for_writing ? O_WRONLY | O_CREAT : O_RDONLY, 0600);
}

void board_read(int file, void *data, uint32_t bytes)
{
    if (read(file, data, bytes) != (ssize_t)bytes)
        board_exit(2);
}

void board_write(int file, const void *data, uint32_t bytes)
{
    if (write(file, data, bytes) != (ssize_t)bytes)
        board_exit(2);
}

void board_exit(int status)
{
    _exit(status);
}

/* The counter is in QEMU's plugin, which sees this call and records a reading. */
uint32_t board_ticks(void)
{
    close(COUNT_DESCRIPTOR);
    return 0;
}

uint8_t *board_memory(uint32_t bytes)
{
    return aligned_alloc(64, (bytes + 63) & ~63u);
}

int main(void)
{
    harness_main();
}
