"""Finds the streams of a graph: the values whose channels can only be scaled together.

Gains pass through ReLUs, pools, residual sums and one side of a product for nothing. Two kinds of
operator that no gain commutes with are rebuilt around them, where `G` undoes the gains of `x`:

LayerNorm(x)   becomes   LayerNorm(G(x))
HardSwish(x)   becomes   x * HardSigmoid(G(x)), which has the same gains. So do SiLU and GELU.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Builder, Graph, Node, Op, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Binary, BinaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Broadcast, Concat, Slice, Transpose
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.quantize import curves
from tinsmith.quantize.channels import absorbs_gains, passes_gains, scaled_parameters
from tinsmith.quantize.forms import Curve, Gains, carried, is_binary, is_lookup
from tinsmith.quantize.graphs import connected


@dataclass(frozen=True)
class Stream:
    """Holds values that share gains. `stored` ones are computed with, and `readers` undo the gains.

    `adds_work` says that gains here cost operators at run time, for a norm or a gate.
    """

    values: tuple[Value, ...]
    stored: tuple[Value, ...]
    readers: tuple[Node[Op], ...]
    adds_work: bool


def find_streams(graph: Graph) -> Iterator[Stream]:
    """Yields each stream that layers with weights make, and that only such layers read."""
    links = {node: _linked_operands(node) for node in graph.nodes}
    makers = [n for n in graph.nodes if absorbs_gains(graph, n) or _is_own_table(graph, n)]
    pairs = [(x, node.output) for node, operands in links.items() for x in operands]
    pairs += [(node.output, node.output) for node in makers]
    made, results = {*makers, *filter(links.get, links)}, set(graph.results)
    for values in dict.fromkeys(connected(pairs).values()):
        uses = [(value, user) for value in values for user in graph.users[value]]
        readers = tuple(user for value, user in uses if value not in links[user])
        is_closed = all(value.producer in made for value in values) and results.isdisjoint(values)
        if is_closed and all(absorbs_gains(graph, node) for node in readers):
            stored = tuple(v for v in values if not all(map(carried, graph.users[v])))
            adds_work = any(_is_norm(user) or _needs_gate(user) for _, user in uses)
            yield Stream(values, stored, readers, adds_work)


def _linked_operands(node: Node[Op]) -> tuple[Value, ...]:
    """Returns the operands that must have the same gains as the node's result."""
    result = node.outputs[0]
    if not (result.dtype.is_float and result.rank and result.type.size):
        return ()
    varying = tuple(value for value in node.inputs if value.data is None)
    whole = tuple(value for value in varying if value.shape[-1:] == result.shape[-1:])
    last = result.rank - 1
    match node.op:
        case Binary(BinaryFunction.MUL) if whole and len(set(node.inputs)) == 2:
            # The other factor is usually a gate: smaller, or straight from a function.
            return (max(whole, key=lambda v: (v.type.size, not v.made_by(Curve))),)
        case Binary(BinaryFunction.ADD | BinaryFunction.SUB) | Broadcast():
            passes = True
        case Concat(axis):
            passes = axis != last
        case Slice(step=step):
            passes = step[-1] == 1
        case Transpose(permutation):
            passes = permutation[-1] == last
        case Curve():
            passes = curves.is_homogeneous(node.op) or curves.gate(node.op) is not None
        case _:
            passes = passes_gains(node)
    return varying if passes and whole == varying else ()


def _is_own_table(graph: Graph, node: Node[Op]) -> bool:
    is_embedding = (
        isinstance(node.op, Take) and is_lookup(node) and node.op.axis < node.inputs[0].rank - 1
    )
    return is_embedding and len(graph.users[node.inputs[0]]) == 1


def _is_norm(node: Node[Op]) -> bool:
    return isinstance(node.op, LayerNorm | RmsNorm)


def _needs_gate(node: Node[Op]) -> bool:
    return isinstance(node.op, Curve) and not curves.is_homogeneous(node.op)


def with_gains(
    b: Builder, node: Node[Op], inputs: list[Value], gains: Mapping[Value, Array]
) -> Sequence[Value] | None:
    """Builds a node whose operand or result has gains. Returns None if it needs no change."""
    before, after = gains.get(node.inputs[0]), gains.get(node.outputs[0])
    if before is None and after is None:
        return None
    x = inputs[0]
    if isinstance(node.op, Curve):
        gate = curves.gate(node.op) if _needs_gate(node) else None
        return None if gate is None else [c.mul(b, x, b.add(gate, _restored(b, x, before)))]
    if _is_norm(node):
        parameters = scaled_parameters(node, None, after)
        return [b.add(node.op, _restored(b, x, before), *parameters)]
    if isinstance(node.op, Concat | Take) or is_binary(
        node, BinaryFunction.ADD, BinaryFunction.SUB
    ):
        assert after is not None
        return [b.add(node.op, *(_scaled_constant(value, after) for value in inputs))]
    if _linked_operands(node):
        return None
    return [b.add(node.op, x, *scaled_parameters(node, before, after))]


def _restored(b: Builder, x: Value, gains: Array | None) -> Value:
    if gains is None:
        return x
    return b.add(Gains(), x, constant(1 / gains.reshape((1,) * (x.rank - 1) + (-1,)), x.dtype))


def _scaled_constant(value: Value, gains: Array) -> Value:
    if value.data is None or not value.dtype.is_float:
        return value
    return constant(value.data * gains.astype(np.float32), value.dtype)
