"""Decides each layer's precision and each tensor's type, for int8, a16w8 and a8w4.

The calibration's statistics go in. A tensor has 16 bits if a layer that reads it has, and other
layers then read it rescaled to 8. `integer.py` builds the graph from these decisions.
"""

from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType, Graph, Node, Op, TensorType, Value
from tinsmith.ops.contraction import Convolution, Weighted
from tinsmith.ops.elementwise import BinaryFunction
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.ops.pooling import Resize
from tinsmith.ops.quantized.primitives import scale_of
from tinsmith.ops.reduction import TopK
from tinsmith.quantize import integer, pairs, recurrent
from tinsmith.quantize.calibrate import CalibrationStatistics
from tinsmith.quantize.conversion import WIDENED, Converted, Widened, float_reasons
from tinsmith.quantize.forms import (
    Curve,
    Floor,
    Gains,
    InputScales,
    MaskFloor,
    OutputScales,
    carried,
    is_binary,
    is_gated,
    is_layer,
    refusal,
)
from tinsmith.quantize.histogram import spanning
from tinsmith.quantize.overflow import could_overflow
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.ranges import Ranges
from tinsmith.quantize.request import PINNED, Request
from tinsmith.quantize.rounding import RoundedWeight, best_scales, round_weight
from tinsmith.quantize.spectra import spectrogram_nodes

_OVERFLOW = "its sums could overflow"
_NARROWED = "narrowed to fit max_flash_bytes"


class StaticScheme:
    """Holds what does not depend on which layers are widened: ranges and rounded weights."""

    def __init__(self, graph: Graph, request: Request, statistics: CalibrationStatistics) -> None:
        self.graph, self.request = graph, request
        self.ranges = Ranges(graph, statistics)
        self._moments = statistics.moments
        self._scales: dict[tuple[Value, int], Array] = {}
        self._weights: dict[tuple[Value, int, bytes], RoundedWeight] = {}
        self._spectrograms = spectrogram_nodes(graph)
        self.coded_sources = {value for value in graph.sources if self._takes_codes(value)}
        self.float_reasons = float_reasons(graph, self.coded_sources, self._refusal)
        self.wide_reasons = {
            node: reason
            for node in graph.nodes
            if node not in self.float_reasons and (reason := _needs_16_bits(graph, node))
        }

    def decide(self, widened: Widened) -> "StaticDecisions":
        return StaticDecisions(self, widened)

    def convert(self, widened: Widened) -> Converted:
        return integer.build(self.graph, self.decide(widened))

    def _refusal(self, node: Node[Op]) -> str | None:
        if not self.request.of(node).is_static:
            return PINNED
        if reason := refusal(node):
            return reason
        if node in self._spectrograms and not self.request.is_pinned(node):
            return "a spectrum spans too many bits before its logarithm"
        computed = () if carried(node) else node.inputs
        floats = [value for value in (*computed, *node.outputs) if value.dtype.is_float]
        if isinstance(node.op, InputScales | OutputScales):
            floats = [node.output if isinstance(node.op, InputScales) else node.inputs[0]]
        if not all(map(self.ranges.fits_codes, floats)):
            return "it meets an infinity, or a huge number that stands for one"
        ends = self.ranges.ends.get(node.outputs[0], ())
        if any(isinstance(user.op, MaskFloor) for end in ends for user in self.graph.users[end]):
            return "it makes an attention mask"
        if is_gated(node) and not self.ranges.saturating_share(node) < recurrent.LARGEST_SUM:
            return "its gates' sums are too large for 16 bits"
        overflows = all(could_overflow(node, dtype) for dtype in (DType.INT8, DType.INT16))
        return _OVERFLOW if overflows else None

    def _takes_codes(self, source: Value) -> bool:
        """A source stays float if something needs it so, or if only some modules are static."""
        source = self.inner(source)
        if not (source.dtype.is_float and source.type.size and self.ranges.fits_codes(source)):
            return False
        users = (user for end in self.ranges.ends[source] for user in self.graph.users[end])
        return self.request.precision.is_static and not any(map(self._refusal, users))

    def inner(self, port: Value) -> Value:
        """Returns the value that holds an input's or an output's codes under a single scale."""
        if scaled := port.made_by(OutputScales):
            return scaled.inputs[0]
        users = self.graph.users[port]
        return users[0].output if users and isinstance(users[0].op, InputScales) else port

    def weight(self, value: Value, bits: int, least_scales: Array) -> RoundedWeight:
        assert value.data is not None
        if (value, bits) not in self._scales:
            self._scales[value, bits] = self._best_scales(value, bits)
        scales = np.maximum(self._scales[value, bits], least_scales)
        key = (value, bits, scales.tobytes())
        if key not in self._weights:
            self._weights[key] = round_weight(value.data, scales, self._moments.get(value), bits)
        return self._weights[key]

    def _best_scales(self, weight: Value, bits: int) -> Array:
        assert weight.data is not None
        scales, moments = best_scales(weight.data, bits), self._moments.get(weight)
        layer = next(filter(pairs.gains_by_small_pairs, self.graph.users[weight]), None)
        if bits < 8 or not (layer and moments and self.request.of(layer).reads_bytes):
            return scales
        step = scale_of(self.ranges.element_type(layer.inputs[0], DType.INT8))
        growth = pairs.affordable_growth(weight.data, scales, moments, step)
        return pairs.scales_for_small_pairs(weight.data, scales, growth)


def takes_4_bit_weights(node: Node[Op]) -> bool:
    """A depthwise convolution does not: its weights are few, and it is the most sensitive."""
    is_grouped = isinstance(node.op, Convolution) and node.op.groups > 1
    return isinstance(node.op, Weighted) and not (is_grouped and node.inputs[1].shape[-1] == 1)


def _needs_16_bits(graph: Graph, node: Node[Op]) -> str | None:
    if is_gated(node) or recurrent.joins_two_layers(graph, node):
        return "recurrent state needs 16 bits"
    if is_layer(node) and any(value.made_by(Floor) for value in node.inputs):
        return "masked scores need 16 bits"
    return "its sums could overflow 32 bits" if could_overflow(node, DType.INT8) else None


@dataclass
class StaticDecisions:
    """The precisions and the types for one choice of widened layers, inputs, outputs and states."""

    scheme: StaticScheme
    widened: Widened

    def __post_init__(self) -> None:
        scheme, graph = self.scheme, self.scheme.graph
        self._precisions: dict[Node[Op], Precision] = {}
        # Each group of values that share a quantization is known by its first member.
        self._wide: set[Value] = set()
        self._narrow: set[Value] = set()
        results = {scheme.inner(value) for value in graph.results}
        self._mark(self._wide, *(scheme.inner(v) for v in self.widened if isinstance(v, Value)))
        for node in reversed(graph.nodes):
            precision = self._precisions[node] = self._decide(node)
            if not is_layer(node):
                passed = node.inputs[:1] if isinstance(node.op, Gains) else carried(node)
                if passed and self._dtype(node.output) is DType.INT16:
                    self._mark(self._wide, *passed)
            elif (self._asked(node) if node in scheme.float_reasons else precision).reads_bytes:
                self._mark(self._narrow, *node.inputs)
            else:
                ends = scheme.ranges.ends
                handed_out = [v for v in node.outputs if not results.isdisjoint(ends.get(v, ()))]
                is_loop = is_gated(node) and precision.is_static
                self._mark(self._wide, *node.inputs, *(node.outputs if is_loop else handed_out))

    def _mark(self, groups: set[Value], *values: Value) -> None:
        groups.update(self.scheme.ranges.group(value)[0] for value in values)

    def _asked(self, node: Node[Op]) -> Precision:
        return self.widened.get(node) or self.scheme.request.of(node)

    def _decide(self, node: Node[Op]) -> Precision:
        if node in self.scheme.float_reasons:
            return Precision.FLOAT32
        precision = self._asked(node)
        if precision is Precision.A8W4 and not takes_4_bit_weights(node):
            precision = Precision.INT8
        if precision.reads_bytes:
            # These give the dtype that they are given.
            follows = isinstance(node.op, Curve | Resize | TopK) or (
                is_layer(node) and carried(node)
            )
            is_free = follows and not self.scheme.request.is_pinned(node)
            wanted = is_free and self._dtype(node.outputs[0]) is DType.INT16
            precision = Precision.A16W8 if wanted or node in self.scheme.wide_reasons else precision
        overflows = precision is Precision.A16W8 and could_overflow(node, DType.INT16)
        return Precision.FLOAT32 if overflows else precision

    def _dtype(self, value: Value) -> DType:
        group = self.scheme.ranges.group(value)[0]
        is_narrow = group in self._narrow or self.scheme.request.precision.reads_bytes
        return DType.INT8 if is_narrow and group not in self._wide else DType.INT16

    def precision(self, node: Node[Op]) -> Precision:
        return self._precisions[node]

    def note(self, node: Node[Op]) -> str:
        scheme, precision = self.scheme, self.precision(node)
        asked = scheme.request.of(node)
        if precision is asked:
            return PINNED * scheme.request.is_pinned(node)
        if precision is self.widened.get(node) and node not in scheme.float_reasons:
            return _NARROWED if precision is Precision.A8W4 else WIDENED
        if reason := scheme.float_reasons.get(node) or scheme.wide_reasons.get(node):
            return reason
        if precision is Precision.INT8:
            return "depthwise weights keep 8 bits" * isinstance(node.op, Weighted)
        return _OVERFLOW if precision is Precision.FLOAT32 else "it feeds a 16-bit layer"

    def result_type(self, value: Value) -> TensorType:
        dtype = DType.INT16 if self._is_restored_for_a_norm(value) else self._dtype(value)
        return self.scheme.ranges.element_type(value, dtype)

    def _is_restored_for_a_norm(self, value: Value) -> bool:
        """A norm of equalized codes first undoes their gains, and the result needs 16 bits."""
        users = self.scheme.graph.users[value] if value.made_by(Gains) else ()
        return any(isinstance(user.op, LayerNorm | RmsNorm) for user in users)

    def operand_type(self, node: Node[Op], value: Value, stored: TensorType) -> TensorType:
        reads_bytes = self.precision(node).reads_bytes and not self._is_restored_for_a_norm(value)
        dtype = DType.INT8 if reads_bytes else DType.INT16
        if value.data is not None:
            return constant_type(node, value.data, dtype)
        return stored if stored.dtype is dtype else self.scheme.ranges.element_type(value, dtype)

    def port_type(self, value: Value) -> TensorType:
        scheme, inner = self.scheme, self.scheme.inner(value)
        node = value.producer
        computed = node is not None and node not in scheme.float_reasons
        coded = value in scheme.coded_sources or (computed and value.dtype.is_float)
        if not coded or self.widened.get(value) is Precision.FLOAT32:
            return value.type
        if inner is value:
            return self.result_type(value)
        marker = node or scheme.graph.users[value][0]
        assert isinstance(marker.op, InputScales | OutputScales)
        return marker.op.port_type(
            self.result_type(inner).with_shape(value.shape), *marker.inputs[1:]
        )

    def weight(self, node: Node[Op], least_scales: Array) -> RoundedWeight:
        return self.scheme.weight(node.inputs[1], self.precision(node).weight_bits, least_scales)


def constant_type(node: Node[Op], data: Array, dtype: DType) -> TensorType:
    """Returns the type of a constant operand, in a layer whose activations have this dtype."""
    magnitudes = np.abs(data[data != 0])
    uneven = magnitudes.size and magnitudes.max() > 8 * magnitudes.min()
    # The error of a small factor is large beside it, and is the same in every product.
    dtype = DType.INT16 if uneven and is_binary(node, BinaryFunction.MUL) else dtype
    return spanning(float(data.min()), float(data.max()), dtype)
