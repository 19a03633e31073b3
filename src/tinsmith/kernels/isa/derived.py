"""The vector functions that follow from any table's rows: types, partial moves and mathematics."""

from collections.abc import Iterator, Sequence

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.table import OPTIONAL_SIGNATURES, SIGNATURES, Table
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function
from tinsmith.kernels.scalar import LIBM

LANE_BY_LANE = {
    **{name: f"{name}f(x[i])" for name in LIBM if f"v_{name}" not in SIGNATURES},
    **{name: f"{name}f(x[i], y[i])" for name in ("fmod", "pow", "atan2")},
    **{name: f"{name}_float(x[i], y[i])" for name in ("floor_div", "remainder")},
}
"""What is left to the C library, unless `_MATHEMATICS` has it."""

MOVED = (
    Element.FLOAT32,
    Element.FLOAT16,
    Element.INT32,
    Element.INT16,
    Element.INT8,
    Element.UINT8,
)

# Minimax fits, lowest power first. Each is within 4 units in the last place of float32.
_EXP = (1.0, 0.9999997, 0.49999145, 0.1666764, 0.041898392, 0.008290229)
_ERF_ABOVE = (1.1283791, 0.1896673, 0.052668147, 0.0037383668, 0.00028506276, 2.0664709e-06)
_ERF_BELOW = (1.0, 0.50142103, 0.11381915, 0.014914319, 0.0011573813, 3.8270024e-05)
_TANH_ABOVE = (1.0, 0.13381028, 0.003495591, 2.0609126e-05, 1.3354717e-08)
_TANH_BELOW = (1.0, 0.46714345, 0.025876993, 0.00032856394, 7.776582e-07)


def _polynomial(name: str, coefficients: Sequence[float]) -> Helper:
    highest, *others = (f"v_splat({value}f)" for value in reversed(coefficients))
    steps = "".join(f"sum = v_fma(sum, x, {coefficient});\n" for coefficient in others)
    return function(f"vf {name}(vf x)", f"vf sum = {highest};\n{steps}return sum;")


def _sigmoidal(
    name: str, above: Sequence[float], below: Sequence[float], limit: float
) -> list[Helper]:
    """An odd function, as a ratio of polynomials, that is exactly 1 from `limit` on."""
    body = f"""
        const vf square = x * x;
        const vf ratio = x * v_{name}_above(square) / v_{name}_below(square);
        const vf one = (vf)(((vi)x & INT32_MIN) | (vi)v_splat(1.0f));
        return v_select(square > {limit * limit:.4}f, one, ratio);
        """
    polynomials = [_polynomial(f"v_{name}_above", above), _polynomial(f"v_{name}_below", below)]
    return [*polynomials, function(f"vf v_{name}(vf x)", body)]


_MATHEMATICS = (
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
        const vf rest = v_fma(biased - (0x1.8p23f + 127), v_splat(-0.693147182f), x);
        const vf power = v_exp_near_zero(rest) * (vf)((vu)biased << 23);
        return (vf)((vi)power & ~(x < -86.0f));
        """,
    ),
    function(
        "vf v_sigmoid(vf x)",
        """
        const vf power = v_exp_negative(-v_abs(x));
        return v_select(x < 0.0f, power, v_splat(1.0f)) / (1.0f + power);
        """,
    ),
    *_sigmoidal("erf", _ERF_ABOVE, _ERF_BELOW, 3.8),
    *_sigmoidal("tanh", _TANH_ABOVE, _TANH_BELOW, 8.0),
    function("vf v_silu(vf x)", "x * v_sigmoid(x)"),
    function("vf v_gelu(vf x)", "x * v_fma(v_erf(x * 0.70710678f), v_splat(0.5f), v_splat(0.5f))"),
    function(
        "vf v_gelu_tanh(vf x)",
        "x * v_sigmoid(x * v_fma(x * x, v_splat(0.07135481627f), v_splat(1.5957691216f)))",
    ),
    function("vf v_hardsigmoid(vf x)", "v_clamp(v_fma(x, v_splat(1.0f / 6), v_splat(0.5f)), 0, 1)"),
    function("vf v_hardswish(vf x)", "x * v_hardsigmoid(x)"),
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


def _types(lanes: int) -> Iterator[Helper]:
    names = {"vf": "float", "vi": "int32_t", "vu": "uint32_t", "vl": "uint64_t", "vs": "int16_t"}
    for name, scalar in names.items():
        yield Helper(name, f"typedef {scalar} {name} __attribute__((vector_size({4 * lanes})));")


def _moves(lanes: int) -> Iterator[Helper]:
    for element in MOVED:
        vector, name, stored = "vf" if element.is_float else "vi", element.value, element.stored
        if element.size == 4:
            yield function(
                f"{vector} v_load_{name}(const {stored} *p)",
                f"{vector} x;\nmemcpy(&x, p, sizeof x);\nreturn x;",
            )
            yield function(
                f"void v_store_{name}({stored} *p, {vector} x)", "memcpy(p, &x, sizeof x)"
            )
        yield function(
            f"{vector} v_load_some_{name}(const {stored} *p, int n)",
            f"""
            {stored} all[{lanes}] = {{0}};
            memcpy(all, p, n * sizeof *p);
            return v_load_{name}(all);
            """,
        )
        yield function(
            f"void v_store_some_{name}({stored} *p, {vector} x, int n)",
            f"""
            {stored} all[{lanes}];
            v_store_{name}(all, x);
            memcpy(p, all, n * sizeof *p);
            """,
        )
    yield function("vi v_load_raw(const void *p)", "vi x;\nmemcpy(&x, p, sizeof x);\nreturn x;")
    yield function("void v_store_raw(void *p, vi x)", "memcpy(p, &x, sizeof x)")
    yield function(
        "vi v_splat_raw(const void *p)", "int32_t x;\nmemcpy(&x, p, sizeof x);\nreturn vi_splat(x);"
    )
    yield function(
        "vf v_round_to_half(vf x)",
        f"uint16_t all[{lanes}];\nv_store_float16(all, x);\nreturn v_load_float16(all);",
    )


def _across_lanes(lanes: int) -> Iterator[Helper]:
    yield function("vi v_lane_numbers(void)", f"(vi){{{', '.join(map(str, range(lanes)))}}}")
    for name, combined in (("add", "x + {}"), ("max", "v_max(x, {})"), ("min", "v_min(x, {})")):
        steps, distance = [], lanes
        while distance := distance // 2:
            swapped = ", ".join(f"x[{lane ^ distance}]" for lane in range(lanes))
            steps.append(f"x = {combined.format(f'(vf){{{swapped}}}')};\n")
        yield function(f"float v_fold_{name}(vf x)", f"{''.join(steps)}return x[0];")
    half = lanes // 2
    for name, first in (("low", 0), ("high", half)):
        pairs = ", ".join(f"a[{lane}], b[{lane}]" for lane in range(first, first + half))
        yield function(f"vi v_zip_{name}(vi a, vi b)", f"(vi){{{pairs}}}")
    yield function(
        "void v_transpose(void *y, int y_pitch, const void *x, int x_pitch)",
        f"""
        vi rows[{lanes}], zipped[{lanes}];
        _Pragma("GCC unroll 16") for (int i = 0; i < {lanes}; ++i)
            rows[i] = v_load_raw((const int32_t *)x + i * x_pitch);
        _Pragma("GCC unroll 4") for (int turn = 1; turn < {lanes}; turn *= 2) {{
            _Pragma("GCC unroll 8") for (int i = 0; i < {half}; ++i) {{
                zipped[2 * i] = v_zip_low(rows[i], rows[i + {half}]);
                zipped[2 * i + 1] = v_zip_high(rows[i], rows[i + {half}]);
            }}
            _Pragma("GCC unroll 16") for (int i = 0; i < {lanes}; ++i) rows[i] = zipped[i];
        }}
        _Pragma("GCC unroll 16") for (int i = 0; i < {lanes}; ++i)
            v_store_raw((int32_t *)y + i * y_pitch, rows[i]);
        """,
        inline=False,
    )
    for name, call in LANE_BY_LANE.items():
        signature = f"vf v_{name}(vf x{', vf y' if 'y[i]' in call else ''})"
        body = f"for (int i = 0; i < {lanes}; ++i) x[i] = {call};\nreturn x;"
        yield function(signature, body, inline=False)


def vector_helpers(table: Table) -> tuple[Helper, ...]:
    """Every vector function. Of two with one name, the later is the better."""
    signatures = SIGNATURES | OPTIONAL_SIGNATURES
    rows = [function(signatures[name], body) for name, body in table.rows.items()]
    lanes = table.lanes
    return (*_types(lanes), *_moves(lanes), *_across_lanes(lanes), *_MATHEMATICS, *rows)
