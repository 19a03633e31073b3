"""Packs weights of 4, 5, 6 or 8 bits that have scales by groups, and reads them back in C.

A panel is one vector of outputs, and holds one block of 32 inputs after another. In a *step*, each
lane has `depth` neighbouring weights. Eight-bit steps are stored as they are. Narrower ones take
four vectors for the low nibbles of a block's eight steps, and one more for each further bit.
"""

from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Index, quotient, remainder, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.layer import INT8, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.packing import fits_half
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.view import Array

BLOCK = 32
_EACH_BYTE = 0x01010101


@dataclass(frozen=True)
class BitPlanes:
    lanes: int
    bits: int
    depth: int
    offset: int
    """What is added to each stored code. Dot products on x86 take one operand unsigned."""

    @staticmethod
    def of(machine: Machine, lanes: Lanes, codes: Array) -> "BitPlanes":
        reach = max(-int(codes.min()), int(codes.max()) + 1)
        bits = next(bits for bits in (4, 5, 6, 8) if reach <= 1 << bits - 1)
        if bits < 8:
            return BitPlanes(lanes.count, bits, 4, 1 << bits - 1)
        dot = Dot.exact(machine, lanes, Operation.DENSE, INT8)
        return BitPlanes(lanes.count, bits, dot.depth if dot.instruction else 4, dot.offset)

    @property
    def block_bytes(self) -> int:
        return self.lanes * BLOCK * self.bits // 8

    def by_panels(self, matrix: Array) -> Array:
        """Returns `[outputs, n]` as `[panels, n, lanes]`."""
        if missing := -len(matrix) % self.lanes:
            matrix = np.pad(matrix, [(0, missing), (0, 0)])
        return np.ascontiguousarray(matrix.reshape(-1, self.lanes, matrix.shape[1]).swapaxes(1, 2))

    def pack(self, codes: Array) -> Array:
        stored = np.ascontiguousarray(codes).view(np.uint8) + np.uint8(self.offset)
        steps = self.by_panels(stored.view(f"<u{self.depth}"))
        if self.bits < 8:
            steps = steps.reshape(len(steps), -1, BLOCK // self.depth, self.lanes)
            planes = [
                _plane(steps, 0, 4),
                *([_plane(steps, 4, self.bits - 4)] if self.bits > 4 else []),
            ]
            steps = np.concatenate(planes, 2)
        return steps.reshape(len(steps), -1).view(np.int8)

    def vector(self, block: Index, step: Index) -> str:
        """Returns C for the stored codes of one step of the block at this pointer."""
        size = self.lanes * self.depth
        if self.bits == 8:
            return (
                f"v_load_{'pairs' if self.depth == 2 else 'raw'}({total(block, times(step, size))})"
            )
        assert isinstance(step, int)

        def field(first_vector: int, bits: int, to: int) -> str:
            number, place = divmod(step * bits, 8)
            word = f"(vu)v_load_raw({total(block, (first_vector + number) * size)})"
            shift = "" if place == to else f" {'>>' if place > to else '<<'} {abs(place - to)}"
            return f"({word}{shift} & {((1 << bits) - 1 << to) * _EACH_BYTE:#x})"

        high = f" | {field(4, self.bits - 4, 4)}" if self.bits > 4 else ""
        return f"(vi)({field(0, 4, 0)}{high})"

    def scalar(self, k: KernelBuilder, lane: str, i: Index) -> str:
        """Returns C for the code of input `i`. `lane` points to an output's first byte."""
        size = self.lanes * self.depth
        at = k.index(
            "at", total(times(quotient(i, BLOCK), self.block_bytes), remainder(i, self.depth))
        )
        step = k.index("step", quotient(remainder(i, BLOCK), self.depth))
        if self.bits == 8:
            byte = f"{lane}[{total(at, times(step, size))}]"
            return f"((uint8_t){byte} - {self.offset})" if self.offset else byte

        def field(first_vector: int, bits: int) -> str:
            place = total(at, first_vector * size, f"{step} / {8 // bits} * {size}")
            return (
                f"((uint8_t){lane}[{place}] >> {step} % {8 // bits} * {bits} & {(1 << bits) - 1})"
            )

        high = f" + 16 * {field(4, self.bits - 4)}" if self.bits > 4 else ""
        return f"({field(0, 4)}{high} - {self.offset})"


def _plane(steps: Array, first_bit: int, bits: int) -> Array:
    """Gathers some bits of each byte of `[panels, blocks, steps, lanes]` into fewer steps."""
    fields = steps >> first_bit & ((1 << bits) - 1) * _EACH_BYTE
    count = 8 // bits
    plane = fields[:, :, ::count].copy()
    for index in range(1, count):
        plane |= fields[:, :, index::count] << index * bits
    return plane


@dataclass(frozen=True)
class GroupedWeights:
    """Packed codes `[panels, bytes]`, with their scales and zeros as `[panels, groups, lanes]`."""

    planes: BitPlanes
    codes: Array
    scales: Array
    zeros: Array | None
    outputs: int
    depth: int

    @staticmethod
    def pack(
        machine: Machine, lanes: Lanes, codes: Array, scales: Array, zeros: Array | None
    ) -> "GroupedWeights":
        planes = BitPlanes.of(machine, lanes, codes)
        narrow = planes.by_panels(scales.astype(np.float16) if fits_half(scales) else scales)
        zeros = None if zeros is None else planes.by_panels(zeros)
        return GroupedWeights(planes, planes.pack(codes), narrow, zeros, *codes.shape)

    @property
    def groups(self) -> int:
        return int(self.scales.shape[1])

    @property
    def group_size(self) -> int:
        return self.depth // self.groups

    def scale(self, k: KernelBuilder, lanes: Lanes, at: Index) -> str:
        return lanes.load(Element.of(self.scales.dtype), k.constant(self.scales, "scales"), at)

    def zero(self, k: KernelBuilder, lanes: Lanes, at: Index) -> str:
        """Returns C for the zeros at a place, or nothing if the weights are symmetric."""
        if self.zeros is None:
            return ""
        return lanes.load(Element.INT8, k.constant(self.zeros, "zeros"), at)
