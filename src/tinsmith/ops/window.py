"""Describes the sliding window that convolution and pooling share.

Tensors are `[batch, *spatial, channels]`. A tap is one position within the window.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Shape, TensorType, require


@dataclass(frozen=True)
class Window:
    """A window that slides over one to three padded axes. Only whole windows count."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def span(self) -> tuple[int, ...]:
        """Returns the distance from the first tap to the last, both included."""
        return tuple((n - 1) * d + 1 for n, d in zip(self.size, self.dilation, strict=True))

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.padding))

    def check(self, x: TensorType) -> None:
        ranks = {self.rank, len(self.stride), len(self.dilation), len(self.padding), x.rank - 2}
        require(len(ranks) == 1 and 1 <= self.rank <= 3, "the window does not fit the input's rank")
        require(min(*self.size, *self.stride, *self.dilation) >= 1, "a window setting is below 1")

    def output_extents(self, x: TensorType) -> Shape:
        self.check(x)
        require(all(min(pair) >= 0 for pair in self.padding), "negative padding")
        axes = zip(x.shape[1:-1], self.padding, self.span, self.stride, strict=True)
        extents = tuple((n + sum(pair) - span) // stride + 1 for n, pair, span, stride in axes)
        require(min(extents) >= 1, "the window is larger than the padded input")
        return extents

    def positions(self, extents: Shape) -> Iterator[tuple[slice, ...]]:
        """Yields, for each tap in row-major order, the slices that it reads of a padded input."""
        for tap in itertools.product(*map(range, self.size)):
            axes = zip(tap, self.dilation, self.stride, extents, strict=True)
            yield (slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes))

    def taps(self, data: Array, x: TensorType, fill: float = 0) -> list[Array]:
        """Returns, for each tap, the elements that it reads in all windows. Padding is `fill`."""
        if self.is_padded:
            padding = ((0, 0), *self.padding, (0, 0))
            data = np.pad(data, padding, constant_values=np.array(fill, data.dtype))
        return [data[index] for index in self.positions(self.output_extents(x))]
