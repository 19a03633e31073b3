"""Imports convolutions and matrix products.

A *hybrid* layer, from dynamic-range quantization, has int8 weights and float activations. If it is
a matrix product, it becomes a `DynamicLinear`. Any other computes with float32 weights.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.codes import real_values
from tinsmith.frontends.layers.products import linear, matmul, zero_bias
from tinsmith.frontends.tflite.records import FileTensor
from tinsmith.frontends.tflite.rule import OperatorCall, activated, imports
from tinsmith.frontends.tflite.rules.pooling import window_over
from tinsmith.ir import Builder, DType, Quantization, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, ConvTranspose
from tinsmith.ops.quantized.dynamic import DEEPEST_ROW, DynamicLinear


def real_bias(bias: Value | None, x: FileTensor, weight: FileTensor, rows: Value) -> Value:
    """Returns the bias as floats. `rows` is the weight's value, with the output channels first.

    Kernels add an integer bias to the sum of products, whatever scale the file gives it.
    """
    if bias is None:
        return zero_bias(rows)
    if not x.holds_codes:
        return bias
    if bias.data is None:
        raise UnsupportedError("A quantized layer's bias is computed at run time.")
    require(bias.dtype.is_integer, "a quantized layer has a float bias")
    scales = weight.channel_scales * x.quantization.scale
    return real_values(bias.data.ravel(), scales, np.array(0))


def hybrid_weight(x: FileTensor, weights: Sequence[FileTensor]) -> Value | None:
    """Returns the codes of these weights, one below the other, if the layer is hybrid."""
    codes, scales = [], []
    for weight in weights:
        is_symmetric = weight.zero_points is not None and not weight.zero_points.any()
        if x.holds_codes or weight.data is None or weight.dtype is not DType.INT8:
            return None
        if not is_symmetric or weight.scales is None or set(weight.scales.shape[1:]) - {1}:
            return None
        codes.append(weight.data.reshape(len(weight.data), -1))
        scales += np.broadcast_to(weight.channel_scales, len(weight.data)).tolist()
    if codes[0].shape[1] > DEEPEST_ROW or min(scales) == 0:
        return None
    return constant(np.concatenate(codes), DType.INT8, Quantization(tuple(scales), 0, 0))


def product(b: Builder, x: Value, weight: Value, bias: Value) -> Value:
    """Returns `x @ weight.T + bias`, where the weight may come from `hybrid_weight`."""
    if weight.type.quantization:
        return b.add(DynamicLinear(), x, weight, bias)
    return linear(b, x, weight, bias)


@imports("FULLY_CONNECTED")
def _fully_connected(
    b: Builder, op: OperatorCall, x: Value, weight: Value, bias: Value | None = None
) -> Value:
    options = op.options(schema.FullyConnectedOptionsT)
    if options.weightsFormat != schema.FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise UnsupportedError("FULLY_CONNECTED has shuffled weights.")
    _, depth = weight.shape
    rows = x if options.keepNumDims else c.reshape(b, x, (x.type.size // depth, depth))
    if weight.data is None and bias is None:  # This has an integer form, and `Linear` has none.
        result = matmul(b, rows, c.move_axis(b, weight, 0, 1))
    else:
        bias = real_bias(bias, op.input(0), op.input(1), weight)
        result = product(b, rows, hybrid_weight(op.input(0), [op.input(1)]) or weight, bias)
    return activated(b, result, options.fusedActivationFunction)


@imports("BATCH_MATMUL")
def _batch_matmul(b: Builder, op: OperatorCall, x: Value, y: Value) -> Value:
    options = op.options(schema.BatchMatMulOptionsT)
    require(min(x.rank, y.rank) >= 2, "an operand is no matrix")
    left = c.move_axis(b, x, -1, -2) if options.adjX else x
    return matmul(b, left, c.move_axis(b, y, -1, -2) if options.adjY else y)


@imports("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(
    b: Builder, op: OperatorCall, x: Value, weight: Value, bias: Value | None = None
) -> Value:
    is_depthwise = op.name == "DEPTHWISE_CONV_2D"
    options = op.options(schema.DepthwiseConv2DOptionsT if is_depthwise else schema.Conv2DOptionsT)
    if is_depthwise:
        require(weight.shape[0] == 1, "a depthwise weight starts with an extent of 1")
        weight = c.transpose(b, weight, (3, 1, 2, 0))
    stride = (options.strideH, options.strideW)
    dilation = (options.dilationHFactor, options.dilationWFactor)
    window = window_over(x.shape, options.padding, weight.shape[1:3], stride, dilation)
    bias = real_bias(bias, op.input(0), op.input(1), weight)
    is_pointwise = window.size == stride == (1, 1) and weight.shape[-1] == x.shape[-1]
    if is_pointwise and not is_depthwise and (codes := hybrid_weight(op.input(0), [op.input(1)])):
        result = product(b, x, codes, bias)
    else:
        result = b.add(Conv(window, x.shape[-1] // weight.shape[-1]), x, weight, bias)
    return activated(b, result, options.fusedActivationFunction)


@imports("TRANSPOSE_CONV")
def _transpose_conv(
    b: Builder, op: OperatorCall, shape: Value, weight: Value, x: Value, bias: Value | None = None
) -> Value:
    """The padding is that of the convolution which would take the result back to the input."""
    options, result = op.options(schema.TransposeConvOptionsT), op.integers(shape, "shape")
    stride = (options.strideH, options.strideW)
    forward = window_over(tuple(result), options.padding, weight.shape[1:3], stride)
    axes = zip(x.shape[1:3], result[1:3], stride, forward.size, forward.padding, strict=True)
    padding = tuple(
        (before, (n - 1) * step + size - before - wanted)
        for n, wanted, step, size, (before, _) in axes
    )
    bias = real_bias(bias, op.input(2), op.input(1), weight)
    spread = b.add(ConvTranspose(replace(forward, padding=padding)), x, weight, bias)
    return activated(b, spread, options.fusedActivationFunction)
