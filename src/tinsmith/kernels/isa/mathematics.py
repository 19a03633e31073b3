"""Writes `exp`, `log`, `sin`, `erf` and their relatives for vectors, from a vector unit's rows."""

import math
from collections.abc import Sequence

from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function

# Minimax fits, lowest power first. Each is within 4 units in the last place of float32.
_EXP = (1.0, 0.9999997, 0.49999145, 0.1666764, 0.041898392, 0.008290229)
_ERF_ABOVE = (1.1283791, 0.1896673, 0.052668147, 0.0037383668, 0.00028506276, 2.0664709e-06)
_ERF_BELOW = (1.0, 0.50142103, 0.11381915, 0.014914319, 0.0011573813, 3.8270024e-05)
_TANH_ABOVE = (1.0, 0.13381028, 0.003495591, 2.0609126e-05, 1.3354717e-08)
_TANH_BELOW = (1.0, 0.46714345, 0.025876993, 0.00032856394, 7.776582e-07)

# Taylor series, long enough for their ranges.
_EXPM1 = tuple(1 / math.factorial(n) for n in range(2, 10))
_ATANH = tuple(2 / n for n in range(3, 11, 2))
_SINE = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(3, 15, 2))


def _polynomial(name: str, coefficients: Sequence[float]) -> Helper:
    highest, *others = (
        f"v_splat({Element.FLOAT32.literal(value)})" for value in reversed(coefficients)
    )
    steps = "".join(f"sum = v_fma(sum, x, {coefficient});\n" for coefficient in others)
    return function(f"vf {name}(vf x)", f"vf sum = {highest};\n{steps}return sum;")


def _sigmoidal(
    name: str, above: Sequence[float], below: Sequence[float], limit: float
) -> list[Helper]:
    """Returns an odd function as a ratio of polynomials. It is exactly 1 from `limit` on."""
    body = f"""
        const vf square = v_mul(x, x);
        const vf ratio = v_div(v_mul(x, v_{name}_above(square)), v_{name}_below(square));
        const vf one = (vf)(((vi)x & INT32_MIN) | (vi)v_splat(1.0f));
        return v_select(v_less(v_splat({limit * limit:.4}f), square), one, ratio);
        """
    polynomials = [_polynomial(f"v_{name}_above", above), _polynomial(f"v_{name}_below", below)]
    return [*polynomials, function(f"vf v_{name}(vf x)", body)]


def _periodic(name: str, phase: float) -> list[Helper]:
    """Returns the sine of the distance from the nearest zero. The C library takes large angles."""
    body = f"""
        if (v_fold_add(v_to_float(v_abs(x) > 1e5f)) != 0) return v_large_{name}(x);
        const vf biased = v_fma(x, v_splat(0.318309886f), v_splat({phase}f)) + 0x1.8p23f;
        const vf turns = biased - 0x1.8p23f - {phase}f;
        vf rest = v_fma_exact(turns, v_splat(-3.14159274f), x);
        rest = v_fma(turns, v_splat(3.43024902e-15f), v_fma(turns, v_splat(8.74227766e-8f), rest));
        const vf square = rest * rest;
        return (vf)((vu)v_fma(rest * square, v_sine_series(square), rest) ^ (vu)biased << 31);
        """
    each = f"for (size_t i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = {name}f(x[i]);\nreturn x;"
    return [
        function(f"vf v_large_{name}(vf x)", each, inline=False),
        function(f"vf v_{name}(vf x)", body),
    ]


def _power() -> Helper:
    """Returns `pow`. It works in double, since a result that float32 can hold must be exact."""

    def series(x: str, coefficients: Sequence[float]) -> str:
        first, *others = coefficients
        return f"{first!r} + {x} * ({series(x, others)})" if others else repr(first)

    log2 = series("square", [2 / n / math.log(2) for n in range(1, 13, 2)])
    exp2 = series("rest", [math.log(2) ** n / math.factorial(n) for n in range(9)])
    body = f"""
        typedef double wide __attribute__((vector_size(2 * sizeof(vf))));
        typedef uint64_t wide_bits __attribute__((vector_size(2 * sizeof(vf))));
        const vf size = v_abs(x);
        if (!(v_fold_add(size + v_abs(y)) < INFINITY)) return v_library_pow(x, y);
        const vi is_subnormal = size < 0x1p-126f;
        const vu bits = (vu)v_select(is_subnormal, size * 0x1p24f, size) - 0x3f3504f3;
        const wide twos = __builtin_convertvector(((vi)bits >> 23) - (is_subnormal & 24), wide);
        const wide m = __builtin_convertvector((vf)((bits & 0x7fffff) + 0x3f3504f3), wide);
        const wide ratio = (m - 1.0) / (m + 1.0), square = ratio * ratio;
        const wide logarithm = twos + ratio * ({log2});
        const vf most = 300.0f / v_abs(__builtin_convertvector(logarithm, vf));
        const wide t = logarithm * __builtin_convertvector(v_min(most, v_max(-most, y)), wide);
        const wide biased = t + (0x1.8p52 + 1023), rest = t - (biased - (0x1.8p52 + 1023));
        const wide power = ({exp2}) * (wide)((wide_bits)biased << 52);
        const vf of_zero = v_select(y < 0.0f, v_splat(INFINITY), v_to_float((y == 0.0f) & 1));
        const vf result = v_select(x == 0.0f, of_zero, __builtin_convertvector(power, vf));
        const vi is_whole = v_trunc(y) == y, is_odd = is_whole & (v_trunc(y * 0.5f) * 2.0f != y);
        return (vf)((vi)result | ((vi)x & is_odd & INT32_MIN) | ((x < 0.0f) & ~is_whole));
        """
    return function("vf v_pow(vf x, vf y)", body, inline=False)


MATHEMATICS = (
    function("vf v_fma_exact(vf a, vf b, vf c)", "v_fma(a, b, c)"),
    # Where speed matters, operators on floats have names, so that a table can replace slow ones.
    *(
        Helper(f"v_{name}", f"#define v_{name}(a, b) ((a) {symbol} (b))")
        for name, symbol in {"add": "+", "sub": "-", "mul": "*", "div": "/", "less": "<"}.items()
    ),
    function("vi vi_select(vi mask, vi a, vi b)", "(mask & a) | (~mask & b)"),
    function("vf v_select(vi mask, vf a, vf b)", "(vf)vi_select(mask, (vi)a, (vi)b)"),
    function("vf v_to_float(vi x)", "__builtin_convertvector(x, vf)"),
    function("vf v_abs(vf x)", "(vf)((vi)x & INT32_MAX)"),
    function(
        "vf v_clamp(vf x, float low, float high)", "v_min(v_splat(high), v_max(v_splat(low), x))"
    ),
    function(
        "vi vi_clamp(vi x, int32_t low, int32_t high)",
        "vi_min(vi_splat(high), vi_max(vi_splat(low), x))",
    ),
    function(
        "vf v_round_to_bfloat16(vf x)",
        """
        const vi bits = (vi)x, nearest = (vi)((vu)bits + 0x7fff + ((vu)bits >> 16 & 1));
        const vi kept = (((bits & 0x7f800000) != 0) & 0x7fff0000) | INT32_MIN;
        return (vf)(vi_select((bits & INT32_MAX) > 0x7f800000, bits | 0x400000, nearest) & kept);
        """,
    ),
    # Each lane of `a` and `b` holds two bfloat16. The upper pair is added first, as x86 does.
    function(
        "vf v_dot_bfloat16_widening(vf sum, vf a, vf b)",
        """
        sum = v_fma((vf)((vu)a & 0xffff0000u), (vf)((vu)b & 0xffff0000u), sum);
        return v_fma((vf)((vu)a << 16), (vf)((vu)b << 16), sum);
        """,
    ),
    function("vi v_bfloat16_bits(vf x)", "(vi)v_round_to_bfloat16(x) >> 16"),
    function(
        "void v_store_bfloat16(uint16_t *p, vf x)",
        "v_store_int16((int16_t *)p, v_bfloat16_bits(x))",
    ),
    _polynomial("v_exp_near_zero", _EXP),
    # Adding 1.5 * 2^23 rounds to a whole number, which the low bits then hold.
    function(
        "vf v_exp(vf x)",
        """
        x = v_clamp(x, -104.0f, 89.0f);
        const vf biased = v_fma(x, v_splat(1.44269504f), v_splat(0x1.8p23f));
        const vu twos = (vu)biased - 0x4b400000u, half = (vu)((vi)twos >> 1);
        const vf first = (vf)((half + 127) << 23), second = (vf)((twos - half + 127) << 23);
        const vf whole = biased - 0x1.8p23f, rest = v_fma(whole, v_splat(-0.693359375f), x);
        return v_exp_near_zero(v_fma(whole, v_splat(2.12194440e-4f), rest)) * first * second;
        """,
    ),
    # For x <= 0. It gives zero in place of a subnormal, which would slow what follows.
    function(
        "vf v_exp_negative(vf x)",
        """
        const vf biased = v_fma(x, v_splat(1.44269504f), v_splat(0x1.8p23f + 127));
        const vf rest = v_fma(v_sub(biased, v_splat(0x1.8p23f + 127)), v_splat(-0.693147182f), x);
        const vf power = v_mul(v_exp_near_zero(rest), (vf)((vu)biased << 23));
        return (vf)((vi)power & ~v_less(x, v_splat(-86.0f)));
        """,
    ),
    # For x <= 0, where a logarithm may follow. It works 2^64 too large, and so keeps subnormals.
    function(
        "vf v_exp_subnormal(vf x, float least)",
        """
        const vf biased = v_fma(x, v_splat(1.44269504f), v_splat(0x1.8p23f + 191));
        const vf rest = v_fma(v_sub(biased, v_splat(0x1.8p23f + 191)), v_splat(-0.693147182f), x);
        const vf power = v_mul(v_exp_near_zero(rest), (vf)((vu)biased << 23));
        return (vf)((vi)power & ~v_less(x, v_splat(least))) * 0x1p-64f;
        """,
    ),
    function(
        "vf v_logistic(vf x, vf power)",
        """
        const vf one = v_splat(1.0f);
        return v_div(v_select(v_less(x, v_splat(0.0f)), power, one), v_add(one, power));
        """,
    ),
    # The usual form, 1 / (1 + exp(-x)), is zero from where its exponential overflows.
    function("vf v_sigmoid(vf x)", "v_logistic(x, v_exp_subnormal(-v_abs(x), -88.72283f))"),
    # This is x times the sigmoid of `gate`. At the lower bound, the power of two is infinite.
    function(
        "vf v_gated(vf x, vf gate)",
        """
        const vf t = v_clamp(gate, -88.8f, 20.0f);
        const vf biased = v_fma(t, v_splat(-1.44269504f), v_splat(0x1.8p23f + 127));
        const vf rest = v_fma(v_sub(biased, v_splat(0x1.8p23f + 127)), v_splat(-0.693147182f), -t);
        return v_div(x, v_fma(v_exp_near_zero(rest), (vf)((vu)biased << 23), v_splat(1.0f)));
        """,
    ),
    _polynomial("v_expm1_series", _EXPM1),
    function(
        "vf v_expm1(vf x)",
        "v_select(v_abs(x) < 0.5f, v_fma(x * x, v_expm1_series(x), x), v_exp(x) - 1.0f)",
    ),
    _polynomial("v_atanh_series", _ATANH),
    # x is a power of two times m, within a factor of root 2 of 1. log m = 2 atanh((m-1) / (m+1)).
    function(
        "vf v_log(vf x)",
        """
        const vi is_subnormal = x < 0x1p-126f;
        const vu bits = (vu)v_select(is_subnormal, x * 0x1p24f, x) - 0x3f3504f3;
        const vf twos = v_to_float(((vi)bits >> 23) - (is_subnormal & 24));
        const vf m = (vf)((bits & 0x7fffff) + 0x3f3504f3), ratio = (m - 1.0f) / (m + 1.0f);
        const vf square = ratio * ratio;
        const vf near = ratio * v_fma(square, v_atanh_series(square), v_splat(2.0f));
        const vf special = v_select(x == 0.0f, v_splat(-INFINITY), (vf)((vi)x | (x < 0.0f)));
        const vf rest = v_fma(twos, v_splat(-1.9046542e-9f), near);
        const vf sum = v_fma(twos, v_splat(0.693147182f), rest);
        return v_select((x > 0.0f) & (x < INFINITY), sum, special);
        """,
    ),
    function(
        "vf v_log1p(vf x)",
        """
        const vf sum = x + 1.0f, lost = (x - (sum - 1.0f)) / sum;
        return v_log(sum) + (vf)((vi)lost & (lost == lost));
        """,
    ),
    function(
        "vf v_library_pow(vf x, vf y)",
        "for (size_t i = 0; i < sizeof x / sizeof x[0]; ++i) x[i] = powf(x[i], y[i]);\nreturn x;",
        inline=False,
    ),
    _power(),
    _polynomial("v_sine_series", _SINE),
    *_periodic("sin", 0.0),
    *_periodic("cos", 0.5),
    *_sigmoidal("erf", _ERF_ABOVE, _ERF_BELOW, 3.8),
    *_sigmoidal("tanh", _TANH_ABOVE, _TANH_BELOW, 8.0),
    function("vf v_silu(vf x)", "v_gated(x, x)"),
    function(
        "vf v_gelu(vf x)",
        "v_mul(x, v_fma(v_erf(v_mul(x, v_splat(0.70710678f))), v_splat(0.5f), v_splat(0.5f)))",
    ),
    function(
        "vf v_gelu_tanh(vf x)",
        """
        const vf slope = v_fma(v_mul(x, x), v_splat(0.07135481627f), v_splat(1.5957691216f));
        return v_gated(x, v_mul(x, slope));
        """,
    ),
    function("vf v_hardsigmoid(vf x)", "v_clamp(v_fma(x, v_splat(1.0f / 6), v_splat(0.5f)), 0, 1)"),
    function("vf v_hardswish(vf x)", "v_mul(x, v_hardsigmoid(x))"),
    # Adding 2^62 makes the products positive, as x86 has no arithmetic shift of 64-bit lanes.
    function(
        "vl v_shift_product(vl product, vl shift)",
        """
        const vl one = (vl){0} + 1, lift = one << 62;
        return ((product + (one << (shift - 1)) + lift) >> shift) - (lift >> shift);
        """,
    ),
    function(
        "vi v_shift_products(vl even, vl odd, vi shift)",
        """
        const vl low = v_shift_product(even, (vl)shift & 0xffffffffu) & 0xffffffffu;
        return (vi)(low | (v_shift_product(odd, (vl)shift >> 32) << 32));
        """,
    ),
)
