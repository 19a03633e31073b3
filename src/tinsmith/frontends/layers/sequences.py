"""Builds what walks along an axis whose size may be bounded: reversal, borders and recurrence."""

from collections.abc import Sequence

from tinsmith.frontends.layers.movement import flip
from tinsmith.frontends.layers.padding import Border
from tinsmith.ir import Value, require
from tinsmith.ops import compose as c
from tinsmith.ops import control
from tinsmith.ops.bounded import BoundedBuilder, iota
from tinsmith.ops.contraction import Linear
from tinsmith.ops.control import Values
from tinsmith.ops.elementwise import BinaryFunction, Clamp, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.recurrent import Cell, Recurrent


def rearranged(b: BoundedBuilder, x: Value, axis: int, places: Value, size: Value | None) -> Value:
    """Returns `size` slices of `x` along an axis, from the first `size` of these places.

    Clearing the padding first shows the back end that nothing needs it.
    """
    cleared = b.with_size(b.with_sizes(b.filled(x, 0, [axis]), b.sizes(x)), axis, None)
    taken = b.add(Take(axis), cleared, b.add(Clamp(0, x.shape[axis] - 1), places))
    return b.with_size(taken, axis, size)


def reversed_along(b: BoundedBuilder, x: Value, axis: int) -> Value:
    extent, size = x.shape[axis], b.sizes(x)[axis]
    if size is None:
        return flip(b, x, axis)
    return rearranged(b, x, axis, c.sub(b, c.sub(b, size, 1), iota(extent)), size)


def last_step(b: BoundedBuilder, x: Value) -> Value:
    """Returns the last real slice along the first axis, and keeps that axis."""
    if size := b.sizes(x)[0]:
        return b.add(Take(0), b.with_size(x, 0, None), c.with_rank(b, c.sub(b, size, 1), 1))
    return c.narrow(b, x, 0, x.shape[0] - 1, 1)


def bordered_along(
    b: BoundedBuilder, x: Value, axis: int, amounts: tuple[int, int], border: Border
) -> Value:
    """Pads one bounded axis with the tensor's own elements."""
    require(min(amounts) >= 0 and border is not Border.SYMMETRIC, "an axis that varies is cropped")
    size = b.size(x, axis)
    places, last = c.sub(b, iota(x.shape[axis] + sum(amounts)), amounts[0]), c.sub(b, size, 1)
    if border is Border.WRAP:
        places = c.binary(b, BinaryFunction.REMAINDER, places, b.add(Clamp(1), size))
    elif border is Border.EDGE:
        places = c.binary(b, BinaryFunction.MIN, places, last)
    else:
        places = c.binary(b, BinaryFunction.MAX, places, c.sub(b, 0, places))
        places = c.binary(b, BinaryFunction.MIN, places, c.sub(b, c.mul(b, last, 2), places))
    return rearranged(b, x, axis, places, c.add(b, size, sum(amounts)))


def recur(b: BoundedBuilder, op: Recurrent, *operands: Value) -> Sequence[Value]:
    """Applies `Recurrent`, where the number of steps and the batch may be bounded.

    A step never looks ahead, so the history is right as far as it is real.
    """
    if not any(map(b.is_bounded, operands)):
        return b.add_multiple(op, *operands)
    x, weight, bias, *states = operands
    steps, batch, gates = b.sizes(x)
    require(not gates and not b.is_bounded(weight), "a recurrent layer's width varies")
    history, *memory = b.add_multiple(op, *map(b.padded, operands))
    if steps and op.cell is Cell.LSTM:
        hidden, first = map(b.padded, states)
        before = c.concat(b, [c.with_rank(b, hidden, 3), history], 0)
        fed = b.add(Linear(), c.narrow(b, before, 0, 0, x.shape[0]), weight, bias)
        memory = [_last_memory(b, b.with_size(c.add(b, b.padded(x), fed), 0, steps), first)]
    last = (b.with_size(state, 0, batch) for state in memory)
    return b.with_sizes(history, (steps, batch, None)), *last


def _last_memory(b: BoundedBuilder, gates: Value, first: Value) -> Value:
    """Runs an LSTM's memory again from its gates, and holds it still after the last real step."""
    width = first.shape[1]
    entering, kept, new = (c.narrow(b, gates, 2, gate * width, width) for gate in range(3))
    added = c.mul(
        b, c.unary(b, UnaryFunction.SIGMOID, entering), c.unary(b, UnaryFunction.TANH, new)
    )

    def step(inner: BoundedBuilder, memory: Values, slices: Values) -> tuple[Values, Values]:
        return [c.add(inner, c.mul(inner, slices[0], memory[0]), slices[1])], []

    sequences = [b.filled(c.unary(b, UnaryFunction.SIGMOID, kept), 1), b.filled(added, 0)]
    return control.scan(b, step, [first], sequences)[0][0]
