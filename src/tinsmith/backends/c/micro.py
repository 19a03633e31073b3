"""Chooses the int8 kernels of microcontrollers. What they leave goes to the plain C kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinsmith.backends.c.layer import Layer, selects
from tinsmith.backends.c.micro_steps import (
    COMBINING,
    high_multipliers,
    is_chain,
    results_after,
    steps_of,
    zero_of,
)
from tinsmith.backends.c.tensors import dense_rows
from tinsmith.ir import Array, DType, Node, Op, TensorType
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, apply
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.mcu import CORES, channelwise, dense
from tinsmith.kernels.mcu.filters import Filters
from tinsmith.kernels.mcu.plain import Core
from tinsmith.kernels.mcu.results import Results, stand_alone
from tinsmith.kernels.mcu.sliding import Slide, Sliding
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.binary import QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import Rescale, Table, step_bound
from tinsmith.ops.window import Window

_LEAST_GROUP = 32
"""With fewer weights in a group's tap, gathering the tap costs more than a tile gains."""


def _reads_codes(node: Node[Any]) -> bool:
    x = node.inputs[0].type
    return x.dtype is DType.INT8 and x.quantization is not None and x.size > 0


def _has_int8_weights(node: Node[Any]) -> bool:
    _, weight, bias = node.inputs
    is_constant = weight.data is not None and bias.data is not None
    return _reads_codes(node) and is_constant and weight.dtype is DType.INT8


def _is_simple_convolution(node: Node[Conv]) -> bool:
    is_depthwise = node.op.groups == node.inputs[0].shape[-1] == node.output.shape[-1]
    is_simple = node.op.window.rank <= 2 and (node.op.groups == 1 or is_depthwise)
    return is_simple and _has_int8_weights(node)


def is_faster_lowered(node: Node[Op]) -> bool:
    """Whether a grouped convolution gains by becoming a depthwise one, or one for each group."""
    conv = node.outputs[0].made_by(Conv)
    if conv is None or not _has_int8_weights(conv) or conv.op.window.rank > 2:
        return False
    outputs, *_, inputs = conv.inputs[1].shape
    is_worth_it = inputs == 1 or inputs * outputs // conv.op.groups >= _LEAST_GROUP
    return is_worth_it and not _is_simple_convolution(conv)


@selects(Conv, when=_is_simple_convolution, epilogue=True)
def _convolution(layer: Layer[Conv]) -> Sequence[Kernel] | None:
    if not (found := _weighted(layer)):
        return None
    filters, results = found
    window = _sliding(layer, layer.op.window, layer.node.inputs[0].type.zero_point)
    generate = dense.convolution if layer.op.groups == 1 else channelwise.depthwise
    return [generate(_core(layer), window, filters, results)]


@selects(Linear, when=_has_int8_weights, epilogue=True)
def _linear(layer: Layer[Linear]) -> Sequence[Kernel] | None:
    if not (found := _weighted(layer)):
        return None
    depth = layer.node.inputs[0].shape[-1]
    rows = layer.node.inputs[0].type.size // depth
    x = _reshaped_input(layer, (1, 1, rows, depth))
    window = Sliding(x, Slide(1, 0, 1), Slide(rows, x.strides[2], rows), padding_code=0)
    return [dense.convolution(_core(layer), window, *found)]


@selects(MaxPool, when=lambda node: _reads_codes(node) and node.op.window.rank <= 2, epilogue=True)
def _max_pool(layer: Layer[MaxPool]) -> Sequence[Kernel]:
    window = _sliding(layer, layer.op.window, -128)
    return [channelwise.max_pool(_core(layer), window, results_after(layer, layer.node))]


def _average_filters(node: Node[QuantizedAveragePool]) -> Filters | None:
    if not _reads_codes(node) or node.op.window.rank > 2 or len(node.inputs) > 1:
        return None
    ones = np.ones((node.output.shape[-1], math.prod(node.op.window.size)), np.int8)
    return _filters(ones, np.zeros(len(ones)), node.inputs[0].type, node.op.rescale)


@selects(QuantizedAveragePool, when=lambda node: _average_filters(node) is not None, epilogue=True)
def _average_pool(layer: Layer[QuantizedAveragePool]) -> Sequence[Kernel]:
    filters = _average_filters(layer.node)
    assert filters is not None
    window = _sliding(layer, layer.op.window, layer.node.inputs[0].type.zero_point)
    return [channelwise.depthwise(_core(layer), window, filters, results_after(layer, layer.node))]


def _sums_columns(node: Node[QuantizedSum]) -> bool:
    """Whether it sums over all the axes from some axis up to the last but one."""
    x, axes = node.inputs[0], sorted(node.op.axes)
    is_of_columns = axes == list(range(x.rank - 1 - len(axes), x.rank - 1))
    return _reads_codes(node) and is_of_columns and x.shape[-1] % 4 == 0


@selects(QuantizedSum, when=_sums_columns, epilogue=True)
def _sum(layer: Layer[QuantizedSum]) -> Sequence[Kernel]:
    *images, channels = layer.node.output.shape
    codes = layer.node.inputs[0].type
    count = codes.size // layer.node.output.type.size
    x = _reshaped_input(layer, (math.prod(images), count, channels))
    steps = apply("add", Accumulator(Element.INT32), -count * codes.zero_point)
    mean = layer.translator().rescaled(steps, layer.op.rescale, count * step_bound(codes))
    epilogue = layer.epilogue(mean)
    return [channelwise.column_sums(_core(layer), x, layer.output(0, dense_rows), epilogue)]


@selects(QuantizedAdd, QuantizedMultiply, Clamp, Table)
def _elementwise(layer: Layer[Op]) -> Sequence[Kernel] | None:
    first, *later = nodes = layer.followers
    x = max(first.inputs[: 1 + isinstance(first.op, COMBINING)], key=lambda v: v.type.size)
    is_simple = isinstance(first.op, (*COMBINING, Clamp, Table)) and x.rank > 0
    if not is_simple or not is_chain(x, nodes) or any(isinstance(n.op, COMBINING) for n in later):
        return None
    return [stand_alone(_core(layer), layer.output(), layer.view(x), steps_of(layer, x, nodes))]


SELECTORS = (_convolution, _linear, _max_pool, _average_pool, _sum, _elementwise)


def _core(layer: Layer[Any]) -> Core:
    return CORES[layer.target.instruction_set]


def _is_walkable(view: View) -> bool:
    return view.has_dense_rows and min(view.strides) >= 0


def _reshaped_input(layer: Layer[Any], shape: Sequence[int]) -> View:
    x = layer.input(0, lambda view: _is_walkable(view) and view.reshaped(shape) is not None)
    reshaped = x.reshaped(shape)
    assert reshaped is not None
    return reshaped


def _sliding(layer: Layer[Any], window: Window, padding_code: int) -> Sliding:
    x = layer.input(0, _is_walkable)
    befores = (before for before, _ in window.padding)
    settings = (layer.node.output.shape[1:-1], window.size, window.stride, window.dilation, befores)
    slides = [Slide(*axis) for axis in zip(x.shape[1:-1], x.strides[1:-1], *settings, strict=True)]
    down, across = [Slide(1, 0, 1), *slides][-2:]
    return Sliding(x, down, across, padding_code)


def _weighted(layer: Layer[Any]) -> tuple[Filters, Results] | None:
    """None unless the sums go straight to a rescale that tiles can do."""
    readers = [node for node in layer.followers if layer.node.output in node.inputs]
    if len(readers) != 1 or not isinstance(rescale := readers[0].op, Rescale):
        return None
    weights = layer.constant(1)
    x = layer.node.inputs[0].type
    filters = _filters(weights.reshape(len(weights), -1), layer.constant(2), x, rescale)
    return (filters, results_after(layer, readers[0])) if filters else None


def _filters(weights: Array, biases: Array, x: TensorType, rescale: Rescale) -> Filters | None:
    """None unless the rescale gives int8 by a rounding high multiply, and sums stay in int32."""
    multipliers = high_multipliers(rescale)
    folded = biases.astype(np.int64) - x.zero_point * weights.sum(1, np.int64)
    reach = np.abs(folded) + 128 * np.abs(weights.astype(np.int16)).sum(1, np.int64)
    if multipliers is None or reach.max() >= 2**31:
        return None
    return Filters(weights, folded, np.broadcast_to(multipliers, len(weights)), zero_of(rescale))
