"""Generates the kernels that compute each element alone, from an expression of strided views.

A copy is the simplest such map. Copies that transpose go by blocks, to use each cache line whole.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from tinsmith.kernels.code import Index, ceil_div, coalesce, least, offset, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Apply, Expression, Literal, Load, TableEntry
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes, Run
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import EVERYTHING, NeededRegion
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.transposes import Transposition
from tinsmith.kernels.vector import VectorLanes
from tinsmith.kernels.view import View
from tinsmith.targets.cpu import InstructionSet

_LONGEST_ROW = 4096
"""A longer row is cut into items, so that threads can share it."""
_LONGEST_SKIPPED_ROW = 512
"""A map that may skip a part of its output does so by runs of at most this many elements."""
_TRANSPOSE_BLOCK = 16
_TRANSPOSED_SPAN = 256


def elementwise(
    machine: Machine, output: View, expression: Expression, region: NeededRegion = EVERYTHING
) -> Kernel:
    """Computes `output = expression`, walking the output in the order of its memory."""
    is_copy = isinstance(expression, Load)
    k = KernelBuilder("copy" if is_copy else "map")
    views = merge_axes([output, *expression.views])
    target, expression = views[output], expression.with_views(views.__getitem__)
    if not is_copy:
        allow_in_place(k, target, expression)
    length = target.shape[-1]
    is_contiguous = target.has_dense_rows and all(v.strides[-1] in (0, 1) for v in views.values())
    lanes = machine.lanes_for(expression)
    if not is_contiguous or 2 * length < lanes.count:
        lanes = SCALAR
    has_unaligned_words = machine.target.instruction_set in (
        InstructionSet.DSP,
        InstructionSet.HELIUM,
    )
    if is_contiguous and has_unaligned_words and length % 4 == 0 and _flips_signs(expression):
        _flip_signs_by_words(k, target, expression.views[0])
    elif _transposed_map(k, machine, target, expression):
        pass
    elif target.rank > 1 and not is_contiguous and length > _TRANSPOSE_BLOCK:
        _blocked(k, target, expression)
    else:
        _by_rows(k, lanes, target, expression, region.transposed(_memory_order(output)))
    return k.finish(cost=4 * output.size * len(list(expression.walk())))


def allow_in_place(k: KernelBuilder, output: View, expression: Expression) -> None:
    """Lets the output replace an operand that is read only at the place being written."""
    for view in expression.views:
        is_alike = view.shape == output.shape and coalesce(view.axes) == coalesce(output.axes)
        if view.element is output.element and is_alike:
            k.may_overlap(output, view)


def _memory_order(view: View) -> list[int]:
    return sorted(range(view.rank), key=lambda axis: -abs(view.strides[axis]))


def merge_axes(views: Sequence[View]) -> dict[View, View]:
    """Puts views of one shape on the fewest axes that suit them all, in the first one's order."""
    first = views[0]
    merged: list[tuple[int, list[int]]] = []
    for axis in _memory_order(first):
        extent, strides = first.shape[axis], [view.strides[axis] for view in views]
        if merged and merged[-1][1] == [extent * stride for stride in strides]:
            merged[-1] = (merged[-1][0] * extent, strides)
        elif extent > 1:
            merged.append((extent, strides))
    merged = merged or [(1, [1] * len(views))]
    return {
        view: view.with_axes([(extent, strides[index]) for extent, strides in merged])
        for index, view in enumerate(views)
    }


def _by_rows(
    k: KernelBuilder, lanes: Lanes, output: View, expression: Expression, region: NeededRegion
) -> None:
    *outer, length = output.shape
    rows = math.prod(outer)
    span = length if rows >= 8 else min(length, _LONGEST_ROW)
    span = min(span, _LONGEST_SKIPPED_ROW) if region.is_partial else span
    cuts, needed = ceil_div(length, span), region.read(k)
    work = rows * cuts
    count = needed.items(work, span) if rows == 1 else needed.items(work, length, cuts)
    with k.items(work, needed=count) as item, ExitStack() as inside:
        row, cut = unflatten(item, [rows, cuts])
        inside.enter_context(needed.touches(total(times(row, length), times(cut, span)), span))
        starts = {
            view: k.index(
                "at", total(offset(row, view.axes[:-1]), times(cut, span * view.strides[-1]))
            )
            for view in dict.fromkeys((output, *expression.views))
        }
        if length % span == 0:
            _assign_run(k, lanes, output, expression, starts, span)
            return
        with k.block(f"if ({cut} < {cuts - 1})"):
            _assign_run(k, lanes, output, expression, starts, span)
        with k.block("else"):
            _assign_run(k, lanes, output, expression, starts, length % span)


def _assign_run(
    k: KernelBuilder,
    lanes: Lanes,
    output: View,
    expression: Expression,
    starts: dict[View, Index],
    length: int,
) -> None:
    """Computes `length` elements along the last axis, from each view's start."""
    if (
        isinstance(lanes, VectorLanes)
        and isinstance(expression, TableEntry)
        and _reads_bytes(expression)
    ):
        (x,), step = expression.views, 4 * lanes.count
        table = lanes.byte_table(k, expression)
        whole = length - length % step
        for i, _ in k.pieces("i", whole, step):
            found = (
                f"v_lookup_bytes({table}, v_load_raw({total(k.reads(x, 'operand'), starts[x], i)}))"
            )
            k.line(f"v_store_raw({total(k.writes(output), starts[output], i)}, {found});")
        starts, length = {view: total(at, whole) for view, at in starts.items()}, length - whole
    if isinstance(expression, Load) and output.has_dense_rows and expression.view.strides[-1] == 1:
        source = total(k.reads(expression.view), starts[expression.view])
        size = length * output.element.size
        k.line(f"memcpy({total(k.writes(output), starts[output])}, {source}, {size});")
        return
    for i, size in k.pieces("i", length, lanes.count * lanes.stored_at_once(output.element)):
        places = {view: total(at, times(i, view.strides[-1])) for view, at in starts.items()}
        lanes.assign_runs(k, output, expression, [Run(places.__getitem__, size)])


def _flips_signs(expression: Expression) -> bool:
    """Says whether it only flips the top bit of a run of bytes, as turns pixels into int8 codes."""
    *loads, last = (part for part in expression.walk() if not _is_byte_cast(part))
    is_xor = isinstance(last, Apply) and last.function == "xor" and len(loads) == 2
    is_xor = is_xor and expression.element is Element.INT8
    if not (is_xor and isinstance(loads[0], Load) and isinstance(loads[1], Literal)):
        return False
    return loads[0].element.size == loads[0].view.strides[-1] == 1 and loads[1].value == -128


def _is_byte_cast(part: Expression) -> bool:
    return isinstance(part, Apply) and part.function == "cast" and part.element is Element.INT8


def _flip_signs_by_words(k: KernelBuilder, output: View, x: View) -> None:
    with k.items(output.size // output.shape[-1]) as row:
        y_row = total(k.writes(output), offset(row, output.axes[:-1]))
        x_row = total(k.reads(x), offset(row, x.axes[:-1]))
        word = k.name("word")
        k.line(f"uint32_t {word};")
        for start, length in k.pieces("i", output.shape[-1], 16):
            for place in (total(start, step) for step in range(0, length, 4)):
                k.line(f"memcpy(&{word}, {total(x_row, place)}, 4);")
                k.line(f"{word} ^= 0x80808080u;")
                k.line(f"memcpy({total(y_row, place)}, &{word}, 4);")


def _reads_bytes(lookup: TableEntry) -> bool:
    """Says whether its indices are a run of bytes, which a vector looks up four to a lane."""
    (index,) = lookup.operands
    return isinstance(index, Load) and index.element is Element.INT8 and index.view.strides[-1] == 1


def _transposition(machine: Machine, output: View, x: View, axis: int) -> Transposition | None:
    """Returns how vectors can swap the last axis with one along which `x` is dense, if they can."""
    shape, pitches = (output.shape[axis], output.shape[-1]), (output.strides[axis], x.strides[-1])
    return Transposition.by_vectors(machine.lanes.count, x.element.size, shape, *pitches)


def _transposed_map(
    k: KernelBuilder, machine: Machine, output: View, expression: Expression
) -> bool:
    """Writes a map that has one transposed operand, if vectors can, and says whether it did."""
    x, *others = [view for view in expression.views if view.strides[-1] not in (0, 1)] or [output]
    axis = next((axis for axis, stride in enumerate(x.strides[:-1]) if stride == 1), None)
    if others or axis is None or not output.has_dense_rows:
        return False
    outer = [other for other in range(output.rank - 1) if other != axis]
    matrices = math.prod(output.shape[other] for other in outer)

    def start(view: View, matrix: Index) -> Index:
        return offset(matrix, [view.axes[other] for other in outer])

    if isinstance(expression, Load):
        if whole := _transposition(machine, output, x, axis):
            with k.items(matrices) as matrix:
                to = total(k.writes(output), start(output, matrix))
                whole.write(k, to, total(k.reads(x), start(x, matrix)))
        return whole is not None

    # A few rows of the operand are transposed into scratch, from where the map reads them.
    lanes, rows, length = machine.lanes_for(expression), output.shape[axis], output.shape[-1]
    spans = range(_TRANSPOSED_SPAN, 0, -_TRANSPOSE_BLOCK)
    span = min(next((n for n in spans if not 0 < length % n < _TRANSPOSE_BLOCK), length), length)
    held = View.fresh(x.element, (min(rows, _TRANSPOSE_BLOCK), span))
    held = replace(held, storage=replace(held.storage, per_worker=True))
    parts = {
        width: _transposition(machine, held.sliced((0, 0), (held.shape[0], width)), x, 0)
        for width in (span, length % span or span)
    }
    if not 1 < lanes.count <= length or span > _TRANSPOSED_SPAN or not all(parts.values()):
        return False
    height, blocks = held.shape[0], ceil_div(rows, held.shape[0])
    from_scratch = expression.with_views(lambda view: held if view == x else view)
    with k.items(matrices * blocks) as item:
        matrix, block = unflatten(item, [matrices, blocks])
        first = k.index("first", times(block, height))
        top = k.index("top", least(first, rows - height))
        for column, width in k.pieces("column", length, span):

            def place(view: View, row: Index, column: Index = column) -> Index:
                along = times(row, view.strides[axis]), times(column, view.strides[-1])
                return total(start(view, matrix), *along)

            part = parts[width]
            assert part is not None
            part.write(k, k.writes(held, "rows"), total(k.reads(x), place(x, top)))
            with k.loop("row", total(top, height), first) as row:
                starts = {
                    view: place(view, row) for view in (output, *from_scratch.views) if view != held
                }
                starts[held] = f"({row} - {top}) * {span}"
                _assign_run(k, lanes, output, from_scratch, starts, width)
    return True


def _blocked(k: KernelBuilder, output: View, expression: Expression) -> None:
    """Transposes by short runs of many rows, so that each cache line that is read is used whole."""
    views = (output, *expression.views)
    across = max(views, key=lambda view: abs(view.strides[-1]))
    inner = min(range(output.rank - 1), key=lambda axis: abs(across.strides[axis]) or math.inf)
    outer = [axis for axis in range(output.rank - 1) if axis != inner]
    with k.items(math.prod(output.shape[axis] for axis in outer)) as item:
        for start, length in k.pieces("start", output.shape[-1], _TRANSPOSE_BLOCK):
            with k.loop("row", output.shape[inner]) as row:
                starts = {
                    view: total(
                        offset(item, [view.axes[axis] for axis in outer]),
                        times(row, view.strides[inner]),
                        times(start, view.strides[-1]),
                    )
                    for view in views
                }
                _assign_run(k, SCALAR, output, expression, starts, length)
