"""Routines that take as many channels at a time as the CPU's vectors hold."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tinsmith.kernels.code import Code, ceil_div, round_up
from tinsmith.kernels.isa.rvv.sums import VectorSums
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.packing import WeightPacking, nibbles
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk

_MOST_ROWS = 6
"""Their sums take 24 registers. With one row more, compilers spill some."""
_PANEL = 128
"""The channels whose weights lie together. They fill the sums of a CPU with 1,024 bits."""


def product(layer: LayerSpec) -> ProductRoutine:
    """Each step loads one vector of weights, and multiplies it by one scalar of each row.

    Four-bit weights of two steps share a byte, with the first in its low bits.
    """
    sums, channels, is_four_bit = VectorSums.of(layer), layer.channels, layer.formats.is_four_bit
    rows = ceil_div(layer.rows, ceil_div(layer.rows, _MOST_ROWS))
    step = 2 if is_four_bit else 1
    depth = round_up(layer.filters.shape[1], step)
    packing = WeightPacking(layer.formats.weights, channels, depth, _PANEL, step)
    weights = packing.pack(layer.filters)
    if is_four_bit:
        weights = nibbles(weights[::2], weights[1::2]).view(np.int8)
    code = Code()
    with code.block(f"for (size_t channel = 0, n; channel < {channels}; channel += n)"):
        code.line(f"const size_t within = channel % {_PANEL}, first = channel - within;")
        last = channels % _PANEL or _PANEL
        code.line(f"const size_t width = first < {channels - last} ? {_PANEL} : {last};")
        code.line("n = __riscv_vsetvl_e32m4(width - within);")
        w = f"weights + first * {depth // step} + within"
        w = code.let(f"const {packing.element.stored} *", "w", w)
        totals = sums.start(code, rows)
        code.line('_Pragma("GCC unroll 4")')
        with code.block(f"for (size_t d = 0; d < {depth}; d += {step}, {w} += width)"):
            for i, vector in enumerate(_step_weights(code, sums, w, is_four_bit)):
                for row, total in enumerate(totals):
                    sums.add(code, total, f"rows[d + {row * depth + i}]", vector)
        sums.store(code, totals)
    reads = layer.x.element
    name = f"multiply_{reads.value}_{rows}x{depth}x{channels}{'_four_bit' * is_four_bit}_{sums}"
    routine = _routine(name, packing.parameters(sums.writes, reads, sums.element, False), code)
    constants = (weights, sums.terms)
    return ProductRoutine(
        routine, constants, rows, depth, channels, 0, reads, sums.writes, sums.stages
    )


def _step_weights(code: Code, sums: VectorSums, pointer: str, is_four_bit: bool) -> Iterator[str]:
    loaded = sums.load(code, "b", pointer)
    if not is_four_bit:
        yield loaded
        return
    yield code.let("vint16m2_t", "b", f"__riscv_vsra(__riscv_vsll({loaded}, 12, n), 12, n)")
    yield code.let("vint16m2_t", "b", f"__riscv_vsra({loaded}, 4, n)")


def depthwise(layer: LayerSpec) -> WindowRoutine | None:
    """The weights follow the terms, as `[taps, channels]`."""
    sums, walk = VectorSums.of(layer), WindowWalk.of(layer)
    if sums.writes is not walk.element:
        return None
    code, stored = Code(), walk.element.stored
    code.let(f"const {stored} *", "weights", f"(const {stored} *)(terms + {len(sums.terms)})")
    with _over_windows(code, walk, "e32m4"):
        (total,) = sums.start(code, 1)
        code.line('_Pragma("GCC unroll 9")')
        with code.block(f"for (size_t tap = 0; tap < {walk.taps}; ++tap)"):
            w = sums.load(code, "w", f"weights + tap * {walk.channels} + channel")
            sums.add(code, total, sums.load(code, "x", "taps[tap] + at + channel"), w)
        sums.store(code, [total])
    weights = layer.filters.T.ravel()
    words = np.pad(weights, (0, -weights.nbytes % 4)).view(sums.terms.dtype)
    parameters = [*walk.parameters(False), f"const {sums.element.stored} *terms"]
    routine = _routine(f"depthwise_{walk}_{sums}", parameters, code)
    return WindowRoutine(routine, np.concatenate([sums.terms, words]), sums.stages)


def maximum(layer: LayerSpec) -> WindowRoutine:
    code, walk = Code(), WindowWalk.of(layer)
    with _over_windows(code, walk, "e8m2"):
        code.line("vint8m2_t most = __riscv_vle8_v_i8m2(taps[0] + at + channel, n);")
        with code.block(f"for (size_t tap = 1; tap < {walk.taps}; ++tap)"):
            code.line("const vint8m2_t x = __riscv_vle8_v_i8m2(taps[tap] + at + channel, n);")
            code.line("most = __riscv_vmax(most, x, n);")
        code.line("__riscv_vse8(y + channel, most, n);")
    return WindowRoutine(_routine(f"maximum_{walk}", list(walk.parameters(False)), code))


@contextmanager
def _over_windows(code: Code, walk: WindowWalk, vector: str) -> Iterator[None]:
    """Loops over the windows, which lie `at` elements after the first, and over their channels."""
    with (
        code.block(f"for (size_t at = 0; count--; at += {walk.step}, y += {walk.channels})"),
        code.block(f"for (size_t channel = 0, n; channel < {walk.channels}; channel += n)"),
    ):
        code.line(f"n = __riscv_vsetvl_{vector}({walk.channels} - channel);")
        yield


def _routine(name: str, parameters: list[str], code: Code) -> Helper:
    declared = ", ".join(parameters).replace("*y,", "*restrict y,")
    return Helper(name, f"KERNEL void {name}(\n        {declared}) {{\n{code.text}\n}}")
