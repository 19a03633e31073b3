"""Chooses the sizes of a convolution by Winograd's method down the rows alone."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tinsmith.kernels.code import ceil_div
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.cycles import (
    FIRST_CACHE_BYTES,
    LATENCY,
    SCATTERED,
    loop_cycles,
    streaming_cycles,
)
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.winograd.combining import instructions
from tinsmith.kernels.simd.winograd.filtering import WinogradTransform, transforms

_WIDEST = 4
_LONGEST = 20
_LEAST_SHARED_OUTPUTS = 196
"""Weights that stream from memory serve at least this many pixels, whatever room there is."""


@dataclass(frozen=True)
class BandDesign:
    """A patch is `down.size` rows of `length` pixels, and a panel is `vectors` of channels."""

    machine: Machine
    layer: LayerSpec
    dot: Dot
    down: WinogradTransform
    across: WindowAxis
    length: int
    vectors: int

    @staticmethod
    def candidates(machine: Machine, layer: LayerSpec, dot: Dot) -> Iterator["BandDesign"]:
        """Yields, for each transform and panel, the longest patches that the registers hold."""
        rows, across = layer.axes
        live = max(map(len, column_phases(across)))
        most = ceil_div(layer.channels // layer.groups, dot.lanes.count)
        for vectors in range(1, min(most, _WIDEST) + 1):
            longest = min((dot.lanes.registers - 2) // vectors - live, _LONGEST)
            for down in transforms(rows.size, rows.stride, True) if longest > 0 else ():
                length = ceil_div(across.outputs, ceil_div(across.outputs, longest))
                yield BandDesign(machine, layer, dot, down, across, length, vectors)

    @property
    def grid(self) -> tuple[int, int, int]:
        """The patches of each axis but the channels."""
        batch, height, width, _ = self.layer.output.shape
        return batch, ceil_div(height, self.down.size), ceil_div(width, self.length)

    @property
    def patches(self) -> int:
        return math.prod(self.grid)

    @property
    def inputs(self) -> int:
        """The input channels of a group."""
        return int(self.layer.weights.shape[-1])

    @property
    def outputs(self) -> int:
        """The output channels of a group."""
        return self.layer.channels // self.layer.groups

    @property
    def panel(self) -> int:
        return self.vectors * self.dot.lanes.count

    @property
    def panels(self) -> int:
        return ceil_div(self.outputs, self.panel)

    @property
    def is_by_pixels(self) -> bool:
        """Whether a vector of inputs is a pixel's channels, or else a run along a row."""
        x = self.layer.x
        has_runs = x.strides[2] == self.inputs and self.inputs < self.dot.lanes.count
        return x.has_dense_rows and not has_runs

    @cached_property
    def columns(self) -> range:
        """The columns of inputs that a patch reads, without those that are always padding."""
        across = self.across
        span = (self.length - 1) * across.stride + (across.size - 1) * across.dilation + 1
        if self.grid[2] == 1 and 0 <= across.before < across.size and across.dilation == 1:
            return range(across.before, min(across.before + across.extent, span))
        return range(span)

    @cached_property
    def is_prepared(self) -> bool:
        """Whether the weights are stored as points, as are those that stay small or hardly grow."""
        growth = self.down.points / len(self.down.weights[0])
        is_small = self.layer.weights.nbytes * growth <= self.machine.target.cache_bytes // 2
        is_narrowed = self.dot.weights.size < self.dot.sums.size
        return self.patches > 2 and (is_small or growth < 4 / 3) and not is_narrowed

    @property
    def planes(self) -> int:
        """How many weights are stored for each column of a filter."""
        return self.down.points if self.is_prepared else len(self.down.weights[0])

    @property
    def channel_bytes(self) -> int:
        """The weights of one input channel in a panel."""
        return self.planes * self.across.size * self.panel * self.dot.weights.size

    @property
    def weight_bytes(self) -> int:
        return self.channel_bytes * self.inputs * self.panels * self.layer.groups

    @cached_property
    def chunk(self) -> int:
        """The input channels whose taps stay in the first cache, while every point reads them."""
        lanes = self.dot.lanes.count
        if self.is_prepared or not self.is_by_pixels:
            return self.inputs
        sizes = [n for n in range(max(lanes, 16), self.inputs + 1) if self.inputs % n == 0]
        fitting = [n for n in sizes if n * self.channel_bytes <= FIRST_CACHE_BYTES * 5 // 8]
        return max(fitting, default=min(sizes, default=self.inputs))

    @cached_property
    def block(self) -> int:
        """How many patches share each pass over the weights."""
        cache = self.machine.target.cache_bytes
        if self.weight_bytes <= cache // 2:
            return 1
        room = min(cache // 2, self.layer.headroom // self.machine.threads)
        least = ceil_div(_LEAST_SHARED_OUTPUTS, self.down.size * self.length)
        most = max(room // self._patch_bytes, least)
        return ceil_div(self.patches, ceil_div(self.patches, most))

    @property
    def _patch_bytes(self) -> int:
        return 4 * self.down.points * (len(self.columns) * self.inputs + self.length * self.panel)

    @property
    def has_room(self) -> bool:
        """Whether its scratch fits the headroom, or at least is smaller than a padded copy."""
        return self.block * self._patch_bytes <= max(self.layer.headroom, 4 * self.layer.x.size)

    def reach(self, column: int) -> list[tuple[int, int]]:
        """Lists each tap and output of a patch's row that meet at this column of inputs."""
        across = self.across
        pairs = (
            divmod(column - tap * across.dilation, across.stride) for tap in range(across.size)
        )
        return [
            (tap, at) for tap, (at, off) in enumerate(pairs) if not off and 0 <= at < self.length
        ]

    @cached_property
    def cycles(self) -> float:
        lanes, down, vectors = self.dot.lanes, self.down, self.vectors
        meetings = [count for column in self.columns if (count := len(self.reach(column)))]
        weights, chunks = self.across.size * vectors, self.inputs // self.chunk
        is_cached = self.chunk * self.channel_bytes <= FIRST_CACHE_BYTES
        products = loop_cycles(lanes, 0, chunks - 1, chunks) * down.points * self.length * vectors
        kinds = Counter(1 if self.is_prepared else sum(map(bool, row)) for row in down.weights)
        for taps, points in kinds.items():
            arithmetic = sum(meetings) * vectors + (taps - 1) * weights
            missed = 4 * len(meetings) + (0 if is_cached else 4 * lanes.count * taps * weights)
            step = loop_cycles(lanes, arithmetic, len(meetings) + taps * weights + 1, 0, missed)
            products += points * self.inputs * max(step, LATENCY * self.across.size)
        scattered = SCATTERED * 4 * lanes.count
        to_points = loop_cycles(
            lanes, instructions(down.inputs), down.span, down.points, scattered * down.points
        )
        if self.is_by_pixels:
            to_points *= len(self.columns) * ceil_div(self.inputs, lanes.count)
        else:
            to_points *= self.inputs * ceil_div(len(self.columns), lanes.count)
        finishing = instructions(down.outputs) + down.size
        to_outputs = loop_cycles(lanes, finishing, down.points, down.size, scattered * down.size)
        patch = to_points + self.panels * (products + to_outputs * self.length * vectors)
        streaming = streaming_cycles(self.machine, self.weight_bytes, self.blocks)
        return max(self.layer.groups * self.patches * patch, streaming)

    @property
    def blocks(self) -> int:
        return ceil_div(self.patches, self.block)


def column_phases(across: WindowAxis) -> list[list[int]]:
    """Groups the columns of a filter that read the same columns of inputs."""
    phases: dict[int, list[int]] = {}
    for tap in range(across.size):
        phases.setdefault(tap * across.dilation % across.stride, []).append(tap)
    return list(phases.values())
