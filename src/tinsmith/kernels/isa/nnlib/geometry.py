"""The windows that nnlib takes, and bounds on the scratch that it asks for.

The library says only at run time how much scratch it needs, but the arena is planned before. So
these bounds follow its formulas, and each call first checks its bound against the library's answer.
"""

import math
from dataclasses import dataclass
from enum import Enum

from tinsmith.kernels.code import round_up
from tinsmith.kernels.layer import LayerSpec, WindowAxis

_BOOKKEEPING_BYTES = 160
"""More than any call takes for its state, and to align the parts of its scratch."""


class Core(Enum):
    HIFI4 = 4
    HIFI5 = 5


def _padded_extent(axis: WindowAxis) -> int:
    return max(axis.before + axis.extent, (axis.outputs - 1) * axis.stride + axis.size)


@dataclass(frozen=True)
class Windows:
    """The windows of one image. A one-dimensional layer has a height of 1."""

    down: WindowAxis
    across: WindowAxis
    channels: int

    @staticmethod
    def of(layer: LayerSpec) -> "Windows | None":
        """Returns None unless each window is undilated, fits the input, and overlaps it."""
        if layer.window is None or not 1 <= len(axes := layer.axes) <= 2:
            return None
        for axis in axes:
            overlaps = axis.before < axis.size and axis.starts[-1] < axis.extent
            if (axis.dilation > 1 and axis.size > 1) or axis.size > axis.extent or not overlaps:
                return None
        down, across = [WindowAxis(), *axes][-2:]
        return Windows(down, across, layer.x.shape[-1])

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.down.extent, self.across.extent, self.channels

    @property
    def sizes(self) -> tuple[int, int]:
        return self.down.size, self.across.size

    @property
    def movement(self) -> tuple[int, ...]:
        """The strides and the leading padding with x first, and the outputs with height first."""
        down, across = self.down, self.across
        return across.stride, down.stride, across.before, down.before, down.outputs, across.outputs

    def convolution_scratch(self, core: Core, filters: int) -> int:
        """It keeps a column of windows. HiFi 4 copies the weights too, if it must pad them."""
        down, across = self.down, self.across
        if down.extent == 1:
            down, across = across, down
        channels = round_up(self.channels, 4) if core is Core.HIFI4 else self.channels
        row = across.size * channels
        column = round_up(_padded_extent(down) * row, math.lcm(row, 16))
        weights = filters * down.size * row if channels != self.channels else 0
        return _BOOKKEEPING_BYTES + column + weights

    def depthwise_scratch(self, core: Core) -> int:
        """It keeps a column of windows. HiFi 5 also repacks the weights and their terms."""
        rows, (height, width) = _padded_extent(self.down), self.sizes
        if core is Core.HIFI4:
            return _BOOKKEEPING_BYTES + (rows * round_up(self.channels, 4) + 4 * height) * width
        return _BOOKKEEPING_BYTES + max((rows + height) * width, 48) * round_up(self.channels, 16)

    def pool_scratch(self, core: Core) -> int:
        """It keeps one row, as int16 on HiFi 4 and with its padding twice on HiFi 5."""
        across = self.across
        if core is Core.HIFI4:
            return _BOOKKEEPING_BYTES + 2 * (across.extent + 1) * self.channels
        width = 2 * _padded_extent(across) - across.extent + across.size + 8
        return _BOOKKEEPING_BYTES + width * self.channels
