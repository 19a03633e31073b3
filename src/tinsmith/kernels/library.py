"""Holds the scalar C functions that any kernel may name, and finds those that some code needs.

Only the functions that are named, directly or through each other, go into the generated source.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator

from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.scalar import COMPARISONS


def function(signature: str, body: str, *, inline: bool = True) -> Helper:
    """Makes a helper from its signature, and its statements or the one expression it returns."""
    name = re.findall(r"(\w+)\(", signature)[0]
    statements = textwrap.dedent(body).strip()
    if ";" not in statements:
        statements = f"{'' if signature.startswith('void ') else 'return '}{statements};"
    indented = textwrap.indent(statements, "    ")
    return Helper(name, f"{'HELPER' if inline else 'KERNEL'} {signature} {{\n{indented}\n}}")


def needed(code: str, offered: Iterable[Helper]) -> list[Helper]:
    """Returns the helpers that the code names, each after those that it names. Later offers win."""
    remaining = {helper.name: helper for helper in offered}
    ordered: list[Helper] = []

    def visit(text: str) -> None:
        for word in dict.fromkeys(re.findall(r"[A-Za-z_]\w*", text)):
            if helper := remaining.pop(word, None):
                visit(helper.source)
                ordered.append(helper)

    visit(code)
    return ordered


def distinct(helpers: Iterable[Helper]) -> set[Helper]:
    """Drops repeats, and fails if two helpers differ but have one name."""
    by_name: dict[str, Helper] = {}
    for helper in helpers:
        if by_name.setdefault(helper.name, helper) != helper:
            raise AssertionError(f"two helpers are named {helper.name}")
    return set(by_name.values())


def _for_floats(t: str, f: str) -> Iterator[Helper]:
    yield function(f"{t} hardsigmoid_{t}({t} x)", "x < -3 ? 0 : x > 3 ? 1 : (x + 3) / 6")
    yield function(
        f"{t} remainder_{t}({t} a, {t} b)",
        f"""
        const {t} rest = fmod{f}(a, b);
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
        """,
    )
    yield function(
        f"{t} floor_div_{t}({t} a, {t} b)",
        f"""
        if (b == 0) return a / b;
        const {t} rest = fmod{f}(a, b);
        const {t} whole = rint{f}((a - rest) / b);
        return rest != 0 && (rest < 0) != (b < 0) ? whole - 1 : whole;
        """,
    )
    yield function(
        f"int64_t truncate_{t}({t} x)", f"fabs{f}(x) < 0x1p63{f} ? (int64_t)x : INT64_MIN"
    )


def _for_integers(bits: int) -> Iterator[Helper]:
    t, u = f"int{bits}_t", f"uint{bits}_t"
    bodies = {
        "max": "a > b ? a : b",
        "min": "a < b ? a : b",
        "div": f"b == -1 ? ({t})(0 - ({u})a) : a / b",
        "fmod": "b == -1 ? 0 : a % b",
        "floor_div": f"div_int{bits}(a, b) - (fmod_int{bits}(a, b) != 0 && (a < 0) != (b < 0))",
        "remainder": f"""
            const {t} rest = fmod_int{bits}(a, b);
            return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
            """,
        "shift_left": f"({u})b < {bits} ? ({t})(({u})a << b) : 0",
        "shift_right": f"a >> (({u})b < {bits} ? b : {bits - 1})",
        "pow": f"""
            if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;
            {u} result = 1;
            for ({u} square = ({u})a; b; b >>= 1, square *= square)
                if (b & 1) result *= square;
            return ({t})result;
            """,
    }
    for name, body in bodies.items():
        yield function(f"{t} {name}_int{bits}({t} a, {t} b)", body)
    for name, symbol in COMPARISONS.items():
        yield function(f"uint8_t {name}_int{bits}({t} a, {t} b)", f"a {symbol} b")


def _hint(name: str, expansion: str) -> Helper:
    """Returns a macro for an extension of GCC and Clang, which other compilers do without."""
    return Helper(
        name,
        f"#ifdef __GNUC__\n#define {name}(...) {expansion}\n"
        f"#else\n#define {name}(...) ((void)0)\n#endif",
    )


HALF_TO_FLOAT = """
const uint32_t magnitude = half & 0x7fffu;
float value = (float)magnitude * 0x1p-24f;
if (magnitude >= 0x400) {
    const uint32_t rebias = magnitude >= 0x7c00 ? 0x70000000u : 0x38000000u;
    const uint32_t bits = (magnitude << 13) + rebias;
    memcpy(&value, &bits, sizeof value);
}
return half & 0x8000 ? -value : value;
"""
FLOAT_TO_HALF = """
uint32_t bits;
memcpy(&bits, &value, sizeof bits);
const uint32_t sign = (bits >> 16) & 0x8000u, size = bits & 0x7fffffffu;
if (size >= 0x477ff000u) return (uint16_t)(sign | (size > 0x7f800000u ? 0x7e00u : 0x7c00u));
if (size < 0x38800000u) return (uint16_t)(sign | (uint32_t)rintf(fabsf(value) * 0x1p24f));
return (uint16_t)(sign | ((size - 0x38000000u + 0xfffu + ((size >> 13) & 1)) >> 13));
"""

SCALAR_HELPERS = (
    function(
        "float round_to_bfloat16(float x)",
        """
        uint32_t bits;
        memcpy(&bits, &x, sizeof bits);
        const uint32_t kept = bits & 0x7f800000u ? 0xffff0000u : 0x80000000u;
        bits = (isnan(x) ? bits | 0x400000u : bits + 0x7fffu + (bits >> 16 & 1)) & kept;
        memcpy(&x, &bits, sizeof x);
        return x;
        """,
    ),
    _hint("PREFETCH", "__builtin_prefetch(__VA_ARGS__, 0, 2)"),
    # Takes operands such as "+r"(sum). The compiler moves no work on them across it.
    _hint("KEEP_IN_REGISTERS", '__asm__("" : __VA_ARGS__)'),
    # An instruction set replaces this if its compiler loses NaN in a choice between floats.
    Helper("SELECT_FLOAT", "#define SELECT_FLOAT(condition, a, b) ((condition) ? (a) : (b))"),
    *_for_floats("float", "f"),
    *_for_floats("double", ""),
    *_for_integers(32),
    *_for_integers(64),
    function(
        "int32_t clamp_int32(int32_t x, int32_t low, int32_t high)",
        "x < low ? low : x > high ? high : x",
    ),
    function(
        "int64_t scale_by(int64_t x, int32_t multiplier, int shift)",
        "(int64_t)((uint64_t)x * (uint64_t)multiplier + ((uint64_t)1 << (shift - 1))) >> shift",
    ),
    function(
        "int32_t count_leading_zeros(uint32_t x)",
        """
        int32_t count = 32;
        for (int step = 16; step; step >>= 1)
            if (x >> step) { x >>= step; count -= step; }
        return count - (int32_t)x;
        """,
    ),
    function("float half_to_float(uint16_t half)", HALF_TO_FLOAT),
    function("uint16_t float_to_half(float value)", FLOAT_TO_HALF),
    function("int32_t load_two_codes(const int8_t *p)", "(uint8_t)p[0] + 256 * p[1]"),
    # Each nibble of the byte is a weight plus 8. The sum wraps.
    function(
        "int32_t dot_nibbles(int32_t sum, int32_t codes, int32_t byte)",
        """
        const int32_t first = (byte & 15) - 8, second = (byte >> 4 & 15) - 8;
        return (int32_t)((uint32_t)sum + (uint32_t)((int8_t)codes * first + (codes >> 8) * second));
        """,
    ),
)
