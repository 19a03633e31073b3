"""A window on `[batch, height, width, channels]`, as the loop nests walk it. Height may be 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Code, Index, times, total
from tinsmith.kernels.view import Array, View


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    extent: int
    pitch: int
    """The input's stride, in bytes."""
    outputs: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    """Before the input. What lies after it follows from `outputs`."""

    @property
    def starts(self) -> Array:
        """The first tap of each window. It is negative in the padding."""
        return np.arange(self.outputs) * self.stride - self.padding

    @property
    def inside(self) -> range:
        """The outputs whose windows touch no padding."""
        span = (self.size - 1) * self.dilation + 1
        (found,) = np.nonzero((self.starts >= 0) & (self.starts + span <= self.extent))
        return range(found[0], found[-1] + 1) if len(found) else range(0)

    def start(self, output: Index) -> Index:
        return total(times(output, self.stride), -self.padding)

    def inside_test(self, output: Index) -> list[str]:
        """The conditions for a window to be inside."""
        lower = [f"{output} >= {self.inside.start}"] * (self.inside.start > 0)
        return lower + [f"{output} < {self.inside.stop}"] * (self.inside.stop < self.outputs)

    def holds_test(self, place: Index) -> list[str]:
        """The conditions for a tap to be on the input."""
        return [f"(unsigned)({place}) < {self.extent}"] * (len(self.inside) < self.outputs)


@dataclass(frozen=True)
class Sliding:
    x: View
    """With dense rows, and no negative stride."""
    down: Slide
    across: Slide
    padding_code: int

    @property
    def channels(self) -> int:
        return self.x.shape[-1]

    @property
    def taps(self) -> int:
        return self.down.size * self.across.size

    @property
    def pixels(self) -> int:
        return self.x.shape[0] * self.down.outputs * self.across.outputs

    @property
    def is_padded(self) -> bool:
        return any(len(slide.inside) < slide.outputs for slide in (self.down, self.across))

    @property
    def reads_from(self) -> Array:
        """For each output pixel, a bound below which it reads nothing of the input."""
        images = np.arange(self.x.shape[0]) * self.x.strides[0]
        rows, columns = (np.maximum(s.starts, 0) * s.pitch for s in (self.down, self.across))
        return np.asarray(images[:, None, None] + rows[:, None] + columns).reshape(-1)

    def place(self, image: Index, row: Index, column: Index) -> Index:
        """The offset of an input pixel."""
        pitches = (self.x.strides[0], self.down.pitch, self.across.pitch)
        return total(*map(times, (image, row, column), pitches))

    @contextmanager
    def output_rows(self, code: Code) -> Iterator[tuple[Index, Index]]:
        with (
            code.loop("image", self.x.shape[0]) as image,
            code.loop("row", self.down.outputs) as row,
        ):
            yield image, row

    @contextmanager
    def each_tap(self, code: Code, top: Index, left: Index) -> Iterator[tuple[Index, Index, Index]]:
        """Loops over a window: gives the tap's number, and its row and column."""
        with code.loop("i", self.down.size) as i, code.loop("j", self.across.size) as j:
            yield (
                total(times(i, self.across.size), j),
                total(top, times(i, self.down.dilation)),
                total(left, times(j, self.across.dilation)),
            )

    def holds_test(self, row: Index, column: Index) -> str:
        """Empty if every tap is on the input."""
        return " && ".join([*self.down.holds_test(row), *self.across.holds_test(column)])
