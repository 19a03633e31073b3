/* The functions of math.c, written once for the type `real`, whose bits are a `word`. */
#define R(constant) ((real)(constant))
#define ONE ((word)1 << FRACTION_BITS)
#define SIGN (~(~(word)0 >> 1))
#define BITS(x) ((union { real value; word bits; }){.value = (x)}.bits)
#define VALUE(x) ((union { real value; word bits; }){.bits = (x)}.value)
#define POWER_OF_TWO(n) VALUE((word)((n) + BIAS) << FRACTION_BITS)
#define TERMS (FRACTION_BITS / 4 + 3)

/* Dividing is slow, so the series multiply by these. */
static const real F(reciprocals)[] = {
#define FOUR(n) R(1.0 / (n)), R(1.0 / (n + 1)), R(1.0 / (n + 2)), R(1.0 / (n + 3))
    0, FOUR(1), FOUR(5), FOUR(9), FOUR(13), FOUR(17), FOUR(21), FOUR(25), FOUR(29)};

real F(fabs)(real x) { return VALUE(BITS(x) & ~SIGN); }
real F(copysign)(real x, real sign) { return VALUE((BITS(x) & ~SIGN) | (BITS(sign) & SIGN)); }
real F(fmax)(real a, real b) { return a > b || isnan(b) ? a : b; }
real F(fmin)(real a, real b) { return a < b || isnan(b) ? a : b; }

real F(rint)(real x)
{
    const real size = F(fabs)(x);
    return size < R(ONE) ? F(copysign)(size + R(ONE) - R(ONE), x) : x;
}

real F(floor)(real x) { return F(rint)(x) > x ? F(rint)(x) - 1 : F(rint)(x); }
real F(ceil)(real x) { return -F(floor)(-x); }
real F(trunc)(real x) { return F(copysign)(F(floor)(F(fabs)(x)), x); }

real F(ldexp)(real x, int n)
{
    for (; n > BIAS; n -= BIAS)
        x *= POWER_OF_TWO(BIAS);
    for (; n <= -BIAS; n += BIAS / 2)
        x *= POWER_OF_TWO(-(BIAS / 2));
    return x * POWER_OF_TWO(n);
}

/* Returns the floor of the binary logarithm of a positive, finite number. */
static int F(exponent)(real x)
{
    const int is_tiny = BITS(x) < ONE;
    return (int)(BITS(is_tiny ? x * R(ONE) : x) >> FRACTION_BITS) - BIAS - is_tiny * FRACTION_BITS;
}

real F(fmod)(real x, real y)
{
    real rest = F(fabs)(x);
    y = F(fabs)(y);
    if (!isfinite(x) || !(y > 0))
        return NAN;
    while (rest >= y) {
        const real part = F(ldexp)(y, F(exponent)(rest) - F(exponent)(y));
        rest -= part > rest ? part * R(0.5) : part;
    }
    return F(copysign)(rest, x);
}

real F(sqrt)(real x)
{
    if (!(x > 0) || isinf(x))
        return x < 0 ? R(NAN) : x;
    const int n = F(exponent)(x);
    word root = 0, rest = ((BITS(F(ldexp)(x, -n)) & (ONE - 1)) | ONE) << (1 + (n & 1));
    for (word bit = 2 * ONE; bit; bit >>= 1, rest <<= 1) {
        if (rest >= 2 * root + bit) {
            rest -= 2 * root + bit;
            root += bit;
        }
    }
    return VALUE(((word)((n >> 1) + BIAS - 1) << FRACTION_BITS) + ((root + 1) >> 1));
}

/* Returns exp(x) - 1 for |x| up to 0.35. */
static real F(small_expm1)(real x)
{
    real sum = 0;
    for (int n = TERMS; n; n--)
        sum = (1 + sum) * x * F(reciprocals)[n];
    return sum;
}

real F(exp)(real x)
{
    if (!(F(fabs)(x) < 2 * BIAS))
        return x < 0 ? 0 : x * R(INFINITY);
    const real n = F(rint)(x * R(1 / LN2));
    const real rest = x - n * R(LN2_SHORT) + n * R(LN2_EXCESS);
    return F(ldexp)(1 + F(small_expm1)(rest), (int)n);
}

real F(exp2)(real x) { return F(pow)(2, x); }
real F(expm1)(real x) { return F(fabs)(x) < R(0.35) ? F(small_expm1)(x) : F(exp)(x) - 1; }

/* Returns atanh(x) / x - 1 if `square` is x * x, and atan's if it is -x * x, for |x| up to 0.2. */
static real F(odd_series)(real square)
{
    real sum = 0;
    for (int n = 2 * TERMS - 3; n > 1; n -= 2)
        sum = (sum + F(reciprocals)[n]) * square;
    return sum;
}

static int F(nearest_exponent)(real x)
{
    const int n = F(exponent)(x);
    return n + (F(ldexp)(x, -n) > R(1.4142));
}

/* Returns the logarithm to the base whose logarithms of 2 and of e are given. */
static real F(logarithm)(real x, real of_two, real of_e)
{
    if (!(x > 0) || isinf(x))
        return x < 0 ? R(NAN) : x == 0 ? R(-INFINITY) : x;
    const int n = F(nearest_exponent)(x);
    const real near_one = F(ldexp)(x, -n), ratio = (near_one - 1) / (near_one + 1);
    return n * of_two + 2 * ratio * (1 + F(odd_series)(ratio * ratio)) * of_e;
}

real F(log)(real x) { return F(logarithm)(x, R(LN2), 1); }
real F(log2)(real x) { return F(logarithm)(x, 1, R(1 / LN2)); }
real F(log10)(real x) { return F(logarithm)(x, R(0.30102999566398119521), R(0.43429448190325182765)); }

real F(log1p)(real x)
{
    const real rounded = 1 + x;
    return rounded == 1 || x == R(INFINITY) ? x : F(log)(rounded) * (x / (rounded - 1));
}

/* Returns the sine of x plus some quarter turns. */
static real F(turned_sine)(real x, int quarters)
{
    if (!isfinite(x))
        return NAN;
    const real rest = F(fabs)(x) < R(PI / 4) ? x : R(less_quarter_turns(x, &quarters));
    real sum = 1;
    for (int n = (TERMS + 3) / 2 * 2 + !(quarters & 1); n > 1; n -= 2)
        sum = 1 - sum * rest * rest * F(reciprocals)[n] * F(reciprocals)[n - 1];
    return (quarters & 2 ? -sum : sum) * (quarters & 1 ? 1 : rest);
}

real F(sin)(real x) { return F(turned_sine)(x, 0); }
real F(cos)(real x) { return F(turned_sine)(x, 1); }
real F(tan)(real x) { return F(sin)(x) / F(cos)(x); }

real F(atan)(real x)
{
    real tangent = F(fabs)(x) > 1 ? 1 / x : x, factor = 1;
    for (; F(fabs)(tangent) > R(0.2); factor *= 2) /* This halves the angle. */
        tangent /= 1 + F(sqrt)(1 + tangent * tangent);
    const real angle = factor * tangent * (1 + F(odd_series)(-tangent * tangent));
    return F(fabs)(x) > 1 ? F(copysign)(R(PI / 2), x) - angle : angle;
}

real F(atan2)(real y, real x)
{
    const real slope = isinf(x) && isinf(y) ? 1 : x == 0 && y == 0 ? 0 : F(fabs)(y / x);
    return F(copysign)(BITS(x) & SIGN ? R(PI) - F(atan)(slope) : F(atan)(slope), y);
}

real F(asin)(real x) { return F(atan2)(x, F(sqrt)((1 - x) * (1 + x))); }
real F(acos)(real x) { return F(atan2)(F(sqrt)((1 - x) * (1 + x)), x); }

real F(cosh)(real x)
{
    const real root = F(exp)(F(fabs)(x) * R(0.5)); /* Its square may overflow too early. */
    return R(0.5) * root * root + R(0.5) / (root * root);
}

real F(tanh)(real x)
{
    const real less_one = F(expm1)(-2 * F(fabs)(x));
    return F(copysign)(less_one / (less_one + 2), x);
}

real F(sinh)(real x) { return F(tanh)(x) * F(cosh)(x); }

real F(asinh)(real x)
{
    const real size = F(fabs)(x);
    if (size > R(ONE) * 16)
        return F(copysign)(F(log)(size) + R(LN2), x);
    return F(copysign)(F(log1p)(size + x * x / (1 + F(sqrt)(1 + x * x))), x);
}

real F(acosh)(real x)
{
    return x > R(ONE) * 16 ? F(asinh)(x) : F(log1p)(x - 1 + F(sqrt)(x - 1) * F(sqrt)(x + 1));
}

real F(atanh)(real x)
{
    return F(copysign)(R(0.5) * F(log1p)(2 * F(fabs)(x) / (1 - F(fabs)(x))), x);
}

/* Near zero this is a series whose terms have one sign, and beyond it a continued fraction. */
real F(erf)(real x)
{
    const real size = F(fabs)(x), bell = F(exp)(-x * x) * R(0.56418958354775628695);
    if (!(size < R(1.75))) {
        real fraction = size;
        for (int n = FRACTION_BITS * FRACTION_BITS / 36; n; n--)
            fraction = size + n * R(0.5) / fraction;
        return F(copysign)(1 - bell / fraction, x);
    }
    real sum = 1;
    for (int n = 4 * TERMS - 1; n > 1; n -= 2)
        sum = 1 + sum * 2 * x * x * (n < 32 ? F(reciprocals)[n] : 1 / R(n));
    return 2 * bell * sum * x;
}

#undef real
#undef word
#undef F
#undef FRACTION_BITS
#undef BIAS
