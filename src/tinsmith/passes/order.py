"""Reorders independent layers so that the least memory is live at once.

A branching network can run in many orders, and the arena is as large as the fullest moment of the
chosen one.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tinsmith.ir import Graph, Value, verify
from tinsmith.passes.layers import Chain, layers_of, live_bytes, owner, stored_bytes

_BEAM_WIDTH = 16
_MOST_CHOICES = 6

_Stack: TypeAlias = "tuple[int, _Stack] | None"
"""Prefixes share their tails, so a step costs the same however many layers are ready."""


@dataclass(frozen=True)
class _Prefix:
    """The start of an order. `done` has a bit for each layer in it.

    Of the layers that can come next, `views` need no memory, and `ready` are the others.
    """

    peak: int
    live: int
    done: int
    views: _Stack
    ready: _Stack
    last: int = -1
    before: "_Prefix | None" = None


class _OrderSearch:
    """Extends partial orders a layer at a time."""

    def __init__(self, graph: Graph, layers: Sequence[Chain]) -> None:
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
        for index, views, ready in _choices(prefix):
            done = prefix.done | 1 << index
            during = prefix.live + self._born[index]
            freed = sum(size for readers, size in self._mortal[index] if not readers & ~done)
            woken = [other for other in self._followers[index] if not self.needs[other] & ~done]
            stacks = self.pushed(woken, views, ready)
            yield _Prefix(max(prefix.peak, during), during - freed, done, *stacks, index, prefix)

    def pushed(self, layers: Iterable[int], views: _Stack, ready: _Stack) -> tuple[_Stack, _Stack]:
        for index in sorted(layers, reverse=True):
            views, ready = (views, (index, ready)) if self._born[index] else ((index, views), ready)
        return views, ready


def _choices(prefix: _Prefix) -> Iterator[tuple[int, _Stack, _Stack]]:
    """Layers to try next, each with both stacks less that layer."""
    # A view costs nothing, so there is no choice to make while one is ready.
    if prefix.views:
        yield *prefix.views, prefix.ready
        return
    passed: list[int] = []
    rest = prefix.ready
    while rest and len(passed) < _MOST_CHOICES:
        index, rest = rest
        others = rest
        for other in reversed(passed):
            others = other, others
        yield index, None, others
        passed.append(index)


def order(graph: Graph) -> Graph:
    """Returns the graph in an order with a lower peak, or the same graph if it finds none."""
    layers = layers_of(graph)
    live = live_bytes(graph, layers)
    peaks = (n + sum(map(stored_bytes, x.outputs)) for n, x in zip(live, layers, strict=False))
    search = _OrderSearch(graph, layers)
    ready = tuple(index for index, needs in enumerate(search.needs) if not needs)
    beam = [_Prefix(0, live[0], 0, *search.pushed(ready, None, None))]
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
