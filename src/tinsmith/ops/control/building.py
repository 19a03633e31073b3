"""Builds loops and conditionals from callbacks, and captures the outer values that those use."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tinsmith.errors import UnsupportedError
from tinsmith.ir import (
    Builder,
    DType,
    Graph,
    Value,
)
from tinsmith.ops import compose as c
from tinsmith.ops.bounded.sizes import SizeTracker
from tinsmith.ops.control.operators import If, ScanLoop, Values, WhileLoop, types_of

BuilderT = TypeVar("BuilderT", bound=Builder)


def conditional(
    b: BuilderT,
    condition: Value,
    then: Callable[[BuilderT], Values],
    otherwise: Callable[[BuilderT], Values],
) -> tuple[Value, ...]:
    """Adds an `If`. Each branch builds its nodes on a builder of its own, from any outer values."""
    graphs = [_traced(b, [], branch) for branch in (then, otherwise)]
    if types_of(graphs[0].outputs) != types_of(graphs[1].outputs):
        raise UnsupportedError(
            "the branches of a conditional give tensors of different shapes or dtypes.\n"
            "Make both give the same, with fixed shapes."
        )
    captured = _free_values(graphs)
    op = If(*(_closed(graph, captured) for graph in graphs))
    return b.add_multiple(op, _truth(b, condition), *captured)


def while_loop(
    b: BuilderT,
    condition: Callable[[BuilderT, Values], Value],
    step: Callable[[BuilderT, Values], Values],
    initial: Values,
) -> tuple[Value, ...]:
    """Adds a loop that replaces the carried values by `step` of them while `condition` holds."""
    carried = [Value(value.type) for value in initial]

    def turn(inner: BuilderT) -> Values:
        following = _unchanged_in_type(carried, step(inner, carried))
        return _truth(inner, condition(inner, following)), *following

    graph = _traced(b, carried, turn)
    captured = _free_values([graph])
    op = WhileLoop(_closed(graph, captured), len(carried))
    return b.add_multiple(op, _truth(b, condition(b, initial)), *initial, *captured)


def scan(
    b: BuilderT,
    step: Callable[[BuilderT, Values, Values], tuple[Values, Values]],
    initial: Values,
    sequences: Values,
) -> tuple[Values, Values]:
    """Adds a loop over the first axis of the sequences.

    `step` takes the carried values and a slice of each sequence, and returns the next carried
    values and its outputs. This returns the last carried values, and the stacked outputs.
    """
    carried = [Value(value.type) for value in initial]
    slices = [Value(value.type.with_shape(value.shape[1:])) for value in sequences]

    def turn(inner: BuilderT) -> Values:
        following, outputs = step(inner, carried, slices)
        return *_unchanged_in_type(carried, following), *outputs

    graph = _traced(b, [*carried, *slices], turn)
    captured = _free_values([graph])
    op = ScanLoop(_closed(graph, captured), len(carried), len(slices))
    results = b.add_multiple(op, *initial, *sequences, *captured)
    return results[: len(carried)], results[len(carried) :]


def _truth(b: Builder, condition: Value) -> Value:
    return c.reshape(b, c.cast(b, condition, DType.BOOL), ())


def _unchanged_in_type(before: Values, after: Values) -> Values:
    if types_of(before) != types_of(after):
        raise UnsupportedError(
            "a loop changes the shape or the dtype of a value that it carries, and memory is"
            " planned ahead of time.\nCarry a tensor of the final size, and write into it."
        )
    return after


def _traced(b: BuilderT, inputs: Values, build: Callable[[BuilderT], Values]) -> Graph:
    """Returns what `build` adds to a new builder, as a graph that may still read outer values."""
    inner = copy.copy(b)  # It keeps the class and all that a front end's builder knows.
    inner.nodes = []
    results = build(inner)
    if isinstance(inner, SizeTracker) and any(map(inner.is_bounded, results)):
        raise UnsupportedError(
            "a branch or a loop gives a shape that depends on the data.\n"
            "Reduce the selection, or pad it to a fixed size, inside the branch or the loop."
        )
    return inner.finish(inputs, results)


def _free_values(graphs: Sequence[Graph]) -> list[Value]:
    """Returns the values that the graphs read and do not define, constants apart."""
    free: dict[Value, None] = {}
    for graph in graphs:
        own = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
        read = (*(value for node in graph.nodes for value in node.inputs), *graph.outputs)
        free.update((value, None) for value in read if value.data is None and value not in own)
    return list(free)


def _closed(graph: Graph, captured: Values) -> Graph:
    """Returns the graph with a further input in place of each captured value."""
    reading = replace(graph, inputs=(*graph.inputs, *captured))
    b, inputs = Builder(), [Value(value.type) for value in reading.inputs]
    return b.finish(inputs, b.inline(reading, *inputs))
