"""Chooses the loop nests for convolutions, linear layers, matrix products and attention."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith.arithmetic.rescale import sum_bounds
from tinsmith.backends.c.layer import Layer, is_filled, is_float32, selects
from tinsmith.backends.c.tensors import Accepts, anything, dense_rows, element_of, forward_rows
from tinsmith.ir import Node, Op
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply, cast, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.simd import gemm, matmul, quads, rows, sliding, winograd
from tinsmith.kernels.simd.contraction import Contraction, in_parts
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.staging import is_dense_in_some_order
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.normalization import Attention
from tinsmith.ops.quantized.dynamic import LEAST_ROW_SCALE, DynamicLinear
from tinsmith.ops.quantized.primitives import step_limits

FLOAT, INT32 = Element.FLOAT32, Element.INT32


def _is_float32_or_codes(node: Node[Op]) -> bool:
    return is_float32(node) or (is_filled(node) and node.inputs[0].type.quantization is not None)


def _has_constant_weights(node: Node[Op]) -> bool:
    return _is_float32_or_codes(node) and all(value.data is not None for value in node.inputs[1:])


def _contraction(layer: Layer[Any], accepts: Accepts, groups: int = 1) -> Contraction:
    """Integer sums are int32 wherever the weights prove that enough."""
    x = layer.node.inputs[0].type
    weights, bias = layer.constant(1), layer.constant(2)
    if x.quantization is None:
        epilogue = layer.epilogue()
    else:
        bound = float(np.abs(sum_bounds(weights, bias, *step_limits(x))).max())
        bias = bias.astype(np.int32) if bound < 2**31 else bias
        sums = Accumulator(Element.of(bias.dtype))
        epilogue = layer.epilogue(cast(sums, element_of(layer.node.output.dtype)), bound)
    view = layer.input(0, accepts)
    return Contraction(
        view, weights, bias, layer.output(0, dense_rows), epilogue, x.zero_point, groups
    )


@selects(Linear, when=_has_constant_weights, epilogue=True)
def _linear(layer: Layer[Linear]) -> Sequence[Kernel]:
    machine, whole = layer.machine, _contraction(layer, dense_rows)
    return in_parts(machine, whole, lambda part: [gemm.linear(machine, part)])


@selects(Conv, when=_has_constant_weights, epilogue=True)
def _convolution(layer: Layer[Conv]) -> Sequence[Kernel]:
    machine, window, groups = layer.machine, layer.op.window, layer.op.groups
    outputs, *_, inputs = layer.node.inputs[1].shape
    if inputs == 1 and outputs == groups > 1:
        whole = _contraction(layer, forward_rows)
        fast = quads.depthwise(machine, whole, window)
        return [fast or sliding.depthwise(machine, whole, window)]
    is_pointwise = groups == 1 and set(window.size) == {1} and not window.is_padded

    def kernels(part: Contraction) -> list[Kernel]:
        if is_pointwise:
            shape = (*part.output.shape[:-1], part.x.shape[-1])
            sampled = part.x.sliced([0] * len(shape), shape, (1, *window.stride, 1))
            return [gemm.linear(machine, replace(part, x=sampled))]
        fast = winograd.convolution(machine, part, window, layer.headroom)
        return [fast] if fast else gemm.convolution(machine, part, window)

    accepts = dense_rows if is_pointwise else is_dense_in_some_order
    return in_parts(machine, _contraction(layer, accepts, groups), kernels)


@selects(DynamicLinear, when=_has_constant_weights, epilogue=True)
def _dynamic_linear(layer: Layer[DynamicLinear]) -> Sequence[Kernel]:
    weights, shape = layer.constant(1), layer.node.output.shape
    quantization = layer.node.inputs[1].type.quantization
    assert quantization is not None
    lanes = layer.machine.lanes_for(layer.epilogue())
    dot = Dot.best(lanes, Element.INT8, Element.INT8, INT32)
    x = rows.quantize_rows(dot, layer.input(0, dense_rows), LEAST_ROW_SCALE)

    def spread(view: View) -> Expression:
        return load(view.broadcast(shape))

    sums: Expression = Accumulator(INT32)
    if x.zeros:
        totals = View.constant(weights.sum(1, np.int32))
        sums = apply("sub", sums, apply("mul", spread(x.zeros), spread(totals)))
    scales = View.constant(np.array(quantization.scales, np.float32))
    real = apply("mul", apply("mul", cast(sums, FLOAT), spread(x.scales)), spread(scales))
    epilogue = layer.epilogue(apply("add", real, spread(View.constant(layer.constant(2)))))
    no_bias = np.zeros(len(weights), np.int32)
    product = Contraction(
        x.codes, weights, no_bias, layer.output(0, dense_rows), epilogue, -dot.offset
    )
    return [x.kernel, gemm.linear(layer.machine, product, dot)]


@selects(MatMul, when=_is_float32_or_codes, epilogue=True)
def _matmul(layer: Layer[MatMul]) -> Sequence[Kernel]:
    left, right = (value.type for value in layer.node.inputs)
    a, b, epilogue = layer.input(0, anything), layer.input(1, anything), layer.epilogue()
    sums, kernels = element_of(layer.node.output.dtype), []
    lanes = layer.machine.lanes_for(epilogue)
    operand = FLOAT if sums.is_float else Element.INT16
    dot = Dot.best(lanes, operand, operand, sums)
    if left.quantization:
        steps = View.fresh(operand, a.shape, slack=dot.depth - 1)
        difference = apply("sub", cast(load(a), operand), left.zero_point)
        kernels, a = [elementwise(layer.machine, steps, difference)], steps
    output = layer.output(0, dense_rows)
    a, b = (view.broadcast((*output.shape[:-2], *view.shape[-2:])) for view in (a, b))
    if left.quantization:
        a = a.with_axes([*a.axes[:-1], (a.shape[-1], 1)])
    return [*kernels, matmul.matmul(dot, a, b, output, epilogue, right.zero_point)]


@selects(Attention, when=is_float32)
def _attention(layer: Layer[Attention]) -> Sequence[Kernel]:
    q, k, v = (layer.input(index, dense_rows) for index in range(3))
    mask = None
    if len(layer.node.inputs) > 3:
        mask = layer.input(3, lambda view: view.strides[-1] in (0, 1))
        mask = mask.broadcast((*q.shape[:3], k.shape[2]))
    heads = matmul.Heads(q, k, v, mask, layer.output(0, dense_rows))
    return [matmul.attention(layer.machine, heads, layer.op.scale)]


SELECTORS = (_linear, _convolution, _dynamic_linear, _matmul, _attention)
