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
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.contraction import Contraction, Window
from tinsmith.kernels.view import Array, View

LONGEST_UNROLLED_WINDOW = 7
_MOST_POSITIONS = 8


@dataclass(frozen=True)
class Axis:
    """A window along one axis of the input, which has this `extent`, and `pitch` in memory."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    extent: int = 1
    pitch: int = 0

    def uses(self, sums: Sequence[str], column: int) -> list[tuple[str, int]]:
        """The sums of a tile that see this one of its columns, each with the tap that it is."""
        return [
            (sum_, tap)
            for i, sum_ in enumerate(sums)
            for tap in range(self.size)
            if i * self.stride + tap * self.dilation == column
        ]


def axes_of(x: View, window: Window) -> list[Axis]:
    settings = zip(window.size, window.stride, window.dilation, window.padding, strict=True)
    return [
        Axis(size, stride, dilation, before, *axis)
        for (size, stride, dilation, (before, _)), axis in zip(settings, x.axes[1:-1], strict=True)
    ]


@dataclass(frozen=True)
class _Sweep:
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


def depthwise(machine: Machine, layer: Contraction, window: Window) -> Kernel:
    """For one output of each input channel. Small integer sums are exact, and faster, as floats."""
    lanes, epilogue, sums = machine.lanes_for(layer.epilogue), layer.epilogue, layer.sums
    weights, bias = layer.weights.reshape(len(layer.weights), -1).T, layer.folded_bias()
    if lanes.count > 1 and not sums.is_float:
        largest = np.abs(bias.astype(np.int64)) - layer.x.element.limits[0] * np.abs(
            weights.astype(np.int64)
        ).sum(0)
        if largest.max() < 2**24 and np.abs(layer.bias.astype(np.int64)).max() < 2**30:
            sums, whole = Element.FLOAT32, apply("whole", Accumulator(Element.FLOAT32), to=sums)
            epilogue = epilogue.transform(lambda e: whole if isinstance(e, Accumulator) else e)
        weights, bias = weights.astype(sums.numpy), bias.astype(sums.numpy)
    spare = -len(bias) % lanes.count if len(bias) < lanes.count else 0
    weights, bias = np.pad(weights, [(0, 0), (0, spare)]), np.pad(bias, (0, spare))
    sweep = _Sweep(
        lanes, layer.x, layer.output, epilogue, sums, bias, "add", weights, layer.zero_point
    )
    return _kernel("depthwise", sweep, window)


def max_pool(
    machine: Machine, x: View, window: Window, output: View, epilogue: Expression
) -> Kernel:
    lowest = -math.inf if x.element.is_float else x.element.limits[0]
    lanes = machine.lanes_for(epilogue, Accumulator(x.element))
    return _kernel("max_pool", _Sweep(lanes, x, output, epilogue, x.element, lowest, "max"), window)


def sum_pool(
    machine: Machine,
    x: View,
    window: Window,
    output: View,
    epilogue: Expression,
    zero_point: int = 0,
) -> Kernel:
    """Sums `x - zero_point`, as float32 or as int32."""
    sums = Element.FLOAT32 if x.element.is_float else Element.INT32
    first = -zero_point * math.prod(window.size)
    sweep = _Sweep(
        machine.lanes_for(epilogue), x, output, epilogue, sums, first, padding=zero_point
    )
    return _kernel("sum_pool", sweep, window)


def _kernel(kind: str, sweep: _Sweep, window: Window) -> Kernel:
    x, lanes = sweep.x, sweep.lanes
    axes = axes_of(x, window)
    if lanes.count == 1 or axes[-1].size > LONGEST_UNROLLED_WINDOW:
        axes.append(Axis())
        sweep = replace(
            sweep, output=_one_wide(sweep.output), epilogue=sweep.epilogue.with_views(_one_wide)
        )
    *outer, inner = axes
    *places, positions, channels = sweep.output.shape
    views = (sweep.output, *sweep.epilogue.views)
    k = KernelBuilder(kind)
    source, blank, width = k.reads(x), "", min(lanes.count, channels)
    if sweep.padding and any(map(any, window.padding[: len(outer)])):
        length = (inner.extent - 1) * abs(inner.pitch) + channels
        blank = k.scratch(x.element, [length], "blank")
        k.line(f"memset({blank}, {sweep.padding}, {length});")
    with k.items(math.prod(places)) as item:
        place = [k.index("place", at) for at in unflatten(item, places)]
        starts = {view: k.index("at", view.at(*place)) for view in views}
        image = total(source, times(place[0], x.strides[0]))
        for position, count, pattern in tiles(
            k, inner, positions, lanes.registers - inner.size - 2
        ):
            with k.overlapping("channel", channels, lanes.count) as channel:
                sums = _start(k, sweep, channel, count)
                across = total(times(position, inner.stride * inner.pitch), channel)
                with ExitStack() as loops:
                    row, tap = _row(k, loops, x.element, outer, place[1:], image, blank, window)
                    columns = [
                        lanes.load(x.element, row, total(across, at * inner.pitch), width)
                        if is_inside
                        else None
                        for at, is_inside in enumerate(pattern, -inner.before)
                    ]
                    _spend_row(k, sweep, inner, sums, columns, tap, channel)
                for i, sum_ in enumerate(sums):
                    here = {
                        view: total(
                            at,
                            times(total(position, i), view.strides[-2]),
                            times(channel, view.strides[-1]),
                        )
                        for view, at in starts.items()
                    }
                    lanes.assign(k, sweep.output, sweep.epilogue, here.__getitem__, width, sum_)
    taps = sweep.output.size * math.prod(window.size)
    k.multiplies(sweep.sums, 0 if sweep.weights is None else taps)
    return k.finish(2 * taps)


def _one_wide(view: View) -> View:
    return view.with_axes([*view.axes[:-1], (1, 0), view.axes[-1]])


def tiles(
    k: KernelBuilder, axis: Axis, positions: int, most: int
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


def _start(k: KernelBuilder, sweep: _Sweep, channel: Index, count: int) -> list[str]:
    lanes = sweep.lanes
    if isinstance(sweep.first, np.ndarray):
        value = lanes.load(sweep.sums, k.constant(sweep.first, "bias"), channel)
    else:
        value = lanes.literal(sweep.sums, sweep.first)
    first = k.let(lanes.type(sweep.sums), "sum", value)
    return [first, *(k.let(lanes.type(sweep.sums), "sum", first) for _ in range(1, count))]


def _row(
    k: KernelBuilder,
    loops: ExitStack,
    element: Element,
    axes: Sequence[Axis],
    place: Sequence[Index],
    image: Index,
    blank: str,
    window: Window,
) -> tuple[str, Index]:
    """Opens the loops over the outer taps. Gives a pointer to their row, and their number."""
    tap: Index = 0
    skipped, outside = [], []
    for axis, at, padding in zip(axes, place, window.padding, strict=False):
        step = loops.enter_context(k.loop("tap", axis.size))
        seen = k.index(
            "seen", total(times(at, axis.stride), times(step, axis.dilation), -axis.before)
        )
        tap = total(times(tap, axis.size), step)
        skipped.append(times(seen, axis.pitch))
        if any(padding):
            outside.append(f"(unsigned){seen} >= {axis.extent}")
    row = total(image, *skipped)
    if outside and blank:
        row = f"{' || '.join(outside)} ? {blank} : {row}"
    elif outside:
        loops.enter_context(k.block(f"if (!({' || '.join(outside)}))"))
    return k.let(f"const {element.stored} *", "row", row), tap


def _spend_row(
    k: KernelBuilder,
    sweep: _Sweep,
    axis: Axis,
    sums: Sequence[str],
    columns: Sequence[str | None],
    outer_tap: Index,
    channel: Index,
) -> None:
    """`columns` loads each element of the row that the tile spans, or is None for padding."""
    lanes, vector = sweep.lanes, f"const {sweep.lanes.type(sweep.sums)}"
    weights: dict[int, str] = {}

    def combined(sum_: str, value: str, tap: int) -> str:
        if sweep.weights is None:
            return lanes.call(sweep.function, sweep.sums, sum_, value)
        if tap not in weights:
            at = times(total(times(outer_tap, axis.size), tap), sweep.weights.shape[1])
            loaded = lanes.load(
                Element.of(sweep.weights.dtype), k.constant(sweep.weights), total(at, channel)
            )
            weights[tap] = k.let(vector, "w", loaded)
        return lanes.multiply_add(sweep.sums, value, weights[tap], sum_)

    for column, load in enumerate(columns):
        uses = axis.uses(sums, column)
        if not uses or not (load or sweep.padding):
            continue
        value = load or lanes.literal(sweep.sums, sweep.padding)
        if load and sweep.sums.is_float and not sweep.x.element.is_float:
            value = f"v_to_float({value})"
        value = k.let(vector, "t", value)
        for sum_, tap in uses:
            k.line(f"{sum_} = {combined(sum_, value, tap)};")
