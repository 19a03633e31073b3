/* Runs a model once on a simulated board. All numbers in its files are 32-bit words.
 *
 * "job" holds the arena's size and a count of patches, then each patch: offset, size and bytes.
 * "marks" gets the tick count at each call of harness_mark.
 * "result" gets the status, ticks and stack bytes of the run, then the arena between its guards.
 * "fault" gets the cause and the address of the instruction, if the CPU faults.
 */
#include <string.h>

#include "board.h"

#define PAINT 0xC5A7E19Bu

void MODEL_INIT(void *arena);
int MODEL_RUN(void *arena);

static int marks;

__attribute__((noinline)) void harness_mark(void)
{
    uint32_t ticks = board_ticks();
    board_write(marks, &ticks, sizeof ticks);
}

static inline __attribute__((always_inline)) volatile uint32_t *stack_pointer(void)
{
    volatile uint32_t *pointer;
#if defined(__riscv)
    __asm__ volatile("mv %0, sp" : "=r"(pointer));
#elif defined(__hexagon__)
    __asm__ volatile("%0 = r29" : "=r"(pointer));
#elif defined(__x86_64__)
    __asm__ volatile("mov %%rsp, %0" : "=r"(pointer));
#else
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
#endif
    return pointer;
}

static __attribute__((noinline)) void measure(uint8_t *arena, uint32_t report[3])
{
    volatile uint32_t *top = stack_pointer();
    volatile uint32_t *word = top - PAINTED_BYTES / 4;
    for (volatile uint32_t *next = word; next < top; next++)
        *next = PAINT;
#ifdef MARKED
    harness_mark();
    harness_mark();
#endif
    uint32_t start = board_ticks();
    report[0] = (uint32_t)MODEL_RUN(arena);
    report[1] = board_ticks() - start;
    while (word < top && *word == PAINT)
        word++;
    report[2] = (uint32_t)(top - word) * 4;
}

void harness_main(void)
{
    uint32_t header[2], patch[2], report[3];
    int job = board_open("job", 0);
    board_read(job, header, sizeof header);
    uint32_t guarded_bytes = header[0] + 2 * GUARD_BYTES;
    uint8_t *guarded = memset(board_memory(guarded_bytes), POISON, guarded_bytes);
    uint8_t *arena = guarded + GUARD_BYTES;
    MODEL_INIT(arena);
    for (uint32_t index = 0; index < header[1]; index++) {
        board_read(job, patch, sizeof patch);
        board_read(job, arena + patch[0], patch[1]);
    }
    marks = board_open("marks", 1);
    measure(arena, report);
    int result = board_open("result", 1);
    board_write(result, report, sizeof report);
    board_write(result, guarded, guarded_bytes);
    board_exit(0);
}

void harness_fault(uint32_t cause, uint32_t address)
{
    uint32_t fault[2] = {cause, address};
    board_write(board_open("fault", 1), fault, sizeof fault);
    board_exit(1);
}
