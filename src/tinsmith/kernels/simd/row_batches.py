"""Writes vector passes and folds over float32 rows, which a work item takes a few at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from tinsmith.kernels.code import Index, ceil_div, least, offset, round_up, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.region import NeededRegion
from tinsmith.kernels.shuffles import pick
from tinsmith.kernels.view import View

Term: TypeAlias = Callable[[Index, int], str]
"""Gives the vector at an index of a row, of which so many lanes are used."""

FLOAT = Element.FLOAT32
_FOLDS = {"add": ("add", 0.0), "max": ("larger", -math.inf), "min": ("smaller", math.inf)}
_CHAINS = 4
"""Independent partial results, to hide the latency of an addition."""
_MOST_ROWS = 16
_BATCH_ELEMENTS = 2048


@dataclass(frozen=True)
class Row:
    """Writes passes over `length` float32 elements.

    With `used`, a fold covers only that many, which is a whole number of vectors.
    """

    k: KernelBuilder
    lanes: Lanes
    length: int
    used: str | None = None

    def let(self, value: str, hint: str = "t") -> str:
        return self.k.let(f"const {self.lanes.type(FLOAT)}", hint, value)

    def splat(self, scalar: str, hint: str) -> str:
        return self.let(self.lanes.splat(FLOAT, scalar), hint)

    def fold(self, hint: str, function: str, term: Term) -> str:
        """Combines `term(index, width)` over the row, by `add`, `max` or `min`, into a scalar."""
        return self.k.let(
            "const float", hint, self.lanes.fold(function, self._by_lanes(function, term))
        )

    def fold_rows(
        self,
        results: str,
        count: Index,
        most: int,
        function: str,
        term: Callable[[Index], Term],
        then: Callable[[str], str] = str,
    ) -> None:
        """Folds `term(r)` of `count` rows, and stores `then` of each in whole vectors.

        The lanes of all the rows are folded together, as by a transposition. `most` bounds `count`.
        """
        k, lanes, vector = self.k, self.lanes, self.lanes.type(FLOAT)
        held = k.name("held")
        k.line(f"{vector} {held}[{most}];")
        with k.loop("r", count) as r:
            k.line(f"{held}[{r}] = {self._by_lanes(function, term(r))};")
        if count != most:
            with k.loop("r", most, count) as r:
                k.line(f"{held}[{r}] = {lanes.literal(FLOAT, 1)};")
        for first in range(0, most, lanes.count):
            rows = [f"{held}[{r}]" for r in range(first, min(first + lanes.count, most))]
            folded = self.let(self._across_lanes(function, rows))
            k.line(lanes.store(FLOAT, results, first, then(folded)))

    def _across_lanes(self, function: str, rows: list[str]) -> str:
        """Returns a vector with the fold of each row in a lane of its own."""
        k, lanes, vector = self.k, self.lanes, self.lanes.type(FLOAT)
        evens = range(0, 2 * lanes.count, 2)
        for _ in range(lanes.count.bit_length() - 1):
            pairs, rows = [rows[i : i + 2] for i in range(0, len(rows), 2)], []
            for pair in pairs:
                halves = (
                    pick(k, vector, pair[0], pair[-1], [n + i for n in evens]) for i in (0, 1)
                )
                rows.append(
                    self.let(lanes.call(_FOLDS[function][0], FLOAT, *map(self.let, halves)))
                )
        return rows[0]

    def _by_lanes(self, function: str, term: Term) -> str:
        """Combines the terms that share a lane."""
        k, lanes, (combine, neutral) = self.k, self.lanes, _FOLDS[function]
        chains = min(_CHAINS, ceil_div(self.length, lanes.count))
        first = lanes.literal(FLOAT, neutral)
        partials = [k.let(lanes.type(FLOAT), "partial", first) for _ in range(chains)]
        for start, size in self._pieces(chains * lanes.count):
            for chain, at in zip(partials, range(0, size, lanes.count), strict=False):
                width = min(lanes.count, size - at)
                value = self.let(lanes.filled(term(total(start, at), width), width, neutral))
                k.line(f"{chain} = {lanes.call(combine, FLOAT, chain, value)};")
        for chain in partials[1:]:
            k.line(f"{partials[0]} = {lanes.call(combine, FLOAT, partials[0], chain)};")
        return partials[0]

    def _pieces(self, step: int) -> Iterator[tuple[Index, int]]:
        k, count = self.k, self.lanes.count
        if self.used is None:
            yield from k.pieces("i", self.length, step)
            return
        whole = k.index("whole", f"{self.used} / {step} * {step}")
        with k.loop("i", whole, step=step) as start:
            yield start, step
        with k.loop("i", self.used, whole, count) as start:
            yield start, count

    def reader(self, pointer: str) -> Term:
        return lambda at, width: self.lanes.load(FLOAT, pointer, at, width)

    def exponentials(self, x: str, shift: str, y: str | None, function: str) -> str:
        """Returns the sum of `exp(x - shift)`, and stores its terms at `y`."""
        return self.fold("total", "add", self.powers(x, shift, y, function))

    def powers(self, x: str, shift: str, y: str | None, function: str) -> Term:
        lanes, wide = self.lanes, self.splat(shift, "shift")

        def term(at: Index, width: int) -> str:
            below = self.let(f"{lanes.load(FLOAT, x, at, width)} - {wide}")
            power = self.let(lanes.call(function, FLOAT, below))
            if y:
                self.k.line(lanes.store(FLOAT, y, at, power, width))
            return power

        return term


@dataclass(frozen=True)
class Batch:
    """A few neighbouring rows. A pass over a short row mostly waits for its own fold, so each pass
    takes all of these rows, whose waits then overlap."""

    k: KernelBuilder
    first: Index
    count: Index
    most: int
    """The greatest `count`."""
    capacity: int
    """`most`, in whole vectors."""

    @staticmethod
    @contextmanager
    def items(k: KernelBuilder, lanes: Lanes, x: View, region: NeededRegion) -> Iterator["Batch"]:
        rows = x.size // x.shape[-1]
        most = _MOST_ROWS if lanes.count > 1 else 1
        size = max(min(most, _BATCH_ELEMENTS // x.shape[-1], rows), 1)
        needed, work = region.leading(-1).read(k), ceil_div(rows, size)
        with k.items(work, needed=needed.items(work, size)) as item:
            first = k.index("first", times(item, size))
            count = least(f"{rows} - {first}", size) if rows % size else size
            with needed.touches(first, size):
                yield Batch(k, first, k.index("count", count), size, round_up(size, lanes.count))

    def scalars(self, hint: str) -> str:
        """Declares a float for each row."""
        name = self.k.name(hint)
        self.k.line(f"float {name}[{self.capacity}] = {{0}};")
        return name

    def each(self) -> AbstractContextManager[Index]:
        return self.k.loop("r", self.count)

    def fold(
        self,
        row: Row,
        hint: str,
        function: str,
        term: Callable[[Index], Term],
        then: Callable[[str], str] = str,
    ) -> str:
        """Declares a float for each row, which is `then` of the fold of its terms."""
        results = self.scalars(hint)
        row.fold_rows(results, self.count, self.most, function, term, then)
        return results

    def start(self, view: View, row: Index) -> Index:
        return offset(total(self.first, row), view.axes[:-1])

    def source(self, view: View, row: Index) -> str:
        start = total(self.k.reads(view), self.start(view, row))
        return self.k.let(f"const {view.element.stored} *", "row", start)

    def destination(self, view: View, row: Index) -> str:
        start = total(self.k.writes(view), self.start(view, row))
        return self.k.let(f"{view.element.stored} *", "row", start)
