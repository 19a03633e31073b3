"""Imports constants, and the operators that make a tensor from numbers or from a shape."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.frontends.layers.movement import stack
from tinsmith.frontends.onnx.rule import NodeSite, onnx
from tinsmith.frontends.onnx.tensors import (
    Widened,
    dtype_of,
    held_value,
    no_such_dtype,
    require_size,
)
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c


@onnx("Constant")
def stored(
    b: NodeSite,
    *,
    value: Value | Widened | None = None,
    sparse_value: Value | Widened | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
) -> Value | Widened:
    given = [x for x in (value, sparse_value) if x is not None]
    given += [constant(x, DType.INT64) for x in (value_int, value_ints) if x is not None]
    given += [constant(x, DType.FLOAT32) for x in (value_float, value_floats) if x is not None]
    (only,) = given
    return only


@onnx("Shape", any_item=True)
def shape_of(b: NodeSite, x: Value | Widened, *, start: int = 0, end: int | None = None) -> Value:
    x = held_value(x)
    if not any(b.sizes(x)[start:end]):
        return constant(x.shape[start:end], DType.INT64)
    sizes = [b.size(x, axis) for axis in range(x.rank)[start:end]]
    return c.cast(b, stack(b, sizes, 0), DType.INT64)


@onnx("Size", any_item=True)
def size_of(b: NodeSite, x: Value | Widened) -> Value:
    return constant(held_value(x).type.size, DType.INT64)


@onnx("ConstantOfShape")
def filled(b: NodeSite, shape: Value, *, value: Value | Widened | None = None) -> Value:
    if isinstance(value, Widened):
        raise no_such_dtype(value.element_type)
    fill = c.reshape(b, value or constant(0, DType.FLOAT32), ())
    return c.broadcast(b, fill, b.ints(shape))


@onnx("Range")
def arithmetic_range(
    b: NodeSite, start: Value, limit: Value, delta: Value, *, stash_type: int = 1
) -> Value:
    first, last, step = (b.steering(x).item() for x in (start, limit, delta))
    if start.dtype.is_float:
        count = max(math.ceil((last - first) / step), 0)
    else:
        count = len(range(first, last, step))
    require_size([count])
    return constant((first + np.arange(count) * step).astype(start.dtype.numpy))


@onnx("EyeLike")
def eye_like(b: NodeSite, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = x.shape
    return constant(np.eye(rows, columns, k, (dtype_of(dtype) if dtype else x.dtype).numpy))


@onnx("MelWeightMatrix")
def mel_weights(b: NodeSite, *settings: Value, output_datatype: int = 1) -> Value:
    """Imports triangular filters that are evenly spaced in mels, with corners on whole bins."""
    bands, length, rate, low, high = (b.steering(x).item() for x in settings)
    require_size([length // 2 + 1, bands + 2])
    bottom, top = (2595 * math.log10(1 + hertz / 700) for hertz in (low, high))
    mels = bottom + np.arange(bands + 2) * (top - bottom) / (bands + 2)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(centre - left, 1)
    falling = (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.where(bins < centre, rising, falling)).clip(0)
    return constant(weights, dtype_of(output_datatype))
