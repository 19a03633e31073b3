"""Bounds the masks of softmaxes, since no range holds both -inf, or -1e9, and real scores.

Softmax(Add(scores, mask))   becomes   Softmax(Floor(Add(scores, MaskFloor(mask))))

A floor must lie so far below a row's best score that what it raises still has no weight. Integer
codes have little room, so their floors follow the samples. Those of float16 are fixed.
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
_DEAD_ROW = -5e3
"""A row whose best score is below this is taken to be masked as a whole."""
_DEEPEST_LIVE_ROW = -1e3
"""If real rows reach below this, they cannot be told from masked ones, and get no floor."""
_HALF_DEPTH = 15e3
"""A mask at twice this depth, added to a score as large as this, still fits float16."""

_Floors = dict[tuple[Node[Op], int], Floor]


@dataclass
class _Survey:
    """Gathers each value's extremes, and the range of the best scores in each softmax's rows."""

    graph: Graph
    lows: dict[Value, float] = field(default_factory=dict)
    highs: dict[Value, float] = field(default_factory=dict)
    bests: dict[Node[Op], tuple[float, float]] = field(default_factory=dict)
    lowest_floor: float = -math.inf

    def observe(self, value: Value, array: Array) -> None:
        if not value.dtype.is_float or not array.size:
            return
        self.lows[value] = min(self.lows.get(value, math.inf), float(array.min()))
        self.highs[value] = max(self.highs.get(value, -math.inf), float(array.max()))
        for node in self.graph.users[value]:
            if isinstance(node.op, Softmax):
                best = array.max(node.op.axis)
                live = best[np.isfinite(best) & (best > _DEAD_ROW)]
                if live.size:
                    known = (*self.bests.get(node, ()), float(live.min()), float(live.max()))
                    self.bests[node] = min(known), max(known)

    def depth(self, softmax: Node[Op]) -> float | None:
        """Returns how far below zero a floor is safe, or None if the scores go as low as masks."""
        least, greatest = self.bests.get(softmax, (-math.inf, 0.0))
        if least < _DEEPEST_LIVE_ROW:
            return None
        return max(_LEAST_DEPTH, 2 * max(-least, greatest) + SOFTMAX_DEPTH)

    def could_mask(self, value: Value, low: float) -> bool:
        """Says whether a value goes below `low`, or is all zeros as a mask that hides nothing
        is."""
        least, greatest = self.lows.get(value, 0.0), self.highs.get(value, 1.0)
        return least < low or (least == greatest == 0 and value.data is None)


def bound_masks(graph: Graph, samples: Sequence[Sample], for_float16: bool = False) -> Graph:
    """Puts floors under masks and masked scores, far below the scores in the samples."""
    softmaxes = [node for node in graph.nodes if isinstance(node.op, Softmax) and not node.op.log]
    if not any(node.inputs[0].producer for node in softmaxes):
        return graph
    survey = _Survey(graph, lowest_floor=-2 * _HALF_DEPTH if for_float16 else -math.inf)
    for value in graph.constants:
        assert value.data is not None
        survey.observe(value, value.data)
    for sample in samples:
        run(graph, sample, survey.observe)
    floors: _Floors = {}
    for node in softmaxes:
        if depth := survey.depth(node):
            _place_floors(survey, node, 0, -(_HALF_DEPTH if for_float16 else depth), floors)

    def rebuild(b: Builder, node: Node[Op], inputs: list[Value]) -> tuple[Value, ...]:
        raised = [_raised(b, x, floors.get((node, index))) for index, x in enumerate(inputs)]
        return b.add_multiple(node.op, *raised)

    return rebuilt(graph, rebuild)[0]


def _raised(b: Builder, x: Value, floor: Floor | None) -> Value:
    if floor is None:
        return x
    return b.add(floor, x) if x.data is None else constant(np.maximum(x.data, floor.low), x.dtype)


def _place_floors(survey: _Survey, user: Node[Op], index: int, low: float, floors: _Floors) -> bool:
    """Follows an operand back to its masks, adds their floors, and says whether it found one."""
    node = user.inputs[index].producer
    while node is not None and isinstance(node.op, Reshape | Transpose):
        node = node.inputs[0].producer
    if node is None:
        return False
    found, low = False, max(low, survey.lowest_floor)
    for place, operand in enumerate(node.inputs):
        other = node.inputs[place - 1].data
        if isinstance(node.op, Select) and place > 0 and survey.could_mask(operand, low):
            found = True
            if not _place_floors(survey, node, place, low, floors) and operand.data is not None:
                floors[node, place] = Floor(low)
        elif is_binary(node, BinaryFunction.ADD) and survey.could_mask(operand, low):
            found = True
            # The floor must still hide the largest score, which may be a masked one.
            hidden = survey.highs.get(node.inputs[place - 1], 0.0)
            deeper = max(low - max(-low, hidden), survey.lowest_floor)
            holds_scores = survey.highs[operand] > 0
            if not (holds_scores and _place_floors(survey, node, place, deeper, floors)):
                floors[node, place] = MaskFloor(deeper)
        elif isinstance(node.op, Cast) and operand.dtype.is_float:
            found |= _place_floors(survey, node, place, low, floors)
        elif is_binary(node, BinaryFunction.MUL) and other is not None and other.min() > 0:
            found |= _place_floors(survey, node, place, low / float(other.min()), floors)
    if found:
        floors[user, index] = Floor(low)
    return found
