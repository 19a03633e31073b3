"""Divides a graph into the chains of nodes that will each become one kernel.

Passes that save memory run before fusion, and use these chains to estimate which values are stored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.ir import Graph, Node, Op, Value
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.movement import Broadcast, Reshape, Slice, Transpose

_VIEWS = (Reshape, Transpose, Slice, Broadcast)


def owner(value: Value) -> Value:
    """Returns the value whose memory this one is a view of, or else the value itself."""
    while value.producer and isinstance(value.producer.op, _VIEWS):
        value = value.producer.inputs[0]
    return value


def stored_bytes(value: Value) -> int:
    """Returns the RAM that a value takes of its own. A view and a constant take none."""
    return value.type.nbytes if value.data is None and owner(value) is value else 0


@dataclass(frozen=True, eq=False)
class Chain:
    """A node and the elementwise nodes after it. What passes between them is never stored."""

    nodes: tuple[Node[Op], ...]

    @property
    def inputs(self) -> tuple[Value, ...]:
        operands = (value for node in self.nodes for value in node.inputs)
        return tuple(dict.fromkeys(x for x in operands if x.producer not in self.nodes))

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.nodes[-1].outputs


def layers_of(graph: Graph) -> list[Chain]:
    """Returns the graph's chains, in the order of their last nodes."""
    results = set(graph.results)
    chains: dict[Node[Op], list[Node[Op]]] = {}

    def is_continued(value: Value, node: Node[Op]) -> bool:
        producer = value.producer
        if producer is None or producer.outputs != (value,) or isinstance(producer.op, _VIEWS):
            return False
        is_private = set(graph.users[value]) == {node} and value not in results
        return is_private and isinstance(node.op, Elementwise) and value.shape == node.output.shape

    places = {node: place for place, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        earlier = [x.producer for x in node.inputs if x.producer and is_continued(x, node)]
        latest = max(earlier, key=places.__getitem__, default=None)
        chains[node] = [*(chains.pop(latest) if latest else ()), node]
    return [Chain(tuple(chain)) for chain in chains.values()]


def live_bytes(graph: Graph, layers: Sequence[Chain]) -> list[int]:
    """Returns the RAM in use before each layer, and after the last."""
    deaths = {owner(x): step for step, layer in enumerate(layers) for x in layer.inputs}
    deaths |= dict.fromkeys(map(owner, graph.results), len(layers))
    freed = [0] * (len(layers) + 1)
    for value, step in deaths.items():
        freed[step] += stored_bytes(value)
    live = [sum(stored_bytes(value) for value in graph.sources if value in deaths)]
    for step, layer in enumerate(layers):
        born = sum(stored_bytes(value) for value in layer.outputs if value in deaths)
        live.append(live[-1] + born - freed[step])
    return live


def work(node: Node[Op]) -> int:
    """Counts a product's multiply-adds or, for any other node, the elements of its result."""
    size = node.outputs[0].type.size
    if isinstance(node.op, Weighted):
        return size * math.prod(node.inputs[1].shape[1:])
    return size * node.inputs[0].shape[-1] if isinstance(node.op, MatMul) else size


def multiply_adds(graph: Graph) -> int:
    return sum(work(node) for node in graph.nodes if isinstance(node.op, Weighted | MatMul))


def headroom(graph: Graph) -> dict[Node[Op], int]:
    """Returns the scratch that each node may use and raise the graph's peak by at most 1/32."""
    layers = layers_of(graph)
    before = zip(live_bytes(graph, layers), layers, strict=False)
    during = {layer: live + sum(map(stored_bytes, layer.outputs)) for live, layer in before}
    ceiling = max(during.values(), default=0) * 33 // 32
    return {node: ceiling - used for layer, used in during.items() for node in layer.nodes}
