"""The choices for one layer, and what they should cost."""

import math
from dataclasses import dataclass
from functools import cached_property

from tinsmith.kernels.code import ceil_div, round_up
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.nests.contraction import Contraction, Window
from tinsmith.kernels.nests.dot import Dot
from tinsmith.kernels.nests.tile import Tile
from tinsmith.kernels.nests.winograd.filtering import Filtering

LINE_BYTES = 64
_TRANSFORM_REGISTERS = 6


@dataclass(frozen=True)
class Design:
    machine: Machine
    layer: Contraction
    window: Window
    dot: Dot
    stored: Dot
    """As `dot`, for the weights before their transform."""
    down: Filtering
    across: Filtering
    in_registers: bool
    """Whether transformed weights are spent at once, or kept for the whole block of patches."""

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

    @cached_property
    def tile(self) -> Tile:
        if not self.in_registers:
            return Tile.best(self.dot, self.patches, self.outputs)
        lanes = self.dot.lanes
        most = (lanes.registers - _TRANSFORM_REGISTERS) // self.across.points
        rows = ceil_div(self.patches, ceil_div(self.patches, most))
        return Tile(self.dot, rows, min(lanes.count, self.outputs))

    @property
    def panel(self) -> int:
        return self.tile.pitch // self.dot.depth

    @cached_property
    def block(self) -> int:
        patch_bytes = self.points * self.inputs * self.dot.activations.size
        budget = self.machine.target.cache_bytes // (4 if self.in_registers else 1)
        longest = max(budget // patch_bytes, 16)
        even = ceil_div(self.patches, ceil_div(self.patches, longest))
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
        if self.in_registers:
            transforms = 0.6 * ceil_div(self.patches, self.tile.rows)
        else:
            transforms = 1.5 * ceil_div(self.patches, self.block)
        patches = 3 * self.patches * (vectors + self.outputs / dot.lanes.count)
        return self.points * (products + transforms * vectors * self.outputs + patches)


def plane(elements: int, size: int) -> int:
    """Room for one point of a block: an odd number of lines, so points share no cache set."""
    line = LINE_BYTES // size
    return round_up(elements, line) | line
