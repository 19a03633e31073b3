"""Builds reads and writes at indices. An index that comes at run time is checked then."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.frontends.layers.movement import corner, overwritten, split
from tinsmith.ir import Builder, DType, Shape, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.elementwise import Comparison
from tinsmith.ops.indexing import Combine, Gather, Put, Scatter, Take
from tinsmith.ops.movement import replace_extent

_ON_BOOL = {Combine.ADD: Combine.MAX, Combine.MUL: Combine.MIN}


def combination_for(how: Combine, dtype: DType) -> Combine:
    """Returns the combination that does this on the dtype: a sum of bools is their maximum."""
    return _ON_BOOL.get(how, how) if dtype is DType.BOOL else how


@dataclass(frozen=True)
class AdvancedIndex:
    """NumPy's advanced indexing, as one index along one axis of a rearranged tensor.

    The indexed axes merge in place if they are neighbours, and in front otherwise. A negative
    index counts from the end of its own axis.
    """

    order: list[int]
    arranged: Shape
    merged: Value
    axis: int
    index: Value

    @staticmethod
    def of(b: Builder, x: Value, indices: Sequence[Value | None]) -> "AdvancedIndex":
        """Takes an index for each leading axis of `x`, or None to keep the whole axis."""
        used = {axis: index for axis, index in enumerate(indices) if index is not None}
        axes, others = list(used), [axis for axis in range(x.rank) if axis not in used]
        first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        order = [*others[:first], *axes, *others[first:]]
        shape = [x.shape[axis] for axis in others]
        shape.insert(first, stride := math.prod(x.shape[axis] for axis in axes))
        arranged = c.transpose(b, x, order)
        merged = c.reshape(b, arranged, shape)
        if len(axes) == 1:
            return AdvancedIndex(order, arranged.shape, merged, first, used[first])
        # Looking each offset up in a table checks and wraps each index against its own axis.
        offsets = []
        for axis, index in used.items():
            stride //= max(x.shape[axis], 1)
            table = constant(np.arange(x.shape[axis]) * stride, DType.INT32)
            offsets.append(b.add(Take(0, wrap=True), table, index))
        total = offsets[0]
        for offset in offsets[1:]:
            total = c.add(b, total, offset)
        return AdvancedIndex(order, arranged.shape, merged, first, total)

    @property
    def shape(self) -> Shape:
        """The shape of what is read or written."""
        return replace_extent(self.merged.shape, self.axis, *self.index.shape)

    def read(self, b: Builder) -> Value:
        return b.add(Take(self.axis, wrap=True), self.merged, self.index)

    def write(self, b: Builder, values: Value, how: Combine = Combine.REPLACE) -> Value:
        """Returns the whole tensor, with `values` broadcast into the indexed places."""
        updates = c.broadcast(b, values, self.shape)
        result = b.add(Put(self.axis, True, how), self.merged, self.index, updates)
        return c.transpose(b, c.reshape(b, result, self.arranged), np.argsort(self.order).tolist())


def index_tuples(b: Builder, x: Value, tuples: Value, batch_axes: int = 0) -> AdvancedIndex:
    """Returns the places that GatherND and ScatterND mean.

    The last axis of `tuples` holds an index for each axis of `x` that follows the batch axes.
    """
    *places, count = tuples.shape
    batch = [iota(x.shape[a], a, len(places), DType.INT32) for a in range(batch_axes)]
    own = [c.reshape(b, part, places) for part in split(b, tuples, len(places), [1] * count)]
    return AdvancedIndex.of(b, x, [*batch, *own])


def gather_elements(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    """Picks one element for each index. The indices may be shorter than `x` on other axes."""
    reached = corner(b, x, replace_extent(indices.shape, axis, x.shape[axis]))
    return b.add(Gather(axis), reached, indices)


def scatter_elements(b: Builder, op: Scatter, x: Value, indices: Value, values: Value) -> Value:
    """Scatters with indices that may be shorter than `x`. What they do not reach is unchanged."""
    for axis, extent in enumerate(indices.shape):
        if axis != op.axis and extent < x.shape[axis]:
            reached = scatter_elements(b, op, c.narrow(b, x, axis, 0, extent), indices, values)
            return overwritten(b, x, axis, range(extent), reached)
    return b.add(op, x, indices, values)


def one_hot(b: Builder, classes: Value, count: int, axis: int, on: Value, off: Value) -> Value:
    """Adds an axis that holds `on` at each class. A class outside the axis leaves it all `off`."""
    upright = c.reshape(b, classes, (*classes.shape[:axis], 1, *classes.shape[axis:]))
    candidates = iota(count, axis, upright.rank, classes.dtype)
    return c.select(b, c.compare(b, Comparison.EQUAL, upright, candidates), on, off)


def reverse_sequences(b: Builder, x: Value, lengths: Value, time: int, batch: int) -> Value:
    """Reverses the first `lengths[i]` steps of sequence `i`, and leaves the later ones in place."""
    steps = iota(x.shape[time], time, x.rank, lengths.dtype)
    lengths = c.reshape(b, lengths, replace_extent((1,) * x.rank, batch, x.shape[batch]))
    mirrored = c.sub(b, c.sub(b, lengths, 1), steps)
    sources = c.select(b, c.compare(b, Comparison.LESS, steps, lengths), mirrored, steps)
    return b.add(Gather(time), x, c.broadcast(b, sources, x.shape))
