"""Generates the kernels that compute each element alone, from an expression of strided views.

A copy is the simplest such map. Copies that transpose go by blocks, to use each cache line whole.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from tinsmith.kernels.code import Index, ceil_div, offset, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Apply, Expression, Literal, Load, TableEntry
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes, Run
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import EVERYTHING, NeededRegion
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.vector import VectorLanes
from tinsmith.kernels.view import View
from tinsmith.targets.cpu import InstructionSet

_LONGEST_ROW = 4096
"""A longer row is cut into items, so that threads can share it."""
_LONGEST_SKIPPED_ROW = 512
"""A map that may skip a part of its output does so by runs of at most this many elements."""
_TRANSPOSE_BLOCK = 16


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
    elif (
        isinstance(expression, Load)
        and (axis := _square_axis(machine, target, expression.view)) >= 0
    ):
        _transposed_copy(k, machine.lanes.count, target, expression.view, axis)
    elif target.rank > 1 and not is_contiguous and length > _TRANSPOSE_BLOCK:
        _blocked(k, target, expression)
    else:
        _by_rows(k, lanes, target, expression, region.transposed(_memory_order(output)))
    return k.finish(cost=4 * output.size * len(list(expression.walk())))


def allow_in_place(k: KernelBuilder, output: View, expression: Expression) -> None:
    """Lets the output replace an operand that is read only at the place being written."""
    for view in expression.views:
        if view.element is output.element and view.axes == output.axes:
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
            for view in (output, *expression.views)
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


def transpose(
    k: KernelBuilder,
    lanes: int,
    y: Index,
    y_pitch: int,
    x: Index,
    x_pitch: int,
    shape: tuple[int, int],
) -> None:
    """Fills a matrix of this shape with 32-bit elements, by squares. It is at least one square."""
    with (
        k.overlapping("row", shape[0], lanes) as row,
        k.overlapping("column", shape[1], lanes) as column,
    ):
        to, start = total(y, times(row, y_pitch), column), total(x, times(column, x_pitch), row)
        k.line(f"v_transpose({to}, {y_pitch}, {start}, {x_pitch});")


def _square_axis(machine: Machine, output: View, x: View) -> int:
    """Returns the axis along which `x` is dense, if squares can swap it with the last, or -1."""
    lanes = machine.lanes.count
    if x.element.size != 4 or not output.has_dense_rows or not 1 < lanes <= output.shape[-1]:
        return -1
    return next((i for i, (n, stride) in enumerate(x.axes[:-1]) if stride == 1 and n >= lanes), -1)


def _transposed_copy(k: KernelBuilder, lanes: int, output: View, x: View, axis: int) -> None:
    outer = [other for other in range(output.rank - 1) if other != axis]
    with k.items(math.prod(output.shape[other] for other in outer)) as item:
        to, start = (
            total(pointer, offset(item, [view.axes[other] for other in outer]))
            for pointer, view in ((k.writes(output), output), (k.reads(x), x))
        )
        shape = output.shape[axis], output.shape[-1]
        transpose(k, lanes, to, output.strides[axis], start, x.strides[-1], shape)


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
