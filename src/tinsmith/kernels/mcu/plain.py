"""Tiles in plain C, small enough for eight registers. Other cores override what they do better."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.code import Code
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function
from tinsmith.kernels.mcu import filters as f
from tinsmith.kernels.mcu.filters import Filters, ProductTile, Sweep, WindowTile

REQUANTIZE = "int8_t requantize(int32_t sum, int32_t multiplier, int32_t zero_point)"

_FILTERS = 4
_UNROLLED = 8

_HELPERS = (
    # In halves, because these cores call a slow library routine for a 64-bit product.
    function(
        REQUANTIZE,
        """
        const int32_t sum_high = sum >> 16, sum_low = sum & 0xFFFF;
        const int32_t high = multiplier >> 16, low = multiplier & 0xFFFF;
        const int32_t crossed = sum_high * low;
        const int32_t carry = (int32_t)((uint32_t)sum_low * (uint32_t)low >> 16);
        const int32_t middle = (crossed & 0x7FFF) + sum_low * high + carry + (1 << 14);
        const int32_t code = 2 * sum_high * high + (crossed >> 15) + (middle >> 15) + zero_point;
        return (int8_t)clamp_int32(code, -128, 127);
        """,
        inline=False,
    ),
    function(
        "void copy_bytes(int8_t *to, const int8_t *from, int count)", "memcpy(to, from, count)"
    ),
    function("void fill_bytes(int8_t *to, int value, int count)", "memset(to, value, count)"),
    function(
        f"void add_codes({', '.join(f.COMBINE_PARAMETERS)})",
        """
        const int32_t for_a = terms[1], for_b = terms[2], offset = terms[3], shift = terms[4];
        const int32_t low = terms[5], high = terms[6];
        for (const int8_t *end = a + terms[0]; a != end;)
            *y++ = (int8_t)clamp_int32((*a++ * for_a + *b++ * for_b + offset) >> shift, low, high);
        """,
        inline=False,
    ),
    function(
        f"void multiply_codes({', '.join(f.COMBINE_PARAMETERS)})",
        """
        const int32_t zero_a = terms[1], zero_b = terms[2], multiplier = terms[3], zero = terms[4];
        const int32_t low = terms[5], high = terms[6];
        for (const int8_t *end = a + terms[0]; a != end;) {
            const int32_t product = (*a++ - zero_a) * (*b++ - zero_b);
            *y++ = (int8_t)clamp_int32(requantize(product, multiplier, zero), low, high);
        }
        """,
        inline=False,
    ),
    function(
        f"void sum_four_columns({', '.join(f.SUM_PARAMETERS)})",
        """
        int32_t a = 0, b = 0, c = 0, d = 0;
        for (int at = 0; rows--; at += pitch)
            a += x[at], b += x[at + 1], c += x[at + 2], d += x[at + 3];
        sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
        """,
        inline=False,
    ),
    function(
        "void look_up_codes(int8_t *y, const int8_t *x, const int8_t *table, int count)",
        "for (int i = 0; i < count; ++i) y[i] = table[(uint8_t)x[i]];",
        inline=False,
    ),
)


class Core:
    """What one instruction set gives the loop nests."""

    helpers: tuple[Helper, ...] = _HELPERS
    """Row functions, by name. Of two with one name, the later counts."""

    def product(self, filters: Filters, rows: int) -> ProductTile:
        """The best tile for a layer that has this many rows."""
        return _product(filters)

    def depthwise(self, filters: Filters, sweep: Sweep) -> WindowTile:
        width = math.gcd(sweep.channels, 4)
        filters = filters.padded(1, 4 // width)
        code = Code()
        with code.block(f"for (int at = 0; count--; at += {sweep.step})"):
            code.line("const int32_t *group = stream + 1;")
            with code.loop("channel", sweep.channels, step=width) as channel:
                for lane in range(width):
                    code.line(f"int32_t sum{lane} = group[{lane}];")
                code.line(f"const int8_t *w = (const int8_t *)(group + {2 * width});")
                with code.block(f"for (int tap = 0; tap < {sweep.taps}; ++tap, w += {width})"):
                    code.line(f"const int8_t *x = taps[tap] + at + {channel};")
                    for lane in range(width):
                        code.line(f"sum{lane} += x[{lane}] * w[{lane}];")
                for lane in range(width):
                    code.line(f"*y++ = requantize(sum{lane}, group[{width + lane}], stream[0]);")
                code.line(f"group += {2 * width + filters.depth * width // 4};")
        parts = [filters.biases, filters.multipliers, filters.blocks(width, 1)]
        routine = _routine(f"depthwise_{sweep}", f.DEPTHWISE_PARAMETERS, code)
        return WindowTile(routine, filters.stream(width, parts))

    def maximum(self, sweep: Sweep) -> WindowTile:
        width = math.gcd(sweep.channels, 4)
        code = Code()
        with (
            code.block(f"for (int at = 0; count--; at += {sweep.step})"),
            code.loop("channel", sweep.channels, step=width) as channel,
        ):
            for lane in range(width):
                code.line(f"int32_t best{lane} = -128;")
            with code.loop("tap", sweep.taps) as tap:
                code.line(f"const int8_t *x = taps[{tap}] + at + {channel};")
                for lane in range(width):
                    code.line(f"best{lane} = max_int32(best{lane}, x[{lane}]);")
            for lane in range(width):
                code.line(f"*y++ = (int8_t)best{lane};")
        return WindowTile(_routine(f"maximum_{sweep}", f.POOL_PARAMETERS, code))


def _product(filters: Filters) -> ProductTile:
    """One row by four filters. Thumb-1 and Xtensa load signed bytes slowly, so codes (in a panel)
    and weights both have 128 added. What that puts into a sum comes off again: the weights' part
    from the bias, and the codes' part once for the row.
    """
    filters = filters.padded(_FILTERS, _UNROLLED)
    depth, channels, lanes = filters.depth, filters.channels, range(_FILTERS)
    in_registers = ", ".join(f'"+r"({name})' for name in ("x", *(f"sum{lane}" for lane in lanes)))
    code = Code()
    code.line("uint8_t *const codes = (uint8_t *)panel;\nuint32_t excess = 0;")
    with code.loop("i", depth) as i:
        code.line(f"excess += 128 * (codes[{i}] = (uint8_t)(rows[{i}] + 128));")
    code.line("const int32_t zero_point = *stream++;")
    with code.block(f"for (const int8_t *last = y + {channels}; y != last; y += {_FILTERS})"):
        for lane in lanes:
            code.line(f"uint32_t sum{lane} = (uint32_t)stream[{lane}] - excess;")
        code.line(f"const uint8_t *x = codes, *w = (const uint8_t *)(stream + {2 * _FILTERS});")
        advance = f"x += {_UNROLLED}, w += {_UNROLLED * _FILTERS}"
        with code.block(f"for (; x != codes + {depth}; {advance})"):
            for step in range(_UNROLLED):
                for lane in lanes:
                    code.line(f"sum{lane} += x[{step}] * w[{step * _FILTERS + lane}];")
                # Without this barrier GCC interleaves the steps, and spills.
                code.line(f'__asm__("" : {in_registers});')
        for lane in lanes:
            result = f"requantize((int32_t)sum{lane}, stream[{_FILTERS + lane}], zero_point)"
            code.line(f"y[{lane}] = {result};")
        code.line(f"stream += {2 * _FILTERS + depth * _FILTERS // 4};")
    routine = _routine(f"multiply_1x{depth}x{channels}", f.PANEL_PARAMETERS, code)
    biases = filters.biases - 128 * filters.weights.sum(1, np.int64)
    weights = filters.blocks(_FILTERS, 1).astype(np.uint8) ^ 128
    stream = filters.stream(_FILTERS, [biases, filters.multipliers, weights])
    return ProductTile(routine, stream, 1, depth, channels, depth // 4)


def _routine(name: str, parameters: Sequence[str], code: Code) -> Helper:
    return function(f"void {name}({', '.join(parameters)})", code.text, inline=False)
