"""Routines for int8 layers with the DSP extension.

Weights stay 8-bit in flash. A word of them holds two taps of two filters, and SXTB16 widens the
second filter's. The first needs no widening if it is *folded*: each half of the word is then
`256 * first + second`, so the word as it stands sums to 256 times the first filter's result plus
the second's. That holds while the first's result fits 24 bits, which is proved from its weights.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.isa.int8_filters import PANEL_PARAMETERS, PRODUCT_PARAMETERS, Int8Filters
from tinsmith.kernels.isa.thumb import MOST_UNROLLED_TAPS, Assembly, over_windows
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk
from tinsmith.kernels.view import Array

# SXTB16 pairs a word's first code with its third, and its second with its fourth.
_PAIRED = [0, 2, 1, 3]


def product(layer: LayerSpec) -> ProductRoutine | None:
    if not (filters := Int8Filters.of(layer)):
        return None
    return _three_rows(filters) if layer.rows > 1 else _one_row(filters)


def _can_fold(filters: Int8Filters) -> bool:
    magnitudes = np.abs(filters.weights.astype(np.int32))
    return bool(magnitudes.max() < 128 and 128 * magnitudes[::2].sum(1).max() < 1 << 23)


def _stream(filters: Int8Filters, width: int, is_folded: bool) -> Array:
    """Gives each group its pairs' second biases, then words, first biases and multipliers."""
    blocks = filters.blocks(width, 4)[..., _PAIRED]
    # [group, step, pair of taps, pair of filters, tap, filter]
    words = blocks.reshape(*blocks.shape[:2], -1, 2, 2, 2).transpose(0, 1, 4, 2, 5, 3)
    high, low = words[..., 0], words[..., 1]
    first, second = filters.biases[::2], filters.biases[1::2]
    if is_folded:
        high = high - (low < 0)  # The low byte counts as unsigned within its half.
    else:
        first = first - second  # Both sums start from the second bias.
    return filters.stream(
        width, [second, np.stack([low, high], -1), first, 2 * filters.multipliers]
    )


def _multiply_word(
    a: Assembly,
    word: str,
    codes: Sequence[str],
    sums: Sequence[tuple[str, str]],
    bias: str | None,
    spare: str | None,
) -> None:
    """Adds a word's products with each pair of codes to that pair's two sums, or to `bias`.

    A word that is not folded needs a `spare` register.
    """
    if spare:
        a(f"sxtb16 {spare}, {word}, ror #8")
    for pair, (first, _) in zip(codes, sums, strict=True):
        a(f"smlad {first}, {pair}, {spare or word}, {bias or first}")
    a(f"sxtb16 {word}, {word}")
    for pair, (_, second) in zip(codes, sums, strict=True):
        a(f"smlad {second}, {pair}, {word}, {bias or second}")


def _separate(a: Assembly, first: str, second: str, bias: str, is_folded: bool) -> None:
    if is_folded:
        a(f"sub {first}, {first}, {second}", f"add {first}, {bias}, {first}, asr #8")
    else:
        a(f"add {first}, {first}, {bias}")


def store_requantized(
    a: Assembly, total: str, multiplier: str, zero_point: str, place: str
) -> None:
    a(f"smmlar {total}, {total}, {multiplier}, {zero_point}")
    a(f"ssat {total}, #8, {total}", f"strb {total}, {place}")


def _three_rows(filters: Int8Filters) -> ProductRoutine:
    """Multiplies three rows by two filters. The rows are first widened into a panel."""
    filters = filters.padded(2, 4)
    depth, channels, is_folded = filters.depth, filters.channels, _can_fold(filters)
    sums = [("r4", "r5"), ("r6", "r7"), ("r8", "r9")]
    codes = ["r10", "r11", "r12"]
    a = Assembly()
    a("push {r4-r11, lr}")
    widen_rows(a, depth, 3)
    a.comment("The stack holds y, the zero point and the end of y's first row.")
    a("ldr r1, [r2], #4")
    a.add("r4", "r0", channels)
    a("push {r0, r1, r4}")
    with a.loop():
        a.add("r3", "r3", -6 * depth, spare="lr")
        a("ldr r9, [r2], #4")
        for steps, is_first in a.runs(depth // 4, 4, "lr"):
            for step in range(2 * steps):
                if not is_folded:
                    a("ldr r0, [r2], #4")
                elif step % 2 == 0:
                    a("ldrd r0, r1, [r2], #8")
                a("ldm r3!, {r10-r12}")
                word = "r1" if is_folded and step % 2 else "r0"
                bias = "r9" if is_first and step == 0 else None
                _multiply_word(a, word, codes, sums, bias, None if is_folded else "r1")
        a("ldm r2!, {r10-r12}")
        for first, second in sums:
            _separate(a, first, second, "r10", is_folded)
        a("ldm sp, {r0, r1, lr}", "adds r0, #2", "str r0, [sp]", "cmp r0, lr")
        for row, (first, second) in enumerate(sums):
            a.add("r0", "r0", channels if row else 0, spare="r10")
            store_requantized(a, first, "r11", "r1", "[r0, #-2]")
            store_requantized(a, second, "r12", "r1", "[r0, #-1]")
    a("add sp, #12", "pop {r4-r11, pc}")
    name = f"multiply_3x{depth}x{channels}{'_folded' * is_folded}"
    routine = a.routine(name, PANEL_PARAMETERS, "Three rows by two filters.")
    return ProductRoutine(
        routine, (_stream(filters, 2, is_folded),), 3, depth, channels, 3 * depth // 2
    )


def widen_rows(a: Assembly, depth: int, rows: int) -> None:
    """Fills the panel at r3 from one row or three at r1, and leaves r3 at its end."""
    pointers = ("r1", "r10", "r11")[:rows]
    a.add("r10", "r1", depth)
    if rows == 3:
        a.add("r11", "r10", depth)
    a("mov r12, r10")
    with a.loop():
        for _ in range(2 if depth % 8 == 0 else 1):
            for row, pointer in enumerate(pointers):
                a.load_word(f"r{4 + row}", pointer)
            for even, odd in ((f"r{4 + row}", f"r{4 + rows + row}") for row in range(rows)):
                a(f"sxtb16 {odd}, {even}, ror #8", f"sxtb16 {even}, {even}")
            a(f"stm r3!, {{r4-r{3 + 2 * rows}}}")
        a("cmp r1, r12")


def _one_row(filters: Int8Filters) -> ProductRoutine:
    """Multiplies one row by four filters. Each code is used too little to pay for a panel."""
    filters = filters.padded(4, 4)
    depth, channels, is_folded = filters.depth, filters.channels, _can_fold(filters)
    sums = [("r4", "r5"), ("r6", "r7")]
    a = Assembly()
    a.comment("The stack holds y, the zero point and the end of y.")
    a("push {r4-r11, lr}", "ldr r3, [r2], #4")
    a.add("r4", "r0", channels)
    a("push {r0, r3, r4}")
    with a.loop():
        a("ldrd r5, r7, [r2], #8")
        for steps, is_first in a.runs(depth // 4, 4, "lr"):
            for step in range(steps):
                a.load_word("r0", "r1")
                a("ldm r2!, {r8-r11}", "sxtb16 r3, r0, ror #8", "sxtb16 r0, r0")
                for index, word in enumerate(("r8", "r9", "r10", "r11")):
                    pair = sums[index % 2]
                    bias = pair[1] if is_first and step == 0 and index < 2 else None
                    codes = "r0" if index < 2 else "r3"
                    _multiply_word(a, word, [codes], [pair], bias, None if is_folded else "r12")
        a.add("r1", "r1", -depth, spare="lr")
        a("ldrd r8, r9, [r2], #8")
        for (first, second), bias in zip(sums, ("r8", "r9"), strict=True):
            _separate(a, first, second, bias, is_folded)
        a("ldm r2!, {r8-r11}", "ldm sp, {r0, r3, lr}")
        for lane in range(4):
            store_requantized(a, f"r{4 + lane}", f"r{8 + lane}", "r3", "[r0], #1")
        a("str r0, [sp]", "cmp r0, lr")
    a("add sp, #12", "pop {r4-r11, pc}")
    name = f"multiply_1x{depth}x{channels}{'_folded' * is_folded}"
    routine = a.routine(name, PRODUCT_PARAMETERS, "One row by four filters.")
    return ProductRoutine(routine, (_stream(filters, 4, is_folded),), 1, depth, channels)


def depthwise(layer: LayerSpec) -> WindowRoutine | None:
    """Takes four channels at a time. Two taps are zipped, so that SMLAD sums within a channel."""
    filters, walk = Int8Filters.of(layer), WindowWalk.of(layer)
    if not filters or walk.channels < 4 or walk.taps > MOST_UNROLLED_TAPS:
        return None
    filters = filters.picked(walk.in_groups(4))
    a = Assembly()
    with over_windows(a, walk, 4):
        a("ldm r3!, {r4-r7}")
        for tap in range(0, walk.taps - 1, 2):
            a(f"ldrd r8, r9, [r1, #{4 * tap}]")
            a.load_word("r8", "r8", "r2")
            a.load_word("r9", "r9", "r2")
            a("pkhbt r10, r8, r9, lsl #16", "pkhtb r9, r9, r8, asr #16")
            for codes, even, odd in (("r10", "r4", "r5"), ("r9", "r6", "r7")):
                a("ldr r11, [r3], #4")
                for total, turn in ((even, ""), (odd, ", ror #8")):
                    a(f"sxtb16 r8, {codes}{turn}", f"sxtb16 r12, r11{turn}")
                    a(f"smlad {total}, r8, r12, {total}")
        if walk.taps % 2:
            a(f"ldr r9, [r1, #{4 * walk.taps - 4}]", "ldr r11, [r3], #4")
            a.load_word("r9", "r9", "r2")
            for low, high, turn in (("r4", "r6", ""), ("r5", "r7", ", ror #8")):
                a(f"sxtb16 r8, r9{turn}", f"sxtb16 r12, r11{turn}")
                a(f"smlabb {low}, r8, r12, {low}", f"smlatt {high}, r8, r12, {high}")
        a("ldr r12, [sp]", "ldm r3!, {r8-r11}", "ldr r12, [r12]")
        for lane in range(4):
            store_requantized(a, f"r{4 + lane}", f"r{8 + lane}", "r12", "[r0], #1")
    paired = walk.taps - walk.taps % 2
    # [group, pair of taps, pair of channels, tap, channel]
    zipped = filters.weights[:, :paired].reshape(filters.channels // 4, 2, 2, paired // 2, 2)
    weights = [zipped.transpose(0, 3, 1, 4, 2), filters.weights[:, paired:]]
    stream = filters.stream(4, [filters.biases, *weights, 2 * filters.multipliers])
    summary = "Depthwise convolution, four channels at a time."
    return WindowRoutine(
        a.routine(f"depthwise_{walk}", walk.parameters(True), summary), stream, stages=1
    )
