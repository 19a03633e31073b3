"""Imports the nodes of a model with `dynamic_shapes` whose usual rules need fixed shapes.

A rule here is tried first, and returns None to leave its node to the usual rule. That one refuses a
bounded tensor unless it is listed in `selection.TAKES_BOUNDED`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinsmith.frontends.layers import indexing, windows
from tinsmith.frontends.layers.sequences import reversed_along
from tinsmith.frontends.onnx.geometry import window_of
from tinsmith.frontends.onnx.rule import RULES, NodeSite, OnnxRule, RuleT, axis_of
from tinsmith.frontends.onnx.varying import Extent, SizeTables
from tinsmith.ir import DType, Value, constant, require
from tinsmith.ops import bounded
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Comparison
from tinsmith.ops.indexing import Take
from tinsmith.ops.pooling import AveragePool, MaxPool

VARYING_RULES: dict[str, OnnxRule] = {}
"""Each takes the site and the model's `SizeTables`, and then what the usual rule takes."""


def _varying(names: str) -> Callable[[RuleT], RuleT]:
    def register(function: RuleT) -> RuleT:
        VARYING_RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@_varying(
    "Erf Exp Sin Cos IsNaN IsInf Mean Gelu LeakyRelu PRelu Elu Selu Celu Softplus HardSigmoid"
)
@_varying(
    "HardSwish Dropout Softmax LogSoftmax LayerNormalization RMSNormalization LpNormalization"
)
@_varying("InstanceNormalization GroupNormalization GlobalAveragePool GlobalMaxPool Trilu CumSum")
@_varying("ArgMax ArgMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp Floor Sign Einsum")
def _usual(b: NodeSite, _: SizeTables, *inputs: Any, **settings: Any) -> Any:
    """These rules only build nodes, so the builder hides the padding from them."""
    return RULES[b.operator](b, *inputs, **settings)


@_varying("Conv ConvTranspose BatchNormalization Pad LSTM GRU RNN")
def _usual_if_plain(b: NodeSite, tables: SizeTables, *inputs: Any, **settings: Any) -> Any:
    """Their other forms work out padding, counts or lengths from extents, which here are bounds."""
    is_strided = b.operator == "ConvTranspose" or max(settings.get("strides") or [1]) > 1
    needs_extents = (
        (settings.get("auto_pad", "").startswith("SAME") and is_strided)
        or settings.get("output_shape")
        or settings.get("training_mode")
        or (b.operator == "Pad" and any(x and b.known.array(x) is None for x in inputs[1:]))
        or (b.operator in ("LSTM", "GRU", "RNN") and any(inputs[4:5]))
    )
    return None if needs_extents else _usual(b, tables, *inputs, **settings)


@_varying("MaxPool AveragePool")
def _pool(b: NodeSite, tables: SizeTables, x: Value, **settings: Any) -> Any:
    if not any(b.sizes(x)[2:]):
        return _usual(b, tables, x, **settings) if b.output_count == 1 else None
    if (
        settings.get("ceil_mode")
        or settings.get("auto_pad", "").startswith("SAME")
        or b.output_count > 1
    ):
        return None
    geometry = (settings.get(name, ()) for name in ("kernel_shape", "strides", "dilations", "pads"))
    size, strides, dilations, pads = geometry
    window = window_of(x, size, strides, dilations, pads)
    counted = window.padding if settings.get("count_include_pad") else ((0, 0),) * window.rank
    op = MaxPool(window) if b.operator == "MaxPool" else AveragePool(window, counted)
    return windows.over_channels_first(b, op, x, window.rank)


def _numbers(b: NodeSite, vector: Value) -> list[Value]:
    flat = c.reshape(b, vector, [vector.type.size])
    return [c.reshape(b, c.narrow(b, flat, 0, i, 1), ()) for i in range(vector.type.size)]


def _extents(b: NodeSite, tables: SizeTables, numbers: Sequence[Value]) -> list[Extent]:
    extents = [extent for number in numbers if (extent := tables.extent(b, number))]
    if len(extents) < len(numbers):
        raise b.refusal("with a shape that depends on the data, or that is empty at some size")
    return extents


def _product(b: NodeSite, numbers: Sequence[Value]) -> Value:
    wide = (c.cast(b, number, DType.INT64) for number in numbers)
    return functools.reduce(functools.partial(c.mul, b), wide, constant(1, DType.INT64))


def _shape(b: NodeSite, x: Value) -> list[Value]:
    return [b.size(x, axis) for axis in range(x.rank)]


def _reshaped(b: NodeSite, tables: SizeTables, x: Value, numbers: Sequence[Value]) -> Value:
    extents = _extents(b, tables, numbers)
    is_equal = c.compare(b, Comparison.EQUAL, _product(b, numbers), _product(b, _shape(b, x)))
    require(np.all(tables.tables(is_equal) or False), "the new shape does not fit at every size")
    return bounded.reshaped(b, x, tuple(e.bound for e in extents), tuple(e.size for e in extents))


def _follows_sizes(b: NodeSite, tables: SizeTables, x: Value) -> bool:
    return b.is_bounded(x) and all(tables.tables(size) for size in b.sizes(x) if size)


def _from_front(b: NodeSite, x: Value, axis: int, indices: Value) -> Value:
    size = c.cast(b, b.size(x, axis), indices.dtype)
    return c.select(b, c.compare(b, Comparison.LESS, indices, 0), c.add(b, indices, size), indices)


@_varying("GatherElements")
def _gather_elements(
    b: NodeSite, _: SizeTables, x: Value, indices: Value, axis: int = 0
) -> Value | None:
    if not b.is_bounded(x) and not b.is_bounded(indices):
        return None
    axis = axis_of(axis, x.rank)
    return indexing.gather_elements(b, x, axis, _from_front(b, x, axis, indices))


@_varying("GatherND")
def _gather_nd(
    b: NodeSite, _: SizeTables, x: Value, indices: Value, batch_dims: int = 0
) -> Value | None:
    """Finds each slice's place in the padded tensor. A coordinate past a real size makes it -1."""
    if batch_dims or not b.is_bounded(x) or b.sizes(indices)[-1]:
        return None
    depth, place = indices.shape[-1], constant(0, indices.dtype)
    is_inside = constant(True)
    for axis in range(depth):
        column = c.reshape(b, c.narrow(b, indices, indices.rank - 1, axis, 1), indices.shape[:-1])
        column, size = _from_front(b, x, axis, column), c.cast(b, b.size(x, axis), column.dtype)
        for low, high in (-1, column), (column, size):
            is_inside = c.select(b, c.compare(b, Comparison.LESS, low, high), is_inside, False)
        place = c.add(b, c.mul(b, place, x.shape[axis]), column)
    rows = c.reshape(b, b.padded(x), (math.prod(x.shape[:depth]), *x.shape[depth:]))
    rows = b.with_sizes(rows, (None, *b.sizes(x)[depth:]))
    return b.add(Take(0), rows, c.select(b, is_inside, place, -1))


@_varying("Size")
def _size(b: NodeSite, _: SizeTables, x: Value) -> Value:
    return _product(b, _shape(b, x))


@_varying("Reshape")
def _reshape(
    b: NodeSite, tables: SizeTables, x: Value, shape: Value, allowzero: int = 0
) -> Value | None:
    if not tables.tables(shape) or (shape.data is not None and not _follows_sizes(b, tables, x)):
        return None
    numbers = _numbers(b, shape)
    stated = [extent.bound for extent in _extents(b, tables, numbers)]
    numbers = [n if stated[i] or allowzero else b.size(x, i) for i, n in enumerate(numbers)]
    if -1 in stated:
        others = _product(b, [n for n, bound in zip(numbers, stated, strict=True) if bound != -1])
        numbers[stated.index(-1)] = c.div(b, _product(b, _shape(b, x)), others)
    return _reshaped(b, tables, x, numbers)


@_varying("Flatten")
def _flatten(b: NodeSite, tables: SizeTables, x: Value, axis: int = 1) -> Value | None:
    parts = [_product(b, part) for part in (_shape(b, x)[:axis], _shape(b, x)[axis:])]
    return _reshaped(b, tables, x, parts) if _follows_sizes(b, tables, x) else None


@_varying("Expand")
def _expand(b: NodeSite, tables: SizeTables, x: Value, shape: Value) -> Value | None:
    if not tables.tables(shape):
        return None
    x = c.with_rank(b, x, max(x.rank, shape.type.size))
    stated = [Extent(1, None)] * (x.rank - shape.type.size) + _extents(
        b, tables, _numbers(b, shape)
    )
    own = list(map(Extent, x.shape, b.sizes(x)))
    pairs = list(zip(own, stated, strict=True))
    require(
        all(a == z or 1 in (a.bound, z.bound) for a, z in pairs), "the shapes differ at some size"
    )
    extents = [new if old.bound == 1 else old for old, new in pairs]
    result = c.broadcast(b, b.padded(x), [extent.bound for extent in extents])
    return b.with_sizes(result, [extent.size for extent in extents])


@_varying("ConstantOfShape")
def _filled(b: NodeSite, tables: SizeTables, shape: Value, value: Any = None) -> Value | None:
    if shape.data is not None or not isinstance(value, Value | None):
        return None
    return _expand(b, tables, c.reshape(b, value or constant(0, DType.FLOAT32), ()), shape)


@_varying("Range")
def _range(
    b: NodeSite, tables: SizeTables, start: Value, limit: Value, delta: Value, **_: int
) -> Value | None:
    if start.data is not None and limit.data is not None:
        return None
    start, limit, step = c.reshape(b, start, ()), c.reshape(b, limit, ()), b.steering(delta).item()
    require(step > 0 and step == int(step), "a range that varies needs a positive whole step")
    length = c.sub(b, limit, start)
    whole = c.cast(b, length, DType.INT64)
    is_whole = c.compare(b, Comparison.EQUAL, c.cast(b, whole, length.dtype), length)
    (extent,) = _extents(b, tables, [c.div(b, c.add(b, whole, int(step) - 1), int(step))])
    require(np.all(tables.tables(is_whole) or False), "a range that varies needs a whole length")
    steps = c.mul(b, c.cast(b, bounded.iota(extent.bound), start.dtype), step)
    return b.with_size(c.add(b, steps, start), 0, extent.size)


@_varying("Slice")
def _slice(
    b: NodeSite, tables: SizeTables, x: Value, *limits: Value | None, **old: Any
) -> Value | None:
    starts, ends, axes, steps = (*limits, None, None, None, None)[:4]
    if old or not (starts and ends and tables.tables(starts) and tables.tables(ends)):
        return None
    if starts.data is not None and ends.data is not None and not b.is_bounded(x):
        return None
    count = starts.type.size
    along, strides = b.ints(axes or range(count)), b.ints(steps or [1] * count)
    pairs = zip(_numbers(b, starts), _numbers(b, ends), strict=True)
    for given, pair, step in zip(along, pairs, strides, strict=True):
        axis, (start, end) = axis_of(given, x.rank), (_position(b, tables, n) for n in pair)
        if isinstance(start, int) and isinstance(end, int) and not b.sizes(x)[axis]:
            x = b.apply("Slice", x, *([n] for n in (start, end, axis, step)))  # type: ignore[arg-type]
        elif (start, step) == (-1, -1) and isinstance(end, int) and end < -x.shape[axis]:
            x = reversed_along(b, x, axis)
        else:
            require(step > 0, "it steps backwards over a part of an axis that varies")
            x = bounded.sliced(b, x, axis, start, end, step)
    return x


def _position(b: NodeSite, tables: SizeTables, number: Value) -> int | Value:
    data = tables.settled(b, number).data
    return number if data is None else int(data)
