"""int8 and a16w8: decides each layer's precision and each tensor's type from the statistics."""

from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType, Graph, Node, Op, TensorType, Value
from tinsmith.ops.elementwise import BinaryFunction
from tinsmith.ops.pooling import Resize
from tinsmith.ops.reduction import TopK
from tinsmith.quantize import integer
from tinsmith.quantize.calibrate import CalibrationStatistics
from tinsmith.quantize.conversion import WIDENED, Converted, Widened, float_reasons
from tinsmith.quantize.forms import Curve, Floor, MaskFloor, carried, is_binary, is_layer, refusal
from tinsmith.quantize.histogram import spanning
from tinsmith.quantize.overflow import could_overflow
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.ranges import Ranges
from tinsmith.quantize.rounding import RoundedWeight, full_scales, round_weight

_LADDER = (Precision.INT8, Precision.A16W8, Precision.FLOAT32)
_OVERFLOW = "its sums could overflow"


class StaticScheme:
    """Holds what does not depend on which layers are widened: ranges and rounded weights."""

    def __init__(
        self, graph: Graph, precision: Precision, statistics: CalibrationStatistics
    ) -> None:
        self.graph = graph
        self.ladder = _LADDER[_LADDER.index(precision) :]
        self.ranges = Ranges(graph, statistics)
        self._moments = statistics.moments
        self._weights: dict[tuple[Value, bytes], RoundedWeight] = {}
        self.coded_sources = {value for value in graph.sources if self._takes_codes(value)}
        self.float_reasons = float_reasons(graph, self.coded_sources, self._refusal)
        self.wide_reasons = {
            node: reason
            for node in graph.nodes
            if node not in self.float_reasons and (reason := _needs_16_bits(node))
        }

    def convert(self, widened: Widened) -> Converted:
        return integer.build(self.graph, _StaticDecisions(self, widened))

    def _refusal(self, node: Node[Op]) -> str | None:
        if reason := refusal(node):
            return reason
        computed = () if carried(node) else node.inputs
        floats = [value for value in (*computed, *node.outputs) if value.dtype.is_float]
        if not all(map(self.ranges.fits_codes, floats)):
            return "it meets an infinity, or a huge number that stands for one"
        ends = self.ranges.ends.get(node.outputs[0], ())
        if any(isinstance(user.op, MaskFloor) for end in ends for user in self.graph.users[end]):
            return "it makes an attention mask"
        overflows = all(could_overflow(node, dtype) for dtype in (DType.INT8, DType.INT16))
        return _OVERFLOW if overflows else None

    def _takes_codes(self, source: Value) -> bool:
        """A source stays float if something needs it so."""
        if not (source.dtype.is_float and source.type.size and self.ranges.fits_codes(source)):
            return False
        users = (user for end in self.ranges.ends[source] for user in self.graph.users[end])
        return not any(map(self._refusal, users))

    def weight(self, value: Value, least_scales: Array) -> RoundedWeight:
        assert value.data is not None
        scales = np.maximum(full_scales(value.data), least_scales)
        key = (value, scales.tobytes())
        if key not in self._weights:
            self._weights[key] = round_weight(value.data, scales, self._moments.get(value))
        return self._weights[key]


def _needs_16_bits(node: Node[Op]) -> str | None:
    if is_layer(node) and any(value.made_by(Floor) for value in node.inputs):
        return "masked scores need 16 bits"
    return "its sums could overflow 32 bits" if could_overflow(node, DType.INT8) else None


@dataclass
class _StaticDecisions:
    """A tensor has 16 bits if a layer that reads it has; others read it rescaled to 8."""

    scheme: StaticScheme
    widened: Widened

    def __post_init__(self) -> None:
        self._precisions: dict[Node[Op], Precision] = {}
        self._wide: set[Value] = set()
        graph, ranges = self.scheme.graph, self.scheme.ranges
        for node in reversed(graph.nodes):
            precision = self._precisions[node] = self._decide(node)
            natural_float = node in self.scheme.float_reasons
            if precision is not Precision.INT8 and not natural_float:
                read = node.inputs if is_layer(node) else ()
                handed_out = [
                    v
                    for v in node.outputs
                    if not ranges.ends.get(v, set()).isdisjoint(graph.results)
                ]
                self._wide.update(ranges.group(value)[0] for value in (*read, *handed_out))
            elif carried(node) and self._dtype(node.output) is DType.INT16:
                self._wide.update(ranges.group(value)[0] for value in carried(node))

    def _decide(self, node: Node[Op]) -> Precision:
        if node in self.scheme.float_reasons:
            return Precision.FLOAT32
        precision = self.widened.get(node, self.scheme.ladder[0])
        if precision is Precision.INT8:
            # These give the dtype that they are given.
            follows = isinstance(node.op, Curve | Resize | TopK) or (
                is_layer(node) and carried(node)
            )
            wanted = follows and self._dtype(node.outputs[0]) is DType.INT16
            precision = Precision.A16W8 if wanted or node in self.scheme.wide_reasons else precision
        overflows = precision is Precision.A16W8 and could_overflow(node, DType.INT16)
        return Precision.FLOAT32 if overflows else precision

    def _dtype(self, value: Value) -> DType:
        wide = self.scheme.ladder[0] is Precision.A16W8
        return (
            DType.INT16 if wide or self.scheme.ranges.group(value)[0] in self._wide else DType.INT8
        )

    def precision(self, node: Node[Op]) -> Precision:
        return self._precisions[node]

    def note(self, node: Node[Op]) -> str:
        if self.precision(node) is self.scheme.ladder[0]:
            return ""
        if node in self.widened and node not in self.scheme.float_reasons:
            return WIDENED
        reason = self.scheme.float_reasons.get(node) or self.scheme.wide_reasons.get(node)
        return reason or (
            _OVERFLOW if self.precision(node) is Precision.FLOAT32 else "it feeds a 16-bit layer"
        )

    def result_type(self, value: Value) -> TensorType:
        return self.scheme.ranges.element_type(value, self._dtype(value))

    def operand_type(self, node: Node[Op], value: Value, stored: TensorType) -> TensorType:
        dtype = DType.INT8 if self.precision(node) is Precision.INT8 else DType.INT16
        if value.data is not None:
            magnitudes = np.abs(value.data[value.data != 0])
            uneven = magnitudes.size and magnitudes.max() > 8 * magnitudes.min()
            # The error of a small factor is large beside it, and is the same in every product.
            dtype = DType.INT16 if uneven and is_binary(node, BinaryFunction.MUL) else dtype
            return spanning(float(value.data.min()), float(value.data.max()), dtype)
        return stored if stored.dtype is dtype else self.scheme.ranges.element_type(value, dtype)

    def port_type(self, value: Value) -> TensorType:
        node = value.producer
        computed = node is not None and node not in self.scheme.float_reasons
        coded = value in self.scheme.coded_sources or (computed and value.dtype.is_float)
        return self.result_type(value) if coded else value.type

    def weight(self, node: Node[Op], least_scales: Array) -> RoundedWeight:
        return self.scheme.weight(node.inputs[1], least_scales)
