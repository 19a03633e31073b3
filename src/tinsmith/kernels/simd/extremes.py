"""Finds the index of the best element along an axis, by vectors."""

import math
from dataclasses import replace

from tinsmith.kernels.code import Index, offset, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.general.lines import line, line_count
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import merge_axes
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.simd.row_batches import Row
from tinsmith.kernels.view import View

_EXACT_AS_FLOAT = (Element.FLOAT32, Element.FLOAT16, Element.INT16, Element.INT8, Element.UINT8)
_LONGEST_FLOAT_INDEX = 1 << 23
_LONGEST_KEYED_LINE = 1 << 16
"""One float holds a byte and an index below this, so one pass finds both."""


def arg_reduce(machine: Machine, x: View, output: View, axis: int, largest: bool) -> Kernel | None:
    """Returns None if vectors do not suit. Of equal elements the first wins, as does a NaN."""
    k, lanes = KernelBuilder("arg_max" if largest else "arg_min"), machine.lanes
    has_vectors = lanes.count > 1 and x.element in _EXACT_AS_FLOAT
    firsts = replace(x, shape=output.shape)
    views = merge_axes([firsts, output])
    if has_vectors and x.strides[axis] == 1 and 4 <= x.shape[axis] <= _LONGEST_FLOAT_INDEX:
        _arg_along_lanes(k, lanes, x, output, axis, largest)
    elif has_vectors and views[firsts].has_dense_rows and views[firsts].shape[-1] >= 4:
        _arg_across_lanes(k, lanes, views[firsts], views[output], x.axes[axis], largest)
    else:
        return None
    return k.finish(cost=2 * x.size)


def _floats(k: KernelBuilder, lanes: Lanes, x: View, at: Index, width: int) -> str:
    loaded = lanes.load(x.element, k.reads(x), at, width)
    return k.let("const vf", "value", loaded if x.element.is_float else f"v_to_float({loaded})")


def _arg_along_lanes(
    k: KernelBuilder, lanes: Lanes, x: View, output: View, axis: int, largest: bool
) -> None:
    """Finds a line's best value, then its first index. That of a NaN is less the length, to win."""
    row = Row(k, lanes, x.shape[axis])
    with k.items(line_count(x, axis)) as item:
        start = line(k, x, k.reads(x), axis, item).start

        def value(at: Index, width: int) -> str:
            return _floats(k, lanes, x, total(start, at), width)

        def index(at: Index, width: int) -> str:
            own, place = value(at, width), f"v_to_float(v_lane_numbers() + ({at}))"
            found = f"v_select({own} == {best}, {place}, v_splat(INFINITY))"
            is_float = x.element.is_float
            return (
                f"v_select({own} != {own}, {place} - {row.length}.0f, {found})"
                if is_float
                else found
            )

        def key(at: Index, width: int) -> str:
            code = "-" * largest + lanes.load(x.element, k.reads(x), total(start, at), width)
            return f"v_to_float({code} * {_LONGEST_KEYED_LINE} + v_lane_numbers() + ({at}))"

        if x.element.size == 1 and row.length <= _LONGEST_KEYED_LINE:
            stored = f"(int){row.fold('least', 'min', key)} & {_LONGEST_KEYED_LINE - 1}"
        else:
            best = row.fold("best", "max" if largest else "min", value)
            where = k.let("const int", "where", f"(int){row.fold('least', 'min', index)}")
            stored = f"{where} < 0 ? {where} + {row.length} : {where}"
        k.line(line(k, output, k.writes(output), axis, item).store(0, stored))


def _arg_across_lanes(
    k: KernelBuilder, lanes: Lanes, x: View, output: View, along: tuple[int, int], largest: bool
) -> None:
    """Gives each lane a line of its own. `x` holds the first element of each, in dense rows."""
    with k.items(math.prod(x.shape[:-1])) as item:
        read, write = (k.index("at", offset(item, view.axes[:-1])) for view in (x, output))
        for column, width in k.pieces("column", x.shape[-1], lanes.count):
            best = k.let("vf", "best", _floats(k, lanes, x, total(read, column), width))
            where = k.let("vi", "where", "vi_splat(0)")
            with k.loop("i", along[0], 1) as i:
                own = _floats(k, lanes, x, total(read, column, times(i, along[1])), width)
                loses = f"{own} {'<=' if largest else '>='} {best}"
                wins = k.let("const vi", "wins", f"~({loses}) & ({best} == {best})")
                k.line(f"{best} = v_select({wins}, {own}, {best});")
                k.line(f"{where} = vi_select({wins}, vi_splat({i}), {where});")
            with k.loop("lane", width) as lane:
                place = total(write, times(total(column, lane), output.strides[-1]))
                k.line(SCALAR.store(output.element, k.writes(output), place, f"{where}[{lane}]"))
