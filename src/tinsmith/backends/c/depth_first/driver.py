"""Writes the one kernel of a chain, which calls its layers' kernels in the order of a table.

A thread runs the bands that its own work items depend on. The rolling rows are its scratch.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from tinsmith.backends.c.definitions import call_kernel
from tinsmith.backends.c.depth_first.bands import BandKernels
from tinsmith.backends.c.depth_first.chain import LayerChain
from tinsmith.backends.c.depth_first.stages import ChainStage
from tinsmith.backends.c.rendering import comment
from tinsmith.ir import Value
from tinsmith.kernels.code import Index, ceil_div, least, times, total
from tinsmith.kernels.kernel import Argument, Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import Storage, View


class ChainWriter:
    def __init__(
        self,
        machine: Machine,
        chain: LayerChain,
        views: Mapping[Value, View],
        kernels: Mapping[ChainStage, Sequence[BandKernels]],
    ) -> None:
        self._machine, self._chain, self._views, self._kernels = machine, chain, views, kernels
        self._k = KernelBuilder("chain")
        self._outer = {view.storage for view in views.values() if not view.storage.per_worker}
        self._scratch: dict[Storage, View] = {}

    def write(self) -> Kernel:
        k, chain, stages = self._k, self._chain, self._chain.stages
        rows = [(stages.index(b.stage), b.number, b.first_item, b.last_item) for b in chain.order]
        order = k.constant(np.array(rows, np.int16 if len(rows) < 2**15 else np.int32), "order")
        k.split(chain.images * chain.items)
        with k.loop("image", chain.images) as image, k.loop("step", len(rows)) as step:
            layer, band, *items = (f"{order}[{total(times(step, 4), i)}]" for i in range(4))
            first, last = (total(times(image, chain.items), item) for item in items)
            k.line(f"if ({first} >= end || {last} < begin) continue;")
            band = k.let("const int", "band", band)
            with k.block(f"switch ({layer})"):
                for number, stage in enumerate(stages):
                    k.line(f"/* {comment(stage.name.description)} */")
                    with k.block(f"case {number}:"):
                        self._compute(stage, image, band)
                        k.line("break;")
        self._offer_overlaps()
        kernels = [kernel for stage in stages for kernel in stage.kernels]
        operands = max(kernels, key=lambda kernel: kernel.products).operands
        k.multiplies(operands, sum(kernel.products for kernel in kernels))
        return k.finish(sum(kernel.cost for kernel in kernels))

    def _offer_overlaps(self) -> None:
        """A result may still replace an operand from outside, if no other layer reads that."""
        read = [view.storage for stage in self._chain.stages for view in stage.inputs.values()]
        for offer in self._chain.stages[-1].kernels[-1].overlaps:
            storage = offer.input.storage
            is_alone = len(self._chain.ends) == 1 and read.count(storage) == 1
            if offer.lead is None and is_alone and storage in self._outer:
                self._k.may_overlap(offer.output, offer.input)

    def _compute(self, stage: ChainStage, image: Index, band: str) -> None:
        choices = self._kernels[stage]
        for place, own in enumerate(choices):
            test = "" if own is choices[-1] else f"if ({band} < {own.bands.stop})"
            header = f"else {test}".rstrip() if place else test
            with self._k.block(header) if header else nullcontext():
                items = _items(stage, image, band) if stage.is_rolling else None
                for kernel in own.kernels:
                    pointers = [
                        self._argument(stage, own, a, image, band) for a in kernel.arguments
                    ]
                    call_kernel(self._k, kernel, self._machine, pointers, items)

    def _argument(
        self, stage: ChainStage, own: BandKernels, argument: Argument, image: Index, band: str
    ) -> Index:
        view = argument.view
        if (value := own.tensors.get(view.storage)) is None:
            return self._pointer(view, argument.is_written)
        whole, start = self._views[value], stage.rows_of(value, own.bands[0]).start
        step = stage.rows_of(value, own.bands[-1]).start - start
        step //= max(len(own.bands) - 1, 1)
        row = total(times(band, step), start - own.bands[0] * step)
        at = whole.at(image if whole.shape[0] > 1 else 0, row)
        return total(self._pointer(whole, argument.is_written), at, view.offset)

    def _pointer(self, view: View, is_written: bool) -> Index:
        """Returns a pointer to a view. All but weights and outer tensors is the chain's scratch."""
        k, storage = self._k, view.storage
        if storage.data is not None:
            return k.reads(view, "weights")
        if storage in self._outer:
            return k.writes(view) if is_written else k.reads(view)
        if storage not in self._scratch:
            own = View.fresh(view.element, [storage.size // view.element.size])
            self._scratch[storage] = replace(own, storage=replace(own.storage, per_worker=True))
        return total(k.writes(self._scratch[storage], "rows"), view.offset)


def _items(stage: ChainStage, image: Index, band: str) -> tuple[Index, Index]:
    """Returns the work items of a layer's own kernel that make up a band."""
    (kernel,) = stage.kernels
    runs = ceil_div(stage.rows, kernel.band_rows)
    per_image = (kernel.work or 1) // stage.output.shape[0]
    count = stage.height // kernel.band_rows * (per_image // runs)
    first = times(band, count)
    stop = least(total(first, count), per_image) if per_image % count else total(first, count)
    return total(times(image, per_image), first), total(times(image, per_image), stop)
