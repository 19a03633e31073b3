"""Sums, products and extremes along axes.

Floats are summed in a tree of short runs, so that the error grows with the logarithm of the count.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tinsmith.kernels.code import Index, least, offset, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, Load, apply
from tinsmith.kernels.general.lines import line, line_count
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import merge_axes
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.shuffles import pick
from tinsmith.kernels.view import View

_LONGEST_RUN = 128
_ACCUMULATORS = 4


def _identity(function: str, element: Element) -> float:
    low, high = (-math.inf, math.inf) if element.is_float else element.limits
    return {"add": 0, "mul": 1, "max": low, "min": high}[function]


_Places = Mapping[View, Index]
"""Where an element lies in each view that an expression loads."""


@dataclass(frozen=True)
class _Axis:
    extent: int
    strides: Mapping[View, int]

    def moved(self, places: _Places, by: Index) -> _Places:
        return {view: total(at, times(by, self.strides[view])) for view, at in places.items()}


@dataclass(frozen=True)
class _Fold:
    """Combines the values of an expression into a few accumulators side by side."""

    k: KernelBuilder
    lanes: Lanes
    function: str
    x: Expression
    """Lanes follow the last axis of its views."""
    columns: Sequence[tuple[Index, int]]
    """For each accumulator, how far along that axis it starts, and how many lanes it uses."""

    def over(self, axes: Sequence[_Axis], start: _Places) -> list[str]:
        """Combines the elements along these axes, and returns the names of the results."""
        if not axes:
            return [self._value(start, column, width) for column, width in self.columns]
        extent, span = axes[0].extent, 1
        while self.function == "add" and self.x.element.is_float and span * _LONGEST_RUN < extent:
            span *= _LONGEST_RUN
        return self._runs(axes, start, 0, extent, span)

    def _runs(
        self, axes: Sequence[_Axis], start: _Places, first: Index, stop: Index, span: int
    ) -> list[str]:
        """Combines part of the first axis, in runs of `span`."""
        element = self.x.element
        identity = self.lanes.literal(element, _identity(self.function, element))
        totals = [self.k.let(self.lanes.type(element), "total", identity) for _ in self.columns]
        with self.k.loop("r", stop, first, span) as r:
            if span == 1:
                parts = self.over(axes[1:], axes[0].moved(start, r))
            else:
                end = self.k.index("stop", least(total(r, span), axes[0].extent))
                parts = self._runs(axes, start, r, end, span // _LONGEST_RUN)
            for name, part in zip(totals, parts, strict=True):
                self.k.line(f"{name} = {self.lanes.call(self.function, element, name, part)};")
        return totals

    def _value(self, start: _Places, column: Index, width: int) -> str:
        places = {view: total(at, times(column, view.strides[-1])) for view, at in start.items()}
        return self.lanes.evaluate(self.k, self.x, places.__getitem__, width)


def reduce(
    machine: Machine,
    x: Expression,
    shape: Sequence[int],
    output: View,
    function: str,
    is_mean: bool,
) -> Kernel:
    """Reduces the axes of `x` where `output` has extent 1, by `add`, `mul`, `max` or `min`.

    Vectors run along the result's rows if they are dense, and otherwise along the input's.
    """
    k = KernelBuilder("mean" if is_mean else f"reduce_{function}")
    folded_shape = tuple(n if kept == 1 else 1 for n, kept in zip(shape, output.shape, strict=True))
    # The operand that repeats least decides the order of the walk.
    views = sorted(x.views, key=lambda view: view.strides.count(0))
    views = views or [output.with_axes([(extent, 0) for extent in shape])]
    kept = merge_axes([output, *(replace(view, shape=output.shape) for view in views)])
    folded = merge_axes([replace(view, shape=folded_shape) for view in views])
    target = kept[output]
    outside = {view: kept[replace(view, shape=output.shape)] for view in views}
    inside = {view: folded[replace(view, shape=folded_shape)] for view in views}
    result: Expression = Accumulator(x.element)
    lanes = machine.lanes_for(x, apply(function, result, result))
    if is_mean:
        result = apply("div", result, math.prod(folded_shape))

    is_across = target.shape[-1] > 1 and target.has_dense_rows and _suit_lanes(outside.values())
    # The axis that the lanes follow comes last.
    major, minor = (inside, outside) if is_across else (outside, inside)
    walked = {view: view.with_axes([*major[view].axes, *minor[view].axes]) for view in views}
    x = x.transform(lambda p: replace(p, view=walked[p.view]) if isinstance(p, Load) else p)
    axes = [
        _Axis(extent, {walked[view]: inside[view].strides[axis] for view in views})
        for axis, extent in enumerate(inside[views[0]].shape)
    ]

    def starts(item: Index, stop: int | None) -> _Places:
        return {walked[v]: k.index("at", offset(item, outside[v].axes[:stop])) for v in views}

    if is_across:
        with k.items(math.prod(target.shape[:-1])) as item:
            read, write = starts(item, -1), k.index("at", offset(item, target.axes[:-1]))
            for first, size in k.pieces("column", target.shape[-1], _ACCUMULATORS * lanes.count):
                steps = range(0, size, lanes.count)
                columns = [(total(first, at), min(lanes.count, size - at)) for at in steps]
                totals = _Fold(k, lanes, function, x, columns).over(axes, read)
                for (column, width), name in zip(columns, totals, strict=True):
                    place = {target: total(write, column)}.__getitem__
                    lanes.assign(k, target, result, place, width, name)
    else:
        lanes = lanes if _suit_lanes(inside.values()) else SCALAR
        with k.items(target.size) as item:
            fold = _Fold(k, lanes, function, x, [(0, lanes.count)])
            name = _one_result(fold, axes, starts(item, None))
            SCALAR.assign(k, target, result, lambda view: offset(item, view.axes), None, name)
    return k.finish(cost=math.prod(shape) * len(list(x.walk())))


def _suit_lanes(views: Iterable[View]) -> bool:
    """Says whether some views are dense along their last axis, and the others repeat along it."""
    return {view.strides[-1] for view in views} - {0} == {1}


def _one_result(vectors: _Fold, axes: Sequence[_Axis], start: _Places) -> str:
    scalars = replace(vectors, lanes=SCALAR, columns=[(0, 1)])
    count, (*outer, last) = vectors.lanes.count, axes
    if not 1 < count <= last.extent:
        return scalars.over(axes, start)[0]
    k, function, element = vectors.k, vectors.function, vectors.x.element
    vector = vectors.lanes.type(element)
    by_vectors = {view: stride * count for view, stride in last.strides.items()}
    (whole,) = vectors.over([*outer, _Axis(last.extent // count, by_vectors)], start)
    if function == "add" and element.is_float:
        parts = [vectors.lanes.fold("add", whole)]
    else:
        for distance in (1 << n for n in range(count.bit_length() - 1)):
            lanes = [lane ^ distance for lane in range(count)]
            other = k.let(vector, "other", pick(k, vector, whole, whole, lanes))
            k.line(f"{whole} = {vectors.lanes.call(function, element, whole, other)};")
        parts = [f"({element.held}){whole}[0]"]
    if rest := last.extent % count:
        tail = last.moved(start, last.extent - rest)
        parts += scalars.over([*outer, replace(last, extent=rest)], tail)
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
