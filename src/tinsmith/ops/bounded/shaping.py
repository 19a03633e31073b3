"""Builds what makes or changes a bounded size: selection by a mask, slicing and reshaping."""

import math
from collections.abc import Sequence

from tinsmith.ir import DType, Shape, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.bounded.sizes import Sizes, SizeTracker, iota, replace_size
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison
from tinsmith.ops.indexing import Take
from tinsmith.ops.selection import TrueIndices


def nonzero(b: SizeTracker, x: Value) -> list[Value]:
    """Returns, for each axis, the int32 coordinates of the elements that are not zero."""
    mask = b.filled(c.cast(b, x, DType.BOOL), False)
    rest, count = b.add_multiple(TrueIndices(), c.reshape(b, mask, [x.type.size]))
    coordinates = []
    for extent in x.shape[:0:-1]:
        coordinates.append(c.binary(b, BinaryFunction.FMOD, rest, extent))
        rest = c.div(b, rest, extent)
    return [b.with_size(vector, 0, count) for vector in (rest, *reversed(coordinates))]


def compress(b: SizeTracker, x: Value, mask: Value, axis: int) -> Value:
    """Returns the slices of `x` along an axis for which a vector of bool is true."""
    return b.add(Take(axis), x, *nonzero(b, mask))


def slice_end(b: SizeTracker, x: Value, axis: int, end: int | Value) -> Value:
    """Returns one end of a slice as a position from 0 to the axis's size, as Python counts it."""
    extent, size = x.shape[axis], b.size(x, axis)
    if isinstance(end, int):
        place = constant(min(max(end, -extent), extent), DType.INT32)
    else:
        place = b.add(Clamp(-extent, extent), c.cast(b, c.reshape(b, end, ()), DType.INT64))
        place = c.cast(b, place, DType.INT32)
    from_end = b.add(Clamp(0), c.add(b, place, size))
    from_start = c.binary(b, BinaryFunction.MIN, place, size)
    return c.select(b, c.compare(b, Comparison.LESS, place, 0), from_end, from_start)


def sliced(
    b: SizeTracker,
    x: Value,
    axis: int,
    start: int | Value | None,
    stop: int | Value | None,
    step: int = 1,
) -> Value:
    """Returns Python's `start:stop:step` along an axis. Either end may be known only at run time.

    The step is positive, and the result is bounded along that axis.
    """
    extent, result = x.shape[axis], b.padded(x)
    start, stop = start or 0, extent if stop is None else stop
    first, last = (slice_end(b, x, axis, end) for end in (start, stop))
    size = c.div(b, b.add(Clamp(0), c.add(b, c.sub(b, last, first), step - 1)), step)
    reach = range(extent)[: stop if isinstance(stop, int) and stop >= 0 else None]
    if isinstance(start, int) and start >= 0:
        result = c.narrow(b, result, axis, start, len(reach[start::step]), step)
    else:
        bound = len(reach[start if isinstance(start, int) else 0 :: step])
        places = c.add(b, c.mul(b, iota(bound), step), first)
        result = b.add(Take(axis), result, b.add(Clamp(0, extent - 1), places))
    return b.with_sizes(result, replace_size(b.sizes(x), axis, size))


def sizes_after_reshape(b: SizeTracker, x: Value, shape: Shape) -> Sizes | None:
    """Returns the sizes of a plain reshape, or None if that would mix padding with real elements.

    It does not if each bounded axis stays whole, and only static axes after it merge into it.
    """
    sizes: list[Value | None] = [None] * len(shape)
    for axis, size in enumerate(b.sizes(x)):
        if size is None:
            continue
        extent, outer = x.shape[axis], math.prod(x.shape[:axis])
        homes = [
            index
            for index, new in enumerate(shape)
            if math.prod(shape[:index]) == outer and new % extent == 0 and sizes[index] is None
        ]
        if not homes:
            return None
        factor = shape[homes[0]] // extent
        sizes[homes[0]] = size if factor == 1 else c.mul(b, size, factor)
    return tuple(sizes)


def reshaped(b: SizeTracker, x: Value, shape: Shape, sizes: Sizes) -> Value:
    """Returns the real elements of `x`, in row-major order, under other bounds and sizes."""
    padded, old = b.padded(x), b.sizes(x)
    is_aligned = not any(old) or _outer_counts(x.shape, old) == _outer_counts(shape, sizes)
    shared = [size for size in old if size and size in sizes]
    is_aligned &= shared == [size for size in sizes if size and size in old]
    if is_aligned and x.type.size == math.prod(shape):
        return b.with_sizes(c.reshape(b, padded, shape), sizes)
    rest = constant(0, DType.INT32)
    for axis, (extent, size) in enumerate(zip(shape, sizes, strict=True)):
        rest = c.add(b, c.mul(b, rest, size or extent), iota(extent, axis, len(shape)))
    places = c.mul(b, rest, 0)
    for axis in reversed(range(x.rank)):
        size = b.add(Clamp(1, x.shape[axis]), b.size(x, axis))
        coordinate = c.binary(b, BinaryFunction.FMOD, rest, size)
        places = c.add(b, places, c.mul(b, coordinate, math.prod(x.shape[axis + 1 :])))
        rest = c.div(b, rest, size)
    return b.with_sizes(b.add(Take(0), c.reshape(b, padded, [x.type.size]), places), sizes)


def flattened(b: SizeTracker, x: Value) -> Value:
    """Returns the real elements of `x` as a vector."""
    if x.rank == 1:
        return x
    count = b.count(x, range(x.rank)) if b.is_bounded(x) else None
    return reshaped(b, x, (x.type.size,), (count,))


def _outer_counts(shape: Shape, sizes: Sequence[Value | None]) -> list[int]:
    """Returns, for each bounded axis, the product of the extents before it."""
    return [math.prod(shape[:axis]) for axis, size in enumerate(sizes) if size]
