/* A stand-in for the header of Arm's ethosu core driver, version 1: the functions that an export and
 * its README use, with the same types. */
#include <stddef.h>
#include <stdint.h>

struct ethosu_driver { int is_done; };

int ethosu_init(struct ethosu_driver *, void *, const void *, size_t, uint32_t, uint32_t);
void ethosu_irq_handler(struct ethosu_driver *);
struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *);
int ethosu_invoke_v3(struct ethosu_driver *, const void *, int, uint64_t *, const size_t *, int, void *);
void ethosu_flush_dcache(const uint64_t *, const size_t *, int);
void ethosu_invalidate_dcache(const uint64_t *, const size_t *, int);
