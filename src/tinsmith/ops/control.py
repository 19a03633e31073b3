"""Defines loops and conditionals, and the functions that front ends build them with.

Each holds its body as a graph, so the code for a loop does not grow with its count. A body keeps
its own constants. Any other value that it reads from outside is *captured*: it is one of the node's
last operands, and one of the body's last inputs.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias, TypeVar

import numpy as np

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import (
    Array,
    Builder,
    DType,
    Graph,
    Interpreter,
    Node,
    Op,
    Tensor,
    TensorType,
    Value,
    require,
)
from tinsmith.ops import compose as c
from tinsmith.ops.bounded.sizes import SizeTracker
from tinsmith.ops.nested import Nested

BuilderT = TypeVar("BuilderT", bound=Builder)
Values: TypeAlias = Sequence[Value]

MOST_NESTING = 16
"""How deeply loops and conditionals may be nested."""
MOST_INTERPRETED_TURNS = 100_000
"""The interpreter takes a `WhileLoop` that runs longer for one that never ends. C has no limit."""

_TRUTH = TensorType(DType.BOOL, ())


def _types(values: Values) -> tuple[TensorType, ...]:
    return tuple(value.type for value in values)


class ControlFlow(Nested):
    """The base of the operators that decide at run time how often their bodies run."""

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def first_captured(self) -> int:
        """The index of the first captured value among a body's inputs."""
        raise NotImplementedError

    @property
    def nesting(self) -> int:
        inner = (node.op for body in self.bodies for node in body.nodes)
        return 1 + max((op.nesting for op in inner if isinstance(op, ControlFlow)), default=0)

    def with_bodies(self, change: Callable[[Graph], Graph]) -> Self:
        return replace(self, body=change(self.body))

    def _require_inputs(self, types: Sequence[TensorType]) -> None:
        require(self.nesting <= MOST_NESTING, f"loops nest more than {MOST_NESTING} deep")
        for body in self.bodies:
            fits = _types(body.inputs) == tuple(types) and not body.states
            require(fits and 0 <= self.first_captured <= len(types), "the operands do not fit")


@dataclass(frozen=True)
class If(ControlFlow):
    """Runs `body` if its first operand is true, and `otherwise` if not, on the other operands."""

    otherwise: Graph

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.body, self.otherwise

    @property
    def first_captured(self) -> int:
        return 0

    def with_bodies(self, change: Callable[[Graph], Graph]) -> Self:
        return replace(self, body=change(self.body), otherwise=change(self.otherwise))

    def infer(self, *types: TensorType) -> tuple[TensorType, ...]:
        require(types[:1] == (_TRUTH,), "the condition is not one bool")
        self._require_inputs(types[1:])
        results = _types(self.body.outputs)
        require(results == _types(self.otherwise.outputs), "the branches give different types")
        return results

    def evaluate(self, *tensors: Tensor) -> tuple[Array, ...]:
        condition, *captured = (tensor.data for tensor in tensors)
        return tuple(Interpreter(self.body if condition else self.otherwise).run(captured))


@dataclass(frozen=True)
class WhileLoop(ControlFlow):
    """Runs `body` for as long as a condition holds, and gives the last carried values.

    The operands are the first condition, the first `carried` values, and the captured ones. The
    body takes the last two groups, and gives the next condition and the next carried values.
    """

    carried: int

    @property
    def first_captured(self) -> int:
        return self.carried

    def infer(self, *types: TensorType) -> tuple[TensorType, ...]:
        require(types[:1] == (_TRUTH,), "the condition is not one bool")
        self._require_inputs(types[1:])
        same = _types(self.body.outputs) == types[: 1 + self.carried]
        require(same, "the body changes the type of a carried value")
        return types[1 : 1 + self.carried]

    def evaluate(self, *tensors: Tensor) -> tuple[Array, ...]:
        condition, *arrays = (tensor.data for tensor in tensors)
        carried, captured = arrays[: self.carried], arrays[self.carried :]
        interpreter = Interpreter(self.body)
        for _ in range(MOST_INTERPRETED_TURNS + 1):
            if not condition:
                return tuple(carried)
            condition, *carried = interpreter.run([*carried, *captured])
        raise InputError(f"a loop has not ended after {MOST_INTERPRETED_TURNS:,} turns")


@dataclass(frozen=True)
class ScanLoop(ControlFlow):
    """Runs `body` on each slice of some sequences along their first axis, in order.

    The operands are the first `carried` values, the `scanned` sequences, and the captured values.
    The body takes the same with a slice for each sequence, and gives the next carried values and
    some outputs. The results are the last carried values, and each output stacked over the turns.
    """

    carried: int
    scanned: int

    @property
    def first_captured(self) -> int:
        return self.carried + self.scanned

    def infer(self, *types: TensorType) -> tuple[TensorType, ...]:
        carried, sequences = types[: self.carried], types[self.carried : self.first_captured]
        lengths = {sequence.shape[:1] for sequence in sequences}
        fit = self.carried >= 0 and len(lengths) == 1 and lengths != {()}
        require(fit, "the sequences differ in length")
        slices = (sequence.with_shape(sequence.shape[1:]) for sequence in sequences)
        self._require_inputs((*carried, *slices, *types[self.first_captured :]))
        given, length = _types(self.body.outputs), lengths.pop()
        require(given[: self.carried] == carried, "the body changes the type of a carried value")
        return *carried, *(x.with_shape((*length, *x.shape)) for x in given[self.carried :])

    def evaluate(self, *tensors: Tensor) -> tuple[Array, ...]:
        arrays, count = [tensor.data for tensor in tensors], self.carried
        carried, sequences = arrays[:count], arrays[count : self.first_captured]
        turns, interpreter = len(sequences[0]), Interpreter(self.body)
        stacks = [np.empty((turns, *x.shape), x.dtype.numpy) for x in self.body.outputs[count:]]
        for turn in range(turns):
            slices = (sequence[turn, ...] for sequence in sequences)
            given = interpreter.run([*carried, *slices, *arrays[self.first_captured :]])
            carried = given[:count]
            for stack, output in zip(stacks, given[count:], strict=True):
                stack[turn] = output
        return *carried, *stacks


def all_nodes(graph: Graph) -> Iterator[Node[Op]]:
    """Yields a graph's nodes, each followed by those of its bodies if it is a loop or an `If`."""
    for node in graph.nodes:
        yield node
        for body in node.op.bodies if isinstance(node.op, ControlFlow) else ():
            yield from all_nodes(body)


def conditional(
    b: BuilderT,
    condition: Value,
    then: Callable[[BuilderT], Values],
    otherwise: Callable[[BuilderT], Values],
) -> tuple[Value, ...]:
    """Adds an `If`. Each branch builds its nodes on a builder of its own, from any outer values."""
    graphs = [_traced(b, [], branch) for branch in (then, otherwise)]
    if _types(graphs[0].outputs) != _types(graphs[1].outputs):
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
    if _types(before) != _types(after):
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
