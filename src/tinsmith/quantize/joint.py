"""Quantizes a model's entry points as one graph, so that they agree on weights and on states.

The joint graph holds them side by side. Each has its own copy of every state, and hands its update
to the next one's copy, so calibration meets the states that the entry points leave for each other.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from tinsmith.ir import Array, Builder, Graph, Node, Origin, State, TensorType, Value
from tinsmith.ir.builder import Change
from tinsmith.passes.simplify.sharing import share
from tinsmith.quantize.conversion import Conversion
from tinsmith.quantize.report import Quantized

T = TypeVar("T")


@dataclass(frozen=True)
class _JointOrigin(Origin):
    entry_point: int = 0


def join(graphs: Sequence[Graph]) -> Graph:
    """Builds the joint graph of graphs that have the same states. Equal constants become one."""
    if len(graphs) == 1:
        return graphs[0]
    b = Builder()
    new: dict[Value, Value] = {}
    for index, graph in enumerate(graphs):
        b.copy(graph.nodes, new, _with_origin(functools.partial(_joint, entry_point=index)))
    states = [
        replace(state, update=new.get(left.update, left.update))
        for index, graph in enumerate(graphs)
        for state, left in zip(graph.states, graphs[index - 1].states, strict=True)
    ]
    inputs = [value for graph in graphs for value in graph.inputs]
    outputs = [new.get(value, value) for graph in graphs for value in graph.outputs]
    return share(b.finish(inputs, outputs, states))


def joint_calls(calls: Sequence[Iterable[Sequence[Array]]]) -> Iterator[Sequence[Array]]:
    """Yields one call of every entry point at a time. One that runs out repeats its last."""
    latest: Sequence[Sequence[Array]] = [()] * len(calls)
    for turn in itertools.zip_longest(*calls):
        latest = [old if new is None else new for old, new in zip(latest, turn, strict=True)]
        yield [array for call in latest for array in call]


def split(quantized: Quantized, originals: Sequence[Graph]) -> list[Quantized]:
    """Takes what became of `join(originals)` apart again."""
    if len(originals) == 1:
        return [quantized]
    joint = share(quantized.graph)
    inputs = _portions(joint.inputs, (len(graph.inputs) for graph in originals))
    outputs = _portions(joint.outputs, (len(graph.outputs) for graph in originals))
    figures = _portions(quantized.output_sqnr_db, map(len, outputs))
    states = _portions(joint.states, (len(graph.states) for graph in originals))
    agreed = list(map(_agreed, originals[0].states, zip(*states, strict=True)))
    parts = []
    for index in range(len(originals)):
        handed_on = states[(index + 1) % len(states)]
        own = [replace(s, update=h.update) for s, h in zip(states[index], handed_on, strict=True)]
        graph = _extracted(joint, inputs[index], outputs[index], own, agreed)
        layers = tuple(
            replace(layer, origin=_plain(layer.origin))
            for layer in quantized.layers
            if getattr(layer.origin, "entry_point", index) == index
        )
        parts.append(replace(quantized, graph=graph, output_sqnr_db=figures[index], layers=layers))
    return parts


def _portions(items: Iterable[T], sizes: Iterable[int]) -> list[tuple[T, ...]]:
    remaining = iter(items)
    return [tuple(itertools.islice(remaining, size)) for size in sizes]


def _agreed(original: State, copies: Sequence[State]) -> State:
    """Returns a state in the type that all entry points chose, or as float if they differ."""
    types: set[TensorType] = {copy.value.type for copy in copies}
    return copies[0] if len(types) == 1 else original


def _extracted(
    joint: Graph,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    states: Sequence[State],
    agreed: Sequence[State],
) -> Graph:
    b = Conversion(joint, {})
    held = [Value(state.value.type) for state in agreed]
    new = {s.value: b.changed(value, s.value.type) for s, value in zip(states, held, strict=True)}
    b.copy(joint.nodes, new, _with_origin(_plain))
    kept = [
        replace(common, value=value, update=b.changed(new.get(own.update, own.update), value.type))
        for common, own, value in zip(agreed, states, held, strict=True)
    ]
    return b.finish(inputs, [new.get(value, value) for value in outputs], kept)


def _with_origin(convert: Callable[[Origin], Origin]) -> Change:
    return lambda b, node, operands: b.append(Node(node.op, operands, convert(node.origin)))


def _joint(origin: Origin, entry_point: int) -> Origin:
    return _JointOrigin(**vars(origin), entry_point=entry_point)


def _plain(origin: Origin) -> Origin:
    return Origin(origin.module, origin.file, origin.line, origin.code)
