"""Finds the best elements along an axis. Of equal elements, the earlier is the better."""

from tinsmith.kernels.code import total
from tinsmith.kernels.element import Element
from tinsmith.kernels.general.lines import line, line_count
from tinsmith.kernels.kernel import Helper, Kernel, KernelBuilder
from tinsmith.kernels.library import function
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.view import View


def arg_reduce(x: View, output: View, axis: int, largest: bool) -> Kernel:
    """Finds the index of the largest or smallest element. The first NaN wins in both cases."""
    k = KernelBuilder("arg_max" if largest else "arg_min")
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
    return k.finish(cost=2 * x.size)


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
