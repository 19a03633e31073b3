"""The ESP32's MAC16 unit, which does a 16-bit multiply-add and a load in one instruction.

It has one accumulator, so a product is a dot product of one row and one filter. Each filter is
widened into a panel once, and then serves several rows. Floats use the FPU's 16 registers.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Code, ceil_div, round_up
from tinsmith.kernels.element import Element
from tinsmith.kernels.epilogue import Clip, Requantize
from tinsmith.kernels.isa.dsp import floats
from tinsmith.kernels.isa.finishing import largest_sum
from tinsmith.kernels.isa.plain import PLAIN
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import A16W8, FLOAT32, INT8, LayerSpec, Operation
from tinsmith.kernels.library import function
from tinsmith.kernels.microkernel import ProductGenerator, WindowGenerator
from tinsmith.kernels.packing import interleaved
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk
from tinsmith.kernels.view import Array

_MOST_ROWS = 16
_PATCH_ELEMENTS = 1024
"""The rows of one call hold about this many codes, which bounds their scratch."""
_UNROLLED = 64
_TERMS = 4

# Two 32-bit multiplies give the exact product of 24 and 30 bits, in parts.
_CODE_OF_SUM = function(
    "int8_t code_of_sum(int32_t sum, int32_t span_and_low, int32_t multiplier, int32_t high)",
    """
    const int32_t span = (int32_t)((uint32_t)span_and_low >> 8);
    const uint32_t above = (uint32_t)min_int32(max_int32(sum, 0), span);
    const uint32_t low = above * (multiplier & 255) + (span_and_low & 255);
    return (int8_t)((int32_t)(above * (uint32_t)(multiplier >> 8) + (low >> 8) + high) >> 23);
    """,
)


@dataclass(frozen=True, eq=False)
class _ClampFirst:
    """A requantization that clamps the sum and not the result, and so needs no 64-bit product.

    The bias is lowered by the least sum that gives the lowest code. What that sum adds to the
    product is a constant, in a high and a low part.
    """

    terms: Array
    """For each channel, the bias and then the arguments of `code_of_sum`."""
    stages: int

    @staticmethod
    def of(layer: LayerSpec, biases: Array) -> "_ClampFirst | None":
        first, second, *_ = (*layer.epilogue.stages, None, None)
        if not isinstance(first, Requantize) or (multipliers := first.high_multipliers()) is None:
            return None
        if multipliers.min() < 2**15 or largest_sum(layer) >= 2**30:
            return None
        limits, stages = np.array([-128, 127]), 1
        if isinstance(second, Clip):
            limits, stages = np.clip(limits, second.low, second.high).astype(np.int64), 2
        offset = (first.zero_point << 31) + 2**30
        least, most = (-((offset - (int(code) << 31)) // multipliers) for code in limits)
        start = least * multipliers + offset
        columns = (biases - least, (most - least) << 8 | start & 255, multipliers, start >> 8)
        return _ClampFirst(np.stack(np.broadcast_arrays(*columns), 1).astype("<i4"), stages)


def _product(layer: LayerSpec) -> ProductRoutine | None:
    """Multiplies rows of int16 by one filter at a time. Other epilogues get the bare sums."""
    if layer.formats.is_four_bit:  # It would store those weights in twice their size.
        return None
    filters = layer.filters
    channels, depth = len(filters), round_up(filters.shape[1], 4)
    most = 1 << max(min(_PATCH_ELEMENTS // depth, _MOST_ROWS), 2).bit_length() - 1
    rows = ceil_div(layer.rows, ceil_div(layer.rows, most))
    finish = _ClampFirst.of(layer, layer.bias)
    terms = finish.terms if finish else layer.bias.astype("<i4")[:, None]
    result = Element.INT8 if finish else Element.INT32
    code = Code()
    with code.block(f"for (const {result.stored} *last = y + {channels}; y != last; ++y)"):
        bias, *scaling = (
            code.let("const int32_t", "term", f"stream[{i}]") for i in range(terms.shape[1])
        )
        code.line(f"stream += {terms.shape[1]};")
        _widen_filter(code, depth)
        code.line("uintptr_t x = (uintptr_t)rows - 4;")
        with code.block(f"for (int at = 0; at != {rows * channels}; at += {channels})"):
            sum_ = f"(int32_t)({_dot(code, depth)} + (uint32_t){bias})"
            finished = f"code_of_sum({', '.join([sum_, *scaling])})" if finish else sum_
            code.line(f"y[at] = {finished};")
    parameters = f"{result.stored} *y, const int16_t *rows, const int32_t *stream, int32_t *panel"
    name = f"multiply_{rows}x{depth}x{channels}_to_{result.value}"
    padded = np.pad(filters, ((0, 0), (0, depth - filters.shape[1])))
    stream = interleaved([], channels, [terms, padded.reshape(-1, 2, 2).swapaxes(1, 2)])
    return ProductRoutine(
        _routine(name, parameters, code),
        (stream,),
        rows,
        depth,
        channels,
        depth // 2,
        reads=Element.INT16,
        writes=result,
        stages=finish.stages if finish else 0,
        alignment=4,
    )


def _widen_filter(code: Code, depth: int) -> None:
    """Masks each weight into the high byte of an int16, which multiplies it by 256."""
    code.line("uint32_t *wide = (uint32_t *)panel;")
    for _, words in code.pieces("word", depth // 4, 8):
        for word in range(words):
            code.line(f"wide[{2 * word}] = (uint32_t)stream[{word}] << 8 & 0xFF00FF00u;")
            code.line(f"wide[{2 * word + 1}] = (uint32_t)stream[{word}] & 0xFF00FF00u;")
        code.line(f"stream += {words}, wide += {2 * words};")


def _dot(code: Code, depth: int) -> str:
    """Multiplies the next row by the panel, and returns an expression for the sum.

    m0 and m1 hold codes, and m2 and m3 weights. Each is loaded two instructions before its use.
    """
    four = [
        "mula.dd.hh.ldinc m0, %[x], m0, m2",
        "mula.dd.ll.ldinc m2, %[w], m1, m3",
        "mula.dd.hh.ldinc m1, %[x], m1, m3",
        "mula.dd.ll.ldinc m3, %[w], m0, m2",
    ]
    turns, rest = divmod(depth // 4 - 1, _UNROLLED // 4)
    loop = ["1:", *four * (_UNROLLED // 4), "addi %[low], %[low], -1", "bnez %[low], 1b"]
    lines = [
        *("ldinc m0, %[x]", "ldinc m2, %[w]", "ldinc m1, %[x]", "ldinc m3, %[w]"),
        "mul.dd.ll m0, m2",
        *(loop if turns else ()),
        *four * rest,
        *("mula.dd.hh m0, m2", "mula.dd.ll m1, m3", "mula.dd.hh m1, m3"),
        *("rsr %[low], acclo", "rsr %[w], acchi"),
    ]
    code.line(f"uintptr_t w = (uintptr_t)panel - 4, low = {turns};")
    code.line("__asm__ volatile(")
    code.line("\n".join(f'    "{line}\\n"' for line in lines))
    code.line('    : [x] "+r"(x), [w] "+r"(w), [low] "+r"(low) : : "memory");')
    return "(low >> 8 | w << 24)"  # The accumulator's 40 bits hold 256 times the sum.


def _depthwise(layer: LayerSpec) -> WindowRoutine | None:
    """Takes four channels at a time. Weights are int16, as only those load with their sign."""
    if not (finish := _ClampFirst.of(layer, layer.folded_bias().astype(np.int64))):
        return None
    walk = WindowWalk.of(layer)
    lanes = range(width := math.gcd(walk.channels, 4))
    taps = round_up(walk.taps, 2) if width == 1 else walk.taps
    weights = np.pad(layer.filters, ((0, 0), (0, taps - walk.taps))).astype("<i2")
    barrier = ", ".join(f'"+r"(sum{lane})' for lane in lanes)
    code = Code()
    with code.block(f"for (int at = 0; count--; at += {walk.step})"):
        code.line("const int32_t *group = stream;")
        with code.loop("channel", walk.channels, step=width) as channel:
            for lane in lanes:
                code.line(f"int32_t sum{lane} = group[{_TERMS * lane}];")
            code.line(f"const int16_t *w = (const int16_t *)(group + {_TERMS * width});")
            for first, size in code.pieces("tap", walk.taps, 9 if walk.taps == 9 else 5):
                for tap in range(size):
                    x = code.let("const int8_t *", "x", f"taps[{first} + {tap}] + at + {channel}")
                    for lane in lanes:
                        code.line(f"sum{lane} += {x}[{lane}] * w[{tap * width + lane}];")
                    code.line(f"KEEP_IN_REGISTERS({barrier});")
                code.line(f"w += {size * width};")
            for lane in lanes:
                scaling = ", ".join(f"group[{_TERMS * lane + i}]" for i in range(1, _TERMS))
                code.line(f"y[{lane}] = code_of_sum(sum{lane}, {scaling});")
            code.line(f"y += {width}, group += {_TERMS * width + taps * width // 2};")
    by_tap = weights.reshape(-1, width, taps).swapaxes(1, 2)
    stream = interleaved([], walk.channels // width, [finish.terms, by_tap])
    routine = _routine(f"depthwise_{walk}_clamp_first", ", ".join(walk.parameters(True)), code)
    return WindowRoutine(routine, stream, finish.stages)


def _routine(name: str, parameters: str, code: Code) -> Helper:
    return function(f"void {name}({parameters})", code.text, inline=False)


ESP32 = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (ProductGenerator(_product),),
        (Operation.DENSE, A16W8): (ProductGenerator(_product),),
        (Operation.DENSE, FLOAT32): (
            ProductGenerator(functools.partial(floats.product, most_rows=2)),
        ),
        (Operation.DEPTHWISE, INT8): (WindowGenerator(_depthwise),),
        (Operation.DEPTHWISE, FLOAT32): (WindowGenerator(floats.depthwise),),
        (Operation.SUM_POOL, INT8): (WindowGenerator(_depthwise),),
    },
    helpers=(_CODE_OF_SUM,),
    base=PLAIN,
)
