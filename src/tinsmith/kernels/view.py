"""Describes memory as a kernel sees it: a storage, and a strided view of it.

Where a storage lies is decided only after all kernels are made.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tinsmith.kernels.code import Index, coalesce, remainder, times, total
from tinsmith.kernels.element import Element

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Storage:
    """A run of bytes: in the weights if it has `data`, and otherwise in the arena."""

    size: int
    data: Array | None = None
    per_worker: bool = False


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    """A tensor in a storage. Strides and the offset count elements; a stride may be 0 or less."""

    storage: Storage
    element: Element
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def fresh(element: Element, shape: Sequence[int], slack: int = 0) -> "View":
        """Returns a dense tensor in a new storage, with room for `slack` more elements after it."""
        storage = Storage((math.prod(shape) + slack) * element.size)
        return View(storage, element, tuple(shape), dense_strides(shape))

    @staticmethod
    def constant(data: Array) -> "View":
        storage = Storage(data.nbytes, data)
        return View(storage, Element.of(data.dtype), data.shape, dense_strides(data.shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> tuple[tuple[int, int], ...]:
        return tuple(zip(self.shape, self.strides, strict=True))

    @property
    def is_dense(self) -> bool:
        """Whether the elements lie side by side, in row-major order."""
        return self.size == 0 or coalesce(self.axes) in ([], [(self.size, 1)])

    @property
    def has_dense_rows(self) -> bool:
        """Whether the elements along the last axis lie side by side."""
        return self.rank == 0 or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def fills_storage(self) -> bool:
        return self.is_dense and self.size * self.element.size == self.storage.size

    @property
    def data(self) -> Array | None:
        """The values of a view of a constant."""
        data = self.storage.data
        if data is None or (self.fills_storage and self.shape == data.shape):
            return data
        strides = [stride * self.element.size for stride in self.strides]
        flat = np.ascontiguousarray(data).reshape(-1)[self.offset :]
        return np.lib.stride_tricks.as_strided(flat, self.shape, strides, writeable=False)

    def at(self, *coordinates: Index) -> Index:
        """Returns how far from the first element these coordinates of the leading axes are."""
        return total(*map(times, coordinates, self.strides))

    def with_axes(self, axes: Sequence[tuple[int, int]]) -> "View":
        """Returns a view with other extents and strides, from the same first element."""
        return replace(self, shape=tuple(n for n, _ in axes), strides=tuple(s for _, s in axes))

    def transposed(self, permutation: Sequence[int]) -> "View":
        return self.with_axes([self.axes[axis] for axis in permutation])

    def broadcast(self, shape: Sequence[int]) -> "View":
        axes = ((1, 0),) * (len(shape) - self.rank) + self.axes
        pairs = zip(shape, axes, strict=True)
        return self.with_axes([(new, stride if old > 1 else 0) for new, (old, stride) in pairs])

    def sliced(
        self, start: Sequence[int], shape: Sequence[int], step: Sequence[int] | None = None
    ) -> "View":
        skipped = sum(at * stride for at, stride in zip(start, self.strides, strict=True))
        steps = step or (1,) * self.rank
        strides = tuple(stride * by for stride, by in zip(self.strides, steps, strict=True))
        return replace(self, shape=tuple(shape), strides=strides, offset=self.offset + skipped)

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """Returns the same elements in another shape, or None if no strides can say that."""
        if self.size == 0:
            return replace(self, shape=tuple(shape), strides=dense_strides(shape))
        runs = coalesce(self.axes)
        axes = []
        left, stride = 1, 1
        for extent in reversed(shape):
            if left == 1 and extent > 1:
                left, stride = runs.pop()
            if left % extent:
                return None
            axes.append((extent, stride))
            left, stride = left // extent, stride * extent
        return self.with_axes(axes[::-1])

    def coincides(self, other: "View") -> bool:
        """Says whether both name the same elements in the same order."""
        here, there = ((v.storage, v.offset, coalesce(v.axes)) for v in (self, other))
        return here == there


@dataclass(frozen=True)
class RollingView(View):
    """A tensor `[images, rows, ...]` of which only the latest few rows are stored.

    Each row takes the place of the one `period` rows before it. Only `at` knows this, so such a
    view is for kernels that have `band_rows`.
    """

    period: int = 1

    @staticmethod
    def can_stand_for(view: View) -> bool:
        """Says whether each of the view's rows lies within one row of its storage, in order."""
        (images, image_pitch), (rows, pitch), *others = view.axes
        last = view.offset + sum((extent - 1) * stride for extent, stride in others)
        fills = images * rows * pitch * view.element.size == view.storage.size
        return fills and last < pitch and (images == 1 or image_pitch == rows * pitch)

    @staticmethod
    def sharing(period: int, views: Sequence[View]) -> list["RollingView"]:
        """Moves views of one storage to a new one, which has room for `period` rows."""
        storage = Storage(period * views[0].strides[1] * views[0].element.size, per_worker=True)
        return [
            RollingView(storage, v.element, v.shape, v.strides, v.offset, period) for v in views
        ]

    def at(self, *coordinates: Index) -> Index:
        row, *others = coordinates[1:] or (0,)
        # A period of 1 is spelled too, so that the row's variable is never left unused.
        is_folded = self.period > 1 or isinstance(row, int)
        return super().at(0, remainder(row, self.period) if is_folded else f"({row}) % 1", *others)
