"""Routines for 16-bit activations with Helium. They serve the layers that `dsp/int16.py` does."""

from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.dsp.int16 import LONG_SUMS, long_routine
from tinsmith.kernels.isa.finishing import IntegerFinish
from tinsmith.kernels.isa.helium.int8 import SUMS, move_sums, narrow
from tinsmith.kernels.isa.thumb import MOST_UNROLLED_TAPS, Assembly, each_tap, over_windows
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.packing import WeightPacking, interleaved, nibbles
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk
from tinsmith.kernels.view import Array

_LANES = 8
# Two filters share each byte. These take the first's weights to q2, and then the second's to q3.
_NIBBLE_LOADS = (
    ("vldrb.s16 q3, [r1], #8", "vshl.i16 q2, q3, #12", "vshr.s16 q2, q2, #12"),
    ("vshr.s16 q3, q3, #4",),
)


def product(layer: LayerSpec) -> ProductRoutine | None:
    """Multiplies two rows by four filters, or one row by eight. Each step takes eight codes.

    The weights are at r1, since only a low register can address a load that widens. The eight
    sums move into two vectors, and r5 and r7 point to where their results go.
    """
    if not (finish := IntegerFinish.of(layer)):
        return None
    rows = 2 if layer.shares_weights else min(layer.rows, 2)
    packing = WeightPacking.padded(layer, width=len(SUMS) // rows, step=_LANES)
    depth, channels, width = packing.depth, packing.channels, packing.width
    is_four_bit = layer.formats.is_four_bit
    pointers, size = ("r9", "r11")[:rows], finish.element.size
    a = Assembly()
    a.comment("The stack holds the terms, the zero point, the bounds and the end of y's first row.")
    a("push {r4-r11, lr}", "mov r9, r1", "mov r1, r2", "mov r5, r0", "ldm r3!, {r4, r6, r8}")
    a.add("r10", "r0", channels * size)
    a("push {r3, r4, r6, r8, r10}")
    a.add("r7", "r0", (channels if rows == 2 else 4) * size)
    if rows == 2:
        a.add("r11", "r9", 2 * depth)
    with a.loop():
        for steps, is_first in a.runs(depth // _LANES, 6, "r3"):
            for step in range(steps):
                multiply = "vmladav" if is_first and step == 0 else "vmladava"
                for lane in range(width):
                    weights = f"q{2 + lane % 2}"
                    a(
                        *_NIBBLE_LOADS[lane % 2]
                        if is_four_bit
                        else [_load_weights(packing, weights, "r1")]
                    )
                    for row, pointer in enumerate(pointers):
                        if lane == 0:
                            a(f"vldrh.16 q{row}, [{pointer}], #16")
                        a(f"{multiply}.s16 {SUMS[row * width + lane]}, q{row}, {weights}")
        for pointer in pointers:
            a.add(pointer, pointer, -2 * depth, spare="r3")
        for index in range(2):
            move_sums(a, index)
        a("ldm sp, {r3, r4, r6, r8, r10}")
        for vectors in [("q0", "q1")] if rows == 2 else [("q0",), ("q1",)]:
            a("vldrw.32 q2, [r3], #16", *(f"vadd.i32 {v}, {v}, q2" for v in vectors))
            _scale(a, finish, vectors, spare="q2")
        _narrow_and_clamp(a, "q0", "q1", "r4", "r6", "r8")
        store, advance = "vstrb.32" if size == 1 else "vstrh.32", width * size
        a("str r3, [sp]", f"{store} q0, [r5], #{advance}")
        a("vrev32.16 q0, q0", f"{store} q0, [r7], #{advance}", "cmp r5, r10")
    a("add sp, #20", "pop {r4-r11, pc}")
    parameters = packing.parameters(finish.element, Element.INT16, Element.INT32, False)
    name = f"vector_multiply_int16_by_{packing}_{rows}_rows_{finish}"
    packed = packing.pack(layer.filters)
    if is_four_bit:
        pairs = packed.reshape(-1, 2, _LANES)
        name, packed = f"{name}_four_bit", nibbles(low=pairs[:, 0], high=pairs[:, 1]).view(np.int8)
    terms = interleaved(_header(finish), channels // 4, _terms(finish.picked(np.arange(channels))))
    return ProductRoutine(
        a.routine(name, parameters, f"{rows} by {width} sums at a time."),
        (packed, terms),
        rows,
        depth,
        channels,
        reads=Element.INT16,
        writes=finish.element,
        stages=finish.stages,
        packing=packing,
    )


def long_product(layer: LayerSpec) -> ProductRoutine:
    """Multiplies one row by four filters into 64-bit sums. Each step takes eight codes."""
    packing = WeightPacking.padded(layer, width=4, step=_LANES)

    def step(a: Assembly) -> None:
        a("vldrh.16 q0, [r1], #16")
        for lane, total in enumerate(LONG_SUMS):
            weights = f"q{2 + lane % 2}"
            a(_load_weights(packing, weights, "r2"), f"vmlaldava.s16 {total}, q0, {weights}")

    return long_routine(layer, packing, packing.pack(layer.filters), step, alignment=2)


def depthwise(layer: LayerSpec) -> WindowRoutine | None:
    """Takes eight channels at a time, with the even ones' sums in q3 and the odd ones' in q4."""
    finish, walk = IntegerFinish.of(layer), WindowWalk.of(layer)
    fits = walk.channels >= _LANES and walk.taps <= MOST_UNROLLED_TAPS
    if not fits or not finish or finish.element is not Element.INT16:
        return None
    a = Assembly()
    with over_windows(a, walk, _LANES, saved="d8-d9", header_words=3):
        a("vldrw.32 q3, [r3], #16", "vldrw.32 q4, [r3], #16")
        for pointer in each_tap(a, walk):
            a(f"vldrh.16 q0, [{pointer}]", "vldrb.s16 q1, [r3], #8")
            a("vmullb.s16 q2, q0, q1", "vadd.i32 q3, q3, q2")
            a("vmullt.s16 q2, q0, q1", "vadd.i32 q4, q4, q2")
        _scale(a, finish, ["q3"], spare="q2")
        _scale(a, finish, ["q4"], spare="q2")
        a("ldr r4, [sp]", "ldm r4, {r4-r6}")
        _narrow_and_clamp(a, "q3", "q4", "r4", "r5", "r6")
        a("vstrh.16 q3, [r0], #16")
    channels = walk.in_groups(_LANES)
    weights = layer.filters[channels].reshape(-1, _LANES, walk.taps).swapaxes(1, 2)
    biases, *scales = _terms(finish.picked(channels.reshape(-1, 4, 2).swapaxes(1, 2).ravel()))
    by_vector = np.stack([terms.reshape(-1, 4) for terms in scales], 1)
    stream = interleaved(_header(finish), len(weights), [biases, weights, by_vector])
    routine = a.routine(
        f"vector_depthwise_{walk}_{finish}", walk.parameters(True), "Eight at a time."
    )
    return WindowRoutine(routine, stream, finish.stages)


def _load_weights(packing: WeightPacking, vector: str, pointer: str) -> str:
    load = "vldrb.s16" if packing.element is Element.INT8 else "vldrh.16"
    return f"{load} {vector}, [{pointer}], #{_LANES * packing.element.size}"


def _header(finish: IntegerFinish) -> list[int]:
    return [finish.zero_point, finish.low, finish.high]


def _terms(finish: IntegerFinish) -> list[Array]:
    """Returns the biases, multipliers and left shifts. VQDMULH drops one bit less than 32."""
    return [
        terms.astype("<i4") for terms in (finish.biases, finish.multipliers, -1 - finish.shifts)
    ]


def _scale(a: Assembly, finish: IntegerFinish, vectors: Sequence[str], spare: str) -> None:
    """Scales vectors of sums by the multipliers, and then the shifts, that r3 points to."""
    if finish.lift:
        a(*(f"vshl.i32 {v}, {v}, #{finish.lift}" for v in vectors))
    for instruction in ("vqdmulh.s32", "vrshl.s32"):
        a(f"vldrw.32 {spare}, [r3], #16", *(f"{instruction} {v}, {v}, {spare}" for v in vectors))


def _narrow_and_clamp(
    a: Assembly, even: str, odd: str, zero_point: str, low: str, high: str
) -> None:
    """Zips two vectors of words into the first, as halves that are offset and then clamped."""
    narrow(a, even, odd, zero_point)
    a(f"vdup.16 {odd}, {low}", f"vmax.s16 {even}, {even}, {odd}")
    a(f"vdup.16 {odd}, {high}", f"vmin.s16 {even}, {even}, {odd}")
