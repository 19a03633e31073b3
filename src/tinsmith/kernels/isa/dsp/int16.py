"""Routines for 16-bit activations with the DSP extension.

They serve a16w8 layers, products of two activations, and the int8 layers whose requantization the
int8 routines cannot do. For the last two, the loop nest widens the codes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.dsp.four_bit import CODES, SUMS, UNPACKING
from tinsmith.kernels.isa.finishing import IntegerFinish, largest_sum
from tinsmith.kernels.isa.thumb import MOST_UNROLLED_TAPS, Assembly, over_windows
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.packing import WeightPacking, interleaved, nibbles
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk
from tinsmith.kernels.view import Array

LONG_SUMS = ("r4, r5", "r6, r7", "r8, r9", "r10, r11")

# For each pair of taps, and then each filter: the instructions that take its weights to r1.
# With none, they are in r0 already.
_Loads = Sequence[Sequence[Sequence[str]]]
_WEIGHT_LOADS: dict[Element, _Loads] = {
    Element.INT8: [[("ldr r0, [r2], #4", "sxtb16 r1, r0"), ("sxtb16 r1, r0, ror #8",)]] * 2,
    Element.INT16: [[("ldrd r1, r0, [r2], #8",), ()]] * 2,
}
_NIBBLE_LOADS = [[("ldr r0, [r2], #4", *UNPACKING[0][0]), UNPACKING[0][1]], UNPACKING[1]]


def product(layer: LayerSpec) -> ProductRoutine | None:
    """Multiplies three rows, or one, by two filters. Each step takes four codes of a row.

    Three rows are first interleaved into a panel, so that one load gives a pair of each. Four-bit
    weights are unpacked as in `four_bit.py`, so their sums are 16 times too large until the end.
    """
    if not (finish := _finish(layer)):
        return None
    packing = WeightPacking.padded(layer, width=2, step=2, depth_multiple=4)
    depth, channels, size = packing.depth, packing.channels, finish.element.size
    is_four_bit = layer.formats.is_four_bit and 16 * largest_sum(layer) < 2**31
    sums = SUMS[: 3 if layer.rows > 1 else 1]
    a = Assembly()
    a.comment("The stack holds y, the terms and the end of y's first row.")
    a("push {r4-r11, lr}")
    a.add("r4", "r0", channels * size)
    a("push {r0, r3, r4}")
    if len(sums) == 3:
        a("ldr r3, [sp, #48]")
        _interleave_rows(a, depth)
    else:
        a.add("r3", "r1", 2 * depth)
    with a.loop():
        a.add("r3", "r3", -2 * depth * len(sums), spare="lr")
        a("ldr r0, [sp, #4]", "ldrd r8, r9, [r0]")
        for steps, is_first in a.runs(depth // 4, 4, "lr"):
            for step in range(steps):
                loads = _NIBBLE_LOADS if is_four_bit else _WEIGHT_LOADS[packing.element]
                _multiply_step(a, loads, sums, starts=is_first and step == 0)
        a("ldm sp, {r0, r1, lr}", "adds r1, #8")
        for column in zip(*sums, strict=True):
            a("ldm r1!, {r10-r12}")
            for total in column:
                a(*[f"asr {total}, {total}, #4"] * is_four_bit)
                _requantize(a, finish, total, "r10", "r11", "r12")
        a(f"adds r0, #{2 * size}", "strd r0, r1, [sp]", "cmp r0, lr")
        store = "strb" if size == 1 else "strh"
        for row, (first, second) in enumerate(sums):
            a.add("r0", "r0", channels * size if row else 0, spare="r10")
            a(f"{store} {first}, [r0, #{-2 * size}]", f"{store} {second}, [r0, #{-size}]")
    a("add sp, #12", "pop {r4-r11, pc}")
    panel_words = 3 * depth // 2 if len(sums) == 3 else 0
    parameters = packing.parameters(finish.element, Element.INT16, Element.INT32, bool(panel_words))
    name = f"multiply_int16_by_{packing}_{len(sums)}_rows_{_ending(finish)}"
    weights = _paired(packing.pack(layer.filters))
    if is_four_bit:
        words = weights.reshape(-1, 2, 4)
        weights = nibbles(low=words[:, 1], high=words[:, 0]).view(np.int8)
        name, finish = f"{name}_four_bit", replace(finish, biases=16 * finish.biases)
    terms = interleaved([], channels // 2, _terms(finish.picked(np.arange(channels))))
    return ProductRoutine(
        a.routine(name, parameters, f"{len(sums)} by 2 sums at a time."),
        (weights, terms),
        len(sums),
        depth,
        channels,
        panel_words,
        Element.INT16,
        finish.element,
        finish.stages,
        packing,
        alignment=4,
    )


def _interleave_rows(a: Assembly, depth: int) -> None:
    """Fills the panel at r3 from the rows at r1, and leaves r3 at its end."""
    a.add("r10", "r1", 2 * depth)
    a.add("r11", "r10", 2 * depth)
    a("mov r12, r10")
    with a.loop():
        a("ldrd r4, r7, [r1], #8", "ldrd r5, r8, [r10], #8", "ldrd r6, r9, [r11], #8")
        a("stm r3!, {r4-r9}", "cmp r1, r12")


def _multiply_step(a: Assembly, loads: _Loads, sums: Sequence[Sequence[str]], starts: bool) -> None:
    """Adds the products of four codes of each row. The first step adds them to r8 and r9."""
    if len(sums) == 1:
        a("ldrd r10, r11, [r3], #8")
    for half, by_filter in enumerate(loads):
        if len(sums) == 3:
            a("ldm r3!, {r10-r12}")
        for column, (load, bias) in enumerate(zip(by_filter, ("r8", "r9"), strict=True)):
            a(*load)
            for codes, pair in zip(CODES[half * (len(sums) == 1) :], sums, strict=False):
                total = pair[column]
                addend = bias if starts and half == 0 else total
                a(f"smlad {total}, {codes}, {'r1' if load else 'r0'}, {addend}")


def long_product(layer: LayerSpec) -> ProductRoutine:
    """Multiplies one row by four filters into 64-bit sums. Each step takes two codes."""
    packing = WeightPacking.padded(layer, width=4, step=2)

    def step(a: Assembly) -> None:
        a("ldr r0, [r1], #4")
        for first, second in (LONG_SUMS[:2], LONG_SUMS[2:]):
            if packing.element is Element.INT8:
                a("ldr r12, [r2], #4", "sxtb16 r3, r12", "sxtb16 r12, r12, ror #8")
            else:
                a("ldrd r3, r12, [r2], #8")
            a(f"smlald {first}, r0, r3", f"smlald {second}, r0, r12")

    return long_routine(layer, packing, _paired(packing.pack(layer.filters)), step, alignment=4)


def long_routine(
    layer: LayerSpec,
    packing: WeightPacking,
    weights: Array,
    step: Callable[[Assembly], None],
    alignment: int,
) -> ProductRoutine:
    """Returns a routine that stores four 64-bit sums at a time, and does none of the epilogue.

    `step` adds to `LONG_SUMS`, and advances the row in r1 and the weights in r2. It may use r0, r3
    and r12.
    """
    a = Assembly()
    a.comment("The stack holds y, the biases and the end of y.")
    a("push {r4-r11, lr}")
    a.add("r4", "r0", 8 * packing.channels)
    a("push {r0, r3, r4}")
    with a.loop():
        a("ldr r3, [sp, #4]", "ldm r3!, {r4-r11}", "str r3, [sp, #4]")
        for steps, _ in a.runs(packing.depth // packing.step, 6, "lr"):
            for _ in range(steps):
                step(a)
        a.add("r1", "r1", -2 * packing.depth, spare="lr")
        a("ldm sp, {r0, r3, lr}", "stm r0!, {r4-r11}", "str r0, [sp]", "cmp r0, lr")
    a("add sp, #12", "pop {r4-r11, pc}")
    parameters = packing.parameters(Element.INT64, Element.INT16, Element.INT64, False)
    name = f"multiply_int16_by_{packing}_to_int64"
    biases = np.pad(layer.bias.astype("<i8"), (0, packing.channels - layer.channels))
    return ProductRoutine(
        a.routine(name, parameters, "Four 64-bit sums at a time."),
        (weights, biases),
        1,
        packing.depth,
        packing.channels,
        reads=Element.INT16,
        writes=Element.INT64,
        stages=0,
        packing=packing,
        alignment=alignment,
    )


def depthwise(layer: LayerSpec) -> WindowRoutine | None:
    """Takes four channels at a time, which must start on a word."""
    finish, walk = _finish(layer), WindowWalk.of(layer)
    fits = walk.channels >= 4 and walk.taps <= MOST_UNROLLED_TAPS and _has_whole_words(layer)
    if not fits or not finish or finish.element is not Element.INT16:
        return None
    a = Assembly()
    with over_windows(a, walk, 4, header_words=0):
        a("ldm r3!, {r4-r7}")
        for tap in range(walk.taps):
            a(f"ldr r8, [r1, #{4 * tap}]", "ldr r11, [r3], #4", "add r8, r2", "ldrd r8, r9, [r8]")
            a("sxtb16 r10, r11", "sxtb16 r11, r11, ror #8")
            a("smlabb r4, r8, r10, r4", "smlatb r5, r8, r11, r5")
            a("smlabt r6, r9, r10, r6", "smlatt r7, r9, r11, r7")
        for total in ("r4", "r5", "r6", "r7"):
            a("ldm r3!, {r8-r10}")
            _requantize(a, finish, total, "r8", "r9", "r10")
            a(f"strh {total}, [r0], #2")
    channels = walk.in_groups(4)
    biases, scales = _terms(finish.picked(channels))
    weights = layer.filters[channels].reshape(-1, 4, walk.taps).swapaxes(1, 2)
    name, summary = f"depthwise_{walk}_{_ending(finish)}", "Four channels at a time."
    stream = interleaved([], len(weights), [biases, weights, scales])
    return WindowRoutine(a.routine(name, walk.parameters(True), summary), stream, finish.stages)


def _has_whole_words(layer: LayerSpec) -> bool:
    """Says whether each pixel of a 16-bit input starts on a word, and fills its last."""
    x = layer.x
    distances = (x.offset, layer.channels, *x.strides[:-1])
    return all(distance % 2 == 0 for distance in distances)


def _finish(layer: LayerSpec) -> IntegerFinish | None:
    """Returns the part of the epilogue that a saturating instruction can end."""
    finish = IntegerFinish.of(layer)
    # The zero point joins the rounding term, before the shift.
    if not finish or abs(finish.zero_point) << int(finish.shifts.max()) > 1 << 29:
        return None
    is_relu = (finish.low, finish.high) == (0, finish.element.limits[1])
    return finish if is_relu else finish.without_clamp()


def _terms(finish: IntegerFinish) -> list[Array]:
    """Returns the biases, and then each channel's multiplier, rounding term and shift."""
    rounding = (2 * finish.zero_point + 1) << (finish.shifts - 1)
    scales = np.stack([finish.multipliers, rounding, finish.shifts], 1)
    return [finish.biases.astype("<i4"), scales.astype("<i4")]


def _requantize(
    a: Assembly, finish: IntegerFinish, total: str, multiplier: str, rounding: str, shift: str
) -> None:
    bits = 8 * finish.element.size
    if finish.lift:
        a(f"lsl {total}, {total}, #{finish.lift}")
    a(f"smmla {total}, {total}, {multiplier}, {rounding}", f"asr {total}, {total}, {shift}")
    a(
        f"usat {total}, #{bits - 1}, {total}"
        if finish.low == 0
        else f"ssat {total}, #{bits}, {total}"
    )


def _ending(finish: IntegerFinish) -> str:
    return f"{finish}{'_relu' * (finish.low == 0)}"


def _paired(weights: Array) -> Array:
    """Orders each word of int8 weights so that SXTB16 gives two neighbours of one filter."""
    return weights.reshape(-1, 4)[:, [0, 2, 1, 3]].ravel() if weights.itemsize == 1 else weights
