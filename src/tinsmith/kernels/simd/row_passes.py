"""Generates one kernel from several passes over rows of integers, as softmax and the norms need.

A work item takes as many rows as a vector has lanes through all the passes, so what lies between
them stays in the first cache. A value that belongs to a whole row is computed for all of those
rows at once, one in each lane.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tinsmith.kernels.code import Index, ceil_div, least, offset, round_up, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression, load
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes, Locate, Run
from tinsmith.kernels.region import NeededRegion
from tinsmith.kernels.view import Storage, View

_INT32 = Element.INT32
_NEUTRAL = {"add": 0, "max": _INT32.limits[0]}
_BATCH_ELEMENTS = 8192


class RowPasses:
    """Writes passes over a batch of rows of tensors that have one shape.

    A pass returns a load of its result, with that shape, for later passes to use.
    """

    def __init__(
        self, k: KernelBuilder, lanes: Lanes, shape: tuple[int, ...], first: Index, capacity: int
    ) -> None:
        self._k, self._lanes, self._shape, self._first = k, lanes, shape, first
        self._capacity, rows = capacity, math.prod(shape[:-1])
        self._count = least(f"{rows} - {first}", capacity) if rows % capacity else capacity
        self._pitches: dict[Storage, int] = {}

    @staticmethod
    @contextmanager
    def items(
        k: KernelBuilder, lanes: Lanes, shape: tuple[int, ...], region: NeededRegion
    ) -> Iterator["RowPasses"]:
        """Loops over the batches that are needed."""
        rows = math.prod(shape[:-1])
        size = max(min(lanes.count, rows, _BATCH_ELEMENTS // shape[-1]), 1)
        needed, work = region.leading(-1).read(k), ceil_div(rows, size)
        with k.items(work, needed=needed.items(work, size)) as item:
            first = k.index("first", times(item, size))
            with needed.touches(first, size):
                yield RowPasses(k, lanes, shape, first, size)

    def keep(self, expression: Expression) -> Expression:
        """Computes an int32 for each element."""
        kept = self._scratch(is_wide=True)
        self.store(kept, expression)
        return load(kept)

    def store(self, output: View, expression: Expression) -> None:
        k, lanes = self._k, self._lanes
        step = lanes.run_length(output, expression)
        with k.loop("r", self._count) as r:
            locate = self._row(r, output, *expression.views)
            for at, length in k.pieces("i", self._shape[-1], step):
                lanes.assign_runs(k, output, expression, [Run(locate(at), length)])

    def fold(self, function: str, terms: Expression, keeps: bool) -> tuple[Expression, Expression]:
        """Combines each row by `add` or `max`. Also returns the terms, as a load if it `keeps`."""
        k, lanes, neutral = self._k, self._lanes, self._lanes.literal(_INT32, _NEUTRAL[function])
        kept = [self._scratch(is_wide=True)] if keeps else []
        partials = k.name("partials")
        k.line(f"vi {partials}[{lanes.count}];")
        with k.loop("r", lanes.count) as r:
            partial = k.let("vi", "partial", neutral)
            with k.block("" if self._count == lanes.count else f"if ({r} < {self._count})"):
                locate = self._row(r, *kept, *terms.views)
                for at, width in k.pieces("i", self._shape[-1], lanes.count):
                    term = lanes.evaluate(k, terms, locate(at), width)
                    for view in kept:
                        k.line(lanes.store(_INT32, k.writes(view), locate(at)(view), term))
                    if width < lanes.count:
                        term = f"vi_select(v_lane_numbers() < {width}, {term}, {neutral})"
                    k.line(f"{partial} = {lanes.call(function, _INT32, partial, term)};")
            k.line(f"{partials}[{r}] = {partial};")
        # Each round interleaves two vectors and halves them, which ends with a row in each lane.
        half = lanes.count
        while half := half // 2:
            with k.loop("r", half) as r:
                pair = f"({partials}[{r}], {partials}[{total(r, half)}])"
                halved = lanes.call(function, _INT32, f"v_zip_low{pair}", f"v_zip_high{pair}")
                k.line(f"{partials}[{r}] = {halved};")
        return self._for_each_row(f"{partials}[0]"), load(kept[0]) if kept else terms

    def keep_for_each_row(self, expression: Expression) -> Expression:
        """Computes an int32 from values that belong to whole rows."""
        across = expression.with_views(lambda view: view.with_axes([(self._lanes.count, 1)]))
        return self._for_each_row(self._lanes.evaluate(self._k, across, lambda _: 0))

    def _for_each_row(self, vector: str) -> Expression:
        view = self._scratch(is_wide=False)
        self._k.line(self._lanes.store(_INT32, self._k.writes(view), 0, vector))
        return load(view)

    def _scratch(self, is_wide: bool) -> View:
        pitch = round_up(self._shape[-1], self._lanes.count) if is_wide else 1
        size = self._capacity * pitch if is_wide else self._lanes.count
        storage = Storage(size * _INT32.size, per_worker=True)
        view = View(storage, _INT32, self._shape, (*[0] * (len(self._shape) - 1), int(is_wide)))
        self._pitches[storage] = pitch
        self._k.writes(view)
        return view

    def _row(self, r: Index, *views: View) -> Callable[[Index], Locate]:
        """Declares where a row of the batch starts in each view, and locates its elements."""

        def start(view: View) -> Index:
            pitch = self._pitches.get(view.storage)
            return times(r, pitch) if pitch else offset(total(self._first, r), view.axes[:-1])

        starts = {view: self._k.index("at", start(view)) for view in views}
        return lambda at: lambda view: total(starts[view], times(at, view.strides[-1]))
