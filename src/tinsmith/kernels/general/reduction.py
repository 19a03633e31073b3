"""Sums, products and extremes along axes.

Floats are summed in a tree of short runs, so that the error grows with the logarithm of the count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tinsmith.kernels.code import Axes, Index, coalesce, least, offset, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply
from tinsmith.kernels.general.lines import line, line_count
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import merge_axes
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.view import View

_LONGEST_RUN = 128
_ACCUMULATORS = 4


def _identity(function: str, element: Element) -> float:
    low, high = (-math.inf, math.inf) if element.is_float else element.limits
    return {"add": 0, "mul": 1, "max": low, "min": high}[function]


@dataclass(frozen=True)
class _Fold:
    """Combines elements into a few accumulators side by side."""

    k: KernelBuilder
    lanes: Lanes
    function: str
    x: View
    columns: Sequence[tuple[Index, int]]
    """For each accumulator, where its first lane's element lies, and how many lanes it uses."""

    def over(self, axes: Axes, start: Index = 0) -> list[str]:
        """Combines the elements along these axes, and returns the names of the results."""
        if not axes:
            pointer, element = self.k.reads(self.x), self.x.element
            places = ((total(column, start), width) for column, width in self.columns)
            return [self._let(self.lanes.load(element, pointer, *place)) for place in places]
        extent, span = axes[0][0], 1
        while self.function == "add" and self.x.element.is_float and span * _LONGEST_RUN < extent:
            span *= _LONGEST_RUN
        return self._runs(axes, start, 0, extent, span)

    def _runs(self, axes: Axes, start: Index, first: Index, stop: Index, span: int) -> list[str]:
        """Combines part of the first axis, in runs of `span`."""
        (extent, stride), element = axes[0], self.x.element
        identity = self.lanes.literal(element, _identity(self.function, element))
        totals = [self.k.let(self.lanes.type(element), "total", identity) for _ in self.columns]
        with self.k.loop("r", stop, first, span) as r:
            if span == 1:
                parts = self.over(axes[1:], total(start, times(r, stride)))
            else:
                end = self.k.index("stop", least(total(r, span), extent))
                parts = self._runs(axes, start, r, end, span // _LONGEST_RUN)
            for name, part in zip(totals, parts, strict=True):
                self.k.line(f"{name} = {self.lanes.call(self.function, element, name, part)};")
        return totals

    def _let(self, value: str) -> str:
        return self.k.let(f"const {self.lanes.type(self.x.element)}", "value", value)


def reduce(machine: Machine, x: View, output: View, function: str, is_mean: bool) -> Kernel:
    """Reduces the axes where `output` has extent 1, by `add`, `mul`, `max` or `min`.

    Vectors run along the result's rows if they are dense, and otherwise along the input's.
    """
    k = KernelBuilder("mean" if is_mean else f"reduce_{function}")
    folded = [axis for axis, n in zip(x.axes, output.shape, strict=True) if n == 1]
    reduced = coalesce(sorted(folded, key=lambda axis: -abs(axis[1])))
    firsts = replace(x, shape=output.shape)
    views = merge_axes([output, firsts])
    target, source = views[output], views[firsts]
    result: Expression = Accumulator(x.element)
    lanes = machine.lanes_for(apply(function, result, result))
    if is_mean:
        result = apply("div", result, x.size // output.size)

    if target.shape[-1] > 1 and source.has_dense_rows and target.has_dense_rows:
        with k.items(math.prod(target.shape[:-1])) as item:
            read, write = (k.index("at", offset(item, v.axes[:-1])) for v in (source, target))
            for first, size in k.pieces("column", target.shape[-1], _ACCUMULATORS * lanes.count):
                steps = range(0, size, lanes.count)
                columns = [(total(first, at), min(lanes.count, size - at)) for at in steps]
                totals = _Fold(k, lanes, function, x, columns).over(reduced, read)
                for (column, width), name in zip(columns, totals, strict=True):
                    place = {target: total(write, column)}.__getitem__
                    lanes.assign(k, target, result, place, width, name)
    else:
        with k.items(target.size) as item:
            start = k.index("at", offset(item, source.axes))
            name = _one_result(_Fold(k, lanes, function, x, [(0, lanes.count)]), reduced, start)
            SCALAR.assign(k, target, result, lambda view: offset(item, view.axes), None, name)
    return k.finish(cost=x.size)


def _one_result(vectors: _Fold, axes: Axes, start: Index) -> str:
    scalars = replace(vectors, lanes=SCALAR)
    count = vectors.lanes.count
    length, stride = axes[-1] if axes else (1, 1)
    if stride != 1 or not 1 < count <= length:
        return scalars.over(axes, start)[0]
    k, function, element = vectors.k, vectors.function, vectors.x.element
    (whole,) = vectors.over([*axes[:-1], (length // count, count)], start)
    if function == "add" and element.is_float:
        parts = [vectors.lanes.fold("add", whole)]
    else:
        parts = [f"({element.held}){whole}[{lane}]" for lane in range(count)]
    if rest := length % count:
        parts += scalars.over([*axes[:-1], (rest, 1)], total(start, length - rest))
    result = k.let(element.held, "result", parts[0])
    for part in parts[1:]:
        value = k.let(f"const {element.held}", "part", part)
        k.line(f"{result} = {SCALAR.call(function, element, result, value)};")
    return result


def scan(x: View, output: View, axis: int, function: str) -> Kernel:
    """Computes a running `add` or `mul`. Floats run in double, as in PyTorch."""
    k = KernelBuilder("scan")
    wide = Element.FLOAT64 if x.element.is_float else x.element
    if x.axes == output.axes:
        k.may_overlap(output, x)
    with k.items(line_count(x, axis)) as item:
        source = line(k, x, k.reads(x), axis, item)
        target = line(k, output, k.writes(output), axis, item)
        running = k.let(wide.held, "running", wide.literal(_identity(function, wide)))
        with k.loop("i", x.shape[axis]) as i:
            value = k.let(f"const {wide.held}", "value", source.load(i))
            k.line(f"{running} = {SCALAR.call(function, wide, running, value)};")
            k.line(target.store(i, f"({x.element.held}){running}"))
    return k.finish(cost=2 * x.size)


def matmul(a: View, b: View, output: View) -> Kernel:
    """Multiplies matrices of the types that have no tuned kernel."""
    k = KernelBuilder("matmul")
    element, last = output.element, output.rank - 1
    a = a.broadcast((*output.shape[:-1], a.shape[-1]))
    b = b.broadcast((*output.shape[:-2], *b.shape[-2:]))
    with k.items(line_count(output, last)) as item:
        left = line(k, a, k.reads(a, "a"), last, item)
        target = line(k, output, k.writes(output), last, item)
        matrix = k.index("matrix", offset(item, [*b.axes[:-2], (output.shape[-2], 0)]))
        with k.loop("column", output.shape[-1]) as column:
            sum_ = k.let(element.held, "sum", 0)
            with k.loop("i", a.shape[-1]) as i:
                place = total(matrix, times(i, b.strides[-2]), times(column, b.strides[-1]))
                right = SCALAR.load(element, k.reads(b, "b"), place)
                k.line(f"{sum_} = {SCALAR.multiply_add(element, left.load(i), right, sum_)};")
            k.line(target.store(column, sum_))
    return k.finish(cost=2 * output.size * a.shape[-1])
