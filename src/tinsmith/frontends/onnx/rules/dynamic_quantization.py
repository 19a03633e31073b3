"""Imports the dynamic form of quantization, in which a model finds each input's scale as it runs.

Its products of bytes give exact int32 sums. With constant weights, they run on the int8 kernels.
"""

import math
from typing import Any

import numpy as np

from tinsmith.frontends.layers import products
from tinsmith.frontends.layers.movement import to_channels_first, to_channels_last
from tinsmith.frontends.onnx.rule import NodeSite, onnx
from tinsmith.frontends.onnx.rules.products import conv_op
from tinsmith.frontends.onnx.rules.quantization import Codes, quantize, spread
from tinsmith.ir import DType, Quantization, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, Weighted
from tinsmith.ops.elementwise import Clamp, Comparison, UnaryFunction
from tinsmith.ops.quantized.primitives import Reinterpret
from tinsmith.ops.reduction import Reduction

_DEEPEST_BYTE_SUM = 1 << 16
"""A sum of this many products of int8 values is sure to fit int32."""


@onnx("DynamicQuantizeLinear")
def quantize_dynamically(b: NodeSite, x: Value) -> list[Codes]:
    """Imports the quantization of a tensor to uint8 over its own range, with 0 in that range."""
    flat = c.reshape(b, x, [x.type.size])
    low = c.reshape(b, b.add(Clamp(high=0.0), c.reduce(b, Reduction.MIN, flat, [0])), ())
    high = c.reshape(b, b.add(Clamp(low=0.0), c.reduce(b, Reduction.MAX, flat, [0])), ())
    is_zero = c.compare(b, Comparison.EQUAL, low, high)
    scale = c.select(b, is_zero, 1, c.div(b, c.sub(b, high, low), 255))
    offset = b.add(Clamp(0.0, 255.0), c.sub(b, 0, c.div(b, low, scale)))
    zero = c.cast(b, c.unary(b, UnaryFunction.ROUND, offset), DType.UINT8)
    return [quantize(b, x, scale, zero), scale, zero]


def _as_int8(b: NodeSite, x: Value, zero: Value | None) -> tuple[Value, Value]:
    """Returns bytes as int8, and their zero point on that footing as int32."""
    require(x.dtype.itemsize == 1 and x.dtype.is_integer, "the operands are not bytes")
    offset = 128 * (x.dtype is DType.UINT8)
    shifted = c.sub(b, c.cast(b, zero or constant(0), DType.INT32), offset)
    signed = c.cast(b, c.sub(b, x, offset) if offset else x, DType.INT8)
    return b.folded(signed), b.folded(shifted)


def _byte_sums(
    b: NodeSite, op: Weighted, x: Value, weight: Value, x_zero: Value | None, w_zero: Value | None
) -> Value:
    """Returns a layer's exact int32 sums of `(x - x_zero) * (weight - w_zero)`, by int8 kernels.

    The layer is linear in both operands, so the zero points' shares are taken off afterwards.
    """
    (x, x_zero), (weight, w_zero) = _as_int8(b, x, x_zero), _as_int8(b, weight, w_zero)
    unit = Quantization((1.0,))

    def sums(rows: Value, columns: Value) -> Value:
        assert columns.data is not None
        stored = constant(columns.data, quantization=Quantization((1.0,) * len(columns.data), 0, 0))
        no_bias = constant(np.zeros(columns.shape[:1]), DType.INT32)
        return b.add(Reinterpret(), b.add(op, b.add(Reinterpret(unit), rows), stored, no_bias))

    # Only at a convolution's padding does the share of the input's zero point vary with the place.
    like = x.shape[1:] if isinstance(op, Conv) else (1,) * (x.rank - 2) + x.shape[-1:]
    ones = constant(np.ones((1,) * (x.rank - len(like)) + like), DType.INT8)

    def centred(columns: Value) -> Value:
        return c.sub(b, sums(x, columns), c.mul(b, x_zero, sums(ones, columns)))

    if w_zero.data is not None and not w_zero.data.any():
        return centred(weight)
    count = weight.shape[0] if isinstance(op, Conv) and op.groups > 1 else 1
    totals = centred(constant(np.ones((count, *weight.shape[1:])), DType.INT8))
    return c.sub(b, centred(weight), c.mul(b, totals, w_zero))


def _has_byte_kernels(b: NodeSite, weight: Value, depth: int, x_zero: Value | None) -> bool:
    is_one_number = x_zero is None or x_zero.type.size == 1
    return b.known.is_known(weight) and 0 < depth <= _DEEPEST_BYTE_SUM and is_one_number


def _steps(b: NodeSite, x: Value, zero: Value | None, axis: int) -> Value:
    """Returns codes less their zero point, as float64, which holds any sum of them exactly."""
    wide = c.cast(b, x, DType.FLOAT64)
    return wide if zero is None else c.sub(b, wide, c.cast(b, spread(b, zero, x, axis), wide.dtype))


@onnx("MatMulInteger")
def integer_matmul(
    b: NodeSite, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    if y.rank == 2 and _has_byte_kernels(b, y, y.shape[0], x_zero):
        return _byte_sums(b, Linear(), x, c.move_axis(b, y, 0, 1), x_zero, y_zero)
    product = products.matmul(b, _steps(b, x, x_zero, -2), _steps(b, y, y_zero, -1))
    return c.cast(b, product, DType.INT32)


@onnx("ConvInteger", attributes_of=conv_op)
def integer_conv(
    b: NodeSite,
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **settings: Any,
) -> Value:
    op = conv_op(x, weight, **settings)
    if _has_byte_kernels(b, weight, math.prod(weight.shape[1:]), x_zero):
        x, weight = (to_channels_last(b, v, op.window.rank) for v in (x, weight))
        return to_channels_first(b, _byte_sums(b, op, x, weight, x_zero, w_zero))
    x, weight = _steps(b, x, x_zero, 1), _steps(b, weight, w_zero, 0)
    return c.cast(b, products.conv_channels_first(b, op, x, weight, None), DType.INT32)
