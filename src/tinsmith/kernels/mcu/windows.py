"""Writes the loops and bounds tests that walk a window over `[batch, height, width, channels]`.

A one-dimensional window has a height of 1. A linear layer is a window of one tap on one row.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Code, Index, times, total
from tinsmith.kernels.layer import LayerSpec, WindowAxis
from tinsmith.kernels.view import Array, View


def as_image(layer: LayerSpec) -> View | None:
    """Returns the input as the nests walk it, or None if its strides cannot say that."""
    return layer.x if layer.window else layer.x.reshaped((1, 1, layer.rows, layer.x.shape[-1]))


def inside_test(axis: WindowAxis, output: Index) -> list[str]:
    """Returns the conditions under which an output's window touches no padding on this axis."""
    lower = [f"{output} >= {axis.inside.start}"] * (axis.inside.start > 0)
    return lower + [f"{output} < {axis.inside.stop}"] * (axis.inside.stop < axis.outputs)


@dataclass(frozen=True)
class ImageWindows:
    """The windows of one layer."""

    x: View
    """It has dense rows, and no negative stride."""
    down: WindowAxis
    across: WindowAxis

    @staticmethod
    def of(layer: LayerSpec) -> "ImageWindows":
        x = as_image(layer)
        assert x is not None
        axes = layer.axes if layer.window else [WindowAxis(layer.rows, x.strides[2], layer.rows)]
        return ImageWindows(x, *[WindowAxis(), *axes][-2:])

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
        return any(len(axis.inside) < axis.outputs for axis in (self.down, self.across))

    @property
    def reads_from(self) -> Array:
        """For each output pixel, the offset in the input below which it reads nothing."""
        images = np.arange(self.x.shape[0]) * self.x.strides[0]
        rows, columns = (np.maximum(a.starts, 0) * a.pitch for a in (self.down, self.across))
        return np.asarray(images[:, None, None] + rows[:, None] + columns).reshape(-1)

    def place(self, image: Index, row: Index, column: Index) -> Index:
        """Returns the offset of an input pixel."""
        pitches = (self.x.strides[0], self.down.pitch, self.across.pitch)
        return total(*map(times, (image, row, column), pitches))

    @contextmanager
    def output_rows(self, code: Code) -> Iterator[tuple[Index, Index]]:
        """Loops over the rows of the output, and gives each one's image and row."""
        with (
            code.loop("image", self.x.shape[0]) as image,
            code.loop("row", self.down.outputs) as row,
        ):
            yield image, row

    @contextmanager
    def each_tap(self, code: Code, top: Index, left: Index) -> Iterator[tuple[Index, Index, Index]]:
        """Loops over a window, and gives each tap's number, row and column."""
        with code.loop("i", self.down.size) as i, code.loop("j", self.across.size) as j:
            yield (
                total(times(i, self.across.size), j),
                total(top, times(i, self.down.dilation)),
                total(left, times(j, self.across.dilation)),
            )

    def on_input_test(self, row: Index, column: Index) -> str:
        """Returns the condition for a tap not to be padding. It is empty if no tap is."""
        return " && ".join(
            f"(unsigned)({place}) < {axis.extent}"
            for axis, place in ((self.down, row), (self.across, column))
            if len(axis.inside) < axis.outputs
        )
