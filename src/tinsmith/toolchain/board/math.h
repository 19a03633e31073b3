/* The part of <math.h> that generated code uses, or that a compiler makes of it. */
#ifndef FREESTANDING_MATH_H
#define FREESTANDING_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)

#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
UNARY(fabs) UNARY(rint) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(sqrt) UNARY(erf)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(copysign) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(pow) BINARY(atan2)
#undef UNARY
#undef BINARY

float ldexpf(float, int);
double ldexp(double, int);

#endif
