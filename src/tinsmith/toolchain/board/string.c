/* Memory functions for a simulator with no C library. Like a library's, they move whole words where
 * the addresses allow. Build with -ffreestanding, or the loops become calls of themselves. */
#include <stdint.h>
#include <string.h>

typedef uint32_t __attribute__((may_alias)) Word;

void *memcpy(void *restrict to, const void *restrict from, size_t count)
{
    return memmove(to, from, count);
}

void *memmove(void *to, const void *from, size_t count)
{
    uint8_t *next = to;
    const uint8_t *source = from;
    if ((uintptr_t)to - (uintptr_t)from < count) {
        while (count--)
            next[count] = source[count];
        return to;
    }
    if (((uintptr_t)to | (uintptr_t)from) % 4 == 0)
        for (; count >= 4; count -= 4, next += 4, source += 4)
            *(Word *)next = *(const Word *)source;
    while (count--)
        *next++ = *source++;
    return to;
}

void *memset(void *to, int value, size_t count)
{
    uint8_t *next = to;
    if ((uintptr_t)to % 4 == 0)
        for (; count >= 4; count -= 4, next += 4)
            *(Word *)next = (uint8_t)value * 0x01010101u;
    while (count--)
        *next++ = (uint8_t)value;
    return to;
}

int memcmp(const void *first, const void *second, size_t count)
{
    for (const uint8_t *a = first, *b = second; count--; a++, b++)
        if (*a != *b)
            return *a - *b;
    return 0;
}
