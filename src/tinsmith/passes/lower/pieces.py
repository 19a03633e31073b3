"""Lowers concatenations, slices, look-ups and linear layers to plainer forms of themselves."""

import math

from tinsmith.ir import Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Concat, Pad, Slice, replace_extent
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.ops.window import Window

_PARTS_IN_A_GROUP = 64


@rule(Concat)
def concat_in_groups(b: Rewriter, node: Node[Concat]) -> Replacement:
    """Concat(many parts) -> Concat(a Concat for each group of them)."""
    parts, axis, size = node.inputs, node.op.axis, _PARTS_IN_A_GROUP
    if len(parts) <= size:
        return None
    groups = [c.concat(b, parts[i : i + size], axis) for i in range(0, len(parts), size)]
    return c.concat(b, groups, axis)


@rule(Slice)
def slice_without_steps(b: Rewriter, node: Node[Slice]) -> Replacement:
    """Slice(x, step) -> the first column of a plain slice that is folded into rows of `step`."""
    (x,), op = node.inputs, node.op
    steps = [abs(step) if count > 1 else 1 for count, step in zip(op.shape, op.step, strict=True)]
    if max(steps, default=1) == 1 or not node.output.type.size:
        return None
    reaches = tuple((count - 1) * step + 1 for count, step in zip(op.shape, steps, strict=True))
    x = b.add(Slice(op.start, reaches, tuple(1 if step > 0 else -1 for step in op.step)), x)
    for axis, step in enumerate(steps):
        x = _every(b, x, axis, step) if step > 1 else x
    return x


def _every(b: Rewriter, x: Value, axis: int, step: int) -> Value:
    outer, extent, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    count = -(-extent // step)
    padding = ((0, 0), (0, -extent % step), (0, 0))
    whole = b.add(Pad(padding), c.reshape(b, x, (outer, extent, inner)))
    column = c.narrow(b, c.reshape(b, whole, (outer, count, step * inner)), 2, 0, inner)
    return c.reshape(b, column, replace_extent(x.shape, axis, count))


@rule(Take)
def take_by_a_vector(b: Rewriter, node: Node[Take]) -> Replacement:
    """Take(x, indices of several axes) -> Reshape(Take(x, the indices as a vector))."""
    x, indices = node.inputs
    if indices.rank < 2:
        return None
    taken = b.add(node.op, x, c.reshape(b, indices, (indices.type.size,)))
    return c.reshape(b, taken, node.output.shape)


@rule(Rescale)
def linear_of_one_number(b: Rewriter, node: Node[Rescale]) -> Replacement:
    """Rescale(Linear(x of one element)) -> Rescale(Conv(x as one pixel))."""
    linear = node.inputs[0].made_by(Linear)
    if linear is None or linear.inputs[0].type.size != 1 or linear.inputs[1].data is None:
        return None
    x, weight, bias = linear.inputs
    assert weight.data is not None
    filters = constant(weight.data.reshape(-1, 1, 1, 1), weight.dtype, weight.type.quantization)
    point = Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))
    sums = b.add(Conv(point), c.reshape(b, x, (1, 1, 1, 1)), filters, bias)
    return c.reshape(b, b.add(node.op, sums), node.output.shape)


RULES = (concat_in_groups, slice_without_steps, take_by_a_vector, linear_of_one_number)
