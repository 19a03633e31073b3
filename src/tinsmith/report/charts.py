"""Lays out the charts of the HTML report: memory, error and cost by layer.

Figures go in, and boxes, lines and labels come out for a template to draw. Coordinates are
percentages of the plot, from its top left corner.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.backends.interface import LayerCost
from tinsmith.ir import Origin
from tinsmith.quantize.report import LayerReport
from tinsmith.report import text
from tinsmith.report.figures import Figures
from tinsmith.report.text import decibels, name_of, operators, place_of, size

_MOST_BANDS = 12
_DEEPEST_BAND = 6
_HIGHEST_DB = 100


@dataclass(frozen=True)
class Box:
    """A rectangle of a chart. `tip` is the text shown when the pointer rests on it."""

    x: float
    y: float
    width: float
    height: float
    tip: str
    stands_out: bool = False


@dataclass(frozen=True)
class Tick:
    """A label at a position along an axis."""

    place: float
    label: str


@dataclass(frozen=True)
class Band:
    """A label under the chart that spans consecutive layers."""

    width: float
    label: str


@dataclass(frozen=True)
class Chart:
    """A chart of boxes, with a line over them and one marked column.

    `across` labels the horizontal axis, and `up` the vertical one.
    """

    boxes: Sequence[Box]
    line: Sequence[tuple[float, float]]
    mark: Tick
    across: Sequence[Band]
    up: Sequence[Tick]


def arena(report: Figures) -> Chart | None:
    """Draws each buffer over the steps that need it, and a line for the bytes in use."""
    steps, peak = report.steps, report.peak_step
    if peak is None:
        return None
    names, used = [name_of(step.origin) for step in steps], report.live_bytes
    width, scale = 100 / len(steps), 100 / max(report.arena_bytes, 1)
    boxes = []
    for block in report.blocks:
        first, last = (min(max(step, 0), len(steps) - 1) for step in (block.first, block.last))
        tip = f"{size(block.size)} at {block.offset:,}, from {names[first]} to {names[last]}"
        corner = first * width, 100 - (block.offset + block.size) * scale
        extent = (last - first + 1) * width, block.size * scale
        boxes.append(Box(*corner, *extent, tip, first <= peak <= last))
    line = [(x * width, 100 - count * scale) for i, count in enumerate(used) for x in (i, i + 1)]
    mark = Tick((peak + 0.5) * width, f"peak: {size(used[peak])} in {place_of(steps[peak].origin)}")
    up = [Tick(100 - share, f"{report.arena_bytes * share // 100:,}") for share in (0, 50, 100)]
    return Chart(boxes, line, mark, _bands([step.origin for step in steps]), up)


def errors(layers: Sequence[LayerReport], least_db: float) -> Chart | None:
    """Draws each layer's own SQNR as a bar, and the SQNR after all layers so far as a line.

    The axis is upside down, so that a tall bar is a lossy layer.
    """
    own = {i: x.local_sqnr_db for i, x in enumerate(layers) if x.local_sqnr_db is not None}
    left = {i: x.sqnr_db for i, x in enumerate(layers) if x.sqnr_db is not None}
    finite = [figure for figure in (*own.values(), *left.values()) if math.isfinite(figure)]
    if not own or not finite:
        return None
    low = min(0, 20 * math.floor(max(min(finite), -_HIGHEST_DB) / 20))
    typical = sorted(finite)[len(finite) * 3 // 4]
    high = min(_HIGHEST_DB, 20 * max(math.floor(typical / 20 + 0.25) + 1, 1))
    width = 100 / len(layers)

    def level(figure: float) -> float:
        return 100 * (min(max(figure, low), high) - low) / (high - low)

    def bar(index: int) -> Box:
        layer, top = layers[index], level(own[index])
        figures = f"own {decibels(own[index])}, accumulated {decibels(left.get(index))}"
        tip = f"{place_of(layer.origin)}, {operators(layer.ops)}: {figures}"
        return Box((index + 0.1) * width, top, 0.8 * width, 100 - top, tip, own[index] < least_db)

    line = [((i + 0.5) * width, level(figure)) for i, figure in left.items()]
    worst = min(own, key=own.__getitem__)
    label = f"worst: {decibels(own[worst])} in {place_of(layers[worst].origin)}"
    up = [Tick(level(figure), f"{figure} dB") for figure in range(low, high + 1, 20)]
    across = _bands([layer.origin for layer in layers])
    return Chart(list(map(bar, own)), line, Tick((worst + 0.5) * width, label), across, up)


def costs(layers: Sequence[LayerCost]) -> Chart | None:
    """Draws each layer's share of a run's cost, in the order in which they run."""
    amounts = list(map(text.cost_of, layers))
    if not any(amounts):
        return None
    greatest, whole, width = max(amounts), sum(amounts), 100 / len(layers)
    costliest = amounts.index(greatest)

    def bar(index: int) -> Box:
        layer, height = layers[index], 100 * amounts[index] / greatest
        tip = f"{place_of(layer.origin)}, {operators(layer.ops)}: {text.cost_text(layer)}"
        return Box((index + 0.1) * width, 100 - height, 0.8 * width, height, tip)

    label = f"costliest: {greatest / whole:.1%} in {place_of(layers[costliest].origin)}"
    up = [Tick(100 - 100 * part, f"{part * greatest / whole:.1%}") for part in (0, 0.5, 1)]
    across = _bands([layer.origin for layer in layers])
    boxes = list(map(bar, range(len(layers))))
    return Chart(boxes, (), Tick((costliest + 0.5) * width, label), across, up)


def _bands(origins: Sequence[Origin]) -> list[Band]:
    """Labels layers by module, as deep as a few bands allow, or else in equal parts."""
    paths, width = [name_of(origin).split(".") for origin in origins], 100 / len(origins)
    for depth in range(_DEEPEST_BAND, 0, -1):
        runs = itertools.groupby(".".join(path[:depth]) for path in paths)
        bands = [Band(len(list(run)) * width, label) for label, run in runs]
        if len(bands) <= _MOST_BANDS and (len(bands) > 2 or len(origins) <= _MOST_BANDS):
            return bands
    parts = _MOST_BANDS // 2
    firsts = (origins[part * len(origins) // parts] for part in range(parts))
    return [Band(100 / parts, f"from {name_of(origin)}") for origin in firsts]
