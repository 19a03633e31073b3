"""Routines for int8 layers with Helium."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.isa.int8_filters import PRODUCT_PARAMETERS, Int8Filters
from tinsmith.kernels.isa.thumb import MOST_UNROLLED_TAPS, Assembly, over_windows
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.packing import nibbles
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk

# VMLADAVA sums into even registers only, and these are all of them.
SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
_LONGEST_REACH = 128
"""A byte load's offset is below this."""


def product(layer: LayerSpec) -> ProductRoutine | None:
    """Multiplies two rows by four filters, or one row by eight. Each step takes 16 codes.

    The eight sums then move into two vectors, and r5 and r7 point to where their results go.
    Four-bit weights of two filters share a byte. The first's is shifted to the top, so its sums are
    16 times too large until the end.
    """
    is_four_bit = layer.formats.is_four_bit
    if not (filters := Int8Filters.of(layer, gain=16 if is_four_bit else 1)):
        return None
    rows = min(layer.rows, 2)
    width = len(SUMS) // rows
    filters = filters.padded(width, 16)
    depth, channels = filters.depth, filters.channels
    pointers = ("r1", "r9")[:rows]
    walks = depth > _LONGEST_REACH
    a = Assembly()
    a.comment("The stack holds the zero point and the end of y's first row.")
    a("push {r4-r11, lr}", "ldr r3, [r2], #4", "mov r11, r2", "mov r5, r0")
    a.add("r7", "r0", channels)
    a("push {r3, r7}")
    if rows == 2:
        a.add("r9", "r1", depth)
    else:
        a("adds r7, r0, #4")
    with a.loop():
        for steps, is_first in a.runs(depth // 16, 6, "r3"):
            for step in range(steps):
                sources = [f"[{x}], #16" if walks else f"[{x}, #{16 * step}]" for x in pointers]
                _multiply_step(a, sources, is_first and step == 0, is_four_bit)
        for pointer in pointers if walks else ():
            a.add(pointer, pointer, -depth, spare="r3")
        if is_four_bit:
            a(*(f"asr {total}, {total}, #4" for total in SUMS[::2]))
        for index, vector in enumerate(("q0", "q1")):
            if index == 0 or rows == 1:
                a("vldrw.32 q2, [r11], #16", "vldrw.32 q3, [r11], #16")
            move_sums(a, index)
            a(f"vadd.i32 {vector}, {vector}, q2", f"vqrdmulh.s32 {vector}, {vector}, q3")
        a("ldrd r0, r2, [sp]")
        narrow(a, "q0", "q1", "r0")
        a("vqmovnb.s16 q0, q0", f"vstrb.32 q0, [r5], #{width}")
        a("vrev32.16 q0, q0", f"vstrb.32 q0, [r7], #{width}", "cmp r5, r2")
    a("add sp, #8", "pop {r4-r11, pc}")
    terms = np.stack([filters.biases.reshape(-1, 4), filters.multipliers.reshape(-1, 4)], 1)
    weights = filters.blocks(width, 16)
    if is_four_bit:
        weights = nibbles(low=weights[:, :, ::2], high=weights[:, :, 1::2])
    stream = filters.stream(width, [weights, terms])
    name = f"multiply_{rows}x{depth}x{channels}{'_four_bit' * is_four_bit}"
    routine = a.routine(name, PRODUCT_PARAMETERS, f"{rows} by {width} sums at a time.")
    return ProductRoutine(routine, (stream,), rows, depth, channels)


def _multiply_step(a: Assembly, sources: Sequence[str], starts: bool, is_four_bit: bool) -> None:
    """Writes one step. Loads and multiplies alternate, because the core overlaps the two."""
    width = len(SUMS) // len(sources)
    for lane in range(width):
        weights = f"q{2 + lane % 2}"
        if not is_four_bit:
            a(f"vldrb.8 {weights}, [r11], #16")
        elif lane % 2 == 0:
            a("vldrb.8 q3, [r11], #16", "vshl.i8 q2, q3, #4")
        else:
            a("vshr.s8 q3, q3, #4")
        for row, source in enumerate(sources):
            if lane == 0:
                a(f"vldrb.8 q{row}, {source}")
            a(f"vmladav{'' if starts else 'a'}.s8 {SUMS[row * width + lane]}, q{row}, {weights}")


def move_sums(a: Assembly, index: int) -> None:
    """Moves the first four of `SUMS` to q0 or, for an index of 1, the last four to q1."""
    first, second, third, fourth = SUMS[4 * index : 4 * index + 4]
    a(f"vmov q{index}[2], q{index}[0], {first}, {third}")
    a(f"vmov q{index}[3], q{index}[1], {second}, {fourth}")


def narrow(a: Assembly, even: str, odd: str, zero_point: str) -> None:
    """Zips two vectors of words into the first, as saturated halves with the zero point added."""
    a(f"vqmovnb.s32 {even}, {even}", f"vqmovnt.s32 {even}, {odd}")
    a(f"vqadd.s16 {even}, {even}, {zero_point}")


def byte_vector(channels: int) -> tuple[int, str, str]:
    """Returns how many channels a vector holds, and the instructions that load and store them.

    A group of 16 costs about 1.6 groups of 8.
    """
    is_wide = channels >= 16 and 1.6 * math.ceil(channels / 16) < math.ceil(channels / 8)
    return (16, "vldrb.8", "vstrb.8") if is_wide else (8, "vldrb.s16", "vstrb.16")


def depthwise(layer: LayerSpec) -> WindowRoutine | None:
    """Takes 16 or 8 channels at a time. Two taps' products add in 16 bits, and are then widened."""
    filters, walk = Int8Filters.of(layer), WindowWalk.of(layer)
    if not filters or walk.channels < 8 or walk.taps > MOST_UNROLLED_TAPS:
        return None
    if filters.weights.min() == -128:  # Two products of -128 and -128 would not fit 16 bits.
        return None
    width, load, store = byte_vector(walk.channels)
    filters = filters.picked(walk.in_groups(width))
    # Each multiply gives eight products, of the even channels or the odd ones if there are 16.
    multiplies = ("vmullb.s8", "vmullt.s8") if width == 16 else ("vmul.i16",)
    sums = [("q4", "q5"), ("q6", "q7")][: len(multiplies)]
    a = Assembly()
    with over_windows(a, walk, width, saved="d8-d15" if width == 16 else "d8-d11"):
        a(*(f"vldrw.32 {total}, [r3], #16" for pair in sums for total in pair))
        for tap in range(0, walk.taps, 2):
            is_pair = tap + 1 < walk.taps
            a(f"{'ldrd r4, r5' if is_pair else 'ldr r4'}, [r1, #{4 * tap}]", "add r4, r2")
            a(f"{load} q0, [r4]", f"{load} q1, [r3], #{width}")
            a(*(f"{multiply} q{2 + half}, q0, q1" for half, multiply in enumerate(multiplies)))
            if is_pair:
                a("add r5, r2", f"{load} q0, [r5]")
                for half, multiply in enumerate(multiplies):
                    is_last = half + 1 == len(multiplies)
                    a(f"{load} q1, [r3]{f', #{width}' * is_last}", f"{multiply} q1, q0, q1")
                    a(f"vadd.i16 q{2 + half}, q{2 + half}, q1")
            for half, (even, odd) in enumerate(sums):
                a(f"vmovlb.s16 q0, q{2 + half}", f"vadd.i32 {even}, {even}, q0")
                a(f"vmovlt.s16 q1, q{2 + half}", f"vadd.i32 {odd}, {odd}, q1")
        a("ldr r4, [sp]", "ldr r4, [r4]")
        for (even, odd), side in zip(sums, "bt", strict=False):
            for total in (even, odd):
                a("vldrw.32 q1, [r3], #16", f"vqrdmulh.s32 {total}, {total}, q1")
            narrow(a, even, odd, "r4")
            a(f"vqmovn{side}.s16 q0, {even}")
        a(f"{store} q0, [r0], #{width}")
    starts = (0, 2, 1, 3) if width == 16 else (0, 1)
    lanes = [lane for start in starts for lane in range(start, width, len(starts))]
    biases, multipliers = (
        v.reshape(-1, width)[:, lanes] for v in (filters.biases, filters.multipliers)
    )
    stream = filters.stream(width, [biases, filters.blocks(width, 1), multipliers])
    summary = f"Depthwise convolution, {width} channels at a time."
    name = f"vector_depthwise_{walk}"
    return WindowRoutine(a.routine(name, walk.parameters(True), summary), stream, stages=1)
