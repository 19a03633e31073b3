"""How the nests of depthwise layers and pools cut their work: by channels, rows and positions.

for each block of channels:         as many as let a window's rows stay in the first cache
    for each row, or band of rows:
        for each tile of positions:
            for each vector of channels in the block
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, least, round_up, times, total, unflatten
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes, Locate
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import Array, View

_LONGEST_UNROLLED, _LONGEST_DILATED = 31, 7
_MOST_POSITIONS = 8
_FIRST_CACHE_BYTES = 32 << 10
_LINE_BYTES = 64


@dataclass(frozen=True)
class ChannelBlocks:
    """The channels of a layer, as vectors in blocks. A last vector that is short is moved back."""

    channels: int
    lanes: int
    vectors: int
    """How many vectors a block has. The last block also has any short vector."""
    are_items: bool = False
    """Whether threads share out the blocks, and not the rows."""

    @staticmethod
    def for_layer(machine: Machine, layer: LayerSpec, lanes: Lanes) -> "ChannelBlocks":
        x, channels = layer.x, layer.channels
        whole = max(channels // lanes.count, 1)
        if lanes.count == 1 or x.rank < 4:
            return ChannelBlocks(channels, lanes.count, whole)
        *outer, inner = layer.axes
        rows = math.prod(axis.size + axis.stride for axis in outer)
        vector_bytes = lanes.count * x.element.size
        fitting = _FIRST_CACHE_BYTES // (rows * inner.extent * vector_bytes)
        size = max(fitting, ceil_div(_LINE_BYTES, vector_bytes))
        count = ceil_div(whole, machine.choose("block", list(dict.fromkeys([size, whole]))))
        # The products around such a layer are split by channels too, so each core reads its own.
        are_items = machine.threads > 1 and channels > 4 * layer.rows and whole >= machine.threads
        count = round_up(count, machine.threads) if are_items else count
        return ChannelBlocks(channels, lanes.count, ceil_div(whole, count), are_items)

    @property
    def count(self) -> int:
        return ceil_div(max(self.channels // self.lanes, 1), self.vectors)

    @property
    def width(self) -> int:
        """The lanes that a vector uses."""
        return min(self.lanes, self.channels)

    def by_vectors(self, array: Array) -> Array:
        """Rearranges `[channels, ...]` as `[vectors, lanes, ...]`."""
        starts = np.minimum(np.arange(0, self.channels, self.lanes), self.channels - self.width)
        padding = [(0, self.lanes - self.width)] + [(0, 0)] * (array.ndim - 1)
        return np.asarray(np.pad(array, padding)[starts[:, None] + np.arange(self.lanes)])

    @contextmanager
    def with_rows(self, k: KernelBuilder, rows: int) -> Iterator[tuple[Index, Index]]:
        """Loops over the blocks and over this many rows, of which it makes the work items."""
        if self.are_items:
            with k.items(self.count * rows) as item:
                block, row = unflatten(item, [self.count, rows])
                yield k.index("block", block), k.index("item", row)
        else:
            with k.loop("block", self.count) as block, k.items(rows) as item:
                yield block, item

    @contextmanager
    def vectors_of(self, k: KernelBuilder, block: Index) -> Iterator[tuple[Index, Index]]:
        """Loops over the vectors of a block, and gives each one's number and first channel."""
        first, stop = times(block, self.vectors), total(ceil_div(self.channels, self.lanes))
        if self.count > 1 and stop == self.count * self.vectors:
            stop = total(first, self.vectors)
        elif self.count > 1:
            stop = f"({block} < {self.count - 1} ? {total(first, self.vectors)} : {stop})"
        with k.loop("vector", stop, first) as vector:
            channel = times(vector, self.lanes)
            if self.channels % self.width:
                channel = least(channel, self.channels - self.lanes)
            yield vector, k.index("channel", channel)


def can_unroll(axis: WindowAxis) -> bool:
    """Says whether tiles may spell out the taps. With dilation, each tap can need an edge tile."""
    return axis.size <= (_LONGEST_UNROLLED if axis.dilation == 1 else _LONGEST_DILATED)


def tile_width(axis: WindowAxis, registers: int) -> int:
    """Returns the positions of a tile that has this many registers for each row of its outputs.

    Beside the sums they hold a weight for each tap of the axis or, if fewer, one for each sum.
    """
    most = min(max(registers - axis.size, registers // 2), _MOST_POSITIONS)
    return ceil_div(axis.outputs, ceil_div(axis.outputs, most))


def tiles(
    k: KernelBuilder, axis: WindowAxis, count: int
) -> Iterator[tuple[Index, int, Sequence[bool]]]:
    """Loops over alike tiles: their first position, their count, and which columns they load."""
    positions = axis.outputs

    def shape(start: int) -> tuple[int, list[bool]]:
        outputs = min(count, positions - start)
        read = np.add.outer(np.arange(outputs) * axis.stride, np.arange(axis.size) * axis.dilation)
        columns = read + start * axis.stride - axis.before
        is_loaded = np.zeros(read.max() + 1, bool)
        is_loaded[read] = (columns >= 0) & (columns < axis.extent)
        return outputs, is_loaded.tolist()

    for (outputs, pattern), alike in itertools.groupby(range(0, positions, count), shape):
        starts = list(alike)
        with k.loop("position", starts[-1] + 1, starts[0], count) as position:
            yield position, outputs, pattern


def locator(rows: Mapping[View, Index], position: Index, channel: Index) -> Locate:
    """Finds a position and a channel in each view, from where its row starts."""
    return lambda view: total(
        rows[view], times(position, view.strides[-2]), times(channel, view.strides[-1])
    )


def pinned_pointer(k: KernelBuilder, lanes: Lanes, stored: str, hint: str, value: Index) -> str:
    """Declares a pointer that a tile's loads are fixed distances from.

    GCC would otherwise keep each distance in a register of its own, and run out of them.
    """
    name = k.let(f"const {stored} *", hint, value)
    if lanes.count > 1:
        k.line(f'__asm__("" : "+r"({name}));')
    return name
