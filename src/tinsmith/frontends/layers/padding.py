"""Builds padding. Each axis has a `(before, after)` pair of amounts, and a negative one crops."""

from collections.abc import Sequence
from enum import Enum

from tinsmith.ir import Builder, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.movement import Pad, replace_extent

Amounts = Sequence[tuple[int, int]]


class Border(Enum):
    """Where padding takes its elements from. Each comment shows `abc` padded by two."""

    EDGE = "edge"  # aa abc cc
    REFLECT = "reflect"  # cb abc ba
    SYMMETRIC = "symmetric"  # ba abc cb
    WRAP = "wrap"  # bc abc ab


def cropped(b: Builder, x: Value, amounts: Amounts) -> Value:
    """Applies the negative amounts alone."""
    for axis, (before, after) in enumerate(amounts):
        x = c.narrow(b, x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    return x


def padded(b: Builder, x: Value, amounts: Amounts, fill: float = 0) -> Value:
    """Pads with one number, and then crops."""
    added = tuple((max(before, 0), max(after, 0)) for before, after in amounts)
    if any(map(any, added)):
        x = b.add(Pad(added, float(fill) if x.dtype.is_float else int(fill)), x)
    return cropped(b, x, amounts)


def bordered(b: Builder, x: Value, amounts: Amounts, border: Border) -> Value:
    """Applies the positive amounts alone, with the tensor's own elements."""
    for axis, (before, after) in enumerate(amounts):
        head = [_border(b, x, axis, before, border, at_end=False)] if before > 0 else []
        tail = [_border(b, x, axis, after, border, at_end=True)] if after > 0 else []
        x = c.concat(b, [*head, x, *tail], axis)
    return x


def _border(b: Builder, x: Value, axis: int, count: int, border: Border, at_end: bool) -> Value:
    extent = x.shape[axis]
    if border is Border.EDGE:
        edge = c.narrow(b, x, axis, extent - 1 if at_end else 0, 1)
        return c.broadcast(b, edge, replace_extent(x.shape, axis, count))
    skipped = int(border is Border.REFLECT)
    require(count + skipped <= extent, "the padding is wider than its axis")
    if border is Border.WRAP:
        return c.narrow(b, x, axis, 0 if at_end else extent - count, count)
    return c.narrow(b, x, axis, extent - 1 - skipped if at_end else count - 1 + skipped, count, -1)
