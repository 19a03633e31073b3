"""Defines operators, values, nodes and graphs.

All of them are immutable, so a pass builds a new graph, and may share nodes with the old one.
Values and nodes compare by identity, which makes them keys for facts about a graph.
"""

import builtins
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from tinsmith.ir.types import Array, DType, Quantization, Shape, TensorType


class Op:
    """An operator: a frozen dataclass of attributes, with its type rule and its meaning."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def infer(self, *types: Any, **unused: Any) -> TensorType | tuple[TensorType, ...]:
        """Returns the result types from one `TensorType` for each input, and checks those."""
        raise NotImplementedError

    def evaluate(self, *tensors: Any, **unused: Any) -> Array | tuple[Array, ...]:
        """Computes the results from one `Tensor` for each input. The caller casts them."""
        raise NotImplementedError

    def result_types(self, types: Sequence[TensorType]) -> tuple[TensorType, ...]:
        results = self.infer(*types)
        return results if isinstance(results, tuple) else (results,)


OpT = TypeVar("OpT", bound=Op, covariant=True)
OtherOpT = TypeVar("OtherOpT", bound=Op)


@dataclass(frozen=True)
class Origin:
    """Says where in the user's model a node comes from."""

    module: str = ""
    file: str = ""
    line: int = 0
    code: str = ""

    def is_under(self, path: str) -> bool:
        """Tells whether the node comes from the module at this path, or from one inside it.

        PyTorch joins the parts of a path with dots, and model files with slashes.
        """
        return self.module == path or self.module.startswith((f"{path}.", f"{path}/"))

    def __str__(self) -> str:
        text = self.module or "the top module"
        if self.file:
            text += f" ({self.file}:{self.line})"
        return f"{text}: {self.code}" if self.code else text


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A graph input, a constant (which has `data`) or a node's result (which has `producer`)."""

    type: TensorType
    data: Array | None = None
    producer: "Node[Op] | None" = None

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return self.type.rank

    def made_by(self, kind: builtins.type[OtherOpT]) -> "Node[OtherOpT] | None":
        """Returns the node that produces this value, if its operator is of this kind."""
        if self.producer is not None and isinstance(self.producer.op, kind):
            return cast("Node[OtherOpT]", self.producer)
        return None

    def __repr__(self) -> str:
        return f"<Value {self.type}>"


def constant(
    data: ArrayLike, dtype: DType | None = None, quantization: Quantization | None = None
) -> Value:
    """Makes a constant that shares memory with `data`, which nobody may change afterwards."""
    array = np.asarray(data, dtype.numpy if dtype else None)
    return Value(TensorType(DType.of(array.dtype), array.shape, quantization), array)


class Node(Generic[OpT]):
    """One use of an operator. Making it runs the type rule."""

    __slots__ = ("inputs", "op", "origin", "outputs")

    def __init__(self, op: OpT, inputs: Sequence[Value], origin: Origin) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.origin = origin
        types = op.result_types([value.type for value in inputs])
        self.outputs: tuple[Value, ...] = tuple(Value(type_, producer=self) for type_ in types)

    @property
    def output(self) -> Value:
        """Returns the result of a node that has only one."""
        (output,) = self.outputs
        return output

    def __repr__(self) -> str:
        return f"<Node {self.op.name} in {self.origin}>"


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that lasts between runs. A run reads `value`, and leaves `update` in its place.

    All states are written back as if at once.
    """

    name: str
    initial: Array
    value: Value
    update: Value


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes in an order that they can run in. An output may be any value, a constant too."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node[Op], ...]
    outputs: tuple[Value, ...]
    states: tuple[State, ...] = ()

    @property
    def sources(self) -> tuple[Value, ...]:
        """Returns the values that a run starts from: the inputs, then the states."""
        return (*self.inputs, *(state.value for state in self.states))

    @property
    def results(self) -> tuple[Value, ...]:
        """Returns the values that outlive a run: the outputs, then the states' updates."""
        return (*self.outputs, *(state.update for state in self.states))

    @cached_property
    def users(self) -> Mapping[Value, Sequence[Node[Op]]]:
        """Maps each value to the nodes that read it, in order and once for each operand."""
        users: dict[Value, list[Node[Op]]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        return users

    @cached_property
    def constants(self) -> tuple[Value, ...]:
        operands = (*(value for node in self.nodes for value in node.inputs), *self.results)
        return tuple(dict.fromkeys(value for value in operands if value.data is not None))
