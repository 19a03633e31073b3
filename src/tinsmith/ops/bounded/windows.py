"""Holds the rules for convolutions, pools and group norms along axes that are bounded.

A window at the real edge of a tensor must read what it would read at the edge of a tensor of just
that size. So the padding is first filled with what the operator itself pads with.
"""

import math

from tinsmith.ir import DType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.bounded.sizes import Sizes, SizeTracker
from tinsmith.ops.contraction import Conv, ConvTranspose
from tinsmith.ops.elementwise import BinaryFunction, Clamp, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.normalization import GroupNorm
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.reduction import Reduction
from tinsmith.ops.window import Window


def _spatial_axes(b: SizeTracker, x: Value, *parameters: Value) -> range:
    is_fixed = not b.sizes(x)[-1] and not any(map(b.is_bounded, parameters))
    require(is_fixed, "the number of channels, or a weight's shape, varies")
    return range(1, x.rank - 1)


def _result_sizes(b: SizeTracker, x: Value, window: Window, is_transposed: bool = False) -> Sizes:
    def moved(size: Value | None, stride: int, span: int, padding: tuple[int, int]) -> Value | None:
        spare = sum(padding) - span
        if size is None or (stride, spare) == (1, -1):
            return size
        if is_transposed:
            return c.add(b, c.mul(b, size, stride), -stride - spare)
        room = b.add(Clamp(0), c.add(b, size, spare + stride))
        return c.binary(b, BinaryFunction.FLOOR_DIV, room, stride)

    batch, *spatial, _ = b.sizes(x)
    return batch, *map(moved, spatial, window.stride, window.span, window.padding), None


def convolution(b: SizeTracker, op: Conv | ConvTranspose, x: Value, *parameters: Value) -> Value:
    result = b.add(op, b.filled(x, 0, _spatial_axes(b, x, *parameters)), *parameters)
    return b.with_sizes(result, _result_sizes(b, x, op.window, isinstance(op, ConvTranspose)))


def max_pool(b: SizeTracker, op: MaxPool, x: Value) -> Value:
    """A window without gaps that passes the edge also holds the last element, so that can pad it.

    Unlike minus infinity, it leaves the tensor's range as it is, for quantization.
    """
    filled = b.padded(x)
    for axis, dilation in zip(_spatial_axes(b, x), op.window.dilation, strict=True):
        if size := b.sizes(x)[axis]:
            fill: c.Operand = -math.inf if x.dtype.is_float else x.dtype.limits[0]
            if dilation == 1:
                last = c.with_rank(b, b.add(Clamp(0), c.sub(b, size, 1)), 1)
                fill = b.add(Take(axis), filled, last)
            filled = b.filled(b.with_size(filled, axis, size), fill)
    return b.with_sizes(b.add(op, filled), _result_sizes(b, x, op.window))


def average_pool(b: SizeTracker, op: AveragePool, x: Value) -> Value:
    axes = _spatial_axes(b, x)
    is_even = op.divisor or op.counted == op.window.padding or not any(b.sizes(x)[1:])
    require(is_even, "its divisor depends on a size that varies")
    return b.with_sizes(b.add(op, b.filled(x, 0, axes)), _result_sizes(b, x, op.window))


def group_norm(b: SizeTracker, op: GroupNorm, x: Value, weight: Value, bias: Value) -> Value:
    axes = _spatial_axes(b, x, weight, bias)
    if not any(b.sizes(x)[1:]):
        return b.with_sizes(b.add(op, b.padded(x), weight, bias), b.sizes(x))
    grouped = (x.shape[0], op.groups, x.shape[-1] // op.groups)

    def mean(values: Value) -> Value:
        each = c.reduce(b, Reduction.MEAN, values, axes)
        shared = c.reduce(b, Reduction.MEAN, c.reshape(b, each, grouped), [2])
        return c.reshape(b, c.broadcast(b, shared, grouped), each.shape)

    dtype = DType.FLOAT32 if x.dtype is DType.FLOAT16 else x.dtype
    wide, weight, bias = (c.cast(b, value, dtype) for value in (x, weight, bias))
    deviation = c.sub(b, wide, mean(wide))
    variance = c.add(b, mean(c.mul(b, deviation, deviation)), op.epsilon)
    factor = c.mul(b, c.unary(b, UnaryFunction.RSQRT, variance), weight)
    return c.cast(b, c.add(b, c.mul(b, deviation, factor), bias), x.dtype)
