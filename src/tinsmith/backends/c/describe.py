"""Describes a node to the kernel generators, as a `LayerSpec`, and asks them for its kernels.

This is the only way from a graph to the table of microkernels. Nothing here knows a target.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith.arithmetic.rescale import sum_bounds
from tinsmith.backends.c.layer import Layer
from tinsmith.backends.c.stages import requantize_stage
from tinsmith.backends.c.tensors import anything, dense_rows, element_of
from tinsmith.ir import Array, DType, Value
from tinsmith.kernels import dispatch
from tinsmith.kernels.element import Element
from tinsmith.kernels.epilogue import Epilogue, RoundToHalf
from tinsmith.kernels.expression import Accumulator, apply, cast, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import LayerSpec, Operation
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.pooling import QuantizedAveragePool
from tinsmith.ops.quantized.primitives import step_limits


def kernels_of(layer: Layer[Any], description: LayerSpec) -> list[Kernel]:
    return dispatch.generate(layer.machine, description, lambda: layer.input(0))


def weighted(layer: Layer[Conv | Linear]) -> LayerSpec:
    """Describes a layer with constant weights. Integer sums are int32 if those prove it enough."""
    x, bias = layer.node.inputs[0].type, layer.constant(2)
    weights = layer.machine.stored(layer.constant(1))
    if x.dtype is DType.FLOAT16:
        bias, rounded = bias.astype(np.float32), cast(Accumulator(Element.FLOAT32), Element.FLOAT16)
        epilogue = layer.staged_epilogue(rounded, first=RoundToHalf())
    elif x.quantization is None:
        epilogue = layer.staged_epilogue()
    else:
        bound = float(np.abs(sum_bounds(weights, bias, *step_limits(x))).max())
        bias = bias.astype(np.int32) if bound < 2**31 else bias
        sums = cast(Accumulator(Element.of(bias.dtype)), element_of(layer.node.output.dtype))
        epilogue = layer.staged_epilogue(sums, bound)
    if isinstance(op := layer.op, Linear):
        return _described(layer, Operation.DENSE, weights, bias, epilogue)
    is_depthwise = weights.shape[-1] == 1 and len(weights) == op.groups > 1
    operation = Operation.DEPTHWISE if is_depthwise else Operation.DENSE
    return _described(layer, operation, weights, bias, epilogue, window=op.window, groups=op.groups)


def matrix_product(layer: Layer[MatMul]) -> LayerSpec:
    def operand(value: Value) -> View:
        if value.data is None:
            return layer.view(value, anything)
        return View.constant(layer.machine.stored(value.data))

    left, right = layer.node.inputs
    empty = np.zeros(0, layer.node.output.dtype.numpy)
    product = _described(layer, Operation.MATMUL, empty, empty, layer.staged_epilogue())
    return replace(
        product, x=operand(left), right=operand(right), right_zero_point=right.type.zero_point
    )


def max_pool(layer: Layer[MaxPool]) -> LayerSpec:
    empty, epilogue = np.zeros(0, layer.node.output.dtype.numpy), layer.staged_epilogue()
    return _described(layer, Operation.MAX_POOL, empty, empty, epilogue, window=layer.op.window)


def average_pool(layer: Layer[AveragePool]) -> LayerSpec:
    divisors = View.constant(layer.op.divisors(layer.node.inputs[0].type).astype(np.float32))
    spread = load(divisors.broadcast(layer.node.output.shape))
    epilogue = layer.staged_epilogue(apply("div", Accumulator(Element.FLOAT32), spread))
    return _sum_pool(layer, epilogue, DType.FLOAT32, DType.FLOAT32)


def quantized_average_pool(layer: Layer[QuantizedAveragePool]) -> LayerSpec:
    translator, sums, factors = (
        layer.translator(),
        Accumulator(Element.INT32),
        layer.node.inputs[1:],
    )
    scaled = apply("mul", sums, translator.of(factors[0])) if factors else sums
    mean = translator.rescaled(scaled, layer.op.rescale, 2.0**31)
    first = None if factors else requantize_stage(layer.op.rescale)
    return _sum_pool(layer, layer.staged_epilogue(mean, first=first), DType.INT8, DType.INT32)


def _sum_pool(layer: Layer[Any], epilogue: Epilogue, weights: DType, sums: DType) -> LayerSpec:
    window, channels = layer.op.window, layer.node.output.shape[-1]
    ones = np.ones((channels, *window.size, 1), weights.numpy)
    bias = np.zeros(channels, sums.numpy)
    return _described(layer, Operation.SUM_POOL, ones, bias, epilogue, window=window)


def _described(
    layer: Layer[Any],
    operation: Operation,
    weights: Array,
    bias: Array,
    epilogue: Epilogue,
    **others: Any,
) -> LayerSpec:
    x, output = layer.input(0, anything), layer.output(0, dense_rows)
    zero_point = layer.node.inputs[0].type.zero_point
    others |= {"headroom": layer.headroom, "shares_weights": layer.machine.shares_weights}
    return LayerSpec(
        operation, x, weights, bias, output, epilogue, zero_point, region=layer.region, **others
    )
