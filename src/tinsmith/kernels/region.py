"""Tells a kernel which part of its output anything will read, when that varies from run to run.

Along an axis, only the first few elements may be needed, and a scalar in memory says how many. A
kernel may skip the rest, or compute it from whatever its inputs hold there. So a kernel that
ignores its region is still right, and is only slower.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from tinsmith.kernels.code import Index, remainder, times, total
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.view import View


class CountTerm(NamedTuple):
    """`size * scale + offset`, where the size is an integer in memory, or else zero."""

    size: View | None
    scale: int
    offset: int


Count = tuple[CountTerm, ...]
"""How many leading elements of an axis are needed: the greatest of these terms, or all if none."""


def read_count(k: KernelBuilder, count: Count, extent: int) -> Index:
    """Declares the count, which lies between zero and the extent whatever memory holds."""
    if not count:
        return extent
    most = k.let("int64_t", "most", max([0, *(term.offset for term in count if not term.size)]))
    for size, scale, offset in count:
        if size:
            value = total(f"(int32_t){k.reads(size, 'size')}[0] * INT64_C({scale})", offset)
            k.line(f"if ({value} > {most}) {most} = {value};")
    return k.let("const int", "needed", f"{most} < {extent} ? (int){most} : {extent}")


@dataclass(frozen=True)
class NeededRegion:
    """The needed part of a tensor of this shape. The default stands for all of any tensor."""

    shape: tuple[int, ...] = ()
    counts: tuple[Count, ...] = ()

    @property
    def is_partial(self) -> bool:
        return any(self.counts)

    def count(self, axis: int) -> Count:
        return self.counts[axis] if self.counts else ()

    def leading(self, stop: int) -> "NeededRegion":
        """Returns the region on the axes before `stop`. With -1, its elements are whole rows."""
        return NeededRegion(self.shape[:stop], self.counts[:stop])

    def transposed(self, order: Sequence[int]) -> "NeededRegion":
        if not self.counts:
            return self
        return NeededRegion(
            tuple(self.shape[i] for i in order), tuple(self.counts[i] for i in order)
        )

    def read(self, k: KernelBuilder) -> "RegionTest":
        """Declares the counts, which a kernel must do before its loops."""
        spans = []
        for axis, (extent, count) in enumerate(zip(self.shape, self.counts, strict=True)):
            if count:
                inner = math.prod(self.shape[axis + 1 :])
                length = k.index("span", times(read_count(k, count, extent), inner))
                spans.append((length, extent * inner))
        return RegionTest(k, math.prod(self.shape), tuple(spans))


EVERYTHING = NeededRegion()


@dataclass(frozen=True)
class RegionTest:
    """Writes the tests by which a kernel skips elements, which it numbers in row-major order.

    Each of `spans` is a length and a period: of each period, only that many elements are needed.
    """

    k: KernelBuilder
    size: int
    spans: tuple[tuple[Index, int], ...]

    @property
    def stop(self) -> Index | None:
        """The number of the element from which on none is needed, if the first axis has a count."""
        return next((length for length, period in self.spans if period == self.size), None)

    @contextmanager
    def touches(self, first: Index, count: int = 1) -> Iterator[None]:
        """Opens a block that runs at least if one of `count` elements from `first` on is needed."""
        tests = []
        for length, period in self.spans:
            place = first if period == self.size else remainder(first, period)
            wraps = f" || {place} > {period - count}" if count > 1 and period < self.size else ""
            tests.append(f"({place} < {length}{wraps})" if wraps else f"{place} < {length}")
        with self.k.block(f"if ({' && '.join(tests)})") if tests else nullcontext():
            yield

    def items(self, work: int, step: int, each: int = 1) -> Index | None:
        """Returns how many work items are needed, if every `step` elements make `each` items."""
        if self.stop is None or work == 1:
            return None
        return times(f"({self.stop} + {step - 1}) / {step}", each)
