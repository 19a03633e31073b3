"""Defines loops and conditionals as operators.

Each holds its body as a graph, so the code for a loop does not grow with its count. A body keeps
its own constants. Any other value that it reads from outside is *captured*: it is one of the node's
last operands, and one of the body's last inputs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import (
    Array,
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
from tinsmith.ops.nested import Nested

Values: TypeAlias = Sequence[Value]

MOST_NESTING = 16
"""How deeply loops and conditionals may be nested."""
MOST_INTERPRETED_TURNS = 100_000
"""The interpreter takes a `WhileLoop` that runs longer for one that never ends. C has no limit."""

_TRUTH = TensorType(DType.BOOL, ())


def types_of(values: Values) -> tuple[TensorType, ...]:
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
            fits = types_of(body.inputs) == tuple(types) and not body.states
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
        results = types_of(self.body.outputs)
        require(results == types_of(self.otherwise.outputs), "the branches give different types")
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
        same = types_of(self.body.outputs) == types[: 1 + self.carried]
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
        given, length = types_of(self.body.outputs), lengths.pop()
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
