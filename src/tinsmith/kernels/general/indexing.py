"""Reads and writes at indices that are known only at run time. Each index is checked first."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tinsmith.kernels.code import Axes, Index, coalesce, least, offset, round_up, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.general.lines import line, line_count, place_in_line
from tinsmith.kernels.kernel import Failure, Kernel, KernelBuilder
from tinsmith.kernels.region import EVERYTHING, NeededRegion
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.view import Array, View


def _index(k: KernelBuilder, indices: View, place: Index) -> str:
    return f"{k.reads(indices, 'indices')}[{place}]"


def _may_fail(indices: View, extent: int, wrap: bool) -> bool:
    known = indices.data
    return known is None or bool(known.min() < -extent * wrap or known.max() >= extent)


def _check(k: KernelBuilder, indices: View, place: Index, extent: int, wrap: bool) -> None:
    if _may_fail(indices, extent, wrap):
        index = _index(k, indices, place)
        k.fail_if(f"{index} < {-extent * wrap} || {index} >= {extent}", Failure.INDEX_OUT_OF_RANGE)


def _position(k: KernelBuilder, indices: View, place: Index, extent: int, wrap: bool) -> Index:
    """Returns a checked index as an `int` that counts from the start."""
    if extent == 1:
        return 0
    index = _index(k, indices, place)
    return f"(int)({index} < 0 ? {index} + {extent} : {index})" if wrap else f"(int){index}"


def checked_row(k: KernelBuilder, indices: View, place: Index, rows: int, wrap: bool) -> Index:
    """Checks an index into a table, and returns the row that it names."""
    _check(k, indices, place, rows, wrap)
    return k.index("row", _position(k, indices, place, rows, wrap))


def _size(axes: Axes) -> int:
    return math.prod(extent for extent, _ in axes)


@contextmanager
def _shared_loops(k: KernelBuilder, outer: int, inner: int) -> Iterator[tuple[Index, Index]]:
    """Opens two nested loops. The first one that has several turns is the work range."""
    with (
        k.items(outer, "outer") as first,
        k.items(inner) if outer == 1 else k.loop("item", inner) as second,
    ):
        yield first, second


def _slice_start(view: View, axis: int, rank: int, outer: Index, number: Index) -> Index:
    """Returns where a slice starts, from its numbers before `axis` and in the next `rank` axes."""
    return total(offset(outer, view.axes[:axis]), offset(number, view.axes[axis : axis + rank]))


def take(
    x: View, indices: View, output: View, axis: int, wrap: bool, region: NeededRegion = EVERYTHING
) -> Kernel:
    """Copies the slices along `axis` that the indices name. With `wrap`, they may be negative."""
    k = KernelBuilder("take")
    source, target = k.reads(x), k.writes(output)
    from_axes, to_axes = x.axes[axis + 1 :], output.axes[axis + indices.rank :]
    length = _size(from_axes)
    needed = region.leading(axis + indices.rank).read(k)
    with (
        _shared_loops(k, _size(x.axes[:axis]), indices.size) as (outer, number),
        ExitStack() as inside,
    ):
        place = offset(number, indices.axes)
        _check(k, indices, place, x.shape[axis], wrap)
        inside.enter_context(needed.touches(total(times(outer, indices.size), number)))
        position = _position(k, indices, place, x.shape[axis], wrap)
        read = k.index("from", _slice_start(x, axis, 1, outer, position))
        write = k.index("to", _slice_start(output, axis, indices.rank, outer, number))
        if coalesce(from_axes) == coalesce(to_axes) == [(length, 1)]:
            size = length * x.element.size
            k.line(f"memcpy({total(target, write)}, {total(source, read)}, {size});")
        else:
            with k.loop("i", length) as i:
                value = f"{source}[{total(read, offset(i, from_axes))}]"
                k.line(f"{target}[{total(write, offset(i, to_axes))}] = {value};")
    return k.finish(cost=output.size)


@dataclass(frozen=True)
class Panels:
    """A table of `rows`, packed for a product: each panel is `[steps, width, depth]`.

    The last panel may be narrower.
    """

    data: Array
    rows: int
    width: int
    depth: int


def take_packed(table: Panels, indices: View, output: View, wrap: bool) -> Kernel:
    """Copies the rows that the indices name, from a table that is packed for a product."""
    k = KernelBuilder("take")
    source, target = k.constant(table.data), k.writes(output)
    length, depth = output.shape[-1], table.depth
    pitch = round_up(length, depth)
    with k.items(indices.size) as number:
        place = offset(number, indices.axes)
        row = checked_row(k, indices, place, table.rows, wrap)
        first = k.index("first", f"{row} / {table.width} * {table.width}")
        width = k.index("width", least(table.width, f"{table.data.size // pitch} - {first}"))
        start = k.index("start", f"{first} * {pitch} + ({row} - {first}) * {depth}")
        with k.loop("i", length) as i:
            at = f"{start} + {i} / {depth} * {depth} * {width} + {i} % {depth}"
            value = SCALAR.load(Element.of(table.data.dtype), source, at)
            k.line(SCALAR.store(output.element, target, total(times(number, length), i), value))
    return k.finish(cost=output.size)


def gather(x: View, indices: View, output: View, axis: int) -> Kernel:
    """Copies one element along `axis` for each index."""
    k = KernelBuilder("gather")
    with k.items(line_count(output, axis)) as item:
        source = line(k, x, k.reads(x), axis, item)
        target = line(k, output, k.writes(output), axis, item)
        with k.loop("i", output.shape[axis]) as i:
            place = place_in_line(indices, axis, item, i)
            _check(k, indices, place, x.shape[axis], wrap=False)
            position = _position(k, indices, place, x.shape[axis], wrap=False)
            k.line(f"{target.stored(i)} = {source.stored(position)};")
    return k.finish(cost=4 * output.size)


def _begin_update(
    k: KernelBuilder, x: View, indices: View, updates: View, output: View, axis: int, wrap: bool
) -> None:
    """Checks all indices, so that a failure leaves a state whole. Copies `x` unless in place."""
    if _may_fail(indices, x.shape[axis], wrap):
        with k.loop("i", indices.size) as i:
            _check(k, indices, offset(i, indices.axes), x.shape[axis], wrap)
    source, target = k.reads(x), k.writes(output)
    k.line(f"if ({target} != {source}) memcpy({target}, {source}, {x.size * x.element.size});")
    if x.storage not in (indices.storage, updates.storage):
        k.may_overlap(output, x)


def _update(
    k: KernelBuilder, output: View, write: Index, updates: View, read: Index, combine: str | None
) -> None:
    target, source, element = k.writes(output), k.reads(updates, "updates"), output.element
    if combine is None:
        k.line(f"{target}[{write}] = {source}[{read}];")
        return
    old = k.let(f"const {element.held}", "old", SCALAR.load(element, target, write))
    new = k.let(f"const {element.held}", "update", SCALAR.load(element, source, read))
    # On bool, a sum is an or.
    function = "max" if (element, combine) == (Element.BOOL, "add") else combine
    k.line(SCALAR.store(element, target, write, SCALAR.call(function, element, old, new)))


def put(
    x: View, indices: View, updates: View, output: View, axis: int, wrap: bool, combine: str | None
) -> Kernel:
    """Writes slices at the indices. `x` and `output` are dense.

    `combine` names a function of the old and the new element, or is None to replace the old.
    """
    k = KernelBuilder("put")
    _begin_update(k, x, indices, updates, output, axis, wrap)
    to_axes, from_axes = output.axes[axis + 1 :], updates.axes[axis + indices.rank :]
    with k.loop("outer", _size(x.axes[:axis])) as outer, k.loop("item", indices.size) as number:
        position = _position(k, indices, offset(number, indices.axes), x.shape[axis], wrap)
        write = k.index("to", _slice_start(output, axis, 1, outer, position))
        read = k.index("from", _slice_start(updates, axis, indices.rank, outer, number))
        with k.loop("i", _size(to_axes)) as i:
            to, from_ = total(write, offset(i, to_axes)), total(read, offset(i, from_axes))
            _update(k, output, to, updates, from_, combine)
    return k.finish(cost=updates.size)


def scatter(
    x: View, indices: View, updates: View, output: View, axis: int, combine: str | None
) -> Kernel:
    """Writes one element for each index, and is otherwise like `put`."""
    k = KernelBuilder("scatter")
    _begin_update(k, x, indices, updates, output, axis, wrap=False)
    with k.loop("item", line_count(x, axis)) as item, k.loop("i", indices.shape[axis]) as i:
        place = place_in_line(indices, axis, item, i)
        position = _position(k, indices, place, x.shape[axis], wrap=False)
        write = k.index("to", place_in_line(output, axis, item, position))
        _update(k, output, write, updates, place_in_line(updates, axis, item, i), combine)
    return k.finish(cost=4 * updates.size)
