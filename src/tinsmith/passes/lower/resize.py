"""Lowers resizing to indexing and arithmetic, for targets that have no operator for it."""

import numpy as np

from tinsmith.ir import Node, Replacement, Rewriter, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.pooling import Interpolation, Resize


@rule(Resize)
def as_broadcast(b: Rewriter, node: Node[Resize]) -> Replacement:
    """Resize(x), nearest and by whole factors -> Reshape(Broadcast(Reshape(x)))."""
    (x,), op = node.inputs, node.op
    if op.interpolation is not Interpolation.NEAREST:
        return None
    source, repeated = [], []
    for axis, extent in enumerate(x.shape[1:-1]):
        factor = op.extents[axis] // extent
        if not np.array_equal(op.samples(axis, extent)[0], np.arange(extent).repeat(factor)):
            return None
        source += [extent, 1]
        repeated += [extent, factor]
    split = c.reshape(b, x, (x.shape[0], *source, x.shape[-1]))
    return c.reshape(
        b, c.broadcast(b, split, (x.shape[0], *repeated, x.shape[-1])), node.output.shape
    )


@rule(Resize)
def as_take(b: Rewriter, node: Node[Resize]) -> Replacement:
    """Resize(x) -> Take(x) * (1 - share) + Take(x) * share, an axis at a time."""
    (x,), op = node.inputs, node.op
    for axis in reversed(range(1, x.rank - 1)):
        first, second, share = op.samples(axis - 1, x.shape[axis])
        near = b.add(Take(axis), x, constant(first))
        if op.interpolation is Interpolation.NEAREST:
            x = near
            continue
        far = b.add(Take(axis), x, constant(second))
        share = share.reshape(replace_extent((1,) * x.rank, axis, -1))
        near = c.mul(b, near, constant(1 - share, x.dtype))
        x = c.add(b, near, c.mul(b, far, constant(share, x.dtype)))
    return x


RULES = (as_broadcast, as_take)
