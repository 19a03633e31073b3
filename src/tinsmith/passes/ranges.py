"""Proves which values an integer tensor can hold, whatever the graph's inputs are.

Accelerators compute in 32 bits and check no index, so they may take a node only where these
intervals show that this is safe.
"""

import itertools
import math
import operator
from collections.abc import Callable

from tinsmith.arithmetic.intervals import Interval
from tinsmith.ir import DType, Node, Op, Value
from tinsmith.ops.elementwise import (
    DIVISIONS,
    Binary,
    BinaryFunction,
    Cast,
    Clamp,
    Select,
    Unary,
    UnaryFunction,
)
from tinsmith.ops.indexing import Combine, Gather, Put, Scatter, Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.pooling import Resize
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan, TopK

Indexing = Take | Put | Gather | Scatter
"""The operators whose second operand indexes `axis` of the first."""


class IntegerRanges:
    """The interval of any integer or bool value, worked out on demand from its producers.

    It needs no graph, so it also answers for the values that a rewrite has just made.
    """

    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}

    def __getitem__(self, value: Value) -> Interval:
        # A stack of our own, as a chain of producers may be longer than Python's.
        pending = [value]
        while pending:
            current = pending[-1]
            operands = current.producer.inputs if current.producer else ()
            missing = [x for x in operands if not x.dtype.is_float and x not in self._known]
            if current in self._known:
                pending.pop()
            elif missing:
                pending += missing
            else:
                self._known[current] = self._work_out(current)
        return self._known[value]

    def fits(self, value: Value, dtype: DType) -> bool:
        return self[value].within(Interval.of_type(dtype))

    def may_fail(self, node: Node[Op]) -> str | None:
        """Returns why a node needs a run-time check, which accelerators lack, or else None."""
        match node.op:
            case Take(axis=axis) | Put(axis=axis) | Gather(axis=axis) | Scatter(axis=axis):
                extent = node.inputs[0].shape[axis]
                wraps = isinstance(node.op, Take | Put) and node.op.wrap
                if not self[node.inputs[1]].within(Interval(-extent * wraps, extent - 1)):
                    return "an index may be out of range, and only the CPU checks that"
            case Binary(function) if function in DIVISIONS and node.output.dtype.is_integer:
                if 0 in self[node.inputs[1]]:
                    return "an integer divisor may be zero, and only the CPU checks that"
        return None

    def _work_out(self, value: Value) -> Interval:
        if value.data is not None and value.data.size:
            return Interval(int(value.data.min()), int(value.data.max()))
        everything = Interval.of_type(value.dtype)
        found = self._result(value.producer, value) if value.producer else None
        # A result that leaves its type wraps, and may then be anything.
        return found if found and found.within(everything) else everything

    def _result(self, node: Node[Op], value: Value) -> Interval | None:
        """Returns the interval of the exact result before it wraps, or None if it is unknown."""
        op, operands = node.op, node.inputs
        if isinstance(op, TopK | ArgReduce) and value is node.outputs[-1]:
            return Interval(0, max(operands[0].shape[op.axis] - 1, 0))
        if operands[0].dtype.is_float:
            return None
        x = self[operands[0]]
        match op:
            case Reshape() | Transpose() | Broadcast() | Slice() | Resize() | Take() | Gather():
                return x
            case TopK() | Reduce(Reduction.MAX | Reduction.MIN):
                return x
            case Cast() if value.dtype is not DType.BOOL:
                return x
            case Concat():
                parts = [self[part] for part in operands]
                return Interval(min(part.low for part in parts), max(part.high for part in parts))
            case Pad():
                return x | Interval.around(int(op.value))
            case Select():
                return self[operands[1]] | self[operands[2]]
            case Put(combine=how) | Scatter(combine=how) if how not in (Combine.ADD, Combine.MUL):
                return x | self[operands[2]]
            case Clamp():
                return Interval(_clamped(x.low, op), _clamped(x.high, op))
            case Reduce(Reduction.SUM):
                return _sums(x, math.prod(operands[0].shape[axis] for axis in op.axes))
            case Scan(Reduction.SUM):
                return _sums(x, operands[0].shape[op.axis])
            case Unary() if value.dtype.is_integer:
                return _unary(op.function, x)
            case Binary():
                return _binary(op.function, x, self[operands[1]])
        return None


def _clamped(number: int, clamp: Clamp) -> int:
    raised = number if clamp.low is None else max(number, int(clamp.low))
    return raised if clamp.high is None else min(raised, int(clamp.high))


def _sums(x: Interval, count: int) -> Interval:
    """Holds every partial sum too, so that no step overflows on hardware that saturates."""
    return Interval.around(0, x.low * count, x.high * count)


def _unary(function: UnaryFunction, x: Interval) -> Interval | None:
    match function:
        case UnaryFunction.NEG:
            return Interval(-x.high, -x.low)
        case UnaryFunction.ABS:
            return Interval(0, x.magnitude)
        case UnaryFunction.SIGN:
            return Interval(-1, 1)
        case UnaryFunction.NOT:
            return Interval(~x.high, ~x.low)
    return None


# Monotonic in each operand while the other is held, so the extremes lie at the corners.
_MONOTONIC: dict[BinaryFunction, Callable[[int, int], int]] = {
    BinaryFunction.ADD: operator.add,
    BinaryFunction.SUB: operator.sub,
    BinaryFunction.MUL: operator.mul,
    BinaryFunction.MAX: max,
    BinaryFunction.MIN: min,
}
_SHIFT_COUNTS = Interval(0, 63)


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    pairs = itertools.product((a.low, a.high), (b.low, b.high))
    return Interval.around(*itertools.starmap(function, pairs))


def _binary(function: BinaryFunction, a: Interval, b: Interval) -> Interval | None:
    if function in _MONOTONIC:
        return _corners(_MONOTONIC[function], a, b)
    match function:
        case BinaryFunction.DIV | BinaryFunction.FLOOR_DIV:
            if 0 in b:
                return Interval(-a.magnitude, a.magnitude)
            floored = _corners(operator.floordiv, a, b)
            rounds_up = function is BinaryFunction.DIV and floored.low < 0
            return floored | Interval.around(min(floored.high + 1, 0)) if rounds_up else floored
        case BinaryFunction.REMAINDER:
            return Interval(min(b.low + 1, 0), max(b.high - 1, 0))
        case BinaryFunction.FMOD:
            most = max(b.magnitude - 1, 0)
            return Interval(max(min(a.low, 0), -most), min(max(a.high, 0), most))
        case BinaryFunction.SHIFT_LEFT if b.within(_SHIFT_COUNTS):
            return _corners(operator.lshift, a, b)
        case BinaryFunction.SHIFT_RIGHT if b.within(_SHIFT_COUNTS):
            return _corners(operator.rshift, a, b)
        case BinaryFunction.POW if b.within(_SHIFT_COUNTS):
            most = max(a.magnitude, 1) ** b.high
            return Interval(0 if a.low >= 0 else -most, most)
        case BinaryFunction.AND if max(a.low, b.low) >= 0:
            return Interval(0, min(x.high for x in (a, b) if x.low >= 0))
        case BinaryFunction.AND | BinaryFunction.OR | BinaryFunction.XOR:
            both = a | b
            bound = 1 << max(both.high, ~both.low).bit_length()
            return Interval(0 if both.low >= 0 else -bound, bound - 1)
    return None
