"""Chooses which layers to run by strips, and how tall, on an estimate of memory and work."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tinsmith.ir import Graph, Node, Op, Value
from tinsmith.passes.layers import Chain, layers_of, live_bytes, stored_bytes, work
from tinsmith.passes.strips.rows import has_rows, rows_needed

_MOST_LAYERS = 20
_STRIP_COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 14, 20, 28, 40, 64)
_CALL_COST = 2000
"""A kernel call's code and time, in multiply-adds: what keeps strips few and short."""


@dataclass(frozen=True)
class StripStage:
    """Consecutive layers that run together, for `height` rows of their result at a time."""

    layers: tuple[Chain, ...]
    height: int | None
    """None for a layer that runs whole."""
    peak: int
    extra_work: int

    @property
    def nodes(self) -> list[Node[Op]]:
        return [node for layer in self.layers for node in layer.nodes]


class Search:
    """Lists the ways to group a graph's layers into stages, and picks among them."""

    def __init__(self, graph: Graph) -> None:
        self._layers = layers_of(graph)
        self._live = live_bytes(graph, self._layers)
        self._last_read = {x: step for step, layer in enumerate(self._layers) for x in layer.inputs}
        self._last_read |= dict.fromkeys(graph.results, len(self._layers))
        self._endings = [list(self._stages(last)) for last in range(len(self._layers))]

    def limits(self) -> list[int]:
        """Returns the estimated peaks that `stages` can keep to, from the least."""
        least = [0]
        for stages in self._endings:
            least.append(min(max(stage.peak, least[-len(stage.layers)]) for stage in stages))
        peaks = {stage.peak for stages in self._endings for stage in stages}
        whole = max((stages[0].peak for stages in self._endings), default=0)
        return sorted(peak for peak in peaks if least[-1] <= peak < whole)

    def stages(self, limit: int) -> tuple[StripStage, ...]:
        """Divides the graph into the stages that keep to the limit with the least extra work."""
        costs: list[float] = [0]
        endings = []
        for stages in self._endings:
            totals = [
                costs[-len(s.layers)] + (s.extra_work if s.peak <= limit else math.inf)
                for s in stages
            ]
            costs.append(min(totals))
            endings.append(stages[totals.index(costs[-1])])
        chosen = []
        while endings:
            chosen.append(endings[-1])
            del endings[-len(chosen[-1].layers) :]
        return tuple(reversed(chosen))

    def _stages(self, last: int) -> Iterator[StripStage]:
        """Yields each stage that ends with this layer, starting with the layer alone."""
        layer = self._layers[last]
        result = sum(map(stored_bytes, layer.outputs))
        # What cannot run by strips is no reason to give up on the rest, so it counts as free.
        yield StripStage((layer,), None, self._live[last] + result if has_rows(layer) else 0, 0)
        if not has_rows(layer):
            return
        rows = layer.outputs[0].shape[1]
        heights = {-(-rows // count) for count in _STRIP_COUNTS} - {rows}
        for first in reversed(range(max(last + 1 - _MOST_LAYERS, 0), last)):
            earlier = self._layers[first]
            if not has_rows(earlier) or self._last_read[earlier.outputs[0]] > last:
                return
            layers = tuple(self._layers[first : last + 1])
            for height in sorted(heights):
                yield self._estimate(layers, height, self._live[first] + result)

    def _estimate(self, layers: tuple[Chain, ...], height: int, held: int) -> StripStage:
        """Judges every strip by one in the middle. Operands and result are `held` throughout."""
        nodes = [node for layer in layers for node in layer.nodes]
        rows = nodes[-1].output.shape[1]
        start, count = (rows - height) // 2, -(-rows // height)
        needed = rows_needed(nodes, range(start, start + height))
        done = sum(work(n) * count * len(needed[n.output]) // n.output.shape[1] for n in nodes)
        extra = max(done - sum(map(work, nodes)), 0) + _CALL_COST * count * len(layers)
        return StripStage(layers, height, held + _working_set(layers, needed), extra)


def _working_set(layers: Sequence[Chain], needed: Mapping[Value, range]) -> int:
    """Returns the most bytes of intermediate strips that are live at once."""
    live: set[Value] = set()
    inside = {layer.outputs[0] for layer in layers}
    peak = 0
    for layer in reversed(layers):
        live |= inside.intersection(layer.inputs)
        peak = max(peak, sum(x.type.nbytes // x.shape[1] * len(needed[x]) for x in live))
        live.discard(layer.outputs[0])
    return peak
