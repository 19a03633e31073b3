/* Clang has its own names for the compiler's helpers on Hexagon. Build with -ffreestanding, or
 * some of these become calls of themselves. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define HELPER(type, name) \
    type __##name(type, type); \
    type __hexagon_##name(type a, type b) { return __##name(a, b); }
#define DIVISIONS(type, size) \
    HELPER(type, div##size) HELPER(type, mod##size) HELPER(u##type, udiv##size) HELPER(u##type, umod##size)
HELPER(uint32_t, divsf3)
HELPER(uint64_t, adddf3) HELPER(uint64_t, subdf3) HELPER(uint64_t, muldf3) HELPER(uint64_t, divdf3)
DIVISIONS(int32_t, si3) DIVISIONS(int64_t, di3)

int32_t __modsi3(int32_t a, int32_t b) { return a - __divsi3(a, b) * b; }

int bcmp(const void *a, const void *b, size_t count) { return memcmp(a, b, count); }

float __hexagon_sqrtf(float x) { return sqrtf(x); }
double __hexagon_sqrtdf2(double x) { return sqrt(x); }

void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t count)
{
    memcpy(to, from, count);
}
