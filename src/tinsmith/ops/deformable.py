"""Defines deformable convolution, as bilinear sampling of each window and then a convolution.

The weights stay in an ordinary convolution, so they are packed, quantized and offloaded as usual.
"""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Builder, Composite, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.ops.sampling import Blend, GridSample, Outside
from tinsmith.ops.window import Window


@dataclass(frozen=True)
class DeformableWindows(Composite):
    """Samples `[batch, *spatial, channels]` at each tap of each window, moved by an offset.

    The offsets are `[batch, *windows, groups * taps * axes]`, in pixels, and each group moves its
    own share of the channels. The result is `[batch, windows, taps, channels]`. It stays whole so
    that coordinates are never quantized.
    """

    window: Window

    def expand(self, b: Builder, x: Value, offsets: Value) -> Value:
        window, (batch, *extents, channels) = self.window, x.shape
        outputs, taps = window.output_extents(x.type), math.prod(window.size)
        count, groups = math.prod(outputs), offsets.shape[-1] // (taps * window.rank)
        fit = offsets.shape == (batch, *outputs, groups * taps * window.rank)
        require(fit and groups and channels % groups == 0, "the offsets do not fit")
        corners = np.indices(outputs).reshape(window.rank, -1).T * window.stride
        steps = np.indices(window.size).reshape(window.rank, -1).T * window.dilation
        steps -= [before for before, _ in window.padding]

        places = c.reshape(b, offsets, (batch, count, groups, taps, window.rank))
        for pixels in (steps, corners[:, None, None]):
            places = c.add(b, places, constant(pixels, x.dtype))
        # `GridSample` wants coordinates from -1 to 1, with the last axis first.
        grid = c.sub(b, c.div(b, c.add(b, c.mul(b, places, 2), 1), constant(extents, x.dtype)), 1)
        grid = c.move_axis(b, c.narrow(b, grid, 4, window.rank - 1, window.rank, -1), 2, 1)
        line = (count * taps, *(1,) * (window.rank - 1))
        grid = c.reshape(b, grid, (batch * groups, *line, window.rank))

        width = channels // groups
        shares = c.move_axis(b, c.reshape(b, x, (batch, *extents, groups, width)), -2, 1)
        shares = c.reshape(b, shares, (batch * groups, *extents, width))
        sampled = b.add(GridSample(Blend.LINEAR, Outside.ZEROS, corners=False), shares, grid)
        sampled = c.reshape(b, sampled, (batch, groups, count * taps, width))
        return c.reshape(b, c.move_axis(b, sampled, 1, 2), (batch, count, taps, channels))


def deformable_conv(
    b: Builder, conv: Conv, x: Value, weight: Value, bias: Value, offsets: Value, mask: Value | None
) -> Value:
    """Adds `conv` with each tap moved by its offset, and scaled by its mask if there is one.

    All tensors are channels last. The mask is `[batch, *windows, groups * taps]`.
    """
    windows = b.add(DeformableWindows(conv.window), x, offsets)
    batch, count, taps, channels = windows.shape
    if mask is not None:
        groups = mask.shape[-1] // taps
        factors = c.move_axis(b, c.reshape(b, mask, (batch, count, groups, taps, 1)), 2, 3)
        shares = c.reshape(b, windows, (batch, count, taps, groups, channels // groups))
        windows = c.reshape(b, c.mul(b, shares, factors), windows.shape)
    along_taps = Conv(Window((1, taps), (1, 1), (1, 1), ((0, 0), (0, 0))), conv.groups)
    weight = c.reshape(b, weight, (weight.shape[0], 1, taps, weight.shape[-1]))
    result = b.add(along_taps, windows, weight, bias)
    return c.reshape(b, result, (*offsets.shape[:-1], weight.shape[0]))
