"""Imports the operators that read a shape, or that make a tensor from one."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.layers.movement import full, tile
from tinsmith.frontends.tflite.rule import OperatorCall, axis_within, imports
from tinsmith.ir import Builder, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Comparison

_LONGEST_RANGE = 1 << 24


@imports("SHAPE")
def _shape(b: Builder, op: OperatorCall, x: Value) -> Value:
    return constant(x.shape, op.output.dtype)


@imports("RANK")
def _rank(b: Builder, op: OperatorCall, x: Value) -> Value:
    return constant(x.rank, op.output.dtype)


@imports("BROADCAST_ARGS")
def _broadcast_args(b: Builder, op: OperatorCall, first: Value, second: Value) -> Value:
    """The result is arithmetic on two vectors, so they need not be known ahead of time."""
    length = max(first.shape[0], second.shape[0])
    x, y = (
        c.concat(b, [full(b, [length - shape.shape[0]], 1, shape.dtype), shape], 0)
        for shape in (first, second)
    )
    return c.select(b, c.compare(b, Comparison.EQUAL, x, 1), y, x)


@imports("RESHAPE", copies_codes=True)
def _reshape(b: Builder, op: OperatorCall, x: Value, shape: Value | None = None) -> Value:
    """The shape is in the second operand or, in old files, in the options."""
    stated = op.options(schema.ReshapeOptionsT).newShape
    if shape is not None and shape.rank == 1:
        extents = op.integers(shape, "shape")
    else:
        extents = list(op.output.shape) if stated is None else stated.tolist()
        extents = [] if extents == [0] else extents
    if -1 in extents:
        extents[extents.index(-1)] = x.type.size // -math.prod(extents)
    return c.reshape(b, x, extents)


@imports("SQUEEZE", copies_codes=True)
def _squeeze(b: Builder, op: OperatorCall, x: Value) -> Value:
    named = op.options(schema.SqueezeOptionsT).squeezeDims
    axes = {axis_within(int(axis), x.rank) for axis in (() if named is None else named)}
    axes = axes or {axis for axis, extent in enumerate(x.shape) if extent == 1}
    return c.reshape(b, x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


@imports("EXPAND_DIMS", copies_codes=True)
def _expand_dims(b: Builder, op: OperatorCall, x: Value, axis: Value) -> Value:
    (place,) = op.axes(axis, x.rank + 1)
    return c.reshape(b, x, (*x.shape[:place], 1, *x.shape[place:]))


@imports("BROADCAST_TO", copies_codes=True)
def _broadcast_to(b: Builder, op: OperatorCall, x: Value, shape: Value) -> Value:
    return c.broadcast(b, x, op.integers(shape, "shape"))


@imports("TILE", copies_codes=True)
def _tile(b: Builder, op: OperatorCall, x: Value, counts: Value) -> Value:
    return tile(b, x, op.integers(counts, "counts"))


@imports("FILL")
def _fill(b: Builder, op: OperatorCall, shape: Value, value: Value) -> Value:
    return c.broadcast(b, c.reshape(b, value, ()), op.integers(shape, "shape"))


@imports("ZEROS_LIKE")
def _zeros_like(b: Builder, op: OperatorCall, x: Value) -> Value:
    """The kernel writes zero bytes, even where the zero point is another code."""
    return full(b, x.shape, 0, op.output.dtype)


@imports("RANGE")
def _range(b: Builder, op: OperatorCall, start: Value, limit: Value, delta: Value) -> Value:
    if start.data is None or limit.data is None or delta.data is None:
        raise UnsupportedError("RANGE takes its length from the data, and memory is planned ahead.")
    first, step = start.data.item(), delta.data.item()
    count = math.ceil(((limit.data - start.data) / delta.data).item())
    require(0 <= count <= _LONGEST_RANGE, "the range is reversed or too long")
    return constant(first + step * np.arange(count), start.dtype)
