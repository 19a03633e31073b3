"""Imports pooling over windows, and the two operators that put windows back in place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinsmith.frontends.layers import windows
from tinsmith.frontends.layers.movement import full
from tinsmith.frontends.layers.products import conv_channels_first, conv_transpose_channels_first
from tinsmith.frontends.onnx.definitions import require_corrections
from tinsmith.frontends.onnx.geometry import window_of
from tinsmith.frontends.onnx.rule import NodeSite, in_float32, onnx
from tinsmith.frontends.onnx.tensors import require_size
from tinsmith.ir import DType, Shape, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.contraction import Conv, ConvTranspose
from tinsmith.ops.elementwise import BinaryFunction, UnaryFunction
from tinsmith.ops.indexing import Put, Take
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.window import Window

Setting = Sequence[int]


@dataclass(frozen=True)
class _PoolGeometry:
    """`window` has the padding that its outputs reach, and `stated` is the file's own padding."""

    window: Window
    stated: tuple[tuple[int, int], ...]
    outputs: Shape


def pool_geometry(
    x: Value,
    *,
    kernel_shape: Setting,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Setting = (),
    pads: Setting = (),
    strides: Setting = (),
) -> _PoolGeometry:
    """With `ceil_mode`, a last window that hangs over counts if it starts before the padding."""
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    outputs = []
    for n, pair, span, step in zip(
        x.shape[2:], window.padding, window.span, window.stride, strict=True
    ):
        whole, rest = divmod(n + sum(pair) - span, step)
        hangs = ceil_mode and rest and (whole + 1) * step < n + pair[0]
        outputs.append(whole + 1 + bool(hangs))
    require(min(outputs) >= 1, "the window is larger than the padded input")
    reaching = windows.reaching(window, x.shape[2:], tuple(outputs))
    return _PoolGeometry(reaching, window.padding, tuple(outputs))


@onnx("MaxPool", attributes_of=pool_geometry)
def max_pool(b: NodeSite, x: Value, *, storage_order: int = 0, **settings: Any) -> list[Value]:
    """Imports `MaxPool`, whose indices count through the whole tensor."""
    pool, extents = pool_geometry(x, **settings), x.shape[2:]
    values = windows.over_channels_first(b, MaxPool(pool.window), x, len(extents))
    if b.output_count == 1:
        return [values]
    require_size([*pool.outputs, *pool.window.size])
    _, places = windows.max_with_indices(
        b, x, windows.window_taps(pool.window, extents, pool.outputs)
    )
    area = math.prod(extents)
    if storage_order:
        by_columns = np.arange(area).reshape(extents, order="F").ravel()
        places = b.add(Take(0), constant(by_columns, DType.INT32), places)
    starts = c.mul(b, iota(places.shape[0], 0, 2, DType.INT64), area)
    return [values, c.reshape(b, c.add(b, c.cast(b, places, DType.INT64), starts), values.shape)]


def _window_sums(b: NodeSite, x: Value, window: Window) -> Value:
    if set(window.dilation) == {1}:
        return windows.over_channels_first(
            b, AveragePool(window, window.padding, 1), x, window.rank
        )
    ones = full(b, (x.shape[1], 1, *window.size), 1, x.dtype)
    return conv_channels_first(b, Conv(window, x.shape[1]), x, ones, None)


@onnx("AveragePool", attributes_of=pool_geometry)
@in_float32
def average_pool(b: NodeSite, x: Value, *, count_include_pad: int = 0, **settings: Any) -> Value:
    pool = pool_geometry(x, **settings)
    window = pool.window
    counted = tuple(
        (before, min(after, reached)) if count_include_pad else (0, 0)
        for (before, after), (_, reached) in zip(pool.stated, window.padding, strict=True)
    )
    if set(window.dilation) == {1}:
        return windows.over_channels_first(b, AveragePool(window, counted), x, window.rank)
    if count_include_pad and counted != window.padding:
        # Releases of ONNX disagree on whether the part that hangs over is counted.
        raise b.refusal("with dilations, ceil_mode and count_include_pad together")
    counts = np.ones(())
    for axis, (before, after) in enumerate(counted):
        require_size([pool.outputs[axis], window.size[axis]])
        starts = np.arange(pool.outputs[axis]) * window.stride[axis] - window.padding[axis][0]
        taps = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        inside = (taps >= -before) & (taps < x.shape[2 + axis] + after)
        counts = np.multiply.outer(counts, inside.sum(1))
    return c.div(b, _window_sums(b, x, window), constant(counts, x.dtype))


@onnx("LpPool", attributes_of=pool_geometry)
@in_float32
def norm_pool(b: NodeSite, x: Value, *, p: int = 2, **settings: Any) -> Value:
    powers = c.binary(b, BinaryFunction.POW, c.unary(b, UnaryFunction.ABS, x), p)
    total = _window_sums(b, powers, pool_geometry(x, **settings).window)
    return c.binary(b, BinaryFunction.POW, total, 1 / p)


@onnx("MaxUnpool")
def max_unpool(
    b: NodeSite,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Setting,
    pads: Setting = (),
    strides: Setting = (),
) -> Value:
    op = ConvTranspose(window_of(x, kernel_shape, strides, (), pads))
    shape = (*x.shape[:2], *op.output_extents(x.type.with_shape((1, *x.shape[2:], 1))))
    if output_shape is not None and tuple(b.ints(output_shape)) != shape:
        require_corrections(b.operator, "with an output shape of its own")
        shape = tuple(b.ints(output_shape))
    zeros = full(b, [math.prod(shape)], 0, x.dtype)
    return c.reshape(b, b.add(Put(0), zeros, indices, x), shape)


@onnx("Col2Im")
def columns_to_image(
    b: NodeSite,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Setting = (),
    pads: Setting = (),
    strides: Setting = (),
) -> Value:
    """Imports `Col2Im` as a transposed convolution that sends each row to its tap of the block."""
    image, block = b.ints(image_shape), b.ints(block_shape)
    taps = math.prod(block)
    require_size([taps, taps])
    planes = x.type.size // (taps * x.shape[2])
    like = Value(x.type.with_shape((planes, 1, *image)))
    window = window_of(like, block, strides, dilations, pads)
    blocks = window.output_extents(x.type.with_shape((1, *image, 1)))
    # What the last block does not reach is cropped by a negative amount, which extends the result.
    axes = zip(image, blocks, window.stride, window.span, window.padding, strict=True)
    cropping = tuple(
        (before, (count - 1) * step + span - before - n)
        for n, count, step, span, (before, _) in axes
    )
    op = ConvTranspose(Window(window.size, window.stride, window.dilation, cropping))
    weight = constant(np.eye(taps).reshape(taps, 1, *block), x.dtype)
    columns = c.reshape(b, x, (planes, taps, *blocks))
    result = conv_transpose_channels_first(b, op, columns, weight, None)
    return c.reshape(b, result, (x.shape[0], x.shape[1] // taps, *image))
