"""Windows that keep channels apart: depthwise convolution and pooling.

The tile is one vector of channels at several neighbouring positions. It loads each input of a row
once, and spends it on every position that sees it. Positions at the edges get their own code.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.kernels.code import Index, ceil_div, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import NeededRegion
from tinsmith.kernels.simd.dot import stored_element
from tinsmith.kernels.view import Array, View

LONGEST_UNROLLED_WINDOW = 7
_MOST_POSITIONS = 8


def readers_of(axis: WindowAxis, sums: Sequence[str], column: int) -> list[tuple[str, int]]:
    """Returns the sums of a tile whose windows cover one of its columns, each with that tap."""
    return [
        (sum_, tap)
        for i, sum_ in enumerate(sums)
        for tap in range(axis.size)
        if i * axis.stride + tap * axis.dilation == column
    ]


@dataclass(frozen=True)
class _WindowFold:
    """Combines each window by `add` or `max`. Any weights are `[taps, channels]`."""

    lanes: Lanes
    x: View
    output: View
    epilogue: Expression
    sums: Element
    first: float | Array
    function: str = "add"
    weights: Array | None = None
    padding: int = 0
    """What padding reads as. It is skipped if that is 0."""


def depthwise(machine: Machine, layer: LayerSpec) -> Kernel:
    """Generates a depthwise convolution. Small integer sums are exact, and faster, as floats."""
    epilogue, sums = layer.epilogue.expression, layer.sums
    lanes = machine.lanes_for(epilogue)
    weights, bias = layer.filters.T, layer.folded_bias()
    if lanes.count > 1 and not sums.is_float:
        largest = np.abs(bias.astype(np.int64)) - layer.x.element.limits[0] * np.abs(
            weights.astype(np.int64)
        ).sum(0)
        if largest.max() < 2**24 and np.abs(layer.bias.astype(np.int64)).max() < 2**30:
            sums, whole = Element.FLOAT32, apply("whole", Accumulator(Element.FLOAT32), to=sums)
            epilogue = epilogue.transform(lambda e: whole if isinstance(e, Accumulator) else e)
        weights, bias = weights.astype(sums.numpy), bias.astype(sums.numpy)
    if layer.sums.is_float:
        weights = weights.astype(stored_element(lanes, layer.weights).numpy)
    spare = -len(bias) % lanes.count if len(bias) < lanes.count else 0
    weights, bias = np.pad(weights, [(0, 0), (0, spare)]), np.pad(bias, (0, spare))
    fold = _WindowFold(
        lanes, layer.x, layer.output, epilogue, sums, bias, "add", weights, layer.zero_point
    )
    return _kernel("depthwise", fold, layer.axes, layer.region)


def max_pool(machine: Machine, layer: LayerSpec) -> Kernel:
    x, epilogue = layer.x, layer.epilogue.expression
    lowest = -math.inf if x.element.is_float else x.element.limits[0]
    lanes = machine.lanes_for(epilogue, Accumulator(x.element))
    fold = _WindowFold(lanes, x, layer.output, epilogue, x.element, lowest, "max")
    return _kernel("max_pool", fold, layer.axes, layer.region)


def sum_pool(machine: Machine, layer: LayerSpec) -> Kernel:
    """Sums `x - zero_point`, as float32 or as int32."""
    epilogue, first = layer.epilogue.expression, -layer.zero_point * layer.weights[0].size
    lanes = machine.lanes_for(epilogue)
    fold = _WindowFold(
        lanes, layer.x, layer.output, epilogue, layer.sums, first, padding=layer.zero_point
    )
    return _kernel("sum_pool", fold, layer.axes, layer.region)


def _kernel(
    kind: str, fold: _WindowFold, axes: Sequence[WindowAxis], region: NeededRegion
) -> Kernel:
    x, lanes = fold.x, fold.lanes
    if lanes.count == 1 or axes[-1].size > LONGEST_UNROLLED_WINDOW:
        axes = [*axes, WindowAxis()]
        if region.is_partial:
            region = NeededRegion(_with_unit_axis(fold.output).shape, (*region.counts[:-1], (), ()))
        fold = replace(
            fold,
            output=_with_unit_axis(fold.output),
            epilogue=fold.epilogue.with_views(_with_unit_axis),
        )
    *outer, inner = axes
    *places, positions, channels = fold.output.shape
    views = (fold.output, *fold.epilogue.views)
    k = KernelBuilder(kind)
    k.reads(x)
    blank, width = "", min(lanes.count, channels)
    if fold.padding and any(axis.has_padding for axis in outer):
        length = (inner.extent - 1) * abs(inner.pitch) + channels
        blank = k.scratch(x.element, [length], "blank")
        k.line(f"memset({blank}, {fold.padding}, {length});")
    needed = region.leading(-2).read(k)
    needed_positions = NeededRegion((positions,), (region.count(-2),)).read(k)
    with k.items(math.prod(places)) as item, needed.touches(item):
        image, *rows = unflatten(item, places)
        place = [image, *(k.index("place", at) for at in rows)]
        starts = {view: k.index("at", view.at(*place)) for view in views}
        for position, count, pattern in tiles(
            k, inner, positions, lanes.registers - inner.size - 2
        ):
            with (
                needed_positions.touches(position),
                k.overlapping("channel", channels, lanes.count) as channel,
            ):
                sums = _start(k, fold, channel, count)
                across = total(times(position, inner.stride * inner.pitch), channel)
                with ExitStack() as loops:
                    row, tap = _row(k, loops, x, outer, place, blank)
                    columns = [
                        lanes.load(x.element, row, total(across, at * inner.pitch), width)
                        if is_inside
                        else None
                        for at, is_inside in enumerate(pattern, -inner.before)
                    ]
                    _accumulate_row(k, fold, inner, sums, columns, tap, channel)
                for i, sum_ in enumerate(sums):
                    here = {
                        view: total(
                            at,
                            times(total(position, i), view.strides[-2]),
                            times(channel, view.strides[-1]),
                        )
                        for view, at in starts.items()
                    }
                    lanes.assign(k, fold.output, fold.epilogue, here.__getitem__, width, sum_)
    taps = fold.output.size * math.prod(axis.size for axis in axes)
    k.multiplies(fold.sums, 0 if fold.weights is None else taps)
    return replace(k.finish(2 * taps), rows_per_item=int(len(outer) == 1))


def _with_unit_axis(view: View) -> View:
    return view.with_axes([*view.axes[:-1], (1, 0), view.axes[-1]])


def tiles(
    k: KernelBuilder, axis: WindowAxis, positions: int, most: int
) -> Iterator[tuple[Index, int, Sequence[bool]]]:
    """Loops over alike tiles: their first position, their count, and which columns are inside."""
    count = ceil_div(positions, ceil_div(positions, min(most, _MOST_POSITIONS)))

    def shape(start: int) -> tuple[int, list[bool]]:
        outputs = min(count, positions - start)
        span = (outputs - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1
        first = start * axis.stride - axis.before
        return outputs, [0 <= first + column < axis.extent for column in range(span)]

    for (outputs, pattern), alike in itertools.groupby(range(0, positions, count), shape):
        starts = list(alike)
        with k.loop("position", starts[-1] + 1, starts[0], count) as position:
            yield position, outputs, pattern


def _start(k: KernelBuilder, fold: _WindowFold, channel: Index, count: int) -> list[str]:
    lanes = fold.lanes
    if isinstance(fold.first, np.ndarray):
        value = lanes.load(fold.sums, k.constant(fold.first, "bias"), channel)
    else:
        value = lanes.literal(fold.sums, fold.first)
    first = k.let(lanes.type(fold.sums), "sum", value)
    return [first, *(k.let(lanes.type(fold.sums), "sum", first) for _ in range(1, count))]


def _row(
    k: KernelBuilder,
    loops: ExitStack,
    x: View,
    axes: Sequence[WindowAxis],
    place: Sequence[Index],
    blank: str,
) -> tuple[str, Index]:
    """Opens the loops over the outer taps. Gives a pointer to their row, and their number."""
    tap: Index = 0
    coordinates, outside = [place[0]], []
    for axis, at in zip(axes, place[1:], strict=True):
        step = loops.enter_context(k.loop("tap", axis.size))
        seen = k.index(
            "seen", total(times(at, axis.stride), times(step, axis.dilation), -axis.before)
        )
        tap = total(times(tap, axis.size), step)
        coordinates.append(seen)
        if axis.has_padding:
            outside.append(f"(unsigned){seen} >= {axis.extent}")
    row = total(k.reads(x), x.at(*coordinates))
    if outside and blank:
        row = f"{' || '.join(outside)} ? {blank} : {row}"
    elif outside:
        loops.enter_context(k.block(f"if (!({' || '.join(outside)}))"))
    return k.let(f"const {x.element.stored} *", "row", row), tap


def _accumulate_row(
    k: KernelBuilder,
    fold: _WindowFold,
    axis: WindowAxis,
    sums: Sequence[str],
    columns: Sequence[str | None],
    outer_tap: Index,
    channel: Index,
) -> None:
    """Adds one input row to the sums. `columns` loads each element, or is None for padding."""
    lanes, vector = fold.lanes, f"const {fold.lanes.type(fold.sums)}"
    weights: dict[int, str] = {}

    def combined(sum_: str, value: str, tap: int) -> str:
        if fold.weights is None:
            return lanes.call(fold.function, fold.sums, sum_, value)
        if tap not in weights:
            at = times(total(times(outer_tap, axis.size), tap), fold.weights.shape[1])
            loaded = lanes.load(
                Element.of(fold.weights.dtype), k.constant(fold.weights), total(at, channel)
            )
            weights[tap] = k.let(vector, "w", loaded)
        return lanes.multiply_add(fold.sums, value, weights[tap], sum_)

    for column, load in enumerate(columns):
        uses = readers_of(axis, sums, column)
        if not uses or not (load or fold.padding):
            continue
        value = load or lanes.literal(fold.sums, fold.padding)
        if load and fold.sums.is_float and not fold.x.element.is_float:
            value = f"v_to_float({value})"
        value = k.let(vector, "t", value)
        for sum_, tap in uses:
            k.line(f"{sum_} = {combined(sum_, value, tap)};")
