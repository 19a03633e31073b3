"""Simplifies what spectrograms are made of: frames, their overlap-add, and filter banks.

Front ends spell frames with a table of indices, which is as large as the frames themselves. Here
they become slices, which need no table.
"""

import functools
from typing import NamedTuple

import numpy as np

from tinsmith.arithmetic.bands import is_banded
from tinsmith.ir import Array, Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear, MatMul
from tinsmith.ops.indexing import Combine, Put, Take
from tinsmith.ops.movement import Pad

_LEAST_INDICES = 256
_MOST_PARTS = 32


class _Framing(NamedTuple):
    """Frames of `size` elements. The first begins at `start`, and they are `hop` apart."""

    start: int
    frames: int
    size: int
    hop: int


def _framing(indices: Array | None, extent: int) -> _Framing | None:
    """Recognises constant indices that, read in order, are overlapping or adjacent frames."""
    if indices is None or indices.size < _LEAST_INDICES:
        return None
    flat = indices.ravel()
    if flat.min() < 0 or flat.max() >= extent:
        return None
    jumps = np.flatnonzero(np.diff(flat) != 1)
    size = int(jumps[0]) + 1 if jumps.size else flat.size
    start, hop = int(flat[0]), int(flat[size] - flat[0]) if jumps.size else size
    if flat.size % size or not 0 < hop <= size <= hop * _MOST_PARTS:
        return None
    count = flat.size // size
    expected = start + hop * np.arange(count)[:, None] + np.arange(size)
    return _Framing(start, count, size, hop) if np.array_equal(flat, expected.ravel()) else None


@rule(Take)
def frames_by_slices(b: Rewriter, node: Node[Take]) -> Replacement:
    """Take(x, the indices of frames) -> Concat(a shifted slice of x for each hop of a frame)."""
    (x, indices), axis = node.inputs, node.op.axis
    if x.data is not None or not (framing := _framing(indices.data, x.shape[axis])):
        return None
    start, count, size, hop = framing
    parts = []
    for done in range(0, size, hop):
        # A last part that is short is the end of a whole hop, so that it stays inside x.
        width = min(hop, size - done)
        shifted = c.narrow(b, x, axis, start + done + width - hop, count * hop)
        hops = c.reshape(b, shifted, (*x.shape[:axis], count, hop, *x.shape[axis + 1 :]))
        parts.append(c.narrow(b, hops, axis + 1, hop - width, width))
    return c.reshape(b, c.concat(b, parts, axis + 1), node.output.shape)


@rule(Put)
def overlap_add_by_slices(b: Rewriter, node: Node[Put]) -> Replacement:
    """Put(x, the indices of frames, frames, add) -> x + each hop of the frames, shifted."""
    (x, indices, updates), axis = node.inputs, node.op.axis
    if node.op.combine is not Combine.ADD or not x.dtype.is_float:
        return None
    if not (framing := _framing(indices.data, x.shape[axis])):
        return None
    start, count, size, hop = framing
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]
    frames = c.reshape(b, updates, (*outer, count, size, *inner))

    def padded(value: Value, along: int, before: int, after: int) -> Value:
        amounts = [(before, after) if index == along else (0, 0) for index in range(value.rank)]
        return b.add(Pad(tuple(amounts)), value) if before or after else value

    def shifted(done: int) -> Value:
        width = min(hop, size - done)
        hops = padded(c.narrow(b, frames, axis + 1, done, width), axis + 1, hop - width, 0)
        before = start + done + width - hop
        flat = c.reshape(b, hops, (*outer, count * hop, *inner))
        return padded(flat, axis, before, x.shape[axis] - before - count * hop)

    return functools.reduce(functools.partial(c.add, b), map(shifted, range(0, size, hop)), x)


@rule(MatMul)
def filter_bank_as_linear(b: Rewriter, node: Node[MatMul]) -> Replacement:
    """MatMul(a constant banded matrix, x) -> Linear(x.T, the matrix).T, which can skip zeros."""
    bank, x = node.inputs
    if bank.data is None or not x.dtype.is_float or bank.shape[:-2] != (1,) * (bank.rank - 2):
        return None
    matrix = bank.data.reshape(bank.shape[-2:])
    if not x.type.size or not is_banded(matrix):
        return None
    no_bias = constant(np.zeros(len(matrix)), x.dtype)
    filtered = b.add(Linear(), c.move_axis(b, x, -2, -1), constant(matrix), no_bias)
    return c.move_axis(b, filtered, -1, -2)


RULES = (frames_by_slices, overlap_add_by_slices, filter_bank_as_linear)
