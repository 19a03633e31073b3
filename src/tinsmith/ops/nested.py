"""Defines the base of operators that hold a graph, and those that wrap one for a target."""

from dataclasses import dataclass

from tinsmith.ir import Array, Graph, Interpreter, Op, Tensor, TensorType, require


@dataclass(frozen=True)
class Nested(Op):
    """Runs `body`, which has no state and keeps its own constants."""

    body: Graph

    def infer(self, *types: TensorType) -> tuple[TensorType, ...]:
        expected = tuple(value.type for value in self.body.inputs)
        require(types == expected and not self.body.states, "the operands do not fit the body")
        return tuple(value.type for value in self.body.outputs)

    def evaluate(self, *tensors: Tensor) -> tuple[Array, ...]:
        return tuple(Interpreter(self.body).run([tensor.data for tensor in tensors]))


@dataclass(frozen=True)
class Fused(Nested):
    """One kernel: elementwise operators, after at most one other whose epilogue they are."""


@dataclass(frozen=True)
class Region(Nested):
    """A part of the model that runs on one target. `reason` says why, where that is the CPU."""

    target: str
    reason: str = ""
