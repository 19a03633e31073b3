"""Spells sums of products, pooling and resizing in TOSA, whose windows have two or three axes."""

import math
from dataclasses import replace

import numpy as np

from tinsmith.backends.tosa.model import Keyword, TosaTensor, TosaType, TosaWriter, constant, expect
from tinsmith.backends.tosa.spelling import element_of, spells
from tinsmith.ir import Node, Shape, Value
from tinsmith.ops.contraction import Conv, ConvTranspose, Linear, MatMul, Weighted
from tinsmith.ops.pooling import AveragePool, Interpolation, MaxPool, Resize
from tinsmith.ops.window import Window

_POINT = Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))
_LARGEST_ENLARGEMENT = 256


def _planar(shape: Shape) -> Shape:
    """Gives `[batch, width, channels]` a height of 1."""
    return (shape[0], 1, *shape[1:]) if len(shape) == 3 else shape


def _planar_window(window: Window) -> Window:
    if window.rank > 1:
        return window
    return Window(
        (1, *window.size), (1, *window.stride), (1, *window.dilation), ((0, 0), *window.padding)
    )


def _trimmed(
    w: TosaWriter, x: TosaTensor, window: Window, result: Shape, fill: float
) -> tuple[TosaTensor, Window]:
    """Returns the input and the window, trimmed so that the last window ends where the input does.

    TOSA requires that. What no window uses comes off the padding first, and then off the input. An
    axis with a window that sees only padding gets a PAD of its own.
    """
    outright, kept, padding = [], [], []
    axes = zip(x.shape[1:-1], result[1:-1], window.stride, window.span, window.padding, strict=True)
    for extent, count, stride, span, (before, _) in axes:
        used = (count - 1) * stride + span
        pair = (before, max(used - before - extent, 0))
        is_outright = max(pair) >= span
        outright.append(pair if is_outright else (0, 0))
        padding.append((0, 0) if is_outright else pair)
        kept.append(used - sum(padding[-1]))
    x = w.pad(x, [(0, 0), *outright, (0, 0)], fill)
    x = w.slice(x, (0,) * len(x.shape), (x.shape[0], *kept, x.shape[-1]))
    # A stride that is never taken may still be one that a device lacks.
    strides = (stride if n > 1 else 1 for stride, n in zip(window.stride, result[1:], strict=False))
    return x, replace(window, stride=tuple(strides), padding=tuple(padding))


def _zero_point(value: Value) -> TosaTensor:
    return constant(value.type.zero_point, element_of(value.dtype))


def _accumulator(result: Value) -> TosaType:
    if result.dtype.is_float:
        return TosaType.FP32
    expect(result.type.quantization, "TOSA has no sums of products of plain integers")
    return element_of(result.dtype)


def _convolve(
    w: TosaWriter,
    name: str,
    node: Node[Weighted],
    operands: tuple[TosaTensor, TosaTensor, TosaTensor],
    shape: Shape,
    **geometry: tuple[int, ...],
) -> TosaTensor:
    expect(operands[1].element is not TosaType.INT16, "TOSA has no 16-bit weights")
    return w.add(
        name,
        *operands,
        *map(_zero_point, node.inputs[:2]),
        shape=shape,
        element=element_of(node.output.dtype),
        local_bound=False,
        acc_type=_accumulator(node.output),
        **geometry,
    )


def _geometry(window: Window) -> dict[str, tuple[int, ...]]:
    return {"pad": sum(window.padding, ()), "stride": window.stride, "dilation": window.dilation}


@spells(Conv)
def _conv(
    w: TosaWriter, node: Node[Conv], x: TosaTensor, weight: TosaTensor, bias: TosaTensor
) -> TosaTensor:
    shape, groups = _planar(node.output.shape), node.op.groups
    x, weight = w.reshape(x, _planar(x.shape)), w.reshape(weight, _planar(weight.shape))
    x, window = _trimmed(
        w, x, _planar_window(node.op.window), shape, node.inputs[0].type.zero_point
    )
    name = f"CONV{window.rank}D"
    if groups > 1:
        is_depthwise = groups == x.shape[-1] and window.rank == 2
        expect(is_depthwise, "TOSA's only grouped convolution is the 2-D depthwise one")
        by_channel = w.reshape(weight, (groups, shape[-1] // groups, *window.size))
        name, weight = "DEPTHWISE_CONV2D", w.transpose(by_channel, (2, 3, 0, 1))
    return _convolve(w, name, node, (x, weight, bias), shape, **_geometry(window))


@spells(Linear)
def _linear(
    w: TosaWriter, node: Node[Linear], x: TosaTensor, weight: TosaTensor, bias: TosaTensor
) -> TosaTensor:
    outputs, depth = weight.shape
    plane = (1, math.prod(x.shape[:-2]), math.prod(x.shape[-2:-1]))
    operands = w.reshape(x, (*plane, depth)), w.reshape(weight, (outputs, 1, 1, depth)), bias
    return _convolve(w, "CONV2D", node, operands, (*plane, outputs), **_geometry(_POINT))


@spells(ConvTranspose)
def _conv_transpose(
    w: TosaWriter, node: Node[ConvTranspose], x: TosaTensor, weight: TosaTensor, bias: TosaTensor
) -> TosaTensor:
    window = _planar_window(node.op.window)
    is_plain = window.rank == 2 and node.op.groups == 1 and window.span == window.size
    expect(is_plain, "TOSA's transposed convolution has no groups, dilation or third axis")
    crops_less = all(max(pair) < n for pair, n in zip(window.padding, window.size, strict=True))
    expect(crops_less, "TOSA's transposed convolution crops less than its window")
    return _convolve(
        w,
        "TRANSPOSE_CONV2D",
        node,
        (w.reshape(x, _planar(x.shape)), w.reshape(weight, _planar(weight.shape)), bias),
        _planar(node.output.shape),
        out_pad=tuple(-amount for pair in window.padding for amount in pair),
        stride=window.stride,
    )


@spells(MatMul)
def _matmul(w: TosaWriter, node: Node[MatMul], a: TosaTensor, b: TosaTensor) -> TosaTensor:
    *batch, rows, columns = node.output.shape
    expect(a.size and b.size, "TOSA has no empty tensors")
    count, depth = math.prod(batch), a.shape[-1]
    if b.size == depth * columns:
        count, rows = 1, count * rows
    else:
        a, b = w.tile(a, (*batch, rows, depth)), w.tile(b, (*batch, depth, columns))
    product = w.add(
        "MATMUL",
        w.reshape(a, (count, rows, depth)),
        w.reshape(b, (count, depth, columns)),
        *map(_zero_point, node.inputs),
        shape=(count, rows, columns),
        element=_accumulator(node.output),
    )
    return w.cast(product, element_of(node.output.dtype))


def _pool_window(window: Window) -> Window:
    expect(window.rank <= 2, "TOSA pools over at most two axes")
    expect(window.span == window.size, "TOSA's pooling has no dilation")
    return _planar_window(window)


@spells(MaxPool)
def _max_pool(w: TosaWriter, node: Node[MaxPool], x: TosaTensor) -> TosaTensor:
    shape, dtype = _planar(node.output.shape), node.output.dtype
    lowest = -math.inf if dtype.is_float else dtype.limits[0]
    window = _pool_window(node.op.window)
    x, window = _trimmed(w, w.reshape(x, _planar(x.shape)), window, shape, lowest)
    return w.add(
        "MAX_POOL2D",
        x,
        shape=shape,
        kernel=window.size,
        stride=window.stride,
        pad=sum(window.padding, ()),
        nan_mode=Keyword.PROPAGATE,
    )


@spells(AveragePool)
def _average_pool(w: TosaWriter, node: Node[AveragePool], x: TosaTensor) -> TosaTensor:
    op, shape = node.op, _planar(node.output.shape)
    window = _pool_window(op.window)
    is_plain = op.divisor is None and not any(map(any, op.counted))
    expect(is_plain, "TOSA's average divides by the number of taps on the input")
    x, window = _trimmed(w, w.reshape(x, _planar(x.shape)), window, shape, 0)
    return w.add(
        "AVG_POOL2D",
        x,
        *[_zero_point(node.output)] * 2,
        shape=shape,
        kernel=window.size,
        stride=window.stride,
        pad=sum(window.padding, ()),
        acc_type=TosaType.FP32,
    )


@spells(Resize)
def _resize(w: TosaWriter, node: Node[Resize], x: TosaTensor) -> TosaTensor:
    """Takes only repeats, as TOSA samples at exact fractions and PyTorch at rounded floats."""
    op = node.op
    factors = [new // old for new, old in zip(op.extents, x.shape[1:-1], strict=True)]
    repeats = op.interpolation is Interpolation.NEAREST and all(
        1 <= factor <= _LARGEST_ENLARGEMENT
        and np.array_equal(op.samples(axis, extent)[0], np.arange(extent).repeat(factor))
        for axis, (extent, factor) in enumerate(zip(x.shape[1:-1], factors, strict=True))
    )
    expect(repeats and len(factors) <= 2, "TOSA's RESIZE samples other places than PyTorch does")
    height, width = [1, *factors][-2:]
    return w.add(
        "RESIZE",
        w.reshape(x, _planar(x.shape)),
        (2 * height, 2, 2 * width, 2),
        (1 - height, 1 - width),
        (height - 1, width - 1),
        shape=_planar(node.output.shape),
        mode=Keyword.NEAREST,
    )
