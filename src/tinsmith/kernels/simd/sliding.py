"""Windows that keep channels apart: depthwise convolution and pooling.

The tile is one vector of channels at several neighbouring positions. It loads each input of a row
once, and spends it on every position that sees it. Positions at the edges get their own code.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.kernels.byte_lanes import ByteLanes
from tinsmith.kernels.code import Index, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes, Run
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import NeededRegion
from tinsmith.kernels.simd.dot import stored_element
from tinsmith.kernels.simd.window_tiles import (
    ChannelBlocks,
    can_unroll,
    locator,
    pinned_pointer,
    tile_width,
    tiles,
)
from tinsmith.kernels.view import Array, View


@dataclass(frozen=True)
class _WindowFold:
    """Combines each window by `add` or `max`. Any weights are `[channels, taps]`."""

    lanes: Lanes
    epilogue: Expression
    sums: Element
    first: float | Array
    function: str = "add"
    weights: Array | None = None
    padding: int = 0
    """What padding reads as. It is skipped if that is 0."""
    can_hold: bool = False

    def held(self, load: str) -> str:
        """Keeps a loaded vector in a register, where a compiler would load it for each use."""
        return f"v_held({load})" if self.can_hold else load


def depthwise(machine: Machine, layer: LayerSpec) -> Kernel:
    """Generates a depthwise convolution. Small integer sums are exact, and faster, as floats."""
    epilogue, sums = layer.epilogue.expression, layer.sums
    lanes = machine.lanes_for(epilogue)
    weights, bias = layer.filters, layer.folded_bias()
    if lanes.count > 1 and not sums.is_float:
        largest = np.abs(bias.astype(np.int64)) - layer.x.element.limits[0] * np.abs(
            weights.astype(np.int64)
        ).sum(1)
        if largest.max() < 2**24 and np.abs(layer.bias.astype(np.int64)).max() < 2**30:
            sums, whole = Element.FLOAT32, apply("whole", Accumulator(Element.FLOAT32), to=sums)
            epilogue = epilogue.transform(lambda e: whole if isinstance(e, Accumulator) else e)
        weights, bias = weights.astype(sums.numpy), bias.astype(sums.numpy)
    if layer.sums.is_float:
        weights = weights.astype(stored_element(lanes, layer.weights).numpy)
    fold = _WindowFold(lanes, epilogue, sums, bias, "add", weights, layer.zero_point)
    return _kernel("depthwise", machine, layer, fold)


def max_pool(machine: Machine, layer: LayerSpec) -> Kernel:
    element, epilogue = layer.x.element, layer.epilogue.expression
    lowest = -math.inf if element.is_float else element.limits[0]
    lanes = machine.lanes_for(epilogue, Accumulator(element))
    is_bare = element is Element.INT8 and isinstance(epilogue, Accumulator)
    if machine.vectors and is_bare and layer.channels >= 4 * lanes.count:
        lanes = ByteLanes(machine.vectors)
    return _kernel("max_pool", machine, layer, _WindowFold(lanes, epilogue, element, lowest, "max"))


def sum_pool(machine: Machine, layer: LayerSpec) -> Kernel:
    """Sums `x - zero_point`, as float32 or as int32."""
    epilogue, first = layer.epilogue.expression, -layer.zero_point * layer.weights[0].size
    lanes = machine.lanes_for(epilogue)
    fold = _WindowFold(lanes, epilogue, layer.sums, first, padding=layer.zero_point)
    return _kernel("sum_pool", machine, layer, fold)


def _kernel(kind: str, machine: Machine, layer: LayerSpec, fold: _WindowFold) -> Kernel:
    x, output, axes, region, lanes = layer.x, layer.output, layer.axes, layer.region, fold.lanes
    blocks = ChannelBlocks.for_layer(machine, layer, lanes)
    fold = replace(fold, can_hold=lanes.type(fold.sums) == "vf" and machine.offers("v_held"))
    saves_flash = lanes.count == 1 and machine.target.is_microcontroller
    if saves_flash or not can_unroll(axes[-1]):
        axes, output = [*axes, WindowAxis()], _with_unit_axis(output)
        fold = replace(fold, epilogue=fold.epilogue.with_views(_with_unit_axis))
        if region.is_partial:
            region = NeededRegion(output.shape, (*region.counts[:-1], (), ()))
    *outer, inner = axes
    *places, positions, channels = output.shape
    k = KernelBuilder(kind)
    k.reads(x)
    blank = ""
    if fold.padding and any(axis.has_padding for axis in outer):
        length = (inner.extent - 1) * abs(inner.pitch) + channels
        blank = k.scratch(x.element, [length], "blank")
        k.line(f"memset({blank}, {fold.padding}, {length});")
    bias, weights = (
        k.constant(np.moveaxis(blocks.by_vectors(array), 1, -1), hint)
        if isinstance(array, np.ndarray)
        else ""
        for array, hint in ((fold.first, "bias"), (fold.weights, "weights"))
    )
    taps = math.prod(axis.size for axis in axes)
    needed = region.leading(-2).read(k)
    needed_positions = NeededRegion((positions,), (region.count(-2),)).read(k)
    with blocks.with_rows(k, math.prod(places)) as (block, item), needed.touches(item):
        image, *rows = unflatten(item, places)
        place = [image, *(k.index("place", at) for at in rows)]
        starts = {view: k.index("at", view.at(*place)) for view in (output, *fold.epilogue.views)}
        for position, count, pattern in tiles(k, inner, tile_width(inner, lanes.registers - 2)):
            with needed_positions.touches(position), blocks.vectors_of(k, block) as numbers:
                vector, channel = numbers
                sums = _start(k, fold, bias, times(vector, lanes.count), count)
                with ExitStack() as loops:
                    row, tap = _row(k, loops, x, outer, place, blank)
                    first = pattern.index(True) if any(pattern) else 0
                    column = total(inner.start(position), first) if any(pattern) else 0
                    row = total(row, times(column, inner.pitch), channel)
                    row = pinned_pointer(k, lanes, x.element.stored, "row", row)
                    columns = [
                        lanes.load(x.element, row, at * inner.pitch, blocks.width)
                        if is_inside
                        else None
                        for at, is_inside in enumerate(pattern, -first)
                    ]
                    own = times(total(times(vector, taps), times(tap, inner.size)), lanes.count)
                    _accumulate_row(k, fold, x.element, inner, sums, columns, weights, own)
                runs = [
                    Run(locator(starts, total(position, i), channel), blocks.width, [sum_])
                    for i, sum_ in enumerate(sums)
                ]
                lanes.assign_runs(k, output, fold.epilogue, runs)
    k.multiplies(fold.sums, 0 if fold.weights is None else output.size * taps)
    is_by_rows = len(outer) == 1 and not blocks.are_items
    return replace(k.finish(2 * output.size * taps), band_rows=int(is_by_rows))


def _with_unit_axis(view: View) -> View:
    return view.with_axes([*view.axes[:-1], (1, 0), view.axes[-1]])


def _start(k: KernelBuilder, fold: _WindowFold, bias: str, at: Index, count: int) -> list[str]:
    lanes = fold.lanes
    if isinstance(fold.first, np.ndarray):
        value = lanes.load(fold.sums, bias, at)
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
) -> tuple[Index, Index]:
    """Opens the loops over the outer taps. Gives a pointer to their row, and their number."""
    tap: Index = 0
    coordinates, outside = [place[0]], []
    for axis, at in zip(axes, place[1:], strict=True):
        step = loops.enter_context(k.loop("tap", axis.size))
        seen = k.index("seen", total(axis.start(at), times(step, axis.dilation)))
        tap = total(times(tap, axis.size), step)
        coordinates.append(seen)
        if axis.has_padding:
            outside.append(f"(unsigned){seen} >= {axis.extent}")
    row = total(k.reads(x), x.at(*coordinates))
    if outside and blank:
        row = f"({' || '.join(outside)} ? {blank} : {row})"
    elif outside:
        loops.enter_context(k.block(f"if (!({' || '.join(outside)}))"))
    return row, tap


def _accumulate_row(
    k: KernelBuilder,
    fold: _WindowFold,
    element: Element,
    axis: WindowAxis,
    sums: Sequence[str],
    columns: Sequence[str | None],
    weights: str,
    first_weight: Index,
) -> None:
    """Adds one input row to the sums. `columns` loads each element, or is None for padding."""
    lanes, vector = fold.lanes, f"const {fold.lanes.type(fold.sums)}"
    loaded: dict[int, str] = {}

    def combined(sum_: str, value: str, tap: int) -> str:
        if fold.weights is None:
            return lanes.call(fold.function, fold.sums, sum_, value)
        if tap not in loaded:
            at = total(first_weight, tap * lanes.count)
            weight = lanes.load(Element.of(fold.weights.dtype), weights, at)
            loaded[tap] = k.let(vector, "w", fold.held(weight))
        return lanes.multiply_add(fold.sums, value, loaded[tap], sum_)

    for column, load in enumerate(columns):
        uses = [
            (sum_, tap)
            for i, sum_ in enumerate(sums)
            for tap in range(axis.size)
            if i * axis.stride + tap * axis.dilation == column
        ]
        if not uses or not (load or fold.padding):
            continue
        value = load or lanes.literal(fold.sums, fold.padding)
        if load and fold.sums.is_float and not element.is_float:
            value = f"v_to_float({value})"
        elif load and len(uses) > 1:
            value = fold.held(value)
        value = k.let(vector, "t", value)
        for sum_, tap in uses:
            k.line(f"{sum_} = {combined(sum_, value, tap)};")
