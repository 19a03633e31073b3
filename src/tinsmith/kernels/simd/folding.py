"""Fills the vectors of a product that has few output channels, or narrow groups of them.

An ordinary step broadcasts one word of activations, and each lane sums one output. Here a step
repeats several words across the vector. Neighbouring lanes then sum different parts of one output's
depth, and are folded together at the end. The words may also come from several groups. With four
ways to an output, 12 outputs fill three vectors exactly, and one load feeds all three:

    activations   a0 a1 a2 a3 | a0 a1 a2 a3 | a0 a1 a2 a3 | a0 a1 a2 a3
    first vector    output 0  |   output 1  |   output 2  |   output 3

To the register tile this is an ordinary product, with more columns and less depth.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.kernels.code import Axes, Index, ceil_div, coalesce, round_up
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.shuffles import pick
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.tile import RegisterTile
from tinsmith.kernels.view import Array

_TYPICAL_ROWS = ((96, 1),)
"""A folding decides the order of sums, which must not depend on how a layer is cut into strips."""
_MOST_ROWS = 8
_MOST_REGISTERS = 28
"""GCC keeps the patterns of the shuffles in the rest, and would sooner reload the weights."""
# In cycles: a load, two shuffles and an addition, a vector's epilogue, and a row's own address.
_LOAD, _FOLD, _EPILOGUE, _ADDRESS = 0.8, 2.0, 3.0, 2.0
_LATENCY = 4
_LEAST_GAIN = 1.08


@dataclass(frozen=True)
class RepeatingDot(Dot):
    """A dot whose steps take `words` words of activations, repeated across the lanes."""

    words: int = 1

    def broadcast(self, pointer: str, index: Index) -> str:
        load = "v_load_raw" if self.words == self.lanes.count else f"v_splat_raw_{self.words}"
        return self._raw(load, pointer, index)


@dataclass(frozen=True)
class ProductShape:
    """What decides how a product is best folded."""

    groups: int
    outputs: int
    """The output channels of one group."""
    inputs: int
    """The input channels of one group, if they lie side by side with the next group's, or 0."""
    depth: Axes
    """Its last axis is whole steps of the dot."""
    may_overread: bool
    """Whether a whole vector may be read from any element of the input."""


@dataclass(frozen=True)
class Folding:
    """`ways` neighbouring lanes share each output, and a step reads a `bundle` of groups."""

    dot: Dot
    shape: ProductShape
    ways: int
    bundle: int

    @staticmethod
    def best(machine: Machine, dot: Dot, shape: ProductShape) -> "Folding | None":
        """Returns the fastest folding, or None if an ordinary product is about as fast."""
        if not (foldings := sorted(_candidates(machine, dot, shape), key=Folding.cycles)):
            return None
        pays = _LEAST_GAIN * foldings[0].cycles() < Folding(dot, shape, 1, 1).cycles()
        ranked = [foldings[0], None] if pays else [None, foldings[0]]
        return machine.choose("folding", [*ranked, *foldings[1:2]])

    @property
    def columns(self) -> int:
        """The output channels of a bundle."""
        return self.bundle * self.shape.outputs

    @property
    def vectors(self) -> int:
        """The vectors of sums that each row has."""
        return ceil_div(self.columns * self.ways, self.dot.lanes.count)

    @property
    def repeating_dot(self) -> RepeatingDot:
        return RepeatingDot(**vars(self.dot), words=self.ways * self.bundle)

    @property
    def depth(self) -> Axes:
        """The axes of the steps, as the register tile counts them."""
        *outer, (_, stride) = self.shape.depth
        size, run = self.dot.depth, self._run
        if run == self.ways * size and outer and outer[-1][1] % size == 0:
            # A run of one step gives its place to the taps, so that those are unrolled.
            return [*outer[:-1], (outer[-1][0] * size, outer[-1][1] // size)]
        return [*outer, (run // self.ways, stride * self.ways)]

    @property
    def _run(self) -> int:
        """The length of the depth's last axis, in whole steps."""
        return round_up(self.shape.depth[-1][0], self.ways * self.dot.depth)

    def tile_rows(self, rows: Axes) -> int:
        """Returns the height of the fastest register tile for rows that lie like this."""
        budget = _registers(self.dot) - self.vectors
        heights = range(1, max(min(budget // self.vectors, _MOST_ROWS, _count(rows)), 1) + 1)
        return min(heights, key=lambda height: self._summing_cycles(rows, height))

    def cycles(self) -> float:
        """Estimates the cycles of one row."""
        folds = sum(ceil_div(self.vectors, 2 << n) for n in range(self.ways.bit_length() - 1))
        finishing = _FOLD * folds + _EPILOGUE * ceil_div(self.columns, self.dot.lanes.count)
        summing = self._summing_cycles(_TYPICAL_ROWS, self.tile_rows(_TYPICAL_ROWS))
        return (summing + finishing) * ceil_div(self.shape.groups, self.bundle)

    def spread(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """Gives each lane its own weights and bias, as `[bundles, lanes of a row, ...]`.

        The weights are `[groups, outputs, depth]`, and the bias goes to an output's first lane.
        """
        outputs, size = self.shape.outputs, self.dot.depth
        missing = (0, -len(weights) % self.bundle)
        runs = weights.reshape(len(weights), outputs, -1, self.shape.depth[-1][0])
        runs = np.pad(runs, [missing, (0, 0), (0, 0), (0, self._run - runs.shape[-1])])
        parts = runs.reshape(len(runs) // self.bundle, self.bundle, outputs, -1, self.ways, size)
        parts, bias = parts.transpose(0, 2, 1, 4, 3, 5), np.pad(bias, [missing, (0, 0)])
        firsts = np.zeros((len(parts), outputs, self.bundle, self.ways), bias.dtype)
        firsts[..., 0] = bias.reshape(-1, self.bundle, outputs).swapaxes(1, 2)
        return parts.reshape(len(parts), firsts[0].size, -1), firsts.reshape(len(parts), -1)

    def fold(
        self, k: KernelBuilder, tile: RegisterTile, sums: Sequence[Sequence[str]], bundle: Index
    ) -> Iterator[tuple[RegisterTile, list[list[str]]]]:
        """Yields the tile of a bundle's outputs, with its sums. A short last bundle has its own."""
        folded = [self._fold_row(k, row) for row in sums]
        outputs = RegisterTile(self.dot, tile.rows, self.columns)
        for part in outputs.across(k, bundle, self.shape.groups * self.shape.outputs):
            yield part, folded

    def _fold_row(self, k: KernelBuilder, sums: Sequence[str]) -> list[str]:
        """Adds up the lanes of each output in one row, and returns vectors of outputs in order."""
        lanes, element = self.dot.lanes, self.dot.sums
        vector, count = lanes.type(element), lanes.count
        # Lanes go through the groups of a bundle before they go to the next output.
        order = np.arange(self.columns).reshape(-1, self.bundle).T.ravel()
        in_order = np.resize(order, count) if self.bundle > 1 else np.arange(count)
        if self.ways == 1:
            return [k.let(vector, "sum", pick(k, vector, sums[0], sums[0], in_order.tolist()))]

        def halved(pair: Sequence[str], evens: Array) -> str:
            parts = (pick(k, vector, pair[0], pair[-1], (evens + i).tolist()) for i in range(2))
            named = [k.let(f"const {vector}", "part", part) for part in parts]
            return k.let(vector, "sum", lanes.call("add", element, *named))

        for left in reversed(range(self.ways.bit_length() - 1)):
            evens = 2 * (np.arange(count) if left else in_order)
            sums = [halved(sums[i : i + 2], evens) for i in range(0, len(sums), 2)]
        return list(sums)

    def _summing_cycles(self, rows: Axes, height: int) -> float:
        """Estimates the cycles that a row spends on its products, in tiles of this height."""
        axes, steps = coalesce(rows), _count(self.depth) / self.dot.depth
        per_cycle = self.dot.products_per_cycle / self.dot.lanes.count / self.dot.depth

        def step(height: int) -> float:
            loads = _LOAD * (height + self.vectors)
            return max(height * self.vectors / per_cycle, loads, _LATENCY) + loads / 8

        whole, rest = divmod(_count(rows), height)
        straddles = len(axes) > 1 and axes[-1][0] % height != 0
        tiles = whole * step(height) + (rest and step(rest))
        return steps * tiles / _count(rows) + _ADDRESS * straddles


def with_merged_groups(layer: LayerSpec, dot: Dot) -> LayerSpec:
    """Joins groups of codes until their inputs are whole words, if their outputs fit a vector.

    Each filter gets weights of zero for the other groups, which would not cancel a float's NaN.
    """
    inputs, outputs = layer.weights.shape[-1], layer.channels // layer.groups
    count = dot.depth // math.gcd(inputs, dot.depth)
    if count == 1 or dot.sums.is_float or layer.groups % count or count * outputs > dot.lanes.count:
        return layer
    filters = layer.weights.reshape(-1, count, outputs, layer.weights[0].size // inputs, 1, inputs)
    merged = filters * np.eye(count, dtype=filters.dtype).reshape(count, 1, 1, count, 1)
    weights = merged.reshape(*layer.weights.shape[:-1], -1)
    return replace(layer, weights=weights, groups=layer.groups // count)


def _registers(dot: Dot) -> int:
    """Returns the registers for a tile's sums and weights."""
    return min(dot.lanes.registers, _MOST_REGISTERS) - dot.spare_registers


def _count(axes: Axes) -> int:
    return math.prod(extent for extent, _ in axes)


def _candidates(machine: Machine, dot: Dot, shape: ProductShape) -> Iterator[Folding]:
    """Yields the foldings that the vector unit can load, and whose tiles fit its registers."""
    count, unit = dot.lanes.count, machine.vectors
    if not unit or count == 1 or dot.activations.size * dot.depth != 4:
        return
    if "v_splat_raw_2" not in unit.rows:
        return
    run, stride = shape.depth[-1]
    for words in (1 << n for n in range(1, count.bit_length())):
        foldings = []
        # Whatever follows a run gets weights of zero, which would not cancel a NaN.
        may_round_up = shape.may_overread and not dot.sums.is_float
        if stride == 1 and (may_round_up or run % (words * dot.depth) == 0):
            foldings.append(Folding(dot, shape, words, 1))
        ways, ragged = divmod(shape.inputs, dot.depth)
        if ways and not ragged and ways < words and words % ways == 0:
            bundle = words // ways
            is_readable = shape.may_overread or shape.groups % bundle == 0
            if is_readable and bundle <= shape.groups and bundle * shape.outputs <= count:
                foldings.append(Folding(dot, shape, ways, bundle))
        most = _registers(dot) // 4
        yield from (folding for folding in foldings if folding.vectors <= most)
