/* Start-up code for Arm's MPS2 board with a Cortex-M4. On your own board, use the vendor's. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)

extern char data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

int main(void);
void initialise_monitor_handles(void); /* Sends newlib's output to the debugger, or to QEMU. */

void _fini(void) {}

void reset(void)
{
    CPACR |= 0xFu << 20; /* The FPU. */
    memcpy(data_start, data_image, data_end - data_start);
    memset(bss_start, 0, bss_end - bss_start);
    initialise_monitor_handles();
    exit(main());
}

__attribute__((used, section(".vectors"))) static const void *const vectors[] = {
    stack_top, reset, abort, abort,
};
