"""Builds the integer graph of a model that came quantized, with the model's own scales.

Each quantized activation carries a `FakeQuantize` mark, which holds its scale and zero point.
Inputs, outputs and states may be codes already, with a `Dequantize` after or a `Quantize` before
them. Constants have been folded to floats, and `own_codes.py` reads their codes off again.
"""

import numpy as np

from tinsmith.ir import (
    Array,
    DType,
    Graph,
    Node,
    Op,
    Quantization,
    Replacement,
    Rewriter,
    TensorType,
    Value,
    constant,
    rewrite,
    rule,
)
from tinsmith.ops.contraction import Linear, MatMul, Weighted
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad
from tinsmith.ops.quantized.dynamic import DynamicLinear
from tinsmith.ops.quantized.grouped import GroupedEmbedding, GroupedLinear, real_weights
from tinsmith.ops.quantized.primitives import (
    Dequantize,
    Quantize,
    scale_of,
    step_bound,
    step_limits,
)
from tinsmith.ops.quantized.simulated import FakeQuantize
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.passes.simplify import CLEANUP
from tinsmith.quantize import integer
from tinsmith.quantize.conversion import WIDENED, Converted, Widened
from tinsmith.quantize.curves import Interval, gather_curves
from tinsmith.quantize.forms import carried, is_gated, is_lookup, refusal
from tinsmith.quantize.histogram import spanning
from tinsmith.quantize.overflow import could_overflow
from tinsmith.quantize.own_codes import own_byte_type, own_weight_scales, word_scales
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.rounding import RoundedWeight

_OVERFLOW = "its sums could overflow"


def own_precision(graph: Graph) -> Precision | None:
    """Returns the precision of a model that came quantized, and None for any other."""
    dtypes = {node.op.dtype for node in graph.nodes if isinstance(node.op, FakeQuantize)}
    return Precision.INT8 if DType.INT8 in dtypes else Precision.A16W8 if dtypes else None


def with_float_weights(graph: Graph) -> Graph:
    """Undoes a model's own dynamic quantization, so that it can be given another precision."""
    is_dynamic = any(isinstance(node.op, DynamicLinear) for node in graph.nodes)
    return rewrite(graph, [_linear_in_float]) if is_dynamic else graph


def with_ungrouped_weights(graph: Graph) -> Graph:
    """Widens a model's own four-bit weights, for a precision that has no scales by groups."""
    has_any = any(isinstance(node.op, GroupedLinear | GroupedEmbedding) for node in graph.nodes)
    return rewrite(graph, [_ungroup, *CLEANUP]) if has_any else graph


@rule(GroupedLinear, GroupedEmbedding)
def _ungroup(b: Rewriter, node: Node[GroupedLinear | GroupedEmbedding]) -> Replacement:
    if isinstance(node.op, GroupedLinear):
        return node.op.expand(b, *node.inputs)
    indices, *parts = node.inputs
    return b.add(Take(0, node.op.wrap), real_weights(b, *parts), indices)


@rule(DynamicLinear)
def _linear_in_float(b: Rewriter, node: Node[Op]) -> Replacement:
    x, weight, bias = node.inputs
    if weight.data is None:
        return None
    return b.add(Linear(), x, constant(weight.type.decode(weight.data)), bias)


@rule(FakeQuantize)
def _rescale_before_limiting(b: Rewriter, node: Node[FakeQuantize]) -> Replacement:
    """Mark(Clamp(x)) -> Mark(Clamp(Mark(x))), and likewise for a Pad, where x is codes already.

    Both give the same numbers. But the clamp's bounds, or the padding, then become codes of the
    result's scale, and not of the operand's, which may be too coarse for them.
    """
    inner = node.inputs[0].producer
    if inner is None or not isinstance(inner.op, Clamp | Pad):
        return None
    (x,) = inner.inputs
    if x.producer is None or not carried(x.producer) or x.producer.op == node.op:
        return None
    return b.add(node.op, b.add(inner.op, b.add(node.op, x)))


class PrequantizedScheme:
    """A layer is integer if the model quantizes its operands, its weight and its result."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph = gather_curves(rewrite(graph, [_rescale_before_limiting]))
        self._widened: Widened = {}
        self._coming = _coming_types(graph)
        self._held: dict[Value, TensorType] = {
            value: self._coming[value] for value in graph.sources if value in self._coming
        }
        self._scales: dict[Value, Array | None] = {}
        self._reasons: dict[Node[Op], str] = {}
        for node in graph.nodes:
            self._decide(node)

    def _decide(self, node: Node[Op]) -> None:
        result, moved = node.outputs[0], carried(node)
        if isinstance(node.op, FakeQuantize):
            self._held[result] = node.op.element_type
        elif isinstance(node.op, Dequantize):
            self._held[result] = node.inputs[0].type.with_shape(())
        elif isinstance(node.op, Quantize):
            return
        elif len(moved) == 1 and moved[0] in self._held:
            self._held[result] = self._held[moved[0]]
        elif isinstance(node.op, ArgReduce | TopK) and node.inputs[0] in self._held:
            if result.dtype.is_float:
                self._held[result] = self._held[node.inputs[0]]
        elif reason := self._refusal(node):
            self._reasons[node] = reason
        else:
            self._held[result] = self._coming[result]

    def _refusal(self, node: Node[Op]) -> str | None:
        if is_lookup(node) and node.output in self._coming:
            return None
        varying = [value for value in carried(node) or node.inputs if value.data is None]
        if is_gated(node) or not (varying and all(value in self._held for value in varying)):
            return "the model does not quantize it"
        if reason := refusal(node):
            return reason
        if node.outputs[0] not in self._coming:
            return "the model does not quantize its result"
        x = self._held[varying[0]]
        if could_overflow(node, x.dtype):
            return _OVERFLOW
        if isinstance(node.op, MatMul) and len({self._held[v].dtype for v in varying}) > 1:
            return "its operands differ in width"
        return self._weight_refusal(node.inputs[1], x) if isinstance(node.op, Weighted) else None

    def _weight_refusal(self, weight: Value, x: TensorType) -> str | None:
        assert weight.data is not None
        if weight not in self._scales:
            self._scales[weight] = own_weight_scales(weight.data)
        if self._scales[weight] is None and x.dtype is DType.INT16:
            self._scales[weight] = word_scales(weight.data)
        if (scales := self._scales[weight]) is None:
            return "the model does not quantize its weights"
        # Weights that had a zero point can be twice as large as `could_overflow` takes them to be.
        totals = np.abs(weight.data.reshape(len(scales), -1)).sum(1, np.float64)
        is_too_large = x.dtype is DType.INT8 and (totals * step_bound(x) > scales * 2**30).any()
        return _OVERFLOW if is_too_large else None

    def needed(self) -> dict[Value, Interval]:
        """Returns the range of each value's coming type, since the model itself clips to that."""
        return {
            value: (low * scale_of(type_), high * scale_of(type_))
            for value, type_ in self._coming.items()
            for low, high in [step_limits(type_)]
        }

    def convert(self, widened: Widened) -> Converted:
        self._widened = widened
        return integer.build(self.graph, self)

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
        is_narrow = self.precision(node) is Precision.INT8
        if is_narrow and (own := own_byte_type(value.data)):
            return own
        dtype = DType.INT8 if is_narrow and isinstance(node.op, MatMul) else DType.INT16
        return spanning(float(value.data.min()), float(value.data.max()), dtype)

    def port_type(self, value: Value) -> TensorType:
        return self._held.get(value, value.type)

    def weight(self, node: Node[Op], least_scales: Array) -> RoundedWeight:
        """Only a nearly dead channel, which the result cannot show, leaves its own scale.

        Kernels take weights without a zero point, so those that had one may become int16.
        """
        data, own = node.inputs[1].data, self._scales[node.inputs[1]]
        assert data is not None and own is not None
        scales = np.maximum(own, least_scales).astype(np.float32).clip(np.finfo(np.float32).tiny)
        quantization = Quantization(tuple(scales.tolist()), 0, 0)
        codes = np.rint(data / quantization.broadcast_scales(data.ndim))
        low, high = DType.INT8.limits
        dtype = DType.INT8 if low <= codes.min() and codes.max() <= high else DType.INT16
        stored = constant(np.ascontiguousarray(codes, dtype.numpy), dtype, quantization)
        return RoundedWeight(stored, np.zeros(len(data)))


def _coming_types(graph: Graph) -> dict[Value, TensorType]:
    """Returns the type of each value that is quantized, in one way, before anything uses it."""
    coming: dict[Value, TensorType] = {}
    computed = (value for node in reversed(graph.nodes) for value in node.outputs)
    results = set(graph.results)
    for value in (*computed, *graph.sources):
        types = {
            user.op.element_type
            if isinstance(user.op, FakeQuantize)
            else coming.get(user.outputs[0])
            if value in carried(user)
            else None
            for user in graph.users[value]
        }
        if len(types) == 1 and value not in results and (type_ := types.pop()):
            coming[value] = type_
    return coming
