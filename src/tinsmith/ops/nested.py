"""Defines the base of operators that hold a graph, and those that wrap one for a target."""

from dataclasses import dataclass

from tinsmith.ir import Array, Graph, Interpreter, Node, Op, Tensor, TensorType, require
from tinsmith.ops.elementwise import Elementwise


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
    """One kernel: elementwise operators, after one other or before one reduction, or alone."""


@dataclass(frozen=True)
class Region(Nested):
    """A part of the model that runs on one target. `reason` says why, where that is the CPU."""

    target: str
    reason: str = ""


def members(node: Node[Op]) -> tuple[Node[Op], ...]:
    """Returns the nodes that a fused node stands for, or else the node itself."""
    return node.op.body.nodes if isinstance(node.op, Fused) else (node,)


def lead_node(node: Node[Op]) -> Node[Op]:
    """Returns the one member that is not elementwise, or else the last."""
    inside = members(node)
    return next((n for n in inside if not isinstance(n.op, Elementwise)), inside[-1])
