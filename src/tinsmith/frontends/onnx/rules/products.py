"""Imports matrix products and convolutions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tinsmith.frontends.layers import functions, products
from tinsmith.frontends.onnx.geometry import window_of
from tinsmith.frontends.onnx.rule import NodeSite, onnx
from tinsmith.ir import DType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops import linear_algebra
from tinsmith.ops.contraction import Conv, ConvTranspose

Setting = Sequence[int]


@onnx("MatMul")
def matmul(b: NodeSite, x: Value, y: Value) -> Value:
    return products.matmul(b, x, y)


@onnx("Gemm")
def gemm(
    b: NodeSite,
    x: Value,
    y: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(x.rank >= 1 and y.rank == 2, "the second operand is not a matrix")

    def scaled(value: Value, factor: float) -> Value:
        real = value if value.dtype.is_float or factor == 1 else c.cast(b, value, DType.FLOAT64)
        return functions.times(b, real, factor)

    x = c.move_axis(b, x, -1, -2) if transA and x.rank > 1 else x
    bias = scaled(bias, beta) if bias is not None and beta else None
    weight = b.folded(y if transB else c.move_axis(b, y, 0, 1))
    is_layer = alpha == 1 and x.dtype.is_float and weight.data is not None
    if is_layer and (bias is None or b.known.array(bias) is not None):
        return products.linear(b, x, weight, bias)
    result = scaled(products.matmul(b, x, c.move_axis(b, y, 0, 1) if transB else y), alpha)
    if bias is not None:
        dtype = DType.FLOAT64 if result.dtype is not bias.dtype else result.dtype
        result = c.add(b, c.cast(b, result, dtype), c.cast(b, bias, dtype))
    return c.cast(b, result, x.dtype)


@onnx("Det")
def determinant(b: NodeSite, x: Value) -> Value:
    return linear_algebra.determinant(b, x)


def conv_op(
    x: Value,
    weight: Value,
    *,
    auto_pad: str = "NOTSET",
    dilations: Setting = (),
    group: int = 1,
    kernel_shape: Setting = (),
    pads: Setting = (),
    strides: Setting = (),
) -> Conv:
    """Returns the convolution that these attributes describe, which several operators share."""
    require(tuple(kernel_shape) in ((), weight.shape[2:]), "the weight has another kernel shape")
    return Conv(window_of(x, weight.shape[2:], strides, dilations, pads, auto_pad), group)


@onnx("Conv", attributes_of=conv_op)
def conv(b: NodeSite, x: Value, weight: Value, bias: Value | None = None, **settings: Any) -> Value:
    return products.conv_channels_first(b, conv_op(x, weight, **settings), x, weight, bias)


@onnx("ConvTranspose")
def conv_transpose(
    b: NodeSite,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Setting = (),
    group: int = 1,
    kernel_shape: Setting = (),
    output_padding: Setting = (),
    output_shape: Setting = (),
    pads: Setting = (),
    strides: Setting = (),
) -> Value:
    """Imports `ConvTranspose`. An output shape, or "same" padding, decides what is cropped."""
    require(tuple(kernel_shape) in ((), weight.shape[2:]), "the weight has another kernel shape")
    window = window_of(x, weight.shape[2:], strides, dilations, pads)
    extents, extra = x.shape[2:], output_padding or (0,) * window.rank
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [n * stride for n, stride in zip(extents, window.stride, strict=True)]
    pairs = []
    for axis, (before, after) in enumerate(window.padding):
        if output_shape:
            whole = (extents[axis] - 1) * window.stride[axis] + window.span[axis] + extra[axis]
            total = whole - output_shape[axis - window.rank]
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        pairs.append((before, after - extra[axis]))
    op = ConvTranspose(replace(window, padding=tuple(pairs)), group)
    return products.conv_transpose_channels_first(b, op, x, weight, bias)
