/* With soft_arithmetic.c, all of the compiler's helpers for a 32-bit core that has no libgcc.
 * Floats must travel in integer registers. Build with -ffreestanding. */
#include "soft_arithmetic.c"

uint64_t __udivmoddi4(uint64_t a, uint64_t b, uint64_t *remainder)
{
    uint64_t quotient = 0, bit = 1;
    for (; b < a && b >> 63 == 0; bit <<= 1)
        b <<= 1;
    for (; bit; bit >>= 1, b >>= 1) {
        if (a >= b) {
            a -= b;
            quotient |= bit;
        }
    }
    *remainder = a;
    return quotient;
}

int64_t __moddi3(int64_t a, int64_t b) { return with_sign(a < 0, __umoddi3(magnitude(a), magnitude(b))); }

/* Softmax divides each element, so a quotient of normal numbers has a short way. */
uint32_t __divsf3(uint32_t a, uint32_t b)
{
    const uint32_t above = a >> 23 & 0xFF, below = b >> 23 & 0xFF, field = above - below + 126;
    if (above - 1 >= 254 || below - 1 >= 254 || field - 1 >= 253)
        return to32(divide(from32(a), from32(b)));
    const uint32_t divisor = (b & 0x7FFFFF) | 0x800000, dividend = (a & 0x7FFFFF) | 0x800000;
    const uint32_t is_small = dividend < divisor;
    uint32_t quotient = 1, rest = (dividend << is_small) - divisor;
    for (int step = 0; step < 3; step++) {
        quotient = quotient << 8 | (rest << 8) / divisor;
        rest = (rest << 8) % divisor;
    }
    /* No quotient lies halfway between two floats. */
    return ((a ^ b) & 0x80000000u) | (((field - is_small) << 23) + ((quotient + 1) >> 1));
}

INLINE uint64_t truncated_long(Real x)
{
    if (x.kind != FINITE || x.exponent > 1 || x.exponent < -62)
        return 0;
    return (uint64_t)with_sign(x.negative, x.exponent > 0 ? x.digits << 1 : x.digits >> -x.exponent);
}

uint64_t __fixsfdi(uint32_t x) { return truncated_long(from32(x)); }
uint64_t __fixdfdi(uint64_t x) { return truncated_long(from64(x)); }
uint64_t __fixunssfdi(uint32_t x) { return truncated_long(from32(x)); }
uint64_t __fixunsdfdi(uint64_t x) { return truncated_long(from64(x)); }
uint32_t __floatdisf(int64_t x) { return to32(whole(x)); }
uint64_t __floatdidf(int64_t x) { return to64(whole(x)); }
uint32_t __floatundisf(uint64_t x) { return to32(finite_real(false, 0, x)); }
uint64_t __floatundidf(uint64_t x) { return to64(finite_real(false, 0, x)); }

int __unorddf2(uint64_t a, uint64_t b) { return a << 1 > 0xFFEull << 52 || b << 1 > 0xFFEull << 52; }

/* Returns the sign of a - b, or `unordered` if either is NaN. */
static int compare(uint64_t a, uint64_t b, int unordered)
{
    const int64_t first = with_sign(a >> 63, a << 1 >> 1), second = with_sign(b >> 63, b << 1 >> 1);
    return __unorddf2(a, b) ? unordered : (first > second) - (first < second);
}

int __eqdf2(uint64_t a, uint64_t b) { return compare(a, b, 1); }
int __nedf2(uint64_t a, uint64_t b) { return compare(a, b, 1); }
int __ltdf2(uint64_t a, uint64_t b) { return compare(a, b, 1); }
int __ledf2(uint64_t a, uint64_t b) { return compare(a, b, 1); }
int __gtdf2(uint64_t a, uint64_t b) { return compare(a, b, -1); }
int __gedf2(uint64_t a, uint64_t b) { return compare(a, b, -1); }
