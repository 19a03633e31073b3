"""Imports quantization in the QDQ form, in the operator form and in the dynamic form.

A quantized operator is its dequantized operands, the float operator and a quantized result, as
`frontends/codes.py` describes. With a scale that is only known at run time, `QuantizeLinear` and
`DequantizeLinear` become plain arithmetic.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tinsmith.frontends import codes
from tinsmith.frontends.layers import products
from tinsmith.frontends.layers.movement import to_channels_first, to_channels_last
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, onnx
from tinsmith.frontends.onnx.rules.products import conv_op
from tinsmith.frontends.onnx.tensors import (
    DTYPES,
    Widened,
    code_range,
    dtype_of,
    element_type_of,
    held_value,
    no_such_dtype,
)
from tinsmith.ir import DType, Quantization, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, Weighted
from tinsmith.ops.elementwise import Clamp, Comparison, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.quantized.primitives import Reinterpret
from tinsmith.ops.reduction import Reduction

Codes: TypeAlias = Value | Widened
MICROSOFT = "com.microsoft"
_UINT8 = 2
_DEEPEST_BYTE_SUM = 1 << 16
"""A sum of this many products of int8 values is sure to fit int32."""


def _spread(b: NodeSite, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """Shapes a scale or a zero point to broadcast against `x`, unless it does already."""
    if parameter.type.size == 1:
        return c.reshape(b, parameter, ())
    if parameter.rank > 1 and not block_size:
        return parameter
    axis = axis_of(axis, x.rank)
    if not block_size:
        return c.reshape(b, parameter, replace_extent((1,) * x.rank, axis, x.shape[axis]))
    shape, blocks = parameter.shape, parameter.shape[axis]
    upright = c.reshape(b, parameter, replace_extent(shape, axis, blocks, 1))
    repeated = c.broadcast(b, upright, replace_extent(shape, axis, blocks, block_size))
    whole = c.reshape(b, repeated, replace_extent(shape, axis, blocks * block_size))
    return c.narrow(b, whole, axis, 0, x.shape[axis])


def _quantization(b: NodeSite, scale: Value, zero: Value) -> Quantization | None:
    """Returns the quantization if it has one positive scale, and is known at import."""
    scales, zeros = b.known.array(scale), b.known.array(zero)
    if scales is None or zeros is None or scale.rank or zero.rank or not 0 < scales < math.inf:
        return None
    return Quantization((float(scales),), int(zeros))


def _is_lookup(b: NodeSite, x: Value) -> bool:
    take = x.made_by(Take)
    return take is not None and b.known.array(take.inputs[0]) is not None


@onnx("DequantizeLinear", any_item=True)
@onnx("DequantizeLinear", MICROSOFT, any_item=True)
def dequantize(
    b: NodeSite,
    x: Codes,
    scale: Codes,
    zero_point: Codes | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """Imports `DequantizeLinear`. Codes that an embedding looks up are no quantized activation."""
    dtype, stored = dtype_of(output_dtype or element_type_of(scale)), b.folded(held_value(x))
    scale, zero = (
        _spread(b, held_value(parameter), stored, axis, block_size)
        for parameter in (scale, zero_point or constant(0, stored.dtype))
    )
    scales, zeros = b.known.array(scale), b.known.array(zero)
    is_whole = stored.dtype.is_integer and zero.dtype.is_integer
    is_lookup = b.operator == "DequantizeLinear" and _is_lookup(b, stored)
    is_activation = is_whole and isinstance(x, Value) and not is_lookup
    if is_whole and stored.data is not None and scales is not None and zeros is not None:
        real = codes.real_values(stored.data, scales, zeros)
    elif is_activation and (quantization := _quantization(b, scale, zero)):
        real = codes.dequantized(b, stored, quantization)
    else:
        exact = DType.INT64 if stored.dtype is DType.INT32 else DType.FLOAT32
        steps = c.sub(b, c.cast(b, stored, exact), c.cast(b, zero, exact))
        real = c.mul(b, c.cast(b, steps, DType.FLOAT32), c.cast(b, scale, DType.FLOAT32))
    return b.folded(c.cast(b, real, dtype))


@onnx("QuantizeLinear", any_item=True)
@onnx("QuantizeLinear", MICROSOFT, any_item=True)
def quantize(
    b: NodeSite,
    x: Codes,
    scale: Codes,
    zero_point: Codes | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Codes:
    """Imports `QuantizeLinear` to integers. `saturate` concerns only 8-bit floats."""
    if isinstance(x, Widened):
        raise no_such_dtype(x.element_type)
    element_type = element_type_of(zero_point) if zero_point else output_dtype or _UINT8
    dtype, low, high = code_range(element_type)
    require(dtype.is_integer, "the codes are not integers")
    division = dtype_of(precision or element_type_of(scale))
    division = division if division.is_float else DType.FLOAT32
    scale, zero = (
        _spread(b, held_value(parameter), x, axis, block_size)
        for parameter in (scale, zero_point or constant(0, dtype))
    )
    is_activation = element_type in DTYPES and b.known.array(x) is None
    if is_activation and (quantization := _quantization(b, scale, zero)):
        real = c.cast(b, x, DType.FLOAT32)
        return codes.plain(b, codes.quantized(b, real, dtype, quantization))
    ratio = c.div(b, c.cast(b, x, division), c.cast(b, scale, division))
    steps = c.unary(b, UnaryFunction.ROUND, c.cast(b, ratio, DType.FLOAT32))
    shifted = c.add(b, steps, c.cast(b, zero, DType.FLOAT32))
    result = c.cast(b, b.add(Clamp(float(low), float(high)), shifted), dtype)
    return result if element_type in DTYPES else Widened(result, element_type)


def real(b: NodeSite, operand: Sequence[Value], axis: int = 1) -> Value:
    """Returns the float32 numbers that codes, their scale and any zero point stand for."""
    x, scale, *zero = operand
    if b.known.array(scale) is None:
        raise b.refusal(
            "with a scale that is only known at run time",
            "Integer kernels need constant scales. Make it an initializer, or use the QDQ form.",
        )
    return dequantize(b, x, c.cast(b, scale, DType.FLOAT32), *zero, axis=axis)


def real_bias(b: NodeSite, bias: Value | None, x_scale: Value, weight_scale: Value) -> Value | None:
    """Returns the numbers that an int32 bias stands for, at the scale of the sums."""
    if bias is None:
        return None
    return real(b, (bias, c.mul(b, x_scale, weight_scale)), axis=-1)


@onnx("QLinearConv", attributes_of=conv_op)
def quantized_conv(b: NodeSite, *inputs: Value, **settings: Any) -> Codes:
    x, weight = real(b, inputs[:3]), real(b, inputs[3:6], axis=0)
    bias = real_bias(b, inputs[8] if len(inputs) > 8 else None, inputs[1], inputs[4])
    result = products.conv_channels_first(b, conv_op(x, weight, **settings), x, weight, bias)
    return quantize(b, result, *inputs[6:8])


@onnx("QLinearMatMul")
def quantized_matmul(b: NodeSite, *inputs: Value) -> Codes:
    product = products.matmul(b, real(b, inputs[:3], axis=-2), real(b, inputs[3:6], axis=-1))
    return quantize(b, product, c.cast(b, inputs[6], DType.FLOAT32), inputs[7], axis=-2)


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
    return b.known.array(weight) is not None and 0 < depth <= _DEEPEST_BYTE_SUM and is_one_number


def _steps(b: NodeSite, x: Value, zero: Value | None, axis: int) -> Value:
    """Returns codes less their zero point, as float64, which holds any sum of them exactly."""
    wide = c.cast(b, x, DType.FLOAT64)
    return (
        wide if zero is None else c.sub(b, wide, c.cast(b, _spread(b, zero, x, axis), wide.dtype))
    )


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
