"""The geometry of the report's pictures. Coordinates are percentages of the plot, from top left."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.program.rendering.text import decibels, name_of, operators, place_of, size
from tinsmith.program.report import Report
from tinsmith.quantize.report import LayerReport

_LABELS_ACROSS = 6
_HIGHEST_DB = 100


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    tip: str


@dataclass(frozen=True)
class Tick:
    place: float
    label: str


@dataclass(frozen=True)
class Chart:
    """Boxes, a line over them, and one marked column."""

    boxes: Sequence[Box]
    line: Sequence[tuple[float, float]]
    mark: Tick
    across: Sequence[Tick]
    up: Sequence[Tick]


def arena(report: Report) -> Chart | None:
    """Each block over the steps that it lives for, and the line of bytes in use."""
    steps, peak = report.steps, report.peak_step
    if peak is None:
        return None
    names, used = [name_of(step.origin) for step in steps], report.live_bytes
    width, scale = 100 / len(steps), 100 / max(report.arena_bytes, 1)
    boxes = []
    for block in report.blocks:
        first, last = (min(max(step, 0), len(steps) - 1) for step in (block.first, block.last))
        tip = f"{size(block.size)} at {block.offset:,}, from {names[first]} to {names[last]}"
        top = 100 - (block.offset + block.size) * scale
        boxes.append(Box(first * width, top, (last - first + 1) * width, block.size * scale, tip))
    line = [(x * width, 100 - count * scale) for i, count in enumerate(used) for x in (i, i + 1)]
    mark = Tick((peak + 0.5) * width, f"peak: {size(used[peak])} in {place_of(steps[peak].origin)}")
    up = [Tick(100 - share, f"{report.arena_bytes * share // 100:,}") for share in (0, 50, 100)]
    return Chart(boxes, line, mark, _across(names), up)


def errors(layers: Sequence[LayerReport]) -> Chart | None:
    """A bar hangs down to each layer's own SQNR, so a long bar is a bad layer. The line is the
    SQNR that is left after all the layers so far."""
    own = {
        i: layer.local_sqnr_db for i, layer in enumerate(layers) if layer.local_sqnr_db is not None
    }
    left = {i: layer.sqnr_db for i, layer in enumerate(layers) if layer.sqnr_db is not None}
    finite = [figure for figure in (*own.values(), *left.values()) if math.isfinite(figure)]
    if not own or not finite:
        return None
    low = min(0, 20 * math.floor(max(min(finite), -_HIGHEST_DB) / 20))
    high = min(_HIGHEST_DB, 20 * max(math.floor(max(finite) / 20) + 1, 1))
    names, width = [name_of(layer.origin) for layer in layers], 100 / len(layers)

    def depth(figure: float) -> float:
        return 100 * (high - min(max(figure, low), high)) / (high - low)

    def tip(index: int) -> str:
        figures = f"own {decibels(own[index])}, accumulated {decibels(left.get(index))}"
        return f"{names[index]} ({operators(layers[index].ops)}): {figures}"

    boxes = [Box((i + 0.1) * width, 0, 0.8 * width, depth(db), tip(i)) for i, db in own.items()]
    line = [((i + 0.5) * width, depth(figure)) for i, figure in left.items()]
    worst = min(own, key=own.__getitem__)
    mark = Tick(
        (worst + 0.5) * width, f"worst: {decibels(own[worst])} in {place_of(layers[worst].origin)}"
    )
    up = [Tick(depth(figure), f"{figure} dB") for figure in range(low, high + 1, 20)]
    return Chart(boxes, line, mark, _across(names), up)


def _across(names: Sequence[str]) -> list[Tick]:
    count = min(len(names), _LABELS_ACROSS)
    chosen = (int((slot + 0.5) * len(names) / count) for slot in range(count))
    return [Tick(100 * (index + 0.5) / len(names), names[index]) for index in chosen]
