"""Imports the operators of `com.microsoft` that ONNX Runtime's quantizer and optimizer write.

In the operator form, each quantized operand is three inputs: its codes, scale and zero point.
"""

from typing import Any

import numpy as np

from tinsmith.frontends.layers import functions, products
from tinsmith.frontends.layers.movement import to_channels_first, to_channels_last
from tinsmith.frontends.onnx.rule import NodeSite, onnx
from tinsmith.frontends.onnx.rules.pooling import average_pool, pool_geometry
from tinsmith.frontends.onnx.rules.quantization import (
    MICROSOFT,
    Codes,
    dequantize,
    quantize,
    real,
    real_bias,
)
from tinsmith.frontends.onnx.rules.recurrent import recurrent_layer
from tinsmith.ir import DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import UnaryFunction


def _result(b: NodeSite, y: Value, like: Value, scale: Value, zero: Value | None = None) -> Codes:
    return quantize(b, y, scale, zero or constant(0, like.dtype))


@onnx("QLinearAdd QLinearMul", MICROSOFT)
def quantized_binary(b: NodeSite, *inputs: Value) -> Codes:
    y = b.apply(b.operator.removeprefix("QLinear"), real(b, inputs[:3]), real(b, inputs[3:6]))
    return _result(b, y, inputs[0], *inputs[6:])


@onnx("QLinearSigmoid QLinearLeakyRelu", MICROSOFT)
def quantized_activation(b: NodeSite, *inputs: Value, alpha: float | None = None) -> Codes:
    settings: dict[str, Any] = {} if alpha is None else {"alpha": alpha}
    y = b.apply(b.operator.removeprefix("QLinear"), real(b, inputs[:3]), **settings)
    return _result(b, y, inputs[0], *inputs[3:])


@onnx("QLinearSoftmax", MICROSOFT)
def quantized_softmax(b: NodeSite, *inputs: Value, opset: int, axis: int = -1) -> Codes:
    y = b.apply("Softmax", real(b, inputs[:3]), opset=opset, axis=axis)
    return _result(b, y, inputs[0], *inputs[3:])


@onnx("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT, attributes_of=pool_geometry)
def quantized_pool(
    b: NodeSite, *inputs: Value, channels_last: int = 0, count_include_pad: int = 0, **settings: Any
) -> Codes:
    x = real(b, inputs[:3])
    x = to_channels_first(b, x) if channels_last else x
    if "Global" in b.operator:
        y = b.apply("GlobalAveragePool", x)
    else:
        y = average_pool(b, x, count_include_pad=count_include_pad, **settings)
    y = to_channels_last(b, y, y.rank - 2) if channels_last else y
    return _result(b, y, inputs[0], *inputs[3:])


@onnx("QLinearConcat", MICROSOFT)
def quantized_concat(b: NodeSite, scale: Value, zero: Value, *inputs: Value, axis: int) -> Codes:
    parts = [real(b, inputs[first : first + 3]) for first in range(0, len(inputs), 3)]
    return quantize(b, b.apply("Concat", *parts, axis=axis), scale, zero)


@onnx("QLinearWhere", MICROSOFT)
def quantized_where(b: NodeSite, condition: Value, *inputs: Value) -> Codes:
    y = c.select(b, condition, real(b, inputs[:3]), real(b, inputs[3:6]))
    return _result(b, y, inputs[0], *inputs[6:])


@onnx("QGemm", MICROSOFT)
def quantized_gemm(
    b: NodeSite, *inputs: Value, alpha: float = 1, transA: int = 0, transB: int = 0
) -> Codes:
    """Imports `QGemm`, whose result stays float if it has no scale."""
    x, weight = real(b, inputs[:3]), real(b, inputs[3:6], axis=1 - transB)
    bias = real_bias(b, inputs[6] if len(inputs) > 6 else None, inputs[1], inputs[4])
    y: Value = b.apply(
        "Gemm", x, weight, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB
    )
    return _result(b, y, inputs[0], *inputs[7:]) if inputs[7:] else y


@onnx("MatMulIntegerToFloat", MICROSOFT)
def integer_matmul_to_float(
    b: NodeSite,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = c.cast(b, b.apply("MatMulInteger", x, y, x_zero, y_zero), DType.FLOAT32)
    scale = c.mul(b, *(c.cast(b, v, DType.FLOAT32) for v in (x_scale, y_scale)))
    result = c.cast(b, c.mul(b, sums, scale), x_scale.dtype)
    return c.add(b, result, bias) if bias else result


@onnx("DynamicQuantizeMatMul", MICROSOFT)
def dynamic_matmul(b: NodeSite, x: Value, y: Value, y_scale: Value, *others: Value) -> Value:
    codes, scale, zero = b.apply("DynamicQuantizeLinear", x)
    return integer_matmul_to_float(b, codes, y, scale, y_scale, zero, *others)


@onnx("DynamicQuantizeLSTM", MICROSOFT, attributes_of=recurrent_layer)
def dynamic_lstm(b: NodeSite, x: Value, *inputs: Value, **settings: Any) -> Any:
    """Imports an LSTM with quantized weights as a float one, on the numbers that they stand for."""

    def weight(codes: Value, *parameters: Value) -> Value:
        shaped = [c.reshape(b, p, (p.shape[0], 1, p.type.size // p.shape[0])) for p in parameters]
        return c.move_axis(b, real(b, [codes, *shaped]), 1, 2)

    weights = weight(inputs[0], *inputs[7:9]), weight(inputs[1], *inputs[9:11])
    return b.apply("LSTM", x, *weights, *inputs[2:7], **settings)


@onnx("MatMulNBits", MICROSOFT)
def few_bit_matmul(
    b: NodeSite,
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    order: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """Imports a layer whose weights are packed in blocks, as the floats that they stand for."""
    if order is not None:
        raise b.refusal("with reordered groups")
    require(bits in (2, 4, 8), "the codes do not have 2, 4 or 8 bits")
    blocks = -(-K // block_size)

    def unpacked(stored: Value, count: int) -> Value:
        fields = b.steering(stored).reshape(N, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return constant((fields & (2**bits - 1)).reshape(N, -1)[:, :count], DType.UINT8)

    if zero_points is None:
        zeros = constant(2 ** (bits - 1), DType.UINT8)
    elif zero_points.dtype is DType.UINT8:
        zeros = unpacked(zero_points, blocks)
    else:
        zeros = c.reshape(b, zero_points, (N, blocks))
    scales = c.reshape(b, scales, (N, blocks))
    weight = dequantize(b, unpacked(packed, K), scales, zeros, block_size=block_size)
    return products.linear(b, x, weight, bias)


@onnx("Gelu BiasGelu FastGelu", MICROSOFT)
def fused_gelu(b: NodeSite, x: Value, bias: Value | None = None) -> Value:
    function = UnaryFunction.GELU_TANH if b.operator == "FastGelu" else UnaryFunction.GELU
    return c.unary(b, function, c.add(b, x, bias) if bias else x)


@onnx("QuickGelu", MICROSOFT)
def quick_gelu(b: NodeSite, x: Value, *, alpha: float = 1.702) -> Value:
    return c.mul(b, x, c.unary(b, UnaryFunction.SIGMOID, functions.times(b, x, alpha)))


@onnx("SkipLayerNormalization", MICROSOFT)
def skip_layer_norm(
    b: NodeSite,
    x: Value,
    skip: Value,
    weight: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = c.add(b, c.add(b, x, bias) if bias else x, skip)
    return [*b.apply("LayerNormalization", total, weight, shift, epsilon=epsilon), total]
