"""Finds the best elements along an axis. Of equal elements, the earlier is the better."""

import math
from dataclasses import replace

from tinsmith.kernels.code import Index, offset, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.general.lines import line, line_count
from tinsmith.kernels.kernel import Helper, Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.library import function
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import merge_axes
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.simd.rows import Row
from tinsmith.kernels.view import View

_EXACT_AS_FLOAT = (Element.FLOAT32, Element.FLOAT16, Element.INT16, Element.INT8, Element.UINT8)
_LONGEST_FLOAT_INDEX = 1 << 23
_LONGEST_KEYED_LINE = 1 << 16
"""One float holds a byte and an index below this, so one pass finds both."""


def arg_reduce(machine: Machine, x: View, output: View, axis: int, largest: bool) -> Kernel:
    """Finds the index of the largest or smallest element. The first NaN wins in both cases."""
    k, lanes = KernelBuilder("arg_max" if largest else "arg_min"), machine.lanes
    has_vectors = lanes.count > 1 and x.element in _EXACT_AS_FLOAT
    firsts = replace(x, shape=output.shape)
    views = merge_axes([firsts, output])
    if has_vectors and x.strides[axis] == 1 and 4 <= x.shape[axis] <= _LONGEST_FLOAT_INDEX:
        _arg_along_lanes(k, lanes, x, output, axis, largest)
    elif has_vectors and views[firsts].has_dense_rows and views[firsts].shape[-1] >= 4:
        _arg_across_lanes(k, lanes, views[firsts], views[output], x.axes[axis], largest)
    else:
        _arg_by_scalars(k, x, output, axis, largest)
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


def _arg_by_scalars(k: KernelBuilder, x: View, output: View, axis: int, largest: bool) -> None:
    with k.items(line_count(x, axis)) as item:
        source = line(k, x, k.reads(x), axis, item)
        best, where = k.let(x.element.held, "best", source.load(0)), k.let("int", "where", 0)
        with k.loop("i", x.shape[axis], 1) as i:
            value = k.let(f"const {x.element.held}", "value", source.load(i))
            wins = f"{value} {'>' if largest else '<'} {best}"
            if x.element.is_float:
                wins += f" || (isnan({value}) && !isnan({best}))"
            with k.block(f"if ({wins})"):
                k.line(f"{best} = {value};\n{where} = {i};")
        k.line(line(k, output, k.writes(output), axis, item).store(0, where))


def _is_worse(element: Element, largest: bool) -> Helper:
    """Returns a C test of whether element `i` sorts after element `j`. NaN is the largest."""
    low, high = "ab" if largest else "ba"
    a, b = (SCALAR.load(element, "x", f"{index} * stride") for index in "ij")
    below, above = f"{low} < {high}", f"{high} < {low}"
    if element.is_float:
        below += f" || (isnan({high}) && !isnan({low}))"
        above += f" || (isnan({low}) && !isnan({high}))"
    return function(
        f"int is_worse_{_variant(element, largest)}"
        f"(const {element.stored} *x, int stride, int i, int j)",
        f"const {element.held} a = {a}, b = {b};\nreturn {below} || (!({above}) && i > j);",
    )


def _sift(element: Element, largest: bool) -> Helper:
    """Puts `index` at or below `hole`, in a heap of indices that has the worst on top."""
    is_worse = _is_worse(element, largest).name
    return function(
        f"void sift_{_variant(element, largest)}"
        f"(const {element.stored} *x, int stride, int32_t *heap, int size, int hole, int index)",
        f"""\
for (int child = 2 * hole + 1; child < size; child = 2 * hole + 1) {{
    if (child + 1 < size && {is_worse}(x, stride, heap[child + 1], heap[child])) ++child;
    if (!{is_worse}(x, stride, heap[child], index)) break;
    heap[hole] = heap[child];
    hole = child;
}}
heap[hole] = index;""",
        inline=False,
    )


def _variant(element: Element, largest: bool) -> str:
    return f"{'descending' if largest else 'ascending'}_{element.value}"


def top_k(x: View, values: View, indices: View, axis: int, largest: bool) -> Kernel:
    """Keeps the best `k` in a heap in the arena, then empties it from the worst: O(n log k)."""
    k = KernelBuilder("top_k")
    extent, count = x.shape[axis], values.shape[axis]
    is_worse, sift = _is_worse(x.element, largest), _sift(x.element, largest)
    k.uses(is_worse, sift)
    heap = k.scratch(Element.INT32, [count], "heap")
    with k.items(line_count(x, axis)) as item:
        source = line(k, x, k.reads(x), axis, item)
        row = f"{total(source.pointer, source.start)}, {source.stride}"
        with k.block(f"for (int i = {count - 1}; i >= 0; --i)"):
            k.line(f"{sift.name}({row}, {heap}, {count}, i, i);")
        with k.block(f"for (int i = {count}; i < {extent}; ++i)"):
            k.line(f"if (!{is_worse.name}({row}, {heap}[0], i)) continue;")
            k.line(f"{sift.name}({row}, {heap}, {count}, 0, i);")
        best = line(k, values, k.writes(values, "values"), axis, item)
        places = line(k, indices, k.writes(indices, "indices"), axis, item)
        with k.block(f"for (int i = {count - 1}; i >= 0; --i)"):
            k.line(f"{best.stored('i')} = {source.stored(f'{heap}[0]')};")
            k.line(places.store("i", f"{heap}[0]"))
            k.line(f"{sift.name}({row}, {heap}, i, 0, {heap}[i]);")
    return k.finish(cost=4 * x.size * count.bit_length())
