"""Writes the one kernel of a chain, which calls each layer's kernels as their rows are needed.

A work item is one band of the last layer. The rolling rows are scratch, and carry over from one
item to the next, so only the first item of a thread or an image has to fill them.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tinsmith.backends.c.definitions import call_kernel
from tinsmith.backends.c.depth_first.bands import BandKernels
from tinsmith.backends.c.depth_first.stages import Stage
from tinsmith.backends.c.rendering import comment
from tinsmith.ir import Value
from tinsmith.kernels.code import Index, least, quotient, round_up, times, total, unflatten
from tinsmith.kernels.kernel import Argument, Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import RollingView, Storage, View


def chain_views(stages: Sequence[Stage]) -> dict[Value, View]:
    """Returns where each operand and result lies. Those inside the chain are rolling rows."""
    views = {value: view for stage in stages for value, view in stage.inputs.items()}
    for stage, reader in itertools.pairwise(stages):
        views[stage.node.output] = RollingView.holding(_period(stage, reader), stage.output)
    return views | {stages[-1].node.output: stages[-1].output}


def _period(stage: Stage, reader: Stage) -> int:
    """Returns how many rows of a result must be kept. A band that is a slice must not wrap."""
    firsts = range(0, reader.rows, reader.height)
    reaches = [reader.reach(range(first, first + reader.height)) for first in firsts]
    kept = max(round_up(reach.stop, stage.height) - max(reach.start, 0) for reach in reaches)
    return round_up(kept, math.lcm(*(s.height for s in (stage, reader) if not s.is_rolling)))


class ChainWriter:
    def __init__(
        self,
        machine: Machine,
        stages: Mapping[Stage, Sequence[BandKernels]],
        views: Mapping[Value, View],
    ) -> None:
        self._machine, self._views = machine, views
        self._stages, self._kernels = list(stages), stages
        self._k = KernelBuilder("chain")
        self._shared = {view.storage for view in views.values() if not view.storage.per_worker}
        self._scratch: dict[Storage, View] = {}
        self._next = {stage: self._k.let("int", "next", 0) for stage in self._stages[:-1]}

    def write(self) -> Kernel:
        k, last = self._k, self._stages[-1]
        counts = [last.output.shape[0], last.bands]
        with k.items(math.prod(counts)) as item:
            image, band = unflatten(item, counts)
            band = k.index("band", band)
            with k.block("" if item == 0 else f"if ({item} == begin || {band} == 0)"):
                self._start_at(band)
            self._compute(len(self._stages) - 1, image, band)
        kernels = [kernel for stage in self._stages for kernel in stage.kernels]
        for offer in last.kernels[-1].overlaps:
            sources = [view for stage in self._stages for view in stage.inputs.values()]
            is_read_once = [view.storage for view in sources].count(offer.input.storage) == 1
            if offer.lead is None and is_read_once and offer.input.storage in self._shared:
                k.may_overlap(offer.output, offer.input)
        operands = max(kernels, key=lambda kernel: kernel.products).operands
        k.multiplies(operands, sum(kernel.products for kernel in kernels))
        return k.finish(sum(kernel.cost for kernel in kernels))

    def _start_at(self, band: Index) -> None:
        """Sets each earlier layer's next band to the first that this one of the last needs."""
        for stage, reader in reversed(list(itertools.pairwise(self._stages))):
            first = quotient(self._first_read(reader, band), stage.height)
            band = self._next[stage]
            self._k.line(f"{band} = {first};")

    def _first_read(self, stage: Stage, band: Index) -> Index:
        before = -stage.reach(range(1)).start
        row = self._k.index("row", total(times(band, stage.height * stage.stride), -before))
        return self._k.index("row", f"{row} < 0 ? 0 : {row}") if before else row

    def _compute(self, number: int, image: Index, band: Index) -> None:
        """Computes a band of one layer, after the bands of earlier layers that it still lacks."""
        k, stage = self._k, self._stages[number]
        if number:
            earlier = self._stages[number - 1]
            ahead = stage.reach(range(stage.height)).stop
            stop = k.index("stop", total(times(band, stage.height * stage.stride), ahead))
            stop, next_ = k.index("stop", least(stop, earlier.rows)), self._next[earlier]
            with k.block(f"for (; {times(next_, earlier.height)} < {stop}; ++{next_})"):
                self._compute(number - 1, image, next_)
        k.line(f"/* {comment(stage.name.description)} */")
        *others, last = self._kernels[stage]
        for place, own in enumerate(others):
            with k.block(f"{'else ' if place else ''}if ({band} < {own.bands.stop})"):
                self._call(stage, own, image, band)
        if others:
            with k.block("else"):
                self._call(stage, last, image, band)
        else:
            self._call(stage, last, image, band)

    def _call(self, stage: Stage, own: BandKernels, image: Index, band: Index) -> None:
        def pointer(argument: Argument) -> Index:
            view = argument.view
            if (value := own.tensors.get(view.storage)) is None:
                return self._pointer(view, argument)
            whole = self._views[value]
            is_windowed = value is stage.windowed
            row = self._first_read(stage, band) if is_windowed else times(band, stage.height)
            at = whole.at(image if whole.shape[0] > 1 else 0, row if whole.shape[1] > 1 else 0)
            return total(self._pointer(whole, argument), at, view.offset)

        item = total(times(image, stage.bands), band) if stage.is_rolling else None
        for kernel in own.kernels:
            pointers = list(map(pointer, kernel.arguments))
            call_kernel(self._k, kernel, self._machine, pointers, item)

    def _pointer(self, view: View, argument: Argument) -> Index:
        """Returns a pointer to a view. All but weights and the chain's ends is its own scratch."""
        k, storage = self._k, view.storage
        if storage.data is not None:
            return k.reads(view, "weights")
        if storage in self._shared:
            return k.writes(view) if argument.is_written else k.reads(view)
        if storage not in self._scratch:
            count = storage.size // view.element.size
            own = View.fresh(view.element, [count])
            self._scratch[storage] = replace(own, storage=replace(own.storage, per_worker=True))
        return total(k.writes(self._scratch[storage], "rows"), view.offset)
