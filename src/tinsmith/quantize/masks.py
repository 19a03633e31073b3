"""Bounds the masks of softmaxes, since no range holds both -inf, or -1e9, and real scores.

Softmax(Add(scores, mask))   becomes   Softmax(Floor(Add(scores, MaskFloor(mask))))
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tinsmith.ir import Array, Builder, Graph, Node, Op, Value, constant, rebuilt
from tinsmith.ops.elementwise import BinaryFunction, Cast, Select
from tinsmith.ops.movement import Reshape, Transpose
from tinsmith.ops.normalization import Softmax
from tinsmith.ops.quantized.normalization import SOFTMAX_DEPTH
from tinsmith.quantize.forms import Floor, MaskFloor, is_binary
from tinsmith.quantize.samples import Sample, run

_LEAST_DEPTH = 64.0
# A row whose best score is below this is masked as a whole.
_DEAD_ROW = -5e3

_Floors = dict[tuple[Node[Op], int], Floor]


@dataclass
class _Survey:
    """Each value's extremes, and the magnitude of each softmax's best scores."""

    graph: Graph
    lows: dict[Value, float] = field(default_factory=dict)
    highs: dict[Value, float] = field(default_factory=dict)
    peaks: dict[Node[Op], float] = field(default_factory=dict)

    def observe(self, value: Value, array: Array) -> None:
        if not value.dtype.is_float or not array.size:
            return
        self.lows[value] = min(self.lows.get(value, math.inf), float(array.min()))
        self.highs[value] = max(self.highs.get(value, -math.inf), float(array.max()))
        for node in self.graph.users[value]:
            if isinstance(node.op, Softmax):
                best = array.max(node.op.axis)
                peak = float(np.abs(best[np.isfinite(best) & (best > _DEAD_ROW)]).max(initial=0))
                self.peaks[node] = max(self.peaks.get(node, 0.0), peak)

    def could_mask(self, value: Value, low: float) -> bool:
        """Whether it goes below `low`, or is all zeros as a mask that hides nothing is."""
        least, greatest = self.lows.get(value, 0.0), self.highs.get(value, 1.0)
        return least < low or (least == greatest == 0 and value.data is None)


def bound_masks(graph: Graph, samples: Sequence[Sample]) -> Graph:
    """Puts floors under masks and masked scores, far below the scores in the samples."""
    softmaxes = [node for node in graph.nodes if isinstance(node.op, Softmax) and not node.op.log]
    if not any(node.inputs[0].producer for node in softmaxes):
        return graph
    survey = _Survey(graph)
    for value in graph.constants:
        assert value.data is not None
        survey.observe(value, value.data)
    for sample in samples:
        run(graph, sample, survey.observe)
    floors: _Floors = {}
    for node in softmaxes:
        depth = max(_LEAST_DEPTH, 2 * survey.peaks.get(node, 0.0) + SOFTMAX_DEPTH)
        _place_floors(survey, node, 0, -depth, floors)

    def rebuild(b: Builder, node: Node[Op], inputs: list[Value]) -> tuple[Value, ...]:
        raised = [_raised(b, x, floors.get((node, index))) for index, x in enumerate(inputs)]
        return b.add_multiple(node.op, *raised)

    return rebuilt(graph, rebuild)[0]


def _raised(b: Builder, x: Value, floor: Floor | None) -> Value:
    if floor is None:
        return x
    return b.add(floor, x) if x.data is None else constant(np.maximum(x.data, floor.low), x.dtype)


def _place_floors(survey: _Survey, user: Node[Op], index: int, low: float, floors: _Floors) -> bool:
    """Follows an operand back to its masks. Says whether it found one."""
    node = user.inputs[index].producer
    while node is not None and isinstance(node.op, Reshape | Transpose):
        node = node.inputs[0].producer
    if node is None:
        return False
    found = False
    for place, operand in enumerate(node.inputs):
        other = node.inputs[place - 1].data
        if isinstance(node.op, Select) and place > 0 and survey.could_mask(operand, low):
            found = True
            if not _place_floors(survey, node, place, low, floors) and operand.data is not None:
                floors[node, place] = Floor(low)
        elif is_binary(node, BinaryFunction.ADD) and survey.could_mask(operand, low):
            found = True
            holds_scores = survey.highs[operand] > 0
            if not (holds_scores and _place_floors(survey, node, place, 2 * low, floors)):
                floors[node, place] = MaskFloor(2 * low)
        elif isinstance(node.op, Cast) and operand.dtype.is_float:
            found |= _place_floors(survey, node, place, low, floors)
        elif is_binary(node, BinaryFunction.MUL) and other is not None and other.min() > 0:
            found |= _place_floors(survey, node, place, low / float(other.min()), floors)
    if found:
        floors[user, index] = Floor(low)
    return found
