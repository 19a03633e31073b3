"""The routine for int8 layers with four-bit weights, with the DSP extension.

A word holds four taps of two filters. A mask leaves a weight in the top of its byte, where SXTB16
widens it as 16 times its value, and the sums are shifted back at the end.
"""

from tinsmith.kernels.isa.dsp.int8 import store_requantized, widen_rows
from tinsmith.kernels.isa.int8_filters import PANEL_PARAMETERS, Int8Filters
from tinsmith.kernels.isa.thumb import Assembly
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.packing import nibbles
from tinsmith.kernels.routine import ProductRoutine

SUMS = (("r4", "r5"), ("r6", "r7"), ("r8", "r9"))
CODES = ("r10", "r11", "r12")

# For each pair of taps, and then each filter: the instructions that take its weights to r1.
UNPACKING = (
    (
        ("and r1, r0, #0x00f000f0", "sxtb16 r1, r1"),
        ("and r1, r0, #0xf000f000", "sxtb16 r1, r1, ror #8"),
    ),
    (
        ("lsl r0, r0, #4", "and r0, r0, #0xf0f0f0f0", "sxtb16 r1, r0"),
        ("sxtb16 r1, r0, ror #8",),
    ),
)


def product(layer: LayerSpec) -> ProductRoutine | None:
    """Multiplies three rows, or one, by two filters. The rows are first widened into a panel."""
    if not (filters := Int8Filters.of(layer, gain=16)):
        return None
    filters = filters.padded(2, 4)
    depth, channels = filters.depth, filters.channels
    sums = SUMS[: 3 if layer.rows > 1 else 1]
    a = Assembly()
    a("push {r4-r11, lr}")
    widen_rows(a, depth, len(sums))
    a.comment("The stack holds y, the zero point and the end of y's first row.")
    a("ldr r1, [r2], #4")
    a.add("r4", "r0", channels)
    a("push {r0, r1, r4}")
    with a.loop():
        a.add("r3", "r3", -2 * depth * len(sums), spare="lr")
        for steps, is_first in a.runs(depth // 4, 4, "lr"):
            for step in range(steps):
                _multiply_step(a, sums, starts=is_first and step == 0)
        a("ldrd r10, r11, [r2], #8")
        for first, second in sums:
            a(f"add {first}, r10, {first}, asr #4", f"add {second}, r11, {second}, asr #4")
        a("ldrd r11, r12, [r2], #8")
        a("ldm sp, {r0, r1, lr}", "adds r0, #2", "str r0, [sp]", "cmp r0, lr")
        for row, (first, second) in enumerate(sums):
            a.add("r0", "r0", channels if row else 0, spare="r10")
            store_requantized(a, first, "r11", "r1", "[r0, #-2]")
            store_requantized(a, second, "r12", "r1", "[r0, #-1]")
    a("add sp, #12", "pop {r4-r11, pc}")
    pairs = filters.blocks(2, 2)
    weights = nibbles(low=pairs[..., 1], high=pairs[..., 0])
    stream = filters.stream(2, [weights, filters.biases, 2 * filters.multipliers])
    name = f"multiply_{len(sums)}x{depth}x{channels}_four_bit"
    routine = a.routine(name, PANEL_PARAMETERS, f"{len(sums)} by 2 sums at a time.")
    return ProductRoutine(routine, (stream,), len(sums), depth, channels, len(sums) * depth // 2)


def _multiply_step(a: Assembly, sums: tuple[tuple[str, str], ...], starts: bool) -> None:
    a("ldr r0, [r2], #4")
    if len(sums) == 1:
        a("ldrd r10, r11, [r3], #8")
    for half, by_filter in enumerate(UNPACKING):
        if len(sums) == 3:
            a("ldm r3!, {r10-r12}")
        for unpacking, column in zip(by_filter, zip(*sums, strict=True), strict=True):
            a(*unpacking)
            for codes, total in zip(CODES[half * (len(sums) == 1) :], column, strict=False):
                is_first = starts and half == 0
                a(
                    f"smuad {total}, {codes}, r1"
                    if is_first
                    else f"smlad {total}, {codes}, r1, {total}"
                )
