"""Imports quantization in the QDQ form and in the operator form.

A quantized operator is its dequantized operands, the float operator and a quantized result, as
`frontends/codes.py` describes. With a scale that is only known at run time, `QuantizeLinear` and
`DequantizeLinear` become plain arithmetic.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from tinsmith.frontends import codes
from tinsmith.frontends.layers import products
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
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import replace_extent

Codes: TypeAlias = Value | Widened
MICROSOFT = "com.microsoft"
_UINT8 = 2


def spread(b: NodeSite, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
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
    return take is not None and b.known.is_known(take.inputs[0])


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
        spread(b, held_value(parameter), stored, axis, block_size)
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
        spread(b, held_value(parameter), x, axis, block_size)
        for parameter in (scale, zero_point or constant(0, dtype))
    )
    is_activation = element_type in DTYPES and not b.known.is_known(x)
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
    if not b.known.is_known(scale):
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
