"""Splits a graph between an accelerator and the CPU.

Nodes are put in stages that run in turn: even ones on the CPU, odd ones on the accelerator. A node
goes in the first stage of its kind that its operands allow, which gives the fewest accelerator
regions that have no cycle. A *piece* is a connected part of one stage.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Builder, DType, Graph, Node, Op, Origin, Value, subgraph, verify
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.elementwise import Cast
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Reshape
from tinsmith.ops.nested import Region
from tinsmith.ops.quantized.primitives import Dequantize, Quantize

Refusal: TypeAlias = Callable[[Node[Op]], str | None]
_Stages: TypeAlias = dict[Node[Op], int]

_TOO_SMALL = "it does too little work to pay for moving its data"
_MOST_REASONS_SHOWN = 3


@dataclass(frozen=True)
class CpuModules:
    """Module paths that the user keeps on the CPU, each with all that it holds."""

    paths: tuple[str, ...] = ()

    def __contains__(self, node: Node[Op]) -> bool:
        return any(node.origin.is_under(path) for path in self.paths)

    def check(self, *graphs: Graph) -> None:
        modules = dict.fromkeys(node.origin.module for graph in graphs for node in graph.nodes)
        for path in self.paths:
            if not any(Origin(module).is_under(path) for module in modules):
                known = [module for module in modules if module]
                listed = ", ".join(known[:12]) + (", ..." if len(known) > 12 else "")
                raise InputError(
                    f"cpu_modules names {path!r}, and no operator of the model comes from it.\n"
                    f"  Operators come from: {listed or 'the top module only'}"
                )


def partition(
    graph: Graph,
    refusal: Refusal,
    accelerator: str,
    cpu: str,
    *,
    strict: bool = False,
    cpu_modules: CpuModules | None = None,
) -> Graph:
    """Returns the same graph as a series of `Region` nodes, for the two targets in turn.

    `strict` refuses to leave anything to the CPU but `cpu_modules` and conversions.
    """
    chosen = cpu_modules or CpuModules()
    reasons: dict[Node[Op], str] = {}
    for node in graph.nodes:
        if node in chosen:
            reasons[node] = "cpu_modules names it"
        elif (reason := refusal(node)) is not None:
            if strict and not is_conversion(node):
                raise UnsupportedError(
                    f"{accelerator} does not take {node.op.name}: {reason}.\n  in {node.origin}\n"
                    "  Drop strict to run it on the CPU, or name its module in cpu_modules."
                )
            reasons[node] = reason
    on_cpu = _joined_by_sums(graph, reasons)
    stages = _schedule(graph, on_cpu)
    while not strict and (small := _unprofitable(graph, stages)):
        reasons.update(dict.fromkeys(small, _TOO_SMALL))
        on_cpu.update(small)
        stages = _schedule(graph, on_cpu)
    return _outline(graph, stages, reasons, accelerator, cpu)


def is_conversion(node: Node[Op]) -> bool:
    """Tells whether a node only narrows, widens or checks integers, as `narrow` has the CPU do."""
    if isinstance(node.op, Take):
        table = node.inputs[0].data
        if table is None or table.dtype != np.int32:
            return False
        return np.array_equal(table, np.arange(table.size))
    dtypes = {value.dtype for value in (*node.inputs, *node.outputs)}
    return isinstance(node.op, Cast) and dtypes == {DType.INT32, DType.INT64}


def is_sum(value: Value) -> bool:
    """Tells whether this is a quantized accumulator, which never crosses between targets."""
    return value.type.quantization is not None and value.dtype in (DType.INT32, DType.INT64)


def extract(graph: Graph, nodes: Sequence[Node[Op]]) -> tuple[Graph, list[Value], list[Value]]:
    """Makes a graph of some nodes, and returns it with the values that it takes and gives."""
    inside, results = set(nodes), set(graph.results)
    given = [
        value
        for node in nodes
        for value in node.outputs
        if value in results or not inside.issuperset(graph.users[value])
    ]
    taken, body = subgraph(nodes, given)
    return body, taken, given


def _neighbours(graph: Graph, node: Node[Op]) -> Iterator[tuple[Value, Node[Op]]]:
    for value in node.inputs:
        if value.producer is not None:
            yield value, value.producer
    for value in node.outputs:
        for user in graph.users[value]:
            yield value, user


def _joined_by_sums(graph: Graph, nodes: Collection[Node[Op]]) -> set[Node[Op]]:
    joined, pending = set(nodes), list(nodes)
    while pending:
        for value, other in _neighbours(graph, pending.pop()):
            if is_sum(value) and other not in joined:
                joined.add(other)
                pending.append(other)
    return joined


def _pieces(graph: Graph, stages: _Stages) -> Iterator[list[Node[Op]]]:
    seen: set[Node[Op]] = set()
    for first in graph.nodes:
        if first in seen:
            continue
        seen.add(first)
        piece = [first]
        for node in piece:
            for _, other in _neighbours(graph, node):
                if stages[other] == stages[first] and other not in seen:
                    seen.add(other)
                    piece.append(other)
        yield piece


def _schedule(graph: Graph, on_cpu: Collection[Node[Op]]) -> _Stages:
    stages: _Stages = {}
    for node in graph.nodes:
        ready = max((stages[v.producer] for v in node.inputs if v.producer), default=0)
        stages[node] = ready + (ready + (node not in on_cpu)) % 2
    # A piece then waits until it is needed, so that a side branch joins the nodes that it feeds.
    last = max(stages.values(), default=0)
    for piece in sorted(_pieces(graph, stages), key=lambda piece: -stages[piece[0]]):
        stage = stages[piece[0]]
        readers = (stages[u] for node in piece for v in node.outputs for u in graph.users[v])
        needed = min((reader for reader in readers if reader != stage), default=last)
        stages.update(dict.fromkeys(piece, needed - (needed - stage) % 2))
    return stages


def _work(node: Node[Op]) -> int:
    """Estimates how many operations the CPU is spared if the accelerator takes this node."""
    if isinstance(node.op, Reshape):
        return 0
    if isinstance(node.op, Weighted):
        return node.output.type.size * math.prod(node.inputs[1].shape[1:])
    if isinstance(node.op, MatMul):
        return node.output.type.size * node.inputs[0].shape[-1]
    return max(value.type.size for value in (*node.inputs, *node.outputs))


def _unprofitable(graph: Graph, stages: _Stages) -> list[Node[Op]]:
    """Returns the accelerator's pieces whose work is less than their traffic with the CPU."""
    small = []
    for piece in _pieces(graph, stages):
        if stages[piece[0]] % 2:
            edges = (edge for node in piece for edge in _neighbours(graph, node))
            exchanged = {value for value, other in edges if stages[other] % 2 == 0}
            if sum(map(_work, piece)) < sum(value.type.size for value in exchanged):
                small += piece
    return small


def _explain(nodes: Sequence[Node[Op]], reasons: Mapping[Node[Op], str]) -> str:
    """Lists each reason with the first node that has it. Refusals precede their consequences."""

    def is_consequence(node: Node[Op]) -> bool:
        converts = is_conversion(node) or isinstance(node.op, Cast | Dequantize | Quantize)
        return converts or reasons.get(node) == _TOO_SMALL

    first: dict[str, Node[Op]] = {}
    for node in sorted(nodes, key=is_consequence):
        if node in reasons:
            first.setdefault(reasons[node], node)
    lines = [f"{reason} ({node.op.name} in {node.origin})" for reason, node in first.items()]
    if len(lines) > _MOST_REASONS_SHOWN:
        lines[_MOST_REASONS_SHOWN:] = [f"and {len(lines) - _MOST_REASONS_SHOWN} more"]
    return "; ".join(lines)


def _outline(
    graph: Graph, stages: _Stages, reasons: Mapping[Node[Op], str], accelerator: str, cpu: str
) -> Graph:
    members: dict[int, list[Node[Op]]] = defaultdict(list)
    for node in graph.nodes:
        members[stages[node]].append(node)
    # Two stages of one kind meet where the stage between them is empty.
    groups: list[tuple[str, list[Node[Op]]]] = []
    for stage, nodes in sorted(members.items()):
        target = accelerator if stage % 2 else cpu
        if groups and groups[-1][0] == target:
            groups[-1][1].extend(nodes)
        else:
            groups.append((target, nodes))

    builder = Builder()
    outer: dict[Value, Value] = {}
    for target, nodes in groups:
        body, taken, given = extract(graph, nodes)
        region = Region(body, target, _explain(nodes, reasons))
        results = builder.add_multiple(region, *(outer.get(value, value) for value in taken))
        outer.update(zip(given, results, strict=True))
    plan = builder.finish_like(graph, outer)
    verify(plan)
    return plan
