"""Builds the integer graph of a model that came quantized, with the model's own scales.

Activations carry `FakeQuantize` marks. Weights have been folded to floats, which are whole
multiples of their scales, so their codes can be read off again.
"""

import numpy as np

from tinsmith.ir import Array, DType, Graph, Node, Op, TensorType, Value
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.quantized.primitives import scale_of, step_limits
from tinsmith.ops.quantized.simulated import FakeQuantize
from tinsmith.quantize import integer
from tinsmith.quantize.conversion import WIDENED, Converted, Widened
from tinsmith.quantize.curves import Interval
from tinsmith.quantize.forms import carried, refusal
from tinsmith.quantize.histogram import spanning
from tinsmith.quantize.overflow import could_overflow
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.rounding import LARGEST_CODE, RoundedWeight, round_weight

_TOLERANCE = 1e-3


def is_prequantized(graph: Graph) -> bool:
    return any(isinstance(node.op, FakeQuantize) for node in graph.nodes)


class PrequantizedScheme:
    """A layer is integer if the model quantizes its operands, its weight and its result."""

    ladder = (Precision.INT8, Precision.FLOAT32)

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._widened: Widened = {}
        self._coming = _coming_types(graph)
        self._held: dict[Value, TensorType] = {
            value: self._coming[value] for value in graph.sources if value in self._coming
        }
        self._scales: dict[Value, Array] = {}
        self._reasons: dict[Node[Op], str] = {}
        for node in graph.nodes:
            self._decide(node)

    def _decide(self, node: Node[Op]) -> None:
        result, moved = node.outputs[0], carried(node)
        if isinstance(node.op, FakeQuantize):
            self._held[result] = node.op.element_type
        elif len(moved) == 1 and moved[0] in self._held:
            self._held[result] = self._held[moved[0]]
        elif reason := self._refusal(node):
            self._reasons[node] = reason
        else:
            self._held[result] = self._coming[result]

    def _refusal(self, node: Node[Op]) -> str | None:
        varying = [value for value in carried(node) or node.inputs if value.data is None]
        marked = varying and all(value in self._held for value in varying)
        if not marked or node.outputs[0] not in self._coming:
            return "the model does not quantize it"
        if reason := refusal(node):
            return reason
        dtypes = {self._held[value].dtype for value in varying}
        if could_overflow(node, self._held[varying[0]].dtype):
            return "its sums could overflow"
        if isinstance(node.op, MatMul) and len(dtypes) > 1:
            return "its operands differ in width"
        if isinstance(node.op, Weighted):
            if (scales := _own_scales(np.asarray(node.inputs[1].data))) is None:
                return "its weights are not symmetric int8"
            self._scales[node.inputs[1]] = scales
        return None

    def needed(self) -> dict[Value, Interval]:
        """The range of each value's coming type: the model itself clips to that."""
        return {
            value: (low * scale_of(type_), high * scale_of(type_))
            for value, type_ in self._coming.items()
            for low, high in [step_limits(type_)]
        }

    def convert(self, widened: Widened) -> Converted:
        self._widened = widened
        return integer.build(self._graph, self)

    def precision(self, node: Node[Op]) -> Precision:
        if self.note(node):
            return Precision.FLOAT32
        wide = any(self._held[v].dtype is DType.INT16 for v in node.inputs if v in self._held)
        return Precision.A16W8 if wide else Precision.INT8

    def note(self, node: Node[Op]) -> str:
        return self._reasons.get(node) or (WIDENED if node in self._widened else "")

    def result_type(self, value: Value) -> TensorType:
        return self._held[value]

    def operand_type(self, node: Node[Op], value: Value, stored: TensorType) -> TensorType:
        if value.data is None:
            return self._held[value]
        narrow = isinstance(node.op, MatMul) and self.precision(node) is Precision.INT8
        dtype = DType.INT8 if narrow else DType.INT16
        return spanning(float(value.data.min()), float(value.data.max()), dtype)

    def port_type(self, value: Value) -> TensorType:
        return self._held.get(value, value.type)

    def weight(self, node: Node[Op], least_scales: Array) -> RoundedWeight:
        """Only a nearly dead channel, which the result cannot show, leaves its own scale."""
        weight = node.inputs[1]
        assert weight.data is not None
        return round_weight(weight.data, np.maximum(self._scales[weight], least_scales), None)


def _coming_types(graph: Graph) -> dict[Value, TensorType]:
    """The type of each value that is quantized, in one way, before anything computes with it."""
    coming: dict[Value, TensorType] = {}
    computed = (value for node in reversed(graph.nodes) for value in node.outputs)
    for value in (*computed, *graph.sources):
        types = {
            user.op.element_type
            if isinstance(user.op, FakeQuantize)
            else coming.get(user.outputs[0])
            if value in carried(user)
            else None
            for user in graph.users[value]
        }
        if len(types) == 1 and value not in graph.results and (type_ := types.pop()):
            coming[value] = type_
    return coming


def _own_scales(weight: Array) -> Array | None:
    """For each output channel, a scale that makes all its weights int8 codes.

    Of those that do, it is the finest, as the bias is rounded to it too.
    """
    rows = weight.reshape(len(weight), -1).astype(np.float64)
    peaks = np.abs(rows).max(1)
    scales, pending = np.zeros(len(rows)), np.flatnonzero(peaks)
    for largest in range(1, 129):
        # A few weights rule out most candidates.
        fitting = pending
        for part in (rows[:, :16], rows):
            steps = part[fitting] * (largest / peaks[fitting, None])
            whole = (np.abs(steps - np.rint(steps)) < _TOLERANCE) & (steps < 127.5)
            fitting = fitting[whole.all(1)]
        scales[fitting] = peaks[fitting] / (largest * max(LARGEST_CODE // largest, 1))
        pending = np.setdiff1d(pending, fitting)
    return None if pending.size else scales
