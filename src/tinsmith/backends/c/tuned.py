"""Chooses the loop nests for convolutions, products, pooling, norms and sums."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith.arithmetic.rescale import sum_bounds
from tinsmith.backends.c.layer import Layer, selects
from tinsmith.backends.c.tensors import Accepts, anything, dense_rows, element_of
from tinsmith.ir import DType, Node, Op
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply, cast, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.nests import gemm, matmul, rows, sliding, winograd
from tinsmith.kernels.nests.dot import Dot
from tinsmith.kernels.nests.staging import is_dense_in_some_order
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.normalization import Attention, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.dynamic import LEAST_ROW_SCALE, DynamicLinear
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import step_bound, step_limits

FLOAT, INT32 = Element.FLOAT32, Element.INT32


def _is_filled(node: Node[Op]) -> bool:
    return all(value.type.size for value in node.inputs)


def _is_float32(node: Node[Op]) -> bool:
    return _is_filled(node) and node.inputs[0].dtype is DType.FLOAT32


def _is_float32_or_codes(node: Node[Op]) -> bool:
    return _is_float32(node) or (_is_filled(node) and node.inputs[0].type.quantization is not None)


def _has_constant_weights(node: Node[Op]) -> bool:
    return _is_float32_or_codes(node) and all(value.data is not None for value in node.inputs[1:])


def _forward_rows(view: View) -> bool:
    return view.has_dense_rows and min(view.strides) >= 0


def _contraction(layer: Layer[Any], accepts: Accepts, groups: int = 1) -> gemm.Contraction:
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
    return gemm.Contraction(
        view, weights, bias, layer.output(0, dense_rows), epilogue, x.zero_point, groups
    )


@selects(Linear, when=_has_constant_weights, epilogue=True)
def _linear(layer: Layer[Linear]) -> Sequence[Kernel]:
    return [gemm.linear(layer.machine, _contraction(layer, dense_rows))]


@selects(Conv, when=_has_constant_weights, epilogue=True)
def _convolution(layer: Layer[Conv]) -> Sequence[Kernel]:
    machine, window, groups = layer.machine, layer.op.window, layer.op.groups
    outputs, *_, inputs = layer.node.inputs[1].shape
    if inputs == 1 and outputs == groups > 1:
        return [sliding.depthwise(machine, _contraction(layer, _forward_rows), window)]
    if groups == 1 and set(window.size) == {1} and not window.is_padded:
        pointwise = _contraction(layer, dense_rows)
        shape = (*pointwise.output.shape[:-1], inputs)
        sampled = pointwise.x.sliced([0] * len(shape), shape, (1, *window.stride, 1))
        return [gemm.linear(machine, replace(pointwise, x=sampled))]
    general = _contraction(layer, is_dense_in_some_order, groups)
    fast = winograd.convolution(machine, general, window)
    return [fast] if fast else gemm.convolution(machine, general, window)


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
    product = gemm.Contraction(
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


@selects(Attention, when=_is_float32)
def _attention(layer: Layer[Attention]) -> Sequence[Kernel]:
    q, k, v = (layer.input(index, dense_rows) for index in range(3))
    mask = None
    if len(layer.node.inputs) > 3:
        mask = layer.input(3, lambda view: view.strides[-1] in (0, 1))
        mask = mask.broadcast((*q.shape[:3], k.shape[2]))
    heads = matmul.Heads(q, k, v, mask, layer.output(0, dense_rows))
    return [matmul.attention(layer.machine, heads, layer.op.scale)]


@selects(
    MaxPool,
    when=lambda node: _is_filled(node) and node.output.dtype is not DType.BOOL,
    epilogue=True,
)
def _max_pool(layer: Layer[MaxPool]) -> Sequence[Kernel]:
    x, epilogue = layer.input(0, _forward_rows), layer.epilogue()
    return [
        sliding.max_pool(layer.machine, x, layer.op.window, layer.output(0, dense_rows), epilogue)
    ]


@selects(AveragePool, when=_is_float32, epilogue=True)
def _average_pool(layer: Layer[AveragePool]) -> Sequence[Kernel]:
    divisors = View.constant(layer.op.divisors(layer.node.inputs[0].type).astype(np.float32))
    average = apply("div", Accumulator(FLOAT), load(divisors.broadcast(layer.node.output.shape)))
    x, epilogue = layer.input(0, _forward_rows), layer.epilogue(average)
    return [
        sliding.sum_pool(layer.machine, x, layer.op.window, layer.output(0, dense_rows), epilogue)
    ]


def _sum_fits(node: Node[Op], terms: int) -> bool:
    return _is_filled(node) and terms * step_bound(node.inputs[0].type) < 2**31


@selects(
    QuantizedAveragePool,
    when=lambda node: _sum_fits(node, math.prod(node.op.window.size)),
    epilogue=True,
)
def _quantized_average_pool(layer: Layer[QuantizedAveragePool]) -> Sequence[Kernel]:
    translator, sums = layer.translator(), Accumulator(INT32)
    weighted = (
        apply("mul", sums, translator.of(layer.node.inputs[1])) if layer.node.inputs[1:] else sums
    )
    epilogue = layer.epilogue(translator.rescaled(weighted, layer.op.rescale, 2.0**31))
    x, zero_point = layer.input(0, _forward_rows), layer.node.inputs[0].type.zero_point
    output = layer.output(0, dense_rows)
    return [sliding.sum_pool(layer.machine, x, layer.op.window, output, epilogue, zero_point)]


def _as_three_axes(node: Node[Any]) -> tuple[int, int, int] | None:
    """What is before, among and after the summed axes, if these are neighbours."""
    shape = node.inputs[0].shape
    axes = [axis for axis in node.op.axes if shape[axis] > 1]
    if not axes or any(shape[a] > 1 and a not in axes for a in range(axes[0], axes[-1])):
        return None
    cuts = (shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :])
    return math.prod(cuts[0]), math.prod(cuts[1]), math.prod(cuts[2])


def _is_whole_sum(node: Node[QuantizedSum]) -> bool:
    axes = _as_three_axes(node)
    return axes is not None and _sum_fits(node, axes[1]) and len(node.op.rescale.shifts) == 1


@selects(QuantizedSum, when=_is_whole_sum)
def _quantized_sum(layer: Layer[QuantizedSum]) -> Sequence[Kernel]:
    result = layer.translator().rescaled(Accumulator(INT32), layer.op.rescale, 2.0**31)
    outer, terms, inner = _as_three_axes(layer.node) or (0, 0, 0)
    x = layer.input(0).with_axes([(outer, terms * inner), (terms, inner), (inner, 1)])
    output = layer.output().with_axes([(outer, inner), (1, 0), (inner, 1)])
    first = -terms * layer.node.inputs[0].type.zero_point
    return [rows.sum_codes(layer.machine, x, output, result, first)]


@selects(Softmax, when=lambda node: _is_float32(node) and node.op.axis == node.output.rank - 1)
def _softmax(layer: Layer[Softmax]) -> Sequence[Kernel]:
    x = layer.input(0, dense_rows)
    return [rows.softmax(layer.machine, x, layer.output(0, dense_rows), layer.op.log)]


@selects(LayerNorm, RmsNorm, when=_is_float32, epilogue=True)
def _norm(layer: Layer[LayerNorm | RmsNorm]) -> Sequence[Kernel]:
    x, result = layer.input(0, dense_rows), Accumulator(FLOAT)
    scaled: Expression = result
    for function, parameter in zip(("mul", "add"), layer.node.inputs[1:], strict=False):
        scaled = apply(function, scaled, load(layer.view(parameter).broadcast(x.shape)))
    epilogue, centered = layer.epilogue(scaled), isinstance(layer.op, LayerNorm)
    output = layer.output(0, dense_rows)
    return [rows.normalize(layer.machine, x, output, epilogue, layer.op.epsilon, centered)]


SELECTORS = (
    *(_linear, _convolution, _dynamic_linear, _matmul, _attention),
    *(_max_pool, _average_pool, _quantized_average_pool, _quantized_sum, _softmax, _norm),
)
