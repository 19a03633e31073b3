"""Runs a node on fewer axes, for targets that limit the rank.

Axes of extent 1 go, and neighbours that the node treats alike become one.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

from tinsmith.ir import Node, Op, Replacement, Rewriter, Shape, Value, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.movement import Broadcast, Concat, Pad, Slice, Transpose
from tinsmith.ops.reduction import Reduce
from tinsmith.passes.layout.axes import inverse, permute, swaps
from tinsmith.passes.matching import pointwise_operands

Groups = list[list[int]]


def _groups(node: Node[Op], roles: Sequence[Hashable], values: Sequence[Value]) -> Groups:
    """Runs of axes with one role, without those where all extents are 1. Empty if none is saved."""
    shapes = [value.shape for value in (*values, node.output)]
    long_axes = [axis for axis in range(len(roles)) if any(shape[axis] != 1 for shape in shapes)]
    runs = [list(run) for _, run in itertools.groupby(long_axes or [0], roles.__getitem__)]
    return runs if len(runs) < len(roles) else []


def _merged(shape: Shape, groups: Groups) -> Shape:
    return tuple(math.prod(permute(shape, group)) for group in groups)


def _applied(
    b: Rewriter, node: Node[Op], op: Op, groups: Groups, others: Sequence[Value] = ()
) -> Value:
    moving = node.inputs[: len(node.inputs) - len(others)]
    operands = [c.reshape(b, x, _merged(x.shape, groups)) for x in moving]
    return c.reshape(b, b.add(op, *operands, *others), node.output.shape)


@rule(Elementwise, Broadcast)
def elementwise(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(x, y) -> Reshape(f(Reshape(x), Reshape(y))), merging axes that broadcast alike."""
    operands, others = pointwise_operands(node)
    roles = [tuple(x.shape[axis] == 1 for x in operands) for axis in range(node.output.rank)]
    if not operands or not roles or not (groups := _groups(node, roles, operands)):
        return None
    shape = _merged(node.output.shape, groups)
    return _applied(
        b, node, Broadcast(shape) if isinstance(node.op, Broadcast) else node.op, groups, others
    )


@rule(Transpose)
def transpose(b: Rewriter, node: Node[Transpose]) -> Replacement:
    """T(x) -> Reshape(T(Reshape(x))), merging axes that stay neighbours."""
    (x,) = node.inputs
    order = [axis for axis in node.op.permutation if x.shape[axis] != 1]
    # Axes stay neighbours if they move equally far.
    shifts = {axis: order.index(axis) - place for place, axis in enumerate(sorted(order))}
    groups = [list(run) for _, run in itertools.groupby(sorted(order), shifts.__getitem__)]
    if len(groups) == x.rank:
        return None
    permutation = inverse([order.index(group[0]) for group in groups])
    return _applied(b, node, Transpose(permutation), groups)


@rule(Transpose)
def transpose_in_steps(b: Rewriter, node: Node[Transpose]) -> Replacement:
    """T(x) -> several transposes of four axes, between reshapes."""
    (x,) = node.inputs
    if x.rank <= 4:
        return None
    for shape in swaps(x.shape, node.op.permutation):
        x = c.transpose(b, c.reshape(b, x, shape), (0, 2, 1, 3))
    return c.reshape(b, x, node.output.shape)


@rule(Concat, Reduce, Slice, Pad)
def along_axes(b: Rewriter, node: Node[Concat | Reduce | Slice | Pad]) -> Replacement:
    """f(x, axis) -> Reshape(f(Reshape(x), axis)), merging the axes that f leaves alone."""
    op, x, result = node.op, node.inputs[0], node.output
    changed = {axis for axis in range(x.rank) if x.shape[axis] != result.shape[axis]}
    if isinstance(op, Slice):
        changed |= {axis for axis, start in enumerate(op.start) if start}
    roles = [axis if axis in changed else None for axis in range(x.rank)]
    if not changed or not (groups := _groups(node, roles, node.inputs)):
        return None
    firsts = [group[0] for group in groups]
    axes = tuple(index for index, first in enumerate(firsts) if first in changed)
    match op:
        case Concat():
            op = Concat(axes[0])
        case Reduce():
            op = replace(op, axes=axes)
        case Pad():
            op = replace(op, padding=permute(op.padding, firsts))
        case Slice():
            op = Slice(
                permute(op.start, firsts), _merged(op.shape, groups), permute(op.step, firsts)
            )
    return _applied(b, node, op, groups)


RULES = (elementwise, transpose, transpose_in_steps, along_axes)
