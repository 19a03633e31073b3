"""Selects the kernels of pooling, and of sums of codes."""

import math
from collections.abc import Sequence
from typing import Any

from tinsmith.backends.c import describe
from tinsmith.backends.c.layer import Layer, is_filled, is_float32, selects
from tinsmith.ir import DType, Node, Op
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.simd import rows
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import step_bound


@selects(
    MaxPool,
    when=lambda node: is_filled(node) and node.output.dtype is not DType.BOOL,
    epilogue=True,
)
def _max_pool(layer: Layer[MaxPool]) -> Sequence[Kernel]:
    return describe.kernels_of(layer, describe.max_pool(layer))


@selects(AveragePool, when=is_float32, epilogue=True)
def _average_pool(layer: Layer[AveragePool]) -> Sequence[Kernel]:
    return describe.kernels_of(layer, describe.average_pool(layer))


def _sum_fits(node: Node[Op], terms: int) -> bool:
    return is_filled(node) and terms * step_bound(node.inputs[0].type) < 2**31


@selects(
    QuantizedAveragePool,
    when=lambda node: _sum_fits(node, math.prod(node.op.window.size)),
    epilogue=True,
)
def _quantized_average_pool(layer: Layer[QuantizedAveragePool]) -> Sequence[Kernel]:
    return describe.kernels_of(layer, describe.quantized_average_pool(layer))


def _as_three_axes(node: Node[Any]) -> tuple[int, int, int] | None:
    """Returns the sizes before, among and after the summed axes, if those are neighbours."""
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
    result = layer.translator().rescaled(Accumulator(Element.INT32), layer.op.rescale, 2.0**31)
    outer, terms, inner = _as_three_axes(layer.node) or (0, 0, 0)
    x = layer.input(0).with_axes([(outer, terms * inner), (terms, inner), (inner, 1)])
    output = layer.output().with_axes([(outer, inner), (1, 0), (inner, 1)])
    first = -terms * layer.node.inputs[0].type.zero_point
    return [rows.sum_codes(layer.machine, x, output, result, first)]


SELECTORS = (_max_pool, _average_pool, _quantized_average_pool, _quantized_sum)
