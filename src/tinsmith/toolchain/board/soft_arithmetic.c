/* The compiler's helpers that Debian's libgcc for Xtensa leaves to the ESP8266's ROM.
 * Floating point rounds to nearest even, and keeps subnormals. */
#include <stdbool.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

uint64_t __umulsidi3(uint32_t a, uint32_t b)
{
    uint32_t a0 = a & 0xFFFF, a1 = a >> 16, b0 = b & 0xFFFF, b1 = b >> 16;
    uint64_t middle = (uint64_t)(a0 * b1) + a1 * b0;
    return ((uint64_t)(a1 * b1) << 32) + (middle << 16) + a0 * b0;
}

uint64_t __muldi3(uint64_t a, uint64_t b)
{
    uint32_t crossed = (uint32_t)a * (uint32_t)(b >> 32) + (uint32_t)(a >> 32) * (uint32_t)b;
    return __umulsidi3((uint32_t)a, (uint32_t)b) + ((uint64_t)crossed << 32);
}

uint64_t __udivmoddi4(uint64_t a, uint64_t b, uint64_t *remainder);

uint32_t __udivsi3(uint32_t a, uint32_t b)
{
    uint32_t quotient = 0;
    for (int bit = 31; bit >= 0; bit--) {
        if (a >> bit >= b) {
            a -= b << bit;
            quotient |= 1u << bit;
        }
    }
    return quotient;
}

uint64_t __udivdi3(uint64_t a, uint64_t b)
{
    uint64_t remainder;
    return __udivmoddi4(a, b, &remainder);
}

uint32_t __umodsi3(uint32_t a, uint32_t b) { return a - __udivsi3(a, b) * b; }
uint64_t __umoddi3(uint64_t a, uint64_t b) { return a - __udivdi3(a, b) * b; }

INLINE uint64_t magnitude(int64_t x) { return x < 0 ? -(uint64_t)x : (uint64_t)x; }
INLINE int64_t with_sign(bool negative, uint64_t x) { return (int64_t)(negative ? -x : x); }

int32_t __divsi3(int32_t a, int32_t b)
{
    return (int32_t)with_sign((a ^ b) < 0, __udivsi3(magnitude(a), magnitude(b)));
}

int64_t __divdi3(int64_t a, int64_t b)
{
    return with_sign((a ^ b) < 0, __udivdi3(magnitude(a), magnitude(b)));
}

/* A number of either width: digits * 2^exponent, with bit 62 leading unless it is zero. The
 * lowest bit also stands for any bits that were lost below it. */
typedef struct {
    enum { FINITE, INFINITE, INVALID } kind;
    bool negative;
    int exponent;
    uint64_t digits;
} Real;

INLINE uint64_t shift_down(uint64_t digits, int count)
{
    if (count > 63)
        return digits != 0;
    return digits >> count | ((digits & ((1ull << count) - 1)) != 0);
}

INLINE Real finite_real(bool negative, int exponent, uint64_t digits)
{
    if (digits == 0)
        return (Real){FINITE, negative, -10000, 0};
    int spare = __builtin_clzll(digits) - 1;
    digits = spare < 0 ? shift_down(digits, 1) : digits << spare;
    return (Real){FINITE, negative, exponent - spare, digits};
}

INLINE Real unpack(uint64_t bits, int exponent_bits, int fraction_bits)
{
    int top = (1 << exponent_bits) - 1, field = (int)(bits >> fraction_bits) & top;
    bool negative = bits >> (exponent_bits + fraction_bits);
    uint64_t one = 1ull << fraction_bits, fraction = bits & (one - 1);
    if (field == top)
        return (Real){fraction ? INVALID : INFINITE, negative, 0, 1};
    int exponent = (field ? field : 1) - top / 2 - fraction_bits;
    return finite_real(negative, exponent, field ? fraction | one : fraction);
}

INLINE uint64_t pack(Real x, int exponent_bits, int fraction_bits)
{
    int top = (1 << exponent_bits) - 1, field = x.exponent + 62 + top / 2;
    uint64_t sign = (uint64_t)x.negative << (exponent_bits + fraction_bits);
    if (x.kind != FINITE || field >= top)
        return sign | (uint64_t)(2 * top + (x.kind == INVALID)) << (fraction_bits - 1);
    uint64_t digits = shift_down(x.digits, 60 - fraction_bits + (field < 1 ? 1 - field : 0));
    digits = (digits + 1 + (digits >> 2 & 1)) >> 2;
    /* The leading digit adds one to the field, and so does a carry from rounding. */
    return sign | (((uint64_t)(field < 1 ? 0 : field - 1) << fraction_bits) + digits);
}

INLINE Real add(Real a, Real b)
{
    if (a.kind != FINITE || b.kind != FINITE) {
        if (a.kind == b.kind && a.negative != b.negative)
            a.kind = INVALID;
        return a.kind >= b.kind ? a : b;
    }
    bool ordered = a.exponent != b.exponent ? a.exponent > b.exponent : a.digits >= b.digits;
    Real large = ordered ? a : b, small = ordered ? b : a;
    uint64_t part = shift_down(small.digits, large.exponent - small.exponent);
    uint64_t sum = a.negative == b.negative ? large.digits + part : large.digits - part;
    return finite_real(sum ? large.negative : a.negative && b.negative, large.exponent, sum);
}

INLINE Real multiply(Real a, Real b)
{
    bool negative = a.negative != b.negative;
    if (a.kind != FINITE || b.kind != FINITE) {
        bool invalid = a.kind == INVALID || b.kind == INVALID || !a.digits || !b.digits;
        return (Real){invalid ? INVALID : INFINITE, negative, 0, 1};
    }
    uint32_t a0 = a.digits, a1 = a.digits >> 32, b0 = b.digits, b1 = b.digits >> 32;
    uint64_t low = __umulsidi3(a0, b0);
    uint64_t middle = __umulsidi3(a0, b1) + __umulsidi3(a1, b0) + (low >> 32);
    uint64_t high = __umulsidi3(a1, b1) + (middle >> 32);
    return finite_real(negative, a.exponent + b.exponent + 64, high | ((uint32_t)(middle | low) != 0));
}

INLINE Real divide(Real a, Real b)
{
    bool negative = a.negative != b.negative;
    if (a.kind == INVALID || b.kind == INVALID || (a.kind && b.kind) || !(a.digits | b.digits))
        return (Real){INVALID, negative, 0, 1};
    if (a.kind == INFINITE || !b.digits)
        return (Real){INFINITE, negative, 0, 1};
    uint64_t quotient = 0, rest = b.kind == INFINITE ? 0 : a.digits;
    for (int step = 0; step < 63; step++, rest <<= 1) {
        quotient = quotient << 1 | (rest >= b.digits);
        rest -= quotient & 1 ? b.digits : 0;
    }
    return finite_real(negative, a.exponent - b.exponent - 62, quotient | (rest != 0));
}

INLINE Real negate(Real x) { return (Real){x.kind, !x.negative, x.exponent, x.digits}; }
INLINE Real whole(int64_t x) { return finite_real(x < 0, 0, magnitude(x)); }

INLINE uint32_t truncated(Real x)
{
    bool fits = x.kind == FINITE && x.exponent > -63 && x.exponent < -30;
    return fits ? (uint32_t)with_sign(x.negative, x.digits >> -x.exponent) : 0;
}

/* Floats travel in integer registers on this core, so the helpers are written on their bits. */
INLINE Real from32(uint32_t bits) { return unpack(bits, 8, 23); }
INLINE Real from64(uint64_t bits) { return unpack(bits, 11, 52); }
INLINE uint32_t to32(Real x) { return (uint32_t)pack(x, 8, 23); }
INLINE uint64_t to64(Real x) { return pack(x, 11, 52); }

uint32_t __addsf3(uint32_t a, uint32_t b) { return to32(add(from32(a), from32(b))); }
uint32_t __subsf3(uint32_t a, uint32_t b) { return to32(add(from32(a), negate(from32(b)))); }
uint32_t __mulsf3(uint32_t a, uint32_t b) { return to32(multiply(from32(a), from32(b))); }
uint64_t __adddf3(uint64_t a, uint64_t b) { return to64(add(from64(a), from64(b))); }
uint64_t __subdf3(uint64_t a, uint64_t b) { return to64(add(from64(a), negate(from64(b)))); }
uint64_t __muldf3(uint64_t a, uint64_t b) { return to64(multiply(from64(a), from64(b))); }
uint64_t __divdf3(uint64_t a, uint64_t b) { return to64(divide(from64(a), from64(b))); }
uint64_t __extendsfdf2(uint32_t x) { return to64(from32(x)); }
uint32_t __truncdfsf2(uint64_t x) { return to32(from64(x)); }
uint32_t __floatsisf(int32_t x) { return to32(whole(x)); }
uint32_t __floatunsisf(uint32_t x) { return to32(whole(x)); }
uint64_t __floatsidf(int32_t x) { return to64(whole(x)); }
uint64_t __floatunsidf(uint32_t x) { return to64(whole(x)); }
uint32_t __fixunssfsi(uint32_t x) { return truncated(from32(x)); }
uint32_t __fixunsdfsi(uint64_t x) { return truncated(from64(x)); }
int32_t __fixdfsi(uint64_t x) { return (int32_t)truncated(from64(x)); }
