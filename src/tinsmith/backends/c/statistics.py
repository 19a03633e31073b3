"""Chooses the loop nests for pooling, quantized sums, softmax and norms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinsmith.backends.c.layer import Layer, is_filled, is_float32, selects
from tinsmith.backends.c.tensors import dense_rows, forward_rows
from tinsmith.ir import DType, Node, Op
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.simd import rows, sliding
from tinsmith.kernels.view import View
from tinsmith.ops.normalization import LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import step_bound

FLOAT, INT32 = Element.FLOAT32, Element.INT32


@selects(
    MaxPool,
    when=lambda node: is_filled(node) and node.output.dtype is not DType.BOOL,
    epilogue=True,
)
def _max_pool(layer: Layer[MaxPool]) -> Sequence[Kernel]:
    x, epilogue = layer.input(0, forward_rows), layer.epilogue()
    return [
        sliding.max_pool(layer.machine, x, layer.op.window, layer.output(0, dense_rows), epilogue)
    ]


@selects(AveragePool, when=is_float32, epilogue=True)
def _average_pool(layer: Layer[AveragePool]) -> Sequence[Kernel]:
    divisors = View.constant(layer.op.divisors(layer.node.inputs[0].type).astype(np.float32))
    average = apply("div", Accumulator(FLOAT), load(divisors.broadcast(layer.node.output.shape)))
    x, epilogue = layer.input(0, forward_rows), layer.epilogue(average)
    return [
        sliding.sum_pool(layer.machine, x, layer.op.window, layer.output(0, dense_rows), epilogue)
    ]


def _sum_fits(node: Node[Op], terms: int) -> bool:
    return is_filled(node) and terms * step_bound(node.inputs[0].type) < 2**31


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
    x, zero_point = layer.input(0, forward_rows), layer.node.inputs[0].type.zero_point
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


@selects(Softmax, when=lambda node: is_float32(node) and node.op.axis == node.output.rank - 1)
def _softmax(layer: Layer[Softmax]) -> Sequence[Kernel]:
    x = layer.input(0, dense_rows)
    return [rows.softmax(layer.machine, x, layer.output(0, dense_rows), layer.op.log)]


@selects(LayerNorm, RmsNorm, when=is_float32, epilogue=True)
def _norm(layer: Layer[LayerNorm | RmsNorm]) -> Sequence[Kernel]:
    x, result = layer.input(0, dense_rows), Accumulator(FLOAT)
    scaled: Expression = result
    for function, parameter in zip(("mul", "add"), layer.node.inputs[1:], strict=False):
        scaled = apply(function, scaled, load(layer.view(parameter).broadcast(x.shape)))
    epilogue, centered = layer.epilogue(scaled), isinstance(layer.op, LayerNorm)
    output = layer.output(0, dense_rows)
    return [rows.normalize(layer.machine, x, output, epilogue, layer.op.epsilon, centered)]


SELECTORS = (_max_pool, _average_pool, _quantized_average_pool, _quantized_sum, _softmax, _norm)
