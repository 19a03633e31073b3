"""Provides shorthands that add common operators to a builder.

They align ranks and turn Python numbers into constants, and add no node where there is nothing to
do.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.ir import Builder, DType, Value, constant
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Cast,
    Compare,
    Comparison,
    Select,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.movement import Broadcast, Concat, Reshape, Slice, Transpose, replace_extent
from tinsmith.ops.reduction import Reduce, Reduction

Operand = Value | int | float


def reshape(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    return x if tuple(shape) == x.shape else b.add(Reshape(tuple(shape)), x)


def with_rank(b: Builder, x: Value, rank: int) -> Value:
    """Gives `x` leading axes of extent 1, up to this rank."""
    return reshape(b, x, (1,) * (rank - x.rank) + x.shape)


def transpose(b: Builder, x: Value, permutation: Sequence[int]) -> Value:
    unchanged = list(permutation) == list(range(x.rank))
    return x if unchanged else b.add(Transpose(tuple(permutation)), x)


def move_axis(b: Builder, x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return transpose(b, x, order)


def broadcast(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    x = with_rank(b, x, len(shape))
    return x if tuple(shape) == x.shape else b.add(Broadcast(tuple(shape)), x)


def narrow(b: Builder, x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    """Slices `x` along one axis."""
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    starts = replace_extent((0,) * x.rank, axis, start)
    steps = replace_extent((1,) * x.rank, axis, step)
    return b.add(Slice(starts, replace_extent(x.shape, axis, count), steps), x)


def concat(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else b.add(Concat(axis), *parts)


def cast(b: Builder, x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else b.add(Cast(dtype), x)


def scalar(number: float, like: Value) -> Value:
    """Returns a constant that broadcasts against `like`."""
    with np.errstate(over="ignore"):
        return constant(np.full((1,) * like.rank, number, like.dtype.numpy))


def _aligned(b: Builder, *operands: Operand, rank: int = 0) -> list[Value]:
    """Returns the operands as values of one rank. A number takes the first value's dtype."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    rank = max(rank, *(value.rank for value in values))
    return [
        with_rank(b, x if isinstance(x, Value) else scalar(x, values[0]), rank) for x in operands
    ]


def unary(b: Builder, function: UnaryFunction, x: Value) -> Value:
    return b.add(Unary(function), x)


def binary(b: Builder, function: BinaryFunction, x: Operand, y: Operand) -> Value:
    return b.add(Binary(function), *_aligned(b, x, y))


def add(b: Builder, x: Operand, y: Operand) -> Value:
    return binary(b, BinaryFunction.ADD, x, y)


def sub(b: Builder, x: Operand, y: Operand) -> Value:
    return binary(b, BinaryFunction.SUB, x, y)


def mul(b: Builder, x: Operand, y: Operand) -> Value:
    return binary(b, BinaryFunction.MUL, x, y)


def div(b: Builder, x: Operand, y: Operand) -> Value:
    return binary(b, BinaryFunction.DIV, x, y)


def compare(b: Builder, comparison: Comparison, x: Operand, y: Operand) -> Value:
    return b.add(Compare(comparison), *_aligned(b, x, y))


def select(b: Builder, condition: Value, x: Operand, y: Operand) -> Value:
    choices = _aligned(b, x, y, rank=condition.rank)
    return b.add(Select(), with_rank(b, condition, choices[0].rank), *choices)


def reduce(b: Builder, reduction: Reduction, x: Value, axes: Sequence[int]) -> Value:
    return b.add(Reduce(reduction, tuple(sorted(axis % x.rank for axis in axes))), x)
