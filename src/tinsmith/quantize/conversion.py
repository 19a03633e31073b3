"""Builds the low-precision counterpart of a float graph, converting operands as they are needed.

Every precision has a `Scheme`, which decides what each node becomes, and builds with this.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from tinsmith.arithmetic.rescale import largest_scale
from tinsmith.ir import Builder, DType, Graph, Node, Op, State, TensorType, Value, constant, verify
from tinsmith.ops import compose as c
from tinsmith.ops.quantized.primitives import Dequantize, Quantize, Rescale, scale_of, step_bound
from tinsmith.quantize.forms import Curve, Marker, Pixels, has_parameters, is_layer
from tinsmith.quantize.precision import Precision

Site = Node[Op] | Value
"""A place with a precision of its own: a layer, or an input, an output or a state of the graph."""

Widened = Mapping[Site, Precision]
"""The places that a budget gives another precision: a wider one or, to save flash, a8w4."""

_ENCODED: WeakKeyDictionary[Value, dict[TensorType, Value]] = WeakKeyDictionary()
"""Each constant in other types. A search converts a graph many times, and an embedding is large."""


@dataclass(frozen=True)
class ConvertedLayer:
    """Records the precision that one computing node of the float graph got, and why."""

    node: Node[Op]
    precision: Precision
    note: str


@dataclass(frozen=True)
class Converted:
    """A graph of lower precision. `values` holds what became of each value of the float graph."""

    graph: Graph
    values: Mapping[Value, Value]
    layers: tuple[ConvertedLayer, ...]


class Scheme(Protocol):
    """Lowers the precision of one float graph in one way, with any choice of layers widened."""

    def convert(self, widened: Widened) -> Converted: ...


class Conversion(Builder):
    """Builds the counterpart of a float graph. Its methods take values of the float graph."""

    def __init__(self, graph: Graph, source_types: Mapping[Value, TensorType]) -> None:
        super().__init__()
        self.graph = graph
        self.values = {
            value: Value(source_types.get(value, value.type).with_shape(value.shape))
            for value in graph.sources
        }
        self._layers: list[ConvertedLayer] = []
        self._forms: dict[tuple[Value, TensorType], Value] = {}

    def stored(self, value: Value) -> Value:
        """Returns the value's counterpart, in the type that its producer gave it."""
        return self.values.get(value, value)

    def operand(self, value: Value, element: TensorType) -> Value:
        """Returns the value's counterpart, with the dtype and the quantization of `element`."""
        type_ = element.with_shape(value.shape)
        if (value, type_) not in self._forms:
            self._forms[value, type_] = self.changed(self.stored(value), type_)
        return self._forms[value, type_]

    def changed(self, x: Value, type_: TensorType) -> Value:
        """Converts a value of the new graph to another type."""
        if x.type == type_:
            return x
        if x.data is not None:
            forms = _ENCODED.setdefault(x, {})
            if type_ not in forms:
                with np.errstate(over="ignore"):
                    forms[type_] = constant(type_.encode(x.data), type_.dtype, type_.quantization)
            return forms[type_]
        if type_.quantization is None:
            return c.cast(
                self, self.add(Dequantize(), x) if x.type.quantization else x, type_.dtype
            )
        if x.type.quantization is None:
            return self.add(
                Quantize(type_.dtype, type_.quantization), c.cast(self, x, DType.FLOAT32)
            )
        ratio = min(scale_of(x.type) / scale_of(type_), largest_scale(step_bound(x.type)))
        return self.add(Rescale.by([ratio], type_), x)

    def unchanged(self, node: Node[Op]) -> tuple[Value, ...]:
        """Adds the node as it is in the float graph."""
        return self.apply(node, [self.operand(value, value.type) for value in node.inputs])

    def apply(self, node: Node[Op], operands: list[Value]) -> tuple[Value, ...]:
        """Applies the node's float operator to new operands, in a form that back ends know."""
        if isinstance(node.op, Curve):
            return self.inline(node.op.body, *operands)
        if isinstance(node.op, Marker):
            result = node.op.expand(self, *operands)
            assert isinstance(result, Value)
            return (result,)
        return self.add_multiple(node.op, *operands)

    def record(
        self, node: Node[Op], results: tuple[Value, ...], precision: Precision, note: str = ""
    ) -> None:
        """Notes what became of a node's results and, if it is a layer, its precision."""
        self.values.update(zip(node.outputs, results, strict=True))
        if is_layer(node):
            self._layers.append(ConvertedLayer(node, precision, note))

    def result(self, output_types: Mapping[Value, TensorType]) -> Converted:
        """Finishes the new graph. Outputs keep their float types, unless they are given others."""
        graph = self.graph
        outputs = [self.operand(v, output_types.get(v, v.type)) for v in graph.outputs]
        states = [self._state(state) for state in graph.states]
        converted = self.finish([self.values[value] for value in graph.inputs], outputs, states)
        verify(converted)
        return Converted(converted, self.values, tuple(self._layers))

    def _state(self, state: State) -> State:
        value = self.values[state.value]
        update = self.operand(state.update, value.type)
        initial = value.type.encode(state.value.type.decode(state.initial))
        return replace(state, initial=initial, value=value, update=update)


def float_reasons(
    graph: Graph, narrow_sources: set[Value], refusal: Callable[[Node[Op]], str | None]
) -> dict[Node[Op], str]:
    """Returns the nodes that stay float, each with its reason.

    Besides refused nodes, these are the ones that have neither weights nor a narrow operand. They
    compute masks, positions and the like, which narrowing would harm for no gain.
    """
    reasons: dict[Node[Op], str] = {}
    narrow = set(narrow_sources)
    for node in graph.nodes:
        is_pixels = isinstance(node.op, Pixels)
        if not is_pixels and not any(value.dtype.is_float for value in node.inputs):
            reasons[node] = "its inputs are integers"
        elif reason := refusal(node):
            reasons[node] = reason
        elif not (is_pixels or has_parameters(node)) and narrow.isdisjoint(node.inputs):
            reasons[node] = "its inputs are float"
        else:
            narrow.update(value for value in node.outputs if value.dtype.is_float)
    return reasons


WIDENED = "widened to reach min_sqnr_db"
