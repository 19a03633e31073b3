/* A small libm for a simulator with none. No export holds it: a device links its own.
 *
 * Rounding, sqrt and fmod are exact, and the rest are good to a few units in the last place.
 * Build with -ffreestanding. */
#include <math.h>
#include <stdint.h>

#define PI 3.14159265358979323846
#define LN2 0.69314718055994530942

/* LN2 is the first less the second. Whole multiples of the first are exact. */
#define LN2_SHORT 0.693359375
#define LN2_EXCESS 2.1219444005469058277e-4

typedef union { double value; uint64_t bits; } Double;

static const uint32_t bits_of_two_over_pi[] = {
    0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB, 0xDEBBC561,
    0xB7246E3A, 0x424DD2E0, 0x06492EEA, 0x09D1921C, 0xFE1DEB1C, 0xB129A73E, 0xE88235F5, 0x2EBB4484,
    0xE99C7026, 0xB45F7E41, 0x3991D639, 0x835339F4, 0x9C845F8B, 0xBDF9283B, 0x1FF897FF, 0xDE05980F,
    0xEF2F118B, 0x5A0A6D1F, 0x6D367ECF, 0x27CB09B7, 0x4F463F66, 0x9E5FEA2D, 0x7527BAC7, 0xEBE5F17B,
    0x3D0739F7, 0x8A5292EA, 0x6BFB5FB1, 0x1F8D5D08,
};

/* Returns what is left of a finite angle after its nearest number of quarter turns, and counts them. */
static double less_quarter_turns(double x, int *quarters)
{
    if (fabs(x) < 0x1p16) { /* These parts of pi / 2 have exact products. */
        const double n = rint(x * (2 / PI));
        *quarters += (int)n;
        return x - n * 0x1.921fb4p0 - n * 0x1.4442dp-24 - n * 0x1.8469898cc5170p-48;
    }
    /* A long multiplication by 2 / pi, which keeps 2 bits before the point and 126 after it. */
    const uint64_t bits = (Double){x}.bits, digits = bits << 12 >> 12 | 1ull << 52;
    const int last = (int)(bits >> 52 & 0x7FF) - 1023 + 126;
    uint64_t factor_high = 0, factor_low = 0, high = 0, low = 0;
    for (int at = 0; at < last; at++) {
        factor_high = factor_high << 1 | factor_low >> 63;
        factor_low = factor_low << 1 | (bits_of_two_over_pi[at / 32] >> (31 - at % 32) & 1);
        if (at >= last - 53 && digits >> (at - (last - 53)) & 1) {
            low += factor_low;
            high += factor_high + (low < factor_low);
        }
    }
    const int sign = x < 0 ? -1 : 1;
    *quarters += sign * (int)((high + (1ull << 61)) >> 62);
    const double rest = (double)(int64_t)(high << 2) + (double)(int64_t)(low >> 1) * 0x1p-61;
    return sign * rest * 0x1p-64 * (PI / 2);
}

#define real float
#define word uint32_t
#define F(name) name##f
#define FRACTION_BITS 23
#define BIAS 127
#include "math_functions.h"

#define real double
#define word uint64_t
#define F(name) name
#define FRACTION_BITS 52
#define BIAS 1023
#include "math_functions.h"

float powf(float x, float y) { return (float)pow(x, y); }

/* Returns what rounding took from the product of two numbers. */
static double product_error(double a, double b)
{
    const double a_high = (Double){.bits = (Double){a}.bits >> 27 << 27}.value, a_low = a - a_high;
    const double b_high = (Double){.bits = (Double){b}.bits >> 27 << 27}.value, b_low = b - b_high;
    const volatile double rounded = a * b; /* It must not be fused with the difference. */
    return a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low;
}

/* Returns exp(y * log(x)). The exponential magnifies errors, so its argument has two parts. */
static double positive_power(double x, double y)
{
    if (!(fabs(y * log(x)) < 746))
        return exp(y * log(x));
    const int n = nearest_exponent(x);
    const double near_one = ldexp(x, -n), above = near_one - 1, below = near_one + 1;
    const volatile double ratio = above / below, back = ratio * below;
    const double missed = above - back - product_error(ratio, below) - ratio * (near_one - (below - 1));
    const double head = n * LN2_SHORT + 2 * ratio;
    const double tail = n * LN2_SHORT - head + 2 * ratio - n * LN2_EXCESS +
                        2 * (missed / below + ratio * odd_series(ratio * ratio));
    const volatile double logarithm = head + tail, power = y * logarithm;
    return exp(power) * (1 + (product_error(y, logarithm) + y * (head - logarithm + tail)));
}

double pow(double x, double y)
{
    if (y == 0 || x == 1 || (x == -1 && isinf(y)))
        return 1;
    const int is_whole = rint(y) == y, is_odd = is_whole && rint(y / 2) != y / 2;
    if (x < 0 && isfinite(x) && !is_whole)
        return NAN;
    if (!is_whole || fabs(y) > (rint(x) == x && fabs(x) < 256 ? 32 : 4))
        return copysign(positive_power(fabs(x), y), is_odd ? x : 1);
    double product = 1; /* This is quicker, and exact for whole numbers. */
    for (int rest = (int)fabs(y); rest; rest >>= 1, x *= x)
        product *= rest & 1 ? x : 1;
    return y < 0 ? 1 / product : product;
}
