"""Orders independent layers so that the least memory is live at once."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tinsmith.ir import Graph, Value, verify
from tinsmith.passes.layers import Layer, layers_of, live_bytes, owner, stored_bytes

_BEAM_WIDTH = 16
_MOST_CHOICES = 6


@dataclass(frozen=True)
class _Prefix:
    """The start of an order. `done` has a bit for each layer in it."""

    peak: int
    live: int
    done: int
    ready: tuple[int, ...]
    last: int = -1
    before: "_Prefix | None" = None


class _Search:
    def __init__(self, graph: Graph, layers: Sequence[Layer]) -> None:
        makers = {value: index for index, layer in enumerate(layers) for value in layer.outputs}
        results = set(map(owner, graph.results))
        readers: dict[Value, int] = defaultdict(int)
        self.needs = [0] * len(layers)
        self._followers: list[set[int]] = [set() for _ in layers]
        for index, layer in enumerate(layers):
            for value in layer.inputs:
                readers[owner(value)] |= 1 << index
                if value in makers:
                    self.needs[index] |= 1 << makers[value]
                    self._followers[makers[value]].add(index)
        self._born = [sum(map(stored_bytes, layer.outputs)) for layer in layers]
        self._mortal = [
            [(readers[x], stored_bytes(x)) for x in set(map(owner, layer.inputs)) - results]
            for layer in layers
        ]

    def extensions(self, prefix: _Prefix) -> Iterator[_Prefix]:
        # A view costs nothing, so there is no choice to make while one is ready.
        free = [index for index in prefix.ready if not self._born[index]]
        for index in free[:1] or prefix.ready[:_MOST_CHOICES]:
            done = prefix.done | 1 << index
            during = prefix.live + self._born[index]
            freed = sum(size for readers, size in self._mortal[index] if not readers & ~done)
            woken = [other for other in self._followers[index] if not self.needs[other] & ~done]
            ready = (*sorted(woken), *(other for other in prefix.ready if other != index))
            yield _Prefix(max(prefix.peak, during), during - freed, done, ready, index, prefix)


def order(graph: Graph) -> Graph:
    """The graph in an order with a lower peak, or the very same graph if none is found."""
    layers = layers_of(graph)
    live = live_bytes(graph, layers)
    peaks = (n + sum(map(stored_bytes, x.outputs)) for n, x in zip(live, layers, strict=False))
    search = _Search(graph, layers)
    ready = tuple(index for index, needs in enumerate(search.needs) if not needs)
    beam = [_Prefix(0, live[0], 0, ready)]
    for _ in layers:
        best: dict[int, _Prefix] = {}
        for longer in (longer for prefix in beam for longer in search.extensions(prefix)):
            if longer.done not in best or longer.peak < best[longer.done].peak:
                best[longer.done] = longer
        beam = heapq.nsmallest(
            _BEAM_WIDTH, best.values(), lambda prefix: (prefix.peak, prefix.live)
        )
    (prefix,) = beam
    if prefix.peak >= max(peaks, default=0):
        return graph
    backwards = []
    while prefix.before:
        backwards.append(layers[prefix.last])
        prefix = prefix.before
    ordered = replace(graph, nodes=tuple(n for layer in reversed(backwards) for n in layer.nodes))
    verify(ordered)
    return ordered
