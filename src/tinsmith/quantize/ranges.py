"""Chooses the quantization of each activation.

Values that only move, clamp or join codes share one quantization with their producers, so nothing
is rescaled on the way. Only the members that something computes with decide the shared range: a
convolution before a ReLU gets the ReLU's range, and the ReLU vanishes.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tinsmith.ir import DType, Graph, Node, Op, TensorType, Value
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.movement import Reshape, Slice, Transpose
from tinsmith.ops.normalization import Softmax
from tinsmith.ops.pooling import MaxPool
from tinsmith.quantize import recurrent
from tinsmith.quantize.calibrate import CalibrationStatistics
from tinsmith.quantize.curves import EVERYTHING, Interval, active_interval
from tinsmith.quantize.forms import Curve, Floor, Pixels, carried, is_gated
from tinsmith.quantize.graphs import connected
from tinsmith.quantize.histogram import best_range, fits_codes, spanning

# A function counts as flat where it moves by less than this share of its range.
_FLATNESS = {DType.INT8: 2.0**-11, DType.INT16: 2.0**-19}


class Ranges:
    """Groups the values of a graph that share a quantization, and chooses it for each group."""

    def __init__(self, graph: Graph, statistics: CalibrationStatistics) -> None:
        self._graph = graph
        self._histograms = statistics.histograms
        self._lattices = statistics.lattices
        self._state_peaks = statistics.state_peaks
        self.ends = self._find_ends()
        """For each value, where its elements are finally computed with or handed out."""
        self._groups = connected(self._shared())
        self._types: dict[tuple[Value, DType], TensorType] = {}
        self._needed: dict[DType, dict[Value, Interval]] = {}

    def group(self, value: Value) -> tuple[Value, ...]:
        return self._groups.get(value, (value,))

    def fits_codes(self, value: Value) -> bool:
        """Tells whether neither an infinity nor a sentinel reached the value's ends."""
        if value.data is not None:
            return fits_codes(value.data)
        return all(self._histograms[end].fits_codes for end in self.ends[value])

    def _find_ends(self) -> dict[Value, set[Value]]:
        graph = self._graph
        ends: dict[Value, set[Value]] = {}
        for value in _backwards(graph):
            ends[value] = {value} if value in graph.results or not graph.users[value] else set()
            for user in graph.users[value]:
                ends[value] |= ends[user.output] if value in carried(user) else {value}
        return ends

    def _shared(self) -> Iterator[tuple[Value, Value]]:
        """Pairs each carried operand with the result whose quantization it takes.

        One that is also computed with elsewhere joins only if that costs it at most a bit.
        """
        first_copies: dict[str, Value] = {}
        for state in self._graph.states:
            # In a joint graph, each entry point has its own copy of a state.
            yield state.value, first_copies.setdefault(state.name, state.value)
            if state.update.data is None:
                yield state.value, state.update
        for node in self._graph.nodes:
            if is_gated(node):  # A loop's states keep their types.
                pairs = zip(node.inputs[3:], node.outputs, strict=True)
                yield from (pair for pair in pairs if pair[0].data is None)
            operands = carried(node)
            for value in operands:
                if value.data is None and (len(operands) == 1 or self._may_join(value, node)):
                    yield value, node.output

    def _may_join(self, value: Value, node: Node[Op]) -> bool:
        start = value
        while start.producer is not None and len(carried(start.producer)) == 1:
            (start,) = carried(start.producer)
        elsewhere = self.ends.get(start, set()) - self.ends[node.output]
        return not elsewhere or 2 * self._width(elsewhere) >= self._width(self.ends[node.output])

    def _width(self, values: set[Value]) -> float:
        histograms = [self._histograms[value] for value in values]
        return max(0, *(h.high for h in histograms)) - min(0, *(h.low for h in histograms))

    def needed(self, dtype: DType) -> Mapping[Value, Interval]:
        """Maps each value to the interval that it can be clipped to without its users noticing."""
        if dtype not in self._needed:
            needed: dict[Value, Interval] = {}
            for value in _backwards(self._graph):
                wants = [
                    self._wanted(value, user, needed, dtype) for user in self._graph.users[value]
                ]
                whole = value in self._graph.results or not wants
                needed[value] = EVERYTHING if whole else _hull(wants)
            self._needed[dtype] = needed
        return self._needed[dtype]

    def _wanted(
        self, value: Value, user: Node[Op], needed: Mapping[Value, Interval], dtype: DType
    ) -> Interval:
        if isinstance(user.op, Curve) and self.fits_codes(value):
            seen = self._histograms[value]
            return active_interval(user.op, (seen.low, seen.high), _FLATNESS[dtype])
        if is_gated(user) and value is user.inputs[0]:
            return -self.saturating_share(user), self.saturating_share(user)
        if value not in carried(user):
            return EVERYTHING
        low, high = np.clip(needed[user.output], *_bounds(user))
        return float(low), float(high)

    def saturating_share(self, layer: Node[Op]) -> float:
        """Returns the magnitude beyond which the input of an LSTM's or a GRU's gates is flat."""
        return recurrent.saturating_share(layer, self._state_peaks[layer.outputs[0]])

    def element_type(self, value: Value, dtype: DType) -> TensorType:
        """Returns the value's quantized type, if it is to have this dtype."""
        members = self.group(value)
        if (members[0], dtype) not in self._types:
            low, high = self._range(members, dtype)
            peaks = [self._state_peaks[value] for value in members if value in self._state_peaks]
            self._types[members[0], dtype] = (
                recurrent.state_type(max(-low, high, *peaks))
                if peaks and dtype is DType.INT16
                else spanning(low, high, dtype)
            )
        return self._types[members[0], dtype]

    def _range(self, members: tuple[Value, ...], dtype: DType) -> Interval:
        needed = self.needed(dtype)
        deciding = [value for value in members if self._decides(value)] or [
            value for value in members if value in self._histograms
        ]
        seen = [self._histograms[value] for value in deciding]
        is_bytes = all(0 <= histogram.low <= histogram.high <= 255 for histogram in seen)
        if is_bytes and any(value.made_by(Pixels) for value in members):
            return 0.0, 255.0
        parts = []
        for value in deciding:
            points, weights = self._histograms[value].weighted_points()
            parts.append((np.clip(points, *needed[value]), weights))
        low, high = best_range(parts, dtype)
        if dtype is DType.INT8 and len(inputs := self._lattices.keys() & members) == 1:
            only_moved = all(len(carried(v.producer)) == 1 for v in members if v.producer)
            low, high = (
                self._lattices[inputs.pop()].snapped(low, high)
                if only_moved and low < high
                else (low, high)
            )
        least, greatest = _hull([_possible(value, needed) for value in deciding])
        floors = [floor.op.low for value in members if (floor := value.made_by(Floor))]
        if any(map(self._has_unseen_mask, members)):
            high = max(high, 1.0)
        return min([max(low, least), *floors]), min(high, greatest)

    def _has_unseen_mask(self, value: Value) -> bool:
        """Tells whether a softmax's mask, which may leave one score, hid none in any sample."""
        softmax = value.made_by(Softmax)
        floor = softmax.inputs[0].made_by(Floor) if softmax else None
        return floor is not None and self._histograms[floor.output].low > floor.op.low

    def _decides(self, value: Value) -> bool:
        """Tells whether the value leaves its group, to be computed with, rescaled or handed out."""
        users, group = self._graph.users[value], self.group(value)
        stays = all(value in carried(u) and self.group(u.output) is group for u in users)
        return value in self._graph.results or not stays


def _backwards(graph: Graph) -> list[Value]:
    values = (*graph.sources, *(value for node in graph.nodes for value in node.outputs))
    return [value for value in reversed(values) if value.dtype.is_float]


def _hull(intervals: list[Interval]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _bounds(node: Node[Op]) -> Interval:
    """Returns the interval that the node's result is sure to lie in."""
    match node.op:
        case Clamp(low, high):
            return -math.inf if low is None else low, math.inf if high is None else high
        case Floor(low):
            return low, math.inf
        case Softmax(log=False):
            return 0.0, 1.0
    return EVERYTHING


def _possible(value: Value, needed: Mapping[Value, Interval]) -> Interval:
    """Returns the part of a value's needed interval that the clamp before it lets through."""
    node = value.producer
    while node is not None and isinstance(node.op, (MaxPool, Reshape, Transpose, Slice)):
        node = node.inputs[0].producer
    low, high = np.clip(needed[value], *(_bounds(node) if node else EVERYTHING))
    return float(low), float(high)
