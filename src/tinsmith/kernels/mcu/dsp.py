"""Tiles for Arm's DSP extension, where SMLAD does two 16-bit multiply-adds.

Weights stay 8-bit in flash. A word of them holds two taps of two filters, and SXTB16 widens the
second filter's. The first needs no widening if it is *folded*: each half of the word is then
`256 * first + second`, so the word as it stands sums to 256 times the first filter's result plus
the second's. That holds while the first's result fits 24 bits, which is proved from its weights.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tinsmith.kernels.library import function
from tinsmith.kernels.mcu import filters as f
from tinsmith.kernels.mcu.assembly import MACROS, Assembly
from tinsmith.kernels.mcu.filters import Filters, ProductTile, Sweep, WindowTile
from tinsmith.kernels.mcu.plain import REQUANTIZE, Core
from tinsmith.kernels.view import Array

MOST_UNROLLED_TAPS = 49

# SXTB16 pairs a word's first code with its third, and its second with its fourth.
_PAIRED = [0, 2, 1, 3]


class Dsp(Core):
    helpers = (
        *Core.helpers,
        *MACROS,
        function(
            REQUANTIZE,
            """
            __asm__("smmlar %0, %0, %1, %2\\n ssat %0, #8, %0"
                    : "+r"(sum) : "r"(2 * multiplier), "r"(zero_point) : "cc");
            return (int8_t)sum;
            """,
        ),
    )

    def product(self, filters: Filters, rows: int) -> ProductTile:
        return _three_rows(filters) if rows > 1 else _one_row(filters)

    def depthwise(self, filters: Filters, sweep: Sweep) -> WindowTile:
        if sweep.channels < 4 or sweep.taps > MOST_UNROLLED_TAPS:
            return super().depthwise(filters, sweep)
        return _depthwise(filters, sweep)

    def maximum(self, sweep: Sweep) -> WindowTile:
        if sweep.channels < 4 or sweep.taps > MOST_UNROLLED_TAPS:
            return super().maximum(sweep)
        a = Assembly()
        with over_windows(a, sweep, 4):
            for tap in range(sweep.taps):
                a(f"ldr r5, [r1, #{4 * tap}]", f"ldr {'r5' if tap else 'r4'}, [r5, r2]")
                if tap:
                    a("ssub8 r6, r4, r5", "sel r4, r4, r5")
            a("str r4, [r0], #4")
        summary = "Max pooling, four channels at a time."
        return WindowTile(a.routine(f"maximum_{sweep}", f.POOL_PARAMETERS, summary))


def _can_fold(filters: Filters) -> bool:
    magnitudes = np.abs(filters.weights.astype(np.int32))
    return bool(magnitudes.max() < 128 and 128 * magnitudes[::2].sum(1).max() < 1 << 23)


def _stream(filters: Filters, width: int, is_folded: bool) -> Array:
    """For each group: each pair's second bias, the words, the first biases and the multipliers."""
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


def _requantize(a: Assembly, total: str, multiplier: str, zero_point: str, place: str) -> None:
    a(f"smmlar {total}, {total}, {multiplier}, {zero_point}")
    a(f"ssat {total}, #8, {total}", f"strb {total}, {place}")


def _three_rows(filters: Filters) -> ProductTile:
    """Three rows by two filters. The rows are first widened into a panel, and interleaved."""
    filters = filters.padded(2, 4)
    depth, channels, is_folded = filters.depth, filters.channels, _can_fold(filters)
    sums = [("r4", "r5"), ("r6", "r7"), ("r8", "r9")]
    codes = ["r10", "r11", "r12"]
    a = Assembly()
    a("push {r4-r11, lr}")
    _widen_rows(a, depth)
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
            _requantize(a, first, "r11", "r1", "[r0, #-2]")
            _requantize(a, second, "r12", "r1", "[r0, #-1]")
    a("add sp, #12", "pop {r4-r11, pc}")
    name = f"multiply_3x{depth}x{channels}{'_folded' * is_folded}"
    routine = a.routine(name, f.PANEL_PARAMETERS, "Three rows by two filters.")
    return ProductTile(routine, _stream(filters, 2, is_folded), 3, depth, channels, 3 * depth // 2)


def _widen_rows(a: Assembly, depth: int) -> None:
    """Fills the panel at r3 from the rows at r1, and leaves r3 at its end."""
    a.add("r10", "r1", depth)
    a.add("r11", "r10", depth)
    a("mov r12, r10")
    with a.loop():
        for _ in range(2 if depth % 8 == 0 else 1):
            a("ldr r4, [r1], #4", "ldr r5, [r10], #4", "ldr r6, [r11], #4")
            for even, odd in (("r4", "r7"), ("r5", "r8"), ("r6", "r9")):
                a(f"sxtb16 {odd}, {even}, ror #8", f"sxtb16 {even}, {even}")
            a("stm r3!, {r4-r9}")
        a("cmp r1, r12")


def _one_row(filters: Filters) -> ProductTile:
    """One row by four filters. Each code is used too little to pay for a panel."""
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
                a("ldr r0, [r1], #4", "ldm r2!, {r8-r11}", "sxtb16 r3, r0, ror #8", "sxtb16 r0, r0")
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
            _requantize(a, f"r{4 + lane}", f"r{8 + lane}", "r3", "[r0], #1")
        a("str r0, [sp]", "cmp r0, lr")
    a("add sp, #12", "pop {r4-r11, pc}")
    name = f"multiply_1x{depth}x{channels}{'_folded' * is_folded}"
    routine = a.routine(name, f.PRODUCT_PARAMETERS, "One row by four filters.")
    return ProductTile(routine, _stream(filters, 4, is_folded), 1, depth, channels)


@contextmanager
def over_windows(a: Assembly, sweep: Sweep, width: int, saved: str = "") -> Iterator[None]:
    """A whole window routine, around its body for `width` of `sweep.lanes`.

    The body finds y in r0, the taps in r1, its offset from them in r2, and its part of the stream
    in r3, and advances r0 and r3. It may use r4 to r12, and the vector registers in `saved`.
    The stream's address is on top of the stack.
    """
    a("push {r4-r11, lr}", *([f"vpush {{{saved}}}"] if saved else []))
    a("mov r4, r2", "push {r3, r4}", "movs r2, #0")
    with a.loop():
        a("ldr r3, [sp]", "adds r3, #4")
        a.add("lr", "r2", sweep.channels)
        with a.loop():
            yield
            a(f"adds r2, #{width}")
            if repeated := -sweep.channels % width:
                a("sub r4, lr, r2", f"cmp r4, #{width - repeated}")
                a(f"itt eq; subeq r0, #{repeated}; subeq r2, #{repeated}")
            a("cmp r2, lr")
        a.add("r2", "r2", sweep.step - sweep.channels, spare="r4")
        a("ldr r4, [sp, #4]", "subs r4, #1", "str r4, [sp, #4]")
    a("add sp, #8", *([f"vpop {{{saved}}}"] if saved else []), "pop {r4-r11, pc}")


def _depthwise(filters: Filters, sweep: Sweep) -> WindowTile:
    """Four channels at a time. Two taps are zipped, so that SMLAD sums within a channel."""
    filters = filters.picked(sweep.lanes(4))
    a = Assembly()
    with over_windows(a, sweep, 4):
        a("ldm r3!, {r4-r7}")
        for tap in range(0, sweep.taps - 1, 2):
            a(f"ldrd r8, r9, [r1, #{4 * tap}]", "ldr r8, [r8, r2]", "ldr r9, [r9, r2]")
            a("pkhbt r10, r8, r9, lsl #16", "pkhtb r9, r9, r8, asr #16")
            for codes, even, odd in (("r10", "r4", "r5"), ("r9", "r6", "r7")):
                a("ldr r11, [r3], #4")
                for total, turn in ((even, ""), (odd, ", ror #8")):
                    a(f"sxtb16 r8, {codes}{turn}", f"sxtb16 r12, r11{turn}")
                    a(f"smlad {total}, r8, r12, {total}")
        if sweep.taps % 2:
            a(f"ldr r9, [r1, #{4 * sweep.taps - 4}]", "ldr r11, [r3], #4", "ldr r9, [r9, r2]")
            for low, high, turn in (("r4", "r6", ""), ("r5", "r7", ", ror #8")):
                a(f"sxtb16 r8, r9{turn}", f"sxtb16 r12, r11{turn}")
                a(f"smlabb {low}, r8, r12, {low}", f"smlatt {high}, r8, r12, {high}")
        a("ldr r12, [sp]", "ldm r3!, {r8-r11}", "ldr r12, [r12]")
        for lane in range(4):
            _requantize(a, f"r{4 + lane}", f"r{8 + lane}", "r12", "[r0], #1")
    paired = sweep.taps - sweep.taps % 2
    # [group, pair of taps, pair of channels, tap, channel]
    zipped = filters.weights[:, :paired].reshape(filters.channels // 4, 2, 2, paired // 2, 2)
    weights = [zipped.transpose(0, 3, 1, 4, 2), filters.weights[:, paired:]]
    stream = filters.stream(4, [filters.biases, *weights, 2 * filters.multipliers])
    summary = "Depthwise convolution, four channels at a time."
    return WindowTile(a.routine(f"depthwise_{sweep}", f.DEPTHWISE_PARAMETERS, summary), stream)
