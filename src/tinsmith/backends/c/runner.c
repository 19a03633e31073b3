/* What Python needs beside a model that runs in its own process: encoding and measurement. */
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>

#ifdef _WIN32
#include <windows.h>

double seconds_now(void) {
    LARGE_INTEGER now, per_second;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&per_second);
    return (double)now.QuadPart / (double)per_second.QuadPart;
}
#else
#include <time.h>

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
#endif

/* clamp(round_half_even(x / scale) + zero_point), where NaN gives the lowest code. */
#define DEFINE_ENCODE(name, type, lowest, highest)                                             \
    void name(const float *restrict x, type *restrict codes, int count, float scale, int zero) { \
        const float low = (float)(lowest - zero), high = (float)(highest - zero);              \
        for (int i = 0; i < count; ++i) {                                                      \
            const float steps = x[i] / scale;                                                  \
            const float above = steps > low ? steps : low;                                     \
            const float biased = (above < high ? above : high) + 0x1.8p23f;                    \
            codes[i] = (type)((int)biased - 0xc00000 + zero);                                  \
        }                                                                                      \
    }

DEFINE_ENCODE(encode_int8, int8_t, INT8_MIN, INT8_MAX)
DEFINE_ENCODE(encode_int16, int16_t, INT16_MIN, INT16_MAX)

#define PAINTED_BYTES 65536
#define PAINT 0xa5

/* Called twice from one frame, so that its array covers the stack of the run in between. */
static __attribute__((noinline)) int paint_or_scan(int paint) {
    unsigned char stack[PAINTED_BYTES];
    unsigned char *bytes = stack;
    __asm__ volatile("" : "+r"(bytes) : : "memory");
    int clean = 0;
    if (paint)
        for (; clean < PAINTED_BYTES; ++clean) bytes[clean] = PAINT;
    else
        while (clean < PAINTED_BYTES && bytes[clean] == PAINT) ++clean;
    __asm__ volatile("" : : "r"(bytes) : "memory");
    return PAINTED_BYTES - clean;
}

int measure_stack(int (*run)(void *arena), void *arena) {
    paint_or_scan(1);
    run(arena);
    const volatile int used = paint_or_scan(0);
    return used;
}
