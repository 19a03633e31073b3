"""Routines for int8 layers in plain C, each with four sums in registers."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.code import Code
from tinsmith.kernels.isa.int8_filters import PANEL_PARAMETERS, Int8Filters
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.library import function
from tinsmith.kernels.packing import nibbles
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk

_FILTERS = 4
_UNROLLED = 8


def depthwise(layer: LayerSpec) -> WindowRoutine | None:
    if not (filters := Int8Filters.of(layer)):
        return None
    walk = WindowWalk.of(layer)
    width = math.gcd(walk.channels, 4)
    filters = filters.padded(1, 4 // width)
    code = Code()
    with code.block(f"for (int at = 0; count--; at += {walk.step})"):
        code.line("const int32_t *group = stream + 1;")
        with code.loop("channel", walk.channels, step=width) as channel:
            for lane in range(width):
                code.line(f"int32_t sum{lane} = group[{lane}];")
            code.line(f"const int8_t *w = (const int8_t *)(group + {2 * width});")
            with code.block(f"for (int tap = 0; tap < {walk.taps}; ++tap, w += {width})"):
                code.line(f"const int8_t *x = taps[tap] + at + {channel};")
                for lane in range(width):
                    code.line(f"sum{lane} += x[{lane}] * w[{lane}];")
            for lane in range(width):
                code.line(f"*y++ = requantize(sum{lane}, group[{width + lane}], stream[0]);")
            code.line(f"group += {2 * width + filters.depth * width // 4};")
    parts = [filters.biases, filters.multipliers, filters.blocks(width, 1)]
    routine = _routine(f"depthwise_{walk}", walk.parameters(True), code)
    return WindowRoutine(routine, filters.stream(width, parts), stages=1)


def maximum(layer: LayerSpec) -> WindowRoutine:
    walk = WindowWalk.of(layer)
    width = math.gcd(walk.channels, 4)
    code = Code()
    with (
        code.block(f"for (int at = 0; count--; at += {walk.step})"),
        code.loop("channel", walk.channels, step=width) as channel,
    ):
        for lane in range(width):
            code.line(f"int32_t best{lane} = -128;")
        with code.loop("tap", walk.taps) as tap:
            code.line(f"const int8_t *x = taps[{tap}] + at + {channel};")
            for lane in range(width):
                code.line(f"best{lane} = max_int32(best{lane}, x[{lane}]);")
        for lane in range(width):
            code.line(f"*y++ = (int8_t)best{lane};")
    return WindowRoutine(_routine(f"maximum_{walk}", walk.parameters(False), code))


def product(layer: LayerSpec) -> ProductRoutine | None:
    """Multiplies one row by four filters at a time.

    Thumb-1 and Xtensa load signed bytes slowly, so codes (in a panel) and weights both have 128
    added. What that puts into a sum comes off again: the weights' part from the bias, and the
    codes' part once for the row. Four-bit weights have 8 added, and two filters share a byte.
    """
    if not (filters := Int8Filters.of(layer)):
        return None
    filters = filters.padded(_FILTERS, _UNROLLED)
    depth, channels, lanes = filters.depth, filters.channels, range(_FILTERS)
    is_four_bit = layer.formats.is_four_bit
    lift, pitch = (8, _FILTERS // 2) if is_four_bit else (128, _FILTERS)
    in_registers = ", ".join(f'"+r"({name})' for name in ("x", *(f"sum{lane}" for lane in lanes)))
    code = Code()
    code.line("uint8_t *const codes = (uint8_t *)panel;\nuint32_t excess = 0;")
    with code.loop("i", depth) as i:
        code.line(f"excess += {lift} * (codes[{i}] = (uint8_t)(rows[{i}] + 128));")
    code.line("const int32_t zero_point = *stream++;")
    with code.block(f"for (const int8_t *last = y + {channels}; y != last; y += {_FILTERS})"):
        for lane in lanes:
            code.line(f"uint32_t sum{lane} = (uint32_t)stream[{lane}] - excess;")
        code.line(f"const uint8_t *x = codes, *w = (const uint8_t *)(stream + {2 * _FILTERS});")
        advance = f"x += {_UNROLLED}, w += {_UNROLLED * pitch}"
        with code.block(f"for (; x != codes + {depth}; {advance})"):
            for step in range(_UNROLLED):
                for lane in lanes:
                    weight = f"w[{step * pitch + lane * pitch // _FILTERS}]"
                    if is_four_bit:
                        weight = f"({weight} {'>> 4' if lane % 2 else '& 15'})"
                    code.line(f"sum{lane} += x[{step}] * {weight};")
                # Without this barrier GCC interleaves the steps, and spills.
                code.line(f"KEEP_IN_REGISTERS({in_registers});")
        for lane in lanes:
            result = f"requantize((int32_t)sum{lane}, stream[{_FILTERS + lane}], zero_point)"
            code.line(f"y[{lane}] = {result};")
        code.line(f"stream += {2 * _FILTERS + depth * pitch // 4};")
    name = f"multiply_1x{depth}x{channels}{'_four_bit' * is_four_bit}"
    routine = _routine(name, PANEL_PARAMETERS, code)
    biases = filters.biases - 128 * filters.weights.sum(1, np.int64)
    weights = filters.blocks(_FILTERS, 1).astype(np.uint8) + np.uint8(lift)
    if is_four_bit:
        weights = nibbles(low=weights[:, :, ::2], high=weights[:, :, 1::2])
    stream = filters.stream(_FILTERS, [biases, filters.multipliers, weights])
    return ProductRoutine(routine, (stream,), 1, depth, channels, depth // 4)


def _routine(name: str, parameters: Sequence[str], code: Code) -> Helper:
    return function(f"void {name}({', '.join(parameters)})", code.text, inline=False)
