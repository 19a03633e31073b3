/* What the harness needs from a simulated board. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

int board_open(const char *name, int for_writing);
void board_read(int file, void *data, uint32_t bytes);
void board_write(int file, const void *data, uint32_t bytes);
_Noreturn void board_exit(int status);

/* A counter that advances with every instruction, and wraps. */
uint32_t board_ticks(void);

/* Free memory, aligned to 64 bytes. */
uint8_t *board_memory(uint32_t bytes);

/* The board calls these: one at reset, the other when the CPU faults. */
_Noreturn void harness_main(void);
_Noreturn void harness_fault(uint32_t cause, uint32_t address);

#endif
