"""The constants of a layer, and the form in which tiles read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.kernels.code import round_up
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.view import Array


@dataclass(frozen=True, eq=False)
class Filters:
    """`saturate8(((weights @ codes + biases) * multipliers + 2**30 >> 31) + zero_point)`.

    The biases hold the input's zero point, so codes count as they are stored, and padding must
    read as that zero point. Sums fit int32, and multipliers are below `2**30`.
    """

    weights: Array
    """int8, `[channels, depth]`."""
    biases: Array
    multipliers: Array
    zero_point: int

    @property
    def channels(self) -> int:
        return len(self.weights)

    @property
    def depth(self) -> int:
        return int(self.weights.shape[1])

    def padded(self, channels: int, depth: int) -> "Filters":
        """With zeros, up to a multiple of each."""
        more = round_up(self.channels, channels) - self.channels
        deeper = round_up(self.depth, depth) - self.depth
        return replace(
            self,
            weights=np.pad(self.weights, ((0, more), (0, deeper))),
            biases=np.pad(self.biases, (0, more)),
            multipliers=np.pad(self.multipliers, (0, more)),
        )

    def picked(self, channels: Array) -> "Filters":
        parts = (self.weights, self.biases, self.multipliers)
        weights, biases, multipliers = (part[channels] for part in parts)
        return Filters(weights, biases, multipliers, self.zero_point)

    def blocks(self, channels: int, step: int) -> Array:
        """The weights as `[groups of channels, steps of depth, channels, step]`."""
        return self.weights.reshape(-1, channels, self.depth // step, step).transpose(0, 2, 1, 3)

    def stream(self, channels: int, parts: Sequence[Array]) -> Array:
        """Words in the order that a tile reads them: the zero point, then for each group of
        `channels` its share of every part. A part of single bytes stays so; others become words.
        """
        groups = self.channels // channels
        shares = [part if part.itemsize == 1 else part.astype("<i4") for part in parts]
        rows = [np.ascontiguousarray(share).reshape(groups, -1).view(np.uint8) for share in shares]
        words = np.concatenate(rows, 1).reshape(-1).view("<i4")
        return np.concatenate([np.array([self.zero_point], "<i4"), words])


@dataclass(frozen=True, eq=False)
class ProductTile:
    """`routine(y, rows, stream[, panel])` multiplies a few rows of codes by every filter.

    Rows of input have `depth` codes, and rows of output `channels`. Both may be more than the
    layer has, and rows lie side by side.
    """

    routine: Helper
    stream: Array
    rows: int
    depth: int
    channels: int
    panel_words: int = 0


@dataclass(frozen=True, eq=False)
class WindowTile:
    """`routine(y, taps, count[, stream])` computes `count` neighbouring pixels, channel by channel.

    `taps` points to each pixel in the first window. The results lie side by side.
    """

    routine: Helper
    stream: Array | None = None


@dataclass(frozen=True)
class Sweep:
    """What a window tile walks over."""

    taps: int
    channels: int
    step: int
    """The bytes from one window to the next."""

    def lanes(self, width: int) -> Array:
        """The channels in groups of `width`. A short last group starts early, and repeats some."""
        starts = np.minimum(np.arange(0, self.channels, width), self.channels - width)
        return np.asarray(starts[:, None] + np.arange(width)).ravel()

    def __str__(self) -> str:
        return f"{self.taps}x{self.channels}_by_{self.step}"


PRODUCT_PARAMETERS = ("int8_t *y", "const int8_t *rows", "const int32_t *stream")
PANEL_PARAMETERS = (*PRODUCT_PARAMETERS, "int32_t *panel")
POOL_PARAMETERS = ("int8_t *y", "const int8_t *const *taps", "int count")
DEPTHWISE_PARAMETERS = (*POOL_PARAMETERS, "const int32_t *stream")
COMBINE_PARAMETERS = ("int8_t *y", "const int8_t *a", "const int8_t *b", "const int32_t *terms")
SUM_PARAMETERS = ("int32_t *sums", "const int8_t *x", "int rows", "int pitch")
