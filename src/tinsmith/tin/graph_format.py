"""Turns a graph into records and named tensors, and back.

Values are numbered in this order: inputs, states, constants, then each node's results. The types
of results are not stored: reading runs every operator's type rule again, and then the verifier.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.ir import (
    Array,
    Graph,
    InvalidGraphError,
    Node,
    Op,
    Origin,
    State,
    TensorType,
    Value,
    constant,
    require,
    verify,
)
from tinsmith.ops.control import MOST_NESTING
from tinsmith.ops.custom import Custom
from tinsmith.ops.window import Window
from tinsmith.tin.codec import decode, encode
from tinsmith.tin.names import OPERATORS, stored_form
from tinsmith.tin.records import ConstantRecord, GraphRecord, NodeRecord, StateRecord

T = TypeVar("T")

MOST_NODES = 200_000
MOST_AXES = 16
LARGEST_TENSOR_BYTES = (1 << 31) - 1
LARGEST_WINDOW_SETTING = 1 << 20


class Tensors:
    """Holds the arrays of a file by name. All of its graphs share them."""

    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        self.arrays = dict(arrays or {})
        self._added: dict[int, tuple[str, Array]] = {}

    def add(self, array: Array) -> str:
        """Returns the array's name. An array that several entry points hold is stored once."""
        if id(array) not in self._added:
            name = str(len(self.arrays))
            self.arrays[name] = np.asarray(array, order="C")
            self._added[id(array)] = name, array
        return self._added[id(array)][0]

    def __getitem__(self, name: str) -> Array:
        require(name in self.arrays, f"the tensor {name[:40]!r} is missing")
        array = self.arrays[name]
        if array.dtype == np.bool_:
            require(array.view(np.uint8).max(initial=0) <= 1, "a bool is neither 0 nor 1")
        return array


def to_record(graph: Graph, tensors: Tensors) -> GraphRecord:
    """Describes the graph, and adds its constants and first states to `tensors`."""
    computed = (value for node in graph.nodes for value in node.outputs)
    number = {value: i for i, value in enumerate((*graph.sources, *graph.constants, *computed))}
    origins = {origin: i for i, origin in enumerate(dict.fromkeys(n.origin for n in graph.nodes))}

    def stored(value: Value, data: Array | None) -> ConstantRecord:
        assert data is not None
        _check_limits(value.type)
        return ConstantRecord(tensors.add(data), value.type.quantization)

    def described(node: Node[Op]) -> NodeRecord:
        if isinstance(node.op, Custom):
            raise UnsupportedError(
                f"{node.op.operator} runs a tile kernel, which is code, and a .tin holds only data."
                f"\n  in {node.origin}\n  Use export, or compile where the kernel is attached."
            )
        for value in node.outputs:
            _check_limits(value.type)
        attributes = encode(
            _converted(node.op, Graph, lambda g: to_record(g, tensors)), type(node.op)
        )
        inputs = tuple(number[value] for value in node.inputs)
        return NodeRecord(stored_form(type(node.op)).name, attributes, inputs, origins[node.origin])

    return GraphRecord(
        tuple(value.type for value in graph.inputs),
        tuple(
            StateRecord(state.name, stored(state.value, state.initial), number[state.update])
            for state in graph.states
        ),
        tuple(stored(value, value.data) for value in graph.constants),
        tuple(origins),
        tuple(map(described, graph.nodes)),
        tuple(number[value] for value in graph.outputs),
    )


def _converted(op: Any, kind: type[T], convert: Callable[[T], object]) -> Any:
    """Returns the operator with its bodies converted, from graphs to records or the reverse."""
    return replace(op, **{k: convert(v) for k, v in vars(op).items() if isinstance(v, kind)})


def from_record(record: GraphRecord, tensors: Tensors, depth: int = 0) -> Graph:
    """Raises `InvalidGraphError` or `DecodeError` unless the graph is well formed."""
    require(len(record.nodes) <= MOST_NODES, f"it has more than {MOST_NODES:,} nodes")
    require(depth <= MOST_NESTING, f"its loops nest more than {MOST_NESTING} deep")

    def body(inner: GraphRecord) -> Graph:
        return from_record(inner, tensors, depth + 1)

    def loaded(stored: ConstantRecord) -> Value:
        return constant(tensors[stored.tensor], quantization=stored.quantization)

    inputs = tuple(Value(type_) for type_ in record.inputs)
    held = tuple(Value(loaded(state.initial).type) for state in record.states)
    constants = tuple(map(loaded, record.constants))
    verify(Graph((*inputs, *held), (), constants))
    values = [*inputs, *held, *constants]
    for value in values:
        _check_limits(value.type)
    nodes = []
    for index, stored in enumerate(record.nodes):
        nodes.append(_node(stored, values, record.origins, body, f"node {index}"))
        values += nodes[-1].outputs
    states = tuple(
        State(state.name, tensors[state.initial.tensor], value, _at(values, state.update))
        for state, value in zip(record.states, held, strict=True)
    )
    graph = Graph(inputs, tuple(nodes), tuple(_at(values, i) for i in record.outputs), states)
    verify(graph)
    return graph


def _node(
    record: NodeRecord,
    values: Sequence[Value],
    origins: Sequence[Origin],
    read_body: Callable[[GraphRecord], Graph],
    place: str,
) -> Node[Op]:
    if record.op not in OPERATORS:
        raise InvalidGraphError(
            f"{place} is a {record.op[:40]!r}, which this version does not know"
        )
    op: Op = decode(record.attributes, OPERATORS[record.op].python_class, place)
    op = _converted(op, GraphRecord, read_body)
    try:
        for attribute in vars(op).values():
            if isinstance(attribute, Window):
                _check_window(attribute)
        node = Node(op, [_at(values, i) for i in record.inputs], _at(origins, record.origin))
        for value in node.outputs:
            _check_limits(value.type)
    # A type rule may assume its arity, and so fail in Python's own ways on a made-up node.
    except (InvalidGraphError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InvalidGraphError(f"{place} ({op.name}): {error}") from None
    return node


def _at(items: Sequence[T], index: int) -> T:
    require(0 <= index < len(items), f"the reference {index} leads nowhere")
    return items[index]


def _check_limits(type_: TensorType) -> None:
    require(type_.rank <= MOST_AXES, f"a tensor has more than {MOST_AXES} axes")
    require(min(type_.shape, default=0) >= 0, "a tensor has a negative extent")
    span = math.prod(max(extent, 1) for extent in type_.shape) * type_.dtype.itemsize
    require(span <= LARGEST_TENSOR_BYTES, f"a tensor of shape {type_.shape} is 2 GiB or more")


def _check_window(window: Window) -> None:
    padding = (abs(amount) for pair in window.padding for amount in pair)
    largest = max((*window.size, *window.stride, *window.dilation, *padding), default=0)
    require(largest <= LARGEST_WINDOW_SETTING, f"a window setting is {largest}")
