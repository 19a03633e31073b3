"""Chooses the sizes of a convolution by Winograd's method along both axes."""

import math
from dataclasses import dataclass
from functools import cached_property

from tinsmith.kernels.code import ceil_div, round_up
from tinsmith.kernels.element import Element
from tinsmith.kernels.layer import LayerSpec, WindowShape
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.cycles import (
    LINE_BYTES,
    SCATTERED,
    loop_cycles,
    product_cycles,
    streaming_cycles,
)
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.simd.winograd.combining import instructions
from tinsmith.kernels.simd.winograd.filtering import WinogradTransform

_WIDEST = 4
_FEW_PATCHES = 4
_MANY_PATCHES = 24
_LEAST_SHARED_OUTPUTS = 256
"""Each transform of the weights serves this many pixels, whatever room there is."""
_SHARED_ROWS = 6


@dataclass(frozen=True)
class SquareDesign:
    machine: Machine
    layer: LayerSpec
    window: WindowShape
    dot: Dot
    stored: Dot
    """As `dot`, for the weights before their transform."""
    down: WinogradTransform
    across: WinogradTransform

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def grid(self) -> tuple[int, int, int]:
        """The patches of each axis but the channels."""
        batch, height, width, _ = self.layer.output.shape
        return (
            batch,
            ceil_div(height, self.down.size),
            ceil_div(width, self.across.size),
        )

    @property
    def patches(self) -> int:
        return math.prod(self.grid)

    @property
    def inputs(self) -> int:
        return self.layer.x.shape[-1]

    @property
    def outputs(self) -> int:
        return len(self.layer.weights)

    @property
    def vector(self) -> str:
        return "vf" if self.dot.sums.is_float else "vs"

    @property
    def taps(self) -> int:
        return math.prod(self.window.size)

    @cached_property
    def is_prepared(self) -> bool:
        """Whether the weights are stored as points, which is for those that stay small."""
        size = self.points * self.inputs * self.outputs * self.dot.weights.size
        is_small = size <= self.machine.target.cache_bytes * 5 // 8
        is_halved = self.stored.weights is Element.FLOAT16
        return is_small and not is_halved and not self.machine.shares_weights

    @cached_property
    def tile(self) -> RegisterTile:
        """It is narrow enough for a chunk's points to stay in the first cache."""
        dot, outputs = self.dot, self.outputs
        if self.machine.shares_weights:
            columns = min(outputs, 2 * dot.lanes.count)
            return RegisterTile(dot, min(self.patches, _SHARED_ROWS), columns)
        widest = dot.lanes.count * (_WIDEST if dot.lanes.registers > 16 else 2)
        return RegisterTile.best(dot, self.patches, min(outputs, widest))

    @cached_property
    def chunk(self) -> int:
        """The input channels whose weights are transformed at once."""
        steps = self.inputs // self.dot.depth
        least = 8 if self.patches <= _FEW_PATCHES else 16 if self.patches < _MANY_PATCHES else 32
        least *= self.dot.depth
        sizes = range(steps if self.is_prepared else least, steps)
        return next((n for n in sizes if steps % n == 0), steps) * self.dot.depth

    @property
    def panel(self) -> int:
        return self.tile.pitch // self.dot.depth

    @cached_property
    def block(self) -> int:
        """How many patches share each pass over the weights."""
        rows, cache = self.tile.rows, self.machine.target.cache_bytes
        if self.is_prepared:
            return min(rows * self.dot.depth, self.patches)
        size = self.points * (
            self.inputs * self.dot.activations.size + self.panel * self.dot.sums.size
        )
        shortest = _LEAST_SHARED_OUTPUTS // (self.down.size * self.across.size)
        in_cache = max(cache * 5 // 4 // size, shortest)
        in_arena = max(self.layer.headroom // (self.machine.threads * size) - rows, shortest)
        even = ceil_div(self.patches, ceil_div(self.patches, min(in_cache, in_arena)))
        return min(round_up(even, rows), self.patches)

    @property
    def twos(self) -> int:
        """The powers of two in the scale."""
        return (self.scale & -self.scale).bit_length() - 1

    @property
    def scale(self) -> int:
        return self.down.scale * self.across.scale

    def is_exact(self, largest_sum: int) -> bool:
        """Says whether the points of int8 fit int16, and the scaled sum fits int32."""
        down, across = self.down, self.across
        pairs = ((down.inputs, across.inputs), (down.weights, across.weights))
        gains = (math.prod(max(sum(map(abs, row)) for row in m) for m in pair) for pair in pairs)
        return 128 * max(gains) < 2**15 and largest_sum < 2 ** (31 - self.twos)

    @cached_property
    def cycles(self) -> float:
        dot, lanes, down, across = self.dot, self.dot.lanes, self.down, self.across
        steps, vectors = self.inputs // dot.depth, ceil_div(self.outputs, lanes.count)
        blocks, chunks = ceil_div(self.patches, self.block), self.inputs // self.chunk
        cycles = self.points * steps * product_cycles(self.tile, self.patches, self.outputs)
        spill = loop_cycles(lanes, 0, chunks > 1, 1, 8 * lanes.count)
        cycles += spill * chunks * self.points * self.patches * vectors
        if not self.is_prepared:
            loads = len(across.weights[0]) * sum(bool(c) for row in down.weights for c in row)
            arithmetic = loads + down.points * instructions(across.weights)
            missed = 4 * lanes.count * (loads + 2 * self.points)
            cycles += (
                loop_cycles(lanes, arithmetic, loads, self.points, missed)
                * blocks
                * steps
                * vectors
            )
        for first, second, count in (
            (down.inputs, across.inputs, ceil_div(steps, lanes.count)),
            (down.outputs, across.outputs, vectors),
        ):
            height, width = len(first[0]), len(second[0])
            arithmetic = width * instructions(first) + len(first) * instructions(second)
            loads, stores = (height + len(first)) * width, len(first) * (width + len(second))
            passes = loop_cycles(
                lanes, arithmetic, loads, stores, SCATTERED * 4 * lanes.count * self.points
            )
            cycles += passes * self.patches * count
        return max(cycles, streaming_cycles(self.machine, self.layer.weights.nbytes, blocks))


def plane(elements: int, size: int) -> int:
    """Returns the room for one point of a block, in odd lines so that points share no cache set."""
    line = LINE_BYTES // size
    return round_up(elements, line) | line
