"""Prepares integers for accelerators, which compute in 32 bits and check no index.

    ids: int64 -> Take(table)          ids: int64 -> Take(0, 1, 2, ...) -> int32 -> Take(table)
    x -> TopK -> int64                 x -> TopK -> int32 -> Cast -> int64

The graph's inputs, outputs and meaning stay. What is left in int64 is not proved to fit.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tinsmith.arithmetic.intervals import Interval
from tinsmith.ir import Builder, DType, Graph, Node, Op, Rewriter, Rule, Value, constant, rewrite
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Cast, Clamp
from tinsmith.ops.indexing import Put, Take
from tinsmith.ops.movement import Broadcast, Reshape, Transpose
from tinsmith.ops.nested import Nested
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.passes.ranges import Indexing, IntegerRanges


def narrow(graph: Graph) -> Graph:
    """Computes in int32 wherever that is proved exact, and checks indices before their use.

    Afterwards no index wraps, and the only indexing that `IntegerRanges.may_fail` is those checks.
    """
    return rewrite(_with_checked_indices(graph), [Rule((Op,), _Narrower().apply)])


def is_wide(value: Value) -> bool:
    """Tells whether a value is a plain int64, and not the sum of a 16-bit layer."""
    return value.dtype is DType.INT64 and value.type.quantization is None


def _checked(b: Builder, indices: Value, extent: int, wrap: bool = False) -> Value:
    """Looks indices up in the identity table. That fails where their real use would, and gives
    them a known range."""
    table = constant(np.arange(extent), DType.INT32)
    return c.cast(b, b.add(Take(0, wrap), table, indices), indices.dtype)


def _wraps(op: Op) -> bool:
    return isinstance(op, Take | Put) and op.wrap


def _source(indices: Value) -> Value:
    """Follows indices back through views and widening, to the first value with the same numbers."""
    while (node := indices.producer) and indices.type.size:
        widens = isinstance(node.op, Cast) and node.inputs[0].dtype is DType.INT32
        if not (widens or isinstance(node.op, Reshape | Transpose | Broadcast)):
            break
        indices = node.inputs[0]
    return indices


def _extents_indexed(graph: Graph) -> dict[Value, int]:
    """Maps each source of indices that may be out of range to the shortest axis it indexes."""
    ranges = IntegerRanges()
    extents: dict[Value, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, Indexing) and not _wraps(node.op) and ranges.may_fail(node):
            source, extent = _source(node.inputs[1]), node.inputs[0].shape[node.op.axis]
            extents[source] = min(extent, extents.get(source, extent))
    return extents


def _with_checked_indices(graph: Graph) -> Graph:
    """Checks each source before its first use, so that its other uses gain the range too."""
    extents, ranges, b = _extents_indexed(graph), IntegerRanges(), Builder()
    new: dict[Value, Value] = {}

    def checking(b: Builder, node: Node[Op], operands: list[Value]) -> tuple[Value, ...]:
        for value in node.inputs:
            if value in extents:
                new[value] = _checked(b, new.get(value, value), extents.pop(value))
        op, operands = node.op, [new.get(value, value) for value in node.inputs]
        if isinstance(op, Take | Put) and op.wrap:
            operands[1] = _unwrapped(b, ranges, operands[1], operands[0].shape[op.axis])
            op = replace(op, wrap=False)
        return b.add_multiple(op, *operands)

    b.copy(graph.nodes, new, checking)
    return b.finish_like(graph, new)


def _unwrapped(b: Builder, ranges: IntegerRanges, indices: Value, extent: int) -> Value:
    if ranges[indices].within(Interval(0, extent - 1)):
        return indices
    if indices.data is not None and ranges[indices].within(Interval(-extent, extent - 1)):
        return constant(indices.data % extent)
    return _checked(b, indices, extent, wrap=True)


class _Narrower:
    """The rule that moves a node to int32, between Casts. Neighbours' Casts then cancel."""

    def __init__(self) -> None:
        self._ranges = IntegerRanges()
        self._narrowed: dict[Value, Value] = {}

    def apply(self, b: Rewriter, node: Node[Any]) -> list[Value] | None:
        wide = [value for value in (*node.inputs, *node.outputs) if is_wide(value)]
        if not wide or isinstance(node.op, Nested):
            return None
        if not all(self._ranges.fits(value, DType.INT32) for value in wide):
            return None
        if isinstance(node.op, Cast) and DType.INT32 in (node.inputs[0].dtype, node.op.dtype):
            inner = _before_widening(node.inputs[0])
            return None if inner is None else [inner]
        operands = [self._as_int32(b, x) if is_wide(x) else x for x in node.inputs]
        results = b.add_multiple(_in_int32(node.op), *operands)
        return [c.cast(b, new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]

    def _as_int32(self, b: Builder, value: Value) -> Value:
        if value.data is None:
            return c.cast(b, value, DType.INT32)
        return self._narrowed.setdefault(value, constant(value.data, DType.INT32))


def _before_widening(value: Value) -> Value | None:
    cast = value.made_by(Cast)
    if cast and is_wide(value) and cast.inputs[0].dtype is DType.INT32:
        return cast.inputs[0]
    return None


def _in_int32(op: Op) -> Op:
    match op:
        case TopK() | ArgReduce():
            return replace(op, index_dtype=DType.INT32)
        case Cast(DType.INT64):
            return Cast(DType.INT32)
        case Clamp(low, high):
            least, greatest = DType.INT32.limits
            return Clamp(low and max(low, least), high and min(high, greatest))
    return op
