/* A small libm for a simulator with none. No export holds it: a device links its own.
 *
 * Rounding, sqrt and fmod are exact, and the rest are good to a few units in the last place, with
 * two exceptions. The sine and its relatives lose digits beyond 2^30, and the pow of doubles loses
 * as many bits as its result's exponent has. Build with -ffreestanding. */
#include <math.h>
#include <stdint.h>

#define PI 3.14159265358979323846
#define LN2 0.69314718055994530942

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

double pow(double x, double y)
{
    if (y == 0 || x == 1 || (x == -1 && isinf(y)))
        return 1;
    const int is_whole = rint(y) == y, is_odd = is_whole && rint(y / 2) != y / 2;
    if (x < 0 && isfinite(x) && !is_whole)
        return NAN;
    if (!is_whole || fabs(y) > 64)
        return copysign(exp(y * log(fabs(x))), is_odd ? x : 1);
    double product = 1; /* Small powers of whole numbers come out exactly. */
    for (int rest = (int)fabs(y); rest; rest >>= 1, x *= x)
        product *= rest & 1 ? x : 1;
    return y < 0 ? 1 / product : product;
}
