"""Lists the roundings in a statically quantized graph, each with the change that would remove it.

Rounding a tensor is charged to the layer that reads it, since that layer decides its width. So a
layer with many multiply-adds can stay int8, and yet give 16 bits to the cheap layer after it.
"""

import functools
from collections.abc import Iterator

import numpy as np

from tinsmith.ir import Array, DType, Node, Op, TensorType, Value, evaluate
from tinsmith.ops.contraction import Weighted
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.quantize import curves
from tinsmith.quantize.conversion import Site
from tinsmith.quantize.forms import (
    Curve,
    Gains,
    InputScales,
    OutputScales,
    carried,
    is_gated,
    is_layer,
    is_lookup,
)
from tinsmith.quantize.gradients import Arrays
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.sensitivity import NoiseSource
from tinsmith.quantize.static import StaticScheme, constant_type, takes_4_bit_weights


def widening_noise(scheme: StaticScheme) -> Iterator[NoiseSource]:
    """Yields the roundings of operands, weights and outputs, at each width from their own up."""
    graph, decisions = scheme.graph, scheme.decide({})
    for node in graph.nodes:
        precision = decisions.precision(node)
        reader = graph.users[node.output][0] if isinstance(node.op, Gains) else node
        if is_layer(reader):
            is_float = node in scheme.float_reasons
            is_narrow = (scheme.request.of(reader) if is_float else precision).reads_bytes
            for value in _rounded_operands(scheme, node):
                yield from _roundings(scheme, node, reader, value, is_narrow)
        if precision.is_static and is_gated(node):
            yield _loop_noise(scheme, node)
        if precision.is_static and isinstance(node.op, Weighted):
            if precision is Precision.A8W4:
                yield _weight_noise(scheme, node, 4, {node: Precision.INT8})
            yield _weight_noise(scheme, node, 8, {node: Precision.FLOAT32})
    for output in dict.fromkeys(graph.outputs):
        if (port := decisions.port_type(output)).quantization:
            inner = scheme.inner(output)
            marker = None if inner is output else output.producer
            yield from _roundings(scheme, marker, output, inner, port.dtype is DType.INT8)


def narrowing_noise(scheme: StaticScheme) -> Iterator[NoiseSource]:
    """Yields, for each layer that could take 4-bit weights, the error that those would bring."""
    decisions = scheme.decide({})
    for node in scheme.graph.nodes:
        precision = decisions.precision(node)
        has_bytes = precision.is_static and precision is not Precision.A8W4
        if has_bytes and takes_4_bit_weights(node) and node not in scheme.wide_reasons:
            yield _weight_noise(scheme, node, 4, {node: Precision.A8W4})


def _rounded_operands(scheme: StaticScheme, node: Node[Op]) -> list[Value]:
    has_parameters = isinstance(node.op, Weighted | LayerNorm | RmsNorm | Gains)
    is_norm = isinstance(node.op, LayerNorm | RmsNorm)
    only_relabels = isinstance(node.op, Curve) and curves.gain(node.op)
    if is_lookup(node) or only_relabels or (is_norm and node.inputs[0].made_by(Gains)):
        return []
    operands = dict.fromkeys(node.inputs[:1] if has_parameters else node.inputs)
    floats = [value for value in operands if value.dtype.is_float and value.type.size]
    if node not in scheme.float_reasons:
        return [value for value in floats if value.data is None or not is_gated(node)]
    return [value for value in floats if value.data is None and _makers(scheme, value)]


def _roundings(
    scheme: StaticScheme, node: Node[Op] | None, reader: Site, value: Value, is_narrow: bool
) -> Iterator[NoiseSource]:
    """The 16-bit rounding goes only if the value is float all the way from where it is made."""
    in_float = dict.fromkeys((reader, *_makers(scheme, value)), Precision.FLOAT32)
    for dtype, change in (DType.INT8, {reader: Precision.A16W8}), (DType.INT16, in_float):
        if is_narrow or dtype is DType.INT16:
            if value.data is None:
                element = scheme.ranges.element_type(value, dtype)
            elif node is not None:
                element = constant_type(node, value.data, dtype)
            yield NoiseSource(node, value, functools.partial(_rounding, value, element), change)


def _rounding(value: Value, element: TensorType, exact: Arrays) -> Array:
    assert element.quantization is not None
    array = exact[value] if value.data is None else value.data
    scale = np.float32(element.quantization.scale)
    low, high = (limit - element.zero_point for limit in element.dtype.limits)
    return np.asarray(np.clip(np.rint(array / scale), low, high) * scale - array)


def _makers(scheme: StaticScheme, value: Value) -> list[Site]:
    """Returns the integer layers and the sources whose codes reach the value unchanged."""
    makers: list[Site] = []
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        if (node := current.producer) is None:
            makers += [current] * (current in scheme.coded_sources)
        elif node not in scheme.float_reasons and is_layer(node):
            makers.append(node)
        elif node not in scheme.float_reasons:
            is_marker = isinstance(node.op, Gains | InputScales | OutputScales)
            found = [x for x in (node.inputs[:1] if is_marker else carried(node)) if x not in seen]
            seen.update(found)
            pending += found
    return makers


def _weight_noise(
    scheme: StaticScheme, node: Node[Op], bits: int, change: dict[Site, Precision]
) -> NoiseSource:
    def error(exact: Arrays) -> Array:
        x, weight, _ = node.inputs
        rounded = scheme.weight(weight, bits, np.zeros(1))
        assert rounded.codes.data is not None and rounded.codes.type.quantization is not None
        scales = rounded.codes.type.quantization.broadcast_scales(weight.rank)
        errors = rounded.codes.data * scales - weight.data, rounded.correction.astype(np.float32)
        return evaluate(node, [exact[x] if x.data is None else x.data, *errors])[0]

    return NoiseSource(node, node.output, error, change)


def _loop_noise(scheme: StaticScheme, node: Node[Op]) -> NoiseSource:
    """Returns the rounding of an LSTM's or a GRU's weight, whose error is not linear in it."""

    def error(exact: Arrays) -> Array:
        x, _, bias, *states = (exact[v] if v.data is None else v.data for v in node.inputs)
        rounded = scheme.weight(node.inputs[1], 8, np.zeros(1))
        assert rounded.codes.data is not None
        weight = rounded.codes.type.decode(rounded.codes.data)
        corrected = (bias + rounded.correction).astype(bias.dtype)
        return np.asarray(evaluate(node, [x, weight, corrected, *states])[0] - exact[history])

    history = node.outputs[0]
    return NoiseSource(node, history, error, {node: Precision.FLOAT32})
