"""Finds L2 normalization and PReLU among plain operators, and gives them forms that suit codes.

PyTorch spells the first with a division, and the second with a comparison. Neither has an integer
form, so both would stay in float, and off an NPU.
"""

import math

import numpy as np

from tinsmith.ir import Array, Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Clamp,
    Compare,
    Comparison,
    Select,
    UnaryFunction,
)
from tinsmith.ops.movement import Broadcast, Reshape, Transpose
from tinsmith.ops.normalization import RmsNorm
from tinsmith.ops.quantized.normalization import LONGEST_NORM
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.passes.matching import argument, either_way, number, operands

_LARGEST_GUARD = 1e-4
"""A floor under a norm, or a term added to it, is taken to only guard against zero up to here."""


@rule(Select)
def prelu_as_sum(b: Rewriter, node: Node[Select]) -> Replacement:
    """Select(0 < x, x, x * slopes) -> max(x, 0) + min(x, 0) * slopes.

    A single slope is left alone, since that becomes a table.
    """
    condition, *branches = node.inputs
    test = condition.made_by(Compare)
    if not test or test.op.comparison not in (Comparison.LESS, Comparison.LESS_EQUAL):
        return None
    lower, upper = test.inputs
    x, (positive, negative) = (upper, branches) if number(lower) == 0 else (lower, branches[::-1])
    if 0 not in (number(lower), number(upper)) or positive is not x or not x.dtype.is_float:
        return None
    for scaled, slopes in either_way(negative, BinaryFunction.MUL):
        if scaled is x and slopes.data is not None and number(slopes) is None:
            below = c.mul(b, b.add(Clamp(None, 0.0), x), slopes)
            return c.add(b, b.add(Clamp(0.0), x), below)
    return None


@rule(Binary)
def l2_normalization(b: Rewriter, node: Node[Binary]) -> Replacement:
    """x / max(sqrt(sum(x * x)), tiny) -> RmsNorm(x) / sqrt(count), over any axes.

    The two differ only for vectors about as short as the guard, which round to zero as codes.
    """
    if not node.output.dtype.is_float:
        return None
    pairs = [(*pair, UnaryFunction.RSQRT) for pair in either_way(node.output, BinaryFunction.MUL)]
    if pair := operands(node.output, BinaryFunction.DIV):
        pairs.append((pair[0], pair[1], UnaryFunction.SQRT))
    for numerator, factor, root in pairs:
        if numerator.shape != node.output.shape or not (found := _sum_under(factor, root)):
            continue
        total, sums, epsilon = found
        x, gain = _apart_from_gain(numerator)
        axes = _axes_of_rows(x, total, sums) or _axes_of_rows(x := numerator, total, sums)
        if axes and math.prod(x.shape[axis] for axis in axes) <= LONGEST_NORM:
            result = _normalized(b, x, axes, epsilon)
            return result if x is numerator or gain is None else c.mul(b, result, gain)
    return None


def _sum_under(factor: Value, root: UnaryFunction) -> tuple[Node[Reduce], Array, float] | None:
    """Matches `root` of a sum, with a guard against zero before or after the root.

    Returns the sum, the index into it of each element of `factor`, and the guards as one epsilon.
    """
    norm, outer, after = _unguarded(factor) if root is UnaryFunction.SQRT else (factor, (), 0.0)
    power = argument(_unmoved(norm)[0], root)
    if power is None or after > _LARGEST_GUARD:
        return None
    guarded, inner, before = _unguarded(power)
    total = _unmoved(guarded)[0].made_by(Reduce)
    is_exact = bool(operands(_unmoved(power)[0], BinaryFunction.ADD))
    if not total or total.op.reduction is not Reduction.SUM:
        return None
    if not is_exact and before > _LARGEST_GUARD**2:
        return None
    indices = _indices(factor)
    for value in (*outer, norm, *inner, guarded):
        indices = _unmoved(value)[1].ravel()[indices]
    return total, indices, before + after**2


def _unguarded(value: Value) -> tuple[Value, tuple[Value, ...], float]:
    """Matches `max(x, size)` or `x + size`. Returns `x`, the values passed over, and the size."""
    source = _unmoved(value)[0]
    if (clamp := source.made_by(Clamp)) and clamp.op.high is None:
        return clamp.inputs[0], (value,), max(clamp.op.low or 0.0, 0.0)
    for function in (BinaryFunction.ADD, BinaryFunction.MAX):
        for x, term in either_way(source, function):
            if (size := number(term)) is not None and 0 <= size < math.inf:
                return x, (value,), size
    return value, (), 0.0


def _apart_from_gain(value: Value) -> tuple[Value, Value | None]:
    for x, gain in either_way(value, BinaryFunction.MUL):
        if gain.data is not None and x.shape == value.shape:
            return x, gain
    return value, None


def _axes_of_rows(x: Value, total: Node[Reduce], sums: Array) -> list[int]:
    """Returns the axes of `x` whose squares each element's sum adds up, or none if it does not.

    Layout passes may have moved the two apart, so this follows the index of each element.
    """
    squares, summed = _unmoved(total.inputs[0])
    pair = operands(squares, BinaryFunction.MUL)
    if not pair or pair[0] is not pair[1]:
        return []
    (source, squared), (own_source, own) = _unmoved(pair[0]), _unmoved(x)
    if source is not own_source or not source.type.size == summed.size == own.size:
        return []
    sum_of_element = np.empty(own.size, int)
    sum_of_element[squared.ravel()[summed]] = _indices(total.output)
    sums = np.broadcast_to(sums, x.shape)
    axes = [
        axis for axis in range(x.rank) if x.shape[axis] > 1 and not np.diff(sums, 1, axis).any()
    ]
    is_whole_row = math.prod(x.shape[axis] for axis in axes) * total.output.type.size == own.size
    return axes if is_whole_row and np.array_equal(sum_of_element[own], sums) else []


def _unmoved(value: Value) -> tuple[Value, Array]:
    """Looks through reshapes, transposes and broadcasts.

    Returns the tensor before them, and the flat index in it of each element of the value.
    """
    node = value.producer
    if node is None or not isinstance(node.op, Reshape | Transpose | Broadcast):
        return value, _indices(value)
    source, indices = _unmoved(node.inputs[0])
    if isinstance(node.op, Transpose):
        return source, indices.transpose(node.op.permutation)
    move = np.reshape if isinstance(node.op, Reshape) else np.broadcast_to
    return source, move(indices, value.shape)


def _indices(value: Value) -> Array:
    return np.arange(value.type.size).reshape(value.shape)


def _normalized(b: Rewriter, x: Value, axes: list[int], epsilon: float) -> Value:
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    moved, count = c.transpose(b, x, order), math.prod(x.shape[axis] for axis in axes)
    rows = c.reshape(b, moved, (*moved.shape[: -len(axes)], count))
    weight = constant(np.full(count, count**-0.5), x.dtype)
    result = c.reshape(b, b.add(RmsNorm(epsilon / count), rows, weight), moved.shape)
    return c.transpose(b, result, np.argsort(order).tolist())


RULES = (prelu_as_sum, l2_normalization)
