"""Imports views that only strides can describe. Each becomes a look-up at constant indices."""

from collections.abc import Sequence

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch.rule import Site, along, aten
from tinsmith.ir import Array, DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.indexing import Put, Take
from tinsmith.ops.movement import Pad

Setting = Sequence[int]


def _flat(b: Site, x: Value) -> Value:
    return c.reshape(b, x, [x.type.size])


def _written(b: Site, x: Value, places: Array, values: Value) -> Value:
    if not places.size:
        return x
    return b.add(Put(0), _flat(b, x), constant(places, DType.INT32), b.typed(values))


@aten("diagonal.default diagonal_copy")
def diagonal(b: Site, x: Value, offset: int, first: int, second: int) -> Value:
    first, second = first % x.rank, second % x.rank
    others = [axis for axis in range(x.rank) if axis not in (first, second)]
    rows, columns = x.shape[first], x.shape[second]
    matrices = c.transpose(b, x, [*others, first, second])
    lines = c.reshape(b, matrices, (*matrices.shape[:-2], rows * columns))
    start = offset if offset >= 0 else -offset * columns
    return c.narrow(b, lines, len(others), start, b.result.shape[-1], columns + 1)


@aten("diagonal_scatter")
def diagonal_scatter(
    b: Site, x: Value, values: Value, offset: int, first: int, second: int
) -> Value:
    places = np.arange(x.type.size).reshape(x.shape).diagonal(offset, first, second)
    return _written(b, x, places, values)


@aten("unfold unfold_copy")
def unfold(b: Site, x: Value, dim: int, size: int, step: int) -> Value:
    x, axis = along(b, x, dim)
    places = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return c.move_axis(b, b.add(Take(axis), x, constant(places, DType.INT32)), axis + 1, -1)


def _source_indices(b: Site, shape: Setting, strides: Setting, offset: int | None) -> Array:
    """Returns, for each element of a strided view, its flat index in the first operand."""
    example = b.first_example

    def addresses(extents: Setting, steps: Setting, start: int) -> Array:
        grids = np.indices(tuple(extents), sparse=True)
        return np.asarray(sum((grid * n for grid, n in zip(grids, steps, strict=True)), start))

    own = addresses(example.shape, example.stride(), int(example.storage_offset())).ravel()
    wanted = addresses(shape, strides, int(example.storage_offset()) if offset is None else offset)
    elements = np.full(max(own.max(initial=0), wanted.max(initial=0)) + 1, -1)
    elements[own] = np.arange(own.size)
    if (elements[wanted] < 0).any():
        raise UnsupportedError(
            f"aten.{b.operator} reaches memory outside its input.\n"
            "Apply it to the tensor that owns that memory."
        )
    return np.asarray(elements[wanted])


@aten("as_strided as_strided_copy")
def as_strided(b: Site, x: Value, shape: Setting, strides: Setting, offset: int | None) -> Value:
    places = _source_indices(b, shape, strides, offset)
    if np.array_equal(places.ravel(), np.arange(x.type.size)):
        return x
    return b.add(Take(0), _flat(b, x), constant(places, DType.INT32))


@aten("as_strided_scatter")
def as_strided_scatter(
    b: Site, x: Value, values: Value, shape: Setting, strides: Setting, offset: int | None
) -> Value:
    return _written(b, x, _source_indices(b, shape, strides, offset), values)


@aten("resize resize_as")
def resize(b: Site, x: Value, *_: object) -> Value:
    """Keeps the first elements. Any new ones, which PyTorch leaves undefined, are zero."""
    kept = c.narrow(b, _flat(b, x), 0, 0, min(x.type.size, b.result.size))
    return b.add(Pad(((0, b.result.size - kept.type.size),)), kept)
