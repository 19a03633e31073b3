"""Finds the tensors that only a run of layers uses, and the order in which its bands must run.

A work item is one band of the last layer, with its share of any other layer whose result leaves the
chain. A band of an earlier layer runs just before the first band that reads it.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tinsmith.backends.c.depth_first.stages import ChainStage
from tinsmith.ir import Value
from tinsmith.kernels.code import ceil_div, round_up
from tinsmith.kernels.view import RollingView, Storage, View


@dataclass(eq=False)
class ChainBand:
    """One band of a layer, with the first and the last work item that depend on it."""

    stage: ChainStage
    number: int
    first_item: int
    last_item: int = -1
    reads: list["ChainBand"] = field(default_factory=list)


def inner_storages(
    stages: Sequence[ChainStage], spans: Mapping[Storage, range]
) -> set[Storage] | None:
    """Returns the storages that pass rows from layer to layer, or None if one cannot roll.

    `spans` has the steps that touch each storage, unless it must outlast the run of the model.
    """
    steps = range(stages[0].steps.start, stages[-1].steps.stop)
    read = {view.storage for stage in stages for view in stage.inputs.values()}
    inner = read & {stage.output.storage for stage in stages}
    if not all(s in spans and spans[s][0] in steps and spans[s][-1] in steps for s in inner):
        return None
    shapes: dict[Storage, tuple[int, ...]] = {}
    for stage in stages:
        images, rows = stage.output.shape[:2]
        if images != stages[0].output.shape[0]:
            return None
        for value, view in stage.views.items():
            if view.storage not in inner:
                continue
            is_windowed = value is stage.windowed
            can_read = stage.is_rolling if is_windowed else view.shape[:2] == (images, rows)
            is_alike = shapes.setdefault(view.storage, view.shape[:2]) == view.shape[:2]
            if not (can_read and is_alike and RollingView.can_stand_for(view)):
                return None
    return inner


class LayerChain:
    """Some neighbouring layers, and the bands of one image in the order in which they run."""

    def __init__(self, stages: Sequence[ChainStage], inner: Collection[Storage]) -> None:
        self.stages, self.inner = stages, inner
        self.ends = [stage for stage in stages if stage.output.storage not in inner]
        self.images, self.items = stages[-1].output.shape[0], stages[-1].bands
        self.order: list[ChainBand] = []
        self._done: dict[ChainStage, list[ChainBand]] = {stage: [] for stage in stages}
        self._written = dict.fromkeys(inner, 0)
        self._kept = dict.fromkeys(inner, 1)
        for item in range(self.items):
            for end in self.ends:
                while len(self._done[end]) < ceil_div((item + 1) * end.bands, self.items):
                    self._run_next(end, item).last_item = item
        for band in reversed(self.order):
            for earlier in band.reads:
                earlier.last_item = max(earlier.last_item, band.last_item)

    def _run_next(self, stage: ChainStage, item: int) -> ChainBand:
        """Adds a layer's next band to the order, after those of its inputs that are missing."""
        band = ChainBand(stage, len(self._done[stage]), item)
        reads = [
            (view.storage, stage.rows_of(value, band.number))
            for value, view in stage.inputs.items()
            if view.storage in self.inner
        ]
        for writer in self.stages[: self.stages.index(stage)]:
            done = self._done[writer]
            for rows in (rows for storage, rows in reads if storage is writer.output.storage):
                stop = ceil_div(rows.stop, writer.height)
                while len(done) < stop:
                    self._run_next(writer, item)
                band.reads += done[rows.start // writer.height : stop]
        if (storage := stage.output.storage) in self.inner:
            stop = stage.rows_of(stage.node.output, band.number).stop
            self._written[storage] = max(self._written[storage], stop)
        for storage, rows in reads:
            self._kept[storage] = max(self._kept[storage], self._written[storage] - rows.start)
        self._done[stage].append(band)
        self.order.append(band)
        return band

    def repeated_share(self, threads: int) -> float:
        """Returns the share of the work that is done twice, as two threads need the same bands."""
        cuts = [part * self.images * self.items // threads % self.items for part in range(threads)]
        repeated = sum(
            band.stage.cost / (self.images * band.stage.bands)
            for band in self.order
            for cut in cuts
            if band.first_item < cut <= band.last_item
        )
        return repeated / max(sum(stage.cost for stage in self.stages), 1)

    def views(self) -> dict[Value, View]:
        """Returns where each operand and result lies, with the inner ones in new rolling rows."""
        views = {value: view for stage in self.stages for value, view in stage.views.items()}
        for storage in self.inner:
            # A band that is a slice must not wrap around.
            users = (s for s in self.stages if any(v.storage is storage for v in s.views.values()))
            step = math.lcm(*(stage.height for stage in users if not stage.is_rolling))
            own = {value: view for value, view in views.items() if view.storage is storage}
            rolling = RollingView.sharing(round_up(self._kept[storage], step), list(own.values()))
            views.update(zip(own, rolling, strict=True))
        return views
