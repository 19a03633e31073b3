"""Holds the rules for indexing and joining bounded tensors.

An index is checked against the real size of its axis. An index that is itself padding reads
element 0, and writes to a spare element that is then dropped.
"""

from dataclasses import replace

from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.bounded.sizes import Sizes, SizeTracker, iota, replace_size
from tinsmith.ops.elementwise import Clamp, Comparison
from tinsmith.ops.indexing import Gather, Put, Scatter, Take
from tinsmith.ops.movement import Concat


def _resolved(b: SizeTracker, indices: Value, size: Value, wrap: bool) -> Value:
    """Returns padded indices that count from the start. One out of range becomes negative."""
    places, size = b.padded(indices), c.cast(b, size, indices.dtype)
    if wrap:
        is_negative = c.compare(b, Comparison.LESS, places, 0)
        places = c.select(b, is_negative, c.add(b, places, size), places)
    return c.select(b, c.compare(b, Comparison.LESS, places, size), places, -1)


def _read_places(b: SizeTracker, op: Take | Gather, x: Value, indices: Value, own: Sizes) -> Value:
    if size := b.sizes(x)[op.axis]:
        indices = _resolved(b, indices, size, isinstance(op, Take) and op.wrap)
    return b.filled(b.with_sizes(indices, own), 0)


def take(b: SizeTracker, op: Take, x: Value, indices: Value) -> Value:
    places = _read_places(b, op, x, indices, b.sizes(indices))
    op = replace(op, wrap=False) if b.sizes(x)[op.axis] else op
    sizes = replace_size(b.sizes(x), op.axis, *b.sizes(indices))
    return b.with_sizes(b.add(op, b.padded(x), places), sizes)


def gather(b: SizeTracker, op: Gather, x: Value, indices: Value) -> Value:
    sizes = b.merged(b.sizes(indices), replace_size(b.sizes(x), op.axis, None))
    return b.with_sizes(b.add(op, b.padded(x), _read_places(b, op, x, indices, sizes)), sizes)


def write(b: SizeTracker, op: Put | Scatter, x: Value, indices: Value, updates: Value) -> Value:
    axis, extent = op.axis, x.shape[op.axis]
    own = b.sizes(updates)[axis : axis + indices.rank] if isinstance(op, Put) else b.sizes(updates)
    places = _resolved(b, indices, b.size(x, axis), isinstance(op, Put) and op.wrap)
    places = b.filled(b.with_sizes(places, b.merged(b.sizes(indices), own)), extent)
    longer = b.with_bound(b.padded(x), axis, extent + 1)
    op = replace(op, wrap=False) if isinstance(op, Put) else op
    result = b.add(op, longer, places, b.padded(updates))
    return b.with_sizes(c.narrow(b, result, axis, 0, extent), b.sizes(x))


def concat(b: SizeTracker, op: Concat, *parts: Value) -> Value:
    """Joins the padded parts, and then closes the gaps that their padding leaves."""
    axis, joined = op.axis, b.add(op, *map(b.padded, parts))
    sizes = b.merged(*(replace_size(b.sizes(part), axis, None) for part in parts))
    if not any(b.sizes(part)[axis] for part in parts):
        return b.with_sizes(joined, sizes)
    places = positions = iota(joined.shape[axis])
    end = constant(0, DType.INT32)
    for part in parts[:-1]:
        end = c.add(b, end, b.size(part, axis))
        if size := b.sizes(part)[axis]:
            is_later = c.compare(b, Comparison.LESS_EQUAL, end, positions)
            places = c.add(b, places, c.select(b, is_later, c.sub(b, part.shape[axis], size), 0))
    if places is not positions:
        joined = b.add(Take(axis), joined, b.add(Clamp(0, joined.shape[axis] - 1), places))
    return b.with_sizes(joined, replace_size(sizes, axis, c.add(b, end, b.size(parts[-1], axis))))
