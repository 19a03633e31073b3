"""Chooses the tile and block sizes of one Winograd convolution, and estimates its cycles."""

import math
from dataclasses import dataclass
from functools import cached_property

from tinsmith.kernels.code import ceil_div, round_up
from tinsmith.kernels.layer import LayerSpec, WindowShape
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.simd.winograd.filtering import WinogradTransform

LINE_BYTES = 64
_LONGEST_CHUNK = 64
_FEW_PATCHES = 4
_MANY_PATCHES = 40
_SHORTEST_BLOCK = 32
_SHARED_ROWS = 6


@dataclass(frozen=True)
class WinogradDesign:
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
            ceil_div(height, len(self.down.outputs)),
            ceil_div(width, len(self.across.outputs)),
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
    def _is_one_chunk(self) -> bool:
        """With many patches and few channels, it is best never to set the sums aside."""
        return self.inputs <= _LONGEST_CHUNK * self.dot.depth and self.patches >= _MANY_PATCHES

    @cached_property
    def tile(self) -> RegisterTile:
        """Otherwise it is narrow, so that a chunk's taps and points stay in the first cache."""
        dot, outputs = self.dot, self.outputs
        if self.machine.shares_weights:
            columns = min(outputs, 2 * dot.lanes.count)
            return RegisterTile(dot, min(self.patches, _SHARED_ROWS), columns)
        is_wider = self.patches <= _FEW_PATCHES and self.machine.threads == 1
        narrow = dot.lanes.count * (3 if is_wider else 2)
        return RegisterTile.best(
            dot, self.patches, outputs if self._is_one_chunk else min(outputs, narrow)
        )

    @cached_property
    def chunk(self) -> int:
        """The input channels whose weights are transformed at once."""
        steps = self.inputs // self.dot.depth
        least = steps if self._is_one_chunk else 8 if self.patches <= _FEW_PATCHES else 16
        return next((n for n in range(least, steps) if steps % n == 0), steps) * self.dot.depth

    @property
    def panel(self) -> int:
        return self.tile.pitch // self.dot.depth

    @cached_property
    def block(self) -> int:
        """How many patches share each transform of the weights."""
        points = self.points * self.inputs * self.dot.activations.size
        scratch = self.machine.threads * (points + self.points * self.panel * self.dot.sums.size)
        in_cache = max(self.machine.target.cache_bytes // points, _SHORTEST_BLOCK // 2)
        in_arena = max(self.layer.headroom // scratch - self.tile.rows, _SHORTEST_BLOCK)
        even = ceil_div(self.patches, ceil_div(self.patches, min(in_cache, in_arena)))
        return min(round_up(even, self.tile.rows), self.patches)

    @property
    def twos(self) -> int:
        """The powers of two in the scale."""
        return (self.scale & -self.scale).bit_length() - 1

    @property
    def scale(self) -> int:
        return self.down.scale * self.across.scale

    @property
    def cycles(self) -> float:
        dot = self.dot
        vectors = self.inputs / dot.depth / dot.lanes.count
        products = self.patches * self.inputs * self.outputs / dot.products_per_cycle
        transforms = 1.5 * ceil_div(self.patches, self.block)
        patches = 3 * self.patches * (vectors + self.outputs / dot.lanes.count)
        return self.points * (products + transforms * vectors * self.outputs + patches)


def plane(elements: int, size: int) -> int:
    """Returns the room for one point of a block, in odd lines so that points share no cache set."""
    line = LINE_BYTES // size
    return round_up(elements, line) | line
