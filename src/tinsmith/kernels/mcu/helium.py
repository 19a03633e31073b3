"""Tiles for Helium, Arm's M-profile vector extension."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function
from tinsmith.kernels.mcu import filters as f
from tinsmith.kernels.mcu.assembly import Assembly
from tinsmith.kernels.mcu.dsp import MOST_UNROLLED_TAPS, Dsp, over_windows
from tinsmith.kernels.mcu.filters import Filters, ProductTile, Sweep, WindowTile

# VMLADAVA sums into even registers only, and these are all of them.
_SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
_LONGEST_REACH = 128
"""A byte load's offset is below this."""


def _byte_loop(signature: str, body: Sequence[str], pointers: str, inputs: str = "") -> Helper:
    """A function that runs `body` over `count` bytes, the last vector predicated."""
    lines = ["wlstp.8 lr, %[count], 2f", "1:", *body, "letp lr, 1b", "2:"]
    text = "\n".join(f'    "{line}\\n"' for line in lines)
    advanced = ", ".join(f'[{name}] "+r"({name})' for name in pointers.split())
    read = ", ".join(f'[{name}] "r"({name})' for name in ("count", *inputs.split()))
    clobbers = '"lr", "q0", "q1", "cc", "memory"'
    return function(
        signature, f"__asm__ volatile(\n{text}\n    : {advanced} : {read} : {clobbers});"
    )


def _combine(name: str, *arithmetic: str) -> Helper:
    """`arithmetic` leaves in q0 a function of q0 and q1, and of the four terms in r4 to r7.

    r8 is minus the last term.
    """
    a = Assembly()
    a("push {r4-r8, lr}", "ldm r3, {r3-r8, r12}", "vdup.32 q2, r8", "vdup.32 q3, r12")
    a("rsb r8, r7, #0", "dlstp.32 lr, r3")
    with a.loop("letp lr,"):
        a("vldrb.s32 q0, [r1], #4", "vldrb.s32 q1, [r2], #4", *arithmetic)
        a("vmax.s32 q0, q0, q2", "vmin.s32 q0, q0, q3", "vstrb.32 q0, [r0], #4")
    a("pop {r4-r8, pc}")
    return a.routine(name, f.COMBINE_PARAMETERS, "Two rows of codes, four at a time.")


def _sum_four_columns() -> Helper:
    a = Assembly()
    a("push {lr}", "vmov.i32 q0, #0", "dls lr, r2")
    with a.loop("le lr,"):
        a("vldrb.s32 q1, [r1]", "add r1, r3", "vadd.i32 q0, q0, q1")
    a("vstrw.32 q0, [r0]", "pop {pc}")
    return a.routine("sum_four_columns", f.SUM_PARAMETERS, "There must be a row at least.")


class Helium(Dsp):
    helpers = (
        *Dsp.helpers,
        _byte_loop(
            "void copy_bytes(int8_t *to, const int8_t *from, int count)",
            ["vldrb.8 q0, [%[from]], #16", "vstrb.8 q0, [%[to]], #16"],
            "to from",
        ),
        _byte_loop(
            "void fill_bytes(int8_t *to, int value, int count)",
            ["vdup.8 q0, %[value]", "vstrb.8 q0, [%[to]], #16"],
            "to",
            "value",
        ),
        _byte_loop(
            "void look_up_codes(int8_t *y, const int8_t *x, const int8_t *table, int count)",
            ["vldrb.8 q0, [%[x]], #16", "vldrb.u8 q1, [%[table], q0]", "vstrb.8 q1, [%[y]], #16"],
            "y x",
            "table",
        ),
        _combine(
            "add_codes",
            *("vmul.i32 q0, q0, r4", "vmla.s32 q0, q1, r5"),
            *("vadd.i32 q0, q0, r6", "vshl.s32 q0, r8"),
        ),
        _combine(
            "multiply_codes",
            *("vsub.i32 q0, q0, r4", "vsub.i32 q1, q1, r5", "vmul.i32 q0, q0, q1"),
            *("vqrdmulh.s32 q0, q0, r6", "vadd.i32 q0, q0, r7"),
        ),
        _sum_four_columns(),
    )

    def product(self, filters: Filters, rows: int) -> ProductTile:
        return _product(filters, min(rows, 2))

    def depthwise(self, filters: Filters, sweep: Sweep) -> WindowTile:
        # Two products of -128 and -128 would not add up in 16 bits.
        if sweep.channels < 8 or sweep.taps > MOST_UNROLLED_TAPS or filters.weights.min() == -128:
            return super().depthwise(filters, sweep)
        return _depthwise(filters, sweep)

    def maximum(self, sweep: Sweep) -> WindowTile:
        if sweep.channels < 8 or sweep.taps > MOST_UNROLLED_TAPS:
            return super().maximum(sweep)
        width, load, store = _vector_of(sweep)
        a = Assembly()
        with over_windows(a, sweep, width):
            for tap in range(sweep.taps):
                a(f"ldr r4, [r1, #{4 * tap}]", "add r4, r2", f"{load} q{min(tap, 1)}, [r4]")
                if tap:
                    a(f"vmax.s{128 // width} q0, q0, q1")
            a(f"{store} q0, [r0], #{width}")
        summary = f"Max pooling, {width} channels at a time."
        return WindowTile(a.routine(f"maximum_{sweep}", f.POOL_PARAMETERS, summary))


def _product(filters: Filters, rows: int) -> ProductTile:
    """Eight sums: two rows by four filters, or one row by eight. Each step takes 16 codes.

    The sums then move into two vectors, of which r5 and r7 point to the results.
    """
    width = len(_SUMS) // rows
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
                _multiply_step(a, sources, starts=is_first and step == 0)
        for pointer in pointers if walks else ():
            a.add(pointer, pointer, -depth, spare="r3")
        for index, vector in enumerate(("q0", "q1")):
            first, second, third, fourth = _SUMS[4 * index : 4 * index + 4]
            if index == 0 or rows == 1:
                a("vldrw.32 q2, [r11], #16", "vldrw.32 q3, [r11], #16")
            a(f"vmov {vector}[2], {vector}[0], {first}, {third}")
            a(f"vmov {vector}[3], {vector}[1], {second}, {fourth}")
            a(f"vadd.i32 {vector}, {vector}, q2", f"vqrdmulh.s32 {vector}, {vector}, q3")
        a("ldrd r0, r2, [sp]")
        _narrow(a, "q0", "q1", "r0")
        a("vqmovnb.s16 q0, q0", f"vstrb.32 q0, [r5], #{width}")
        a("vrev32.16 q0, q0", f"vstrb.32 q0, [r7], #{width}", "cmp r5, r2")
    a("add sp, #8", "pop {r4-r11, pc}")
    terms = np.stack([filters.biases.reshape(-1, 4), filters.multipliers.reshape(-1, 4)], 1)
    stream = filters.stream(width, [filters.blocks(width, 16), terms])
    name = f"multiply_{rows}x{depth}x{channels}"
    routine = a.routine(name, f.PRODUCT_PARAMETERS, f"{rows} by {width} sums at a time.")
    return ProductTile(routine, stream, rows, depth, channels)


def _multiply_step(a: Assembly, sources: Sequence[str], starts: bool) -> None:
    """Loads and multiplies alternate, because the core overlaps the two."""
    width = len(_SUMS) // len(sources)
    for lane in range(width):
        weights = f"q{2 + lane % 2}"
        a(f"vldrb.8 {weights}, [r11], #16")
        for row, source in enumerate(sources):
            if lane == 0:
                a(f"vldrb.8 q{row}, {source}")
            a(f"vmladav{'' if starts else 'a'}.s8 {_SUMS[row * width + lane]}, q{row}, {weights}")


def _narrow(a: Assembly, even: str, odd: str, zero_point: str) -> None:
    """Zips two vectors of words into the first, as saturated halves with the zero point added."""
    a(f"vqmovnb.s32 {even}, {even}", f"vqmovnt.s32 {even}, {odd}")
    a(f"vqadd.s16 {even}, {even}, {zero_point}")


def _vector_of(sweep: Sweep) -> tuple[int, str, str]:
    """How many channels a vector holds, and the instructions that load and store them.

    A group of 16 costs about 1.6 groups of 8.
    """
    channels = sweep.channels
    is_wide = channels >= 16 and 1.6 * math.ceil(channels / 16) < math.ceil(channels / 8)
    return (16, "vldrb.8", "vstrb.8") if is_wide else (8, "vldrb.s16", "vstrb.16")


def _depthwise(filters: Filters, sweep: Sweep) -> WindowTile:
    """16 or 8 channels at a time. Two taps' products add in 16 bits before they are widened."""
    width, load, store = _vector_of(sweep)
    filters = filters.picked(sweep.lanes(width))
    # Each multiply gives eight products, of the even channels or the odd ones if there are 16.
    multiplies = ("vmullb.s8", "vmullt.s8") if width == 16 else ("vmul.i16",)
    sums = [("q4", "q5"), ("q6", "q7")][: len(multiplies)]
    a = Assembly()
    with over_windows(a, sweep, width, saved="d8-d15" if width == 16 else "d8-d11"):
        a(*(f"vldrw.32 {total}, [r3], #16" for pair in sums for total in pair))
        for tap in range(0, sweep.taps, 2):
            is_pair = tap + 1 < sweep.taps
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
            _narrow(a, even, odd, "r4")
            a(f"vqmovn{side}.s16 q0, {even}")
        a(f"{store} q0, [r0], #{width}")
    starts = (0, 2, 1, 3) if width == 16 else (0, 1)
    lanes = [lane for start in starts for lane in range(start, width, len(starts))]
    biases, multipliers = (
        v.reshape(-1, width)[:, lanes] for v in (filters.biases, filters.multipliers)
    )
    stream = filters.stream(width, [biases, filters.blocks(width, 1), multipliers])
    summary = f"Depthwise convolution, {width} channels at a time."
    name = f"vector_depthwise_{sweep}"
    return WindowTile(a.routine(name, f.DEPTHWISE_PARAMETERS, summary), stream)
