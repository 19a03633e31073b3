"""Checks that a graph is well formed, after every pass and when a file is loaded."""

import math

from tinsmith.errors import Error
from tinsmith.ir.graph import Graph, Value
from tinsmith.ir.types import TensorType


class InvalidGraphError(Error):
    """A graph breaks a rule of the IR: a fault in the compiler, or a damaged file."""


def require(condition: object, message: str) -> None:
    """States one condition of a type rule."""
    if not condition:
        raise InvalidGraphError(message)


def verify(graph: Graph) -> None:
    """Checks definitions, constants and states. Type rules have run already, as nodes were made."""
    defined: set[Value] = set()

    def define(value: Value) -> None:
        require(value not in defined, f"{value} is defined twice")
        _verify_type(value.type)
        defined.add(value)

    for value in graph.sources:
        require(value.data is None and value.producer is None, f"{value} cannot be an input")
        define(value)
    for value in graph.constants:
        assert value.data is not None
        stored = (value.data.dtype, value.data.shape)
        require(stored == (value.dtype.numpy, value.shape), f"{value} holds data of {stored}")
        define(value)
    for node in graph.nodes:
        for value in node.inputs:
            if value not in defined:
                raise InvalidGraphError(f"{node} reads {value} before it is defined")
        for value in node.outputs:
            define(value)
    for value in graph.results:
        require(value in defined, f"the result {value} is never defined")
    for state in graph.states:
        expected = state.value.type
        require(state.update.type == expected, f"the update of {state.name} changes its type")
        stored = (state.initial.dtype, state.initial.shape)
        require(
            stored == (expected.dtype.numpy, expected.shape), f"{state.name} starts as {stored}"
        )


def _verify_type(type_: TensorType) -> None:
    if any(extent < 0 for extent in type_.shape):
        raise InvalidGraphError(f"{type_.shape} has a negative extent")
    quantization = type_.quantization
    if quantization is None:
        return
    require(type_.dtype.is_integer, f"{type_.dtype.value} cannot be quantized")
    low, high = type_.dtype.limits
    require(low <= quantization.zero_point <= high, "a zero point is outside its type")
    axis = quantization.axis
    require(axis is None or 0 <= axis < type_.rank, "scales run along an axis that is not there")
    count = 1 if axis is None else type_.shape[axis]
    require(len(quantization.scales) == count, f"expected {count} scales")
    require(all(0 < scale < math.inf for scale in quantization.scales), "a scale is not positive")
    offsets = quantization.offsets
    require(not offsets or (axis is not None and len(offsets) == count), "offsets need an axis")
    require(all(map(math.isfinite, offsets)), "an offset is not finite")
