"""The constants of an int8 layer, and the one stream in which its routine reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.kernels.code import round_up
from tinsmith.kernels.epilogue import Requantize
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.packing import interleaved
from tinsmith.kernels.view import Array

PRODUCT_PARAMETERS = ("int8_t *y", "const int8_t *rows", "const int32_t *stream")
PANEL_PARAMETERS = (*PRODUCT_PARAMETERS, "int32_t *panel")


@dataclass(frozen=True, eq=False)
class Int8Filters:
    """`saturate8(((weights @ codes + biases) * multipliers + 2**30 >> 31) + zero_point)`.

    The biases hold the input's zero point, so codes count as they are stored, and padding must
    read as that zero point. Sums fit int32, and multipliers are below `2**30`.
    """

    weights: Array
    """These are int8, with the shape `[channels, depth]`."""
    biases: Array
    multipliers: Array
    zero_point: int

    @staticmethod
    def of(layer: LayerSpec, gain: int = 1) -> "Int8Filters | None":
        """Returns None unless the layer, with its epilogue's first stage, has this form.

        `gain` is the factor by which the routine's products are too large while it sums them.
        """
        stage, weights = next(iter(layer.epilogue.stages), None), layer.filters
        if not isinstance(stage, Requantize) or (multipliers := stage.high_multipliers()) is None:
            return None
        biases = layer.bias.astype(np.int64) - layer.zero_point * weights.sum(1, np.int64)
        reach = np.abs(biases) + 128 * gain * np.abs(weights.astype(np.int16)).sum(1, np.int64)
        if reach.max() >= 2**31:
            return None
        multipliers = np.broadcast_to(multipliers, len(weights))
        return Int8Filters(weights, biases, multipliers, stage.zero_point)

    @property
    def channels(self) -> int:
        return len(self.weights)

    @property
    def depth(self) -> int:
        return int(self.weights.shape[1])

    def padded(self, channels: int, depth: int) -> "Int8Filters":
        """Returns the filters padded with zeros, up to a multiple of each size."""
        more = round_up(self.channels, channels) - self.channels
        deeper = round_up(self.depth, depth) - self.depth
        return replace(
            self,
            weights=np.pad(self.weights, ((0, more), (0, deeper))),
            biases=np.pad(self.biases, (0, more)),
            multipliers=np.pad(self.multipliers, (0, more)),
        )

    def picked(self, channels: Array) -> "Int8Filters":
        """Returns the filters of the listed channels, which may repeat."""
        parts = (self.weights, self.biases, self.multipliers)
        weights, biases, multipliers = (part[channels] for part in parts)
        return Int8Filters(weights, biases, multipliers, self.zero_point)

    def blocks(self, channels: int, step: int) -> Array:
        """Returns the weights as `[groups of channels, steps of depth, channels, step]`."""
        return self.weights.reshape(-1, channels, self.depth // step, step).transpose(0, 2, 1, 3)

    def stream(self, channels: int, parts: Sequence[Array]) -> Array:
        """Returns the zero point, and then for each group of `channels` its share of every part.

        A part of single bytes stays so, and the others become words.
        """
        shares = [part if part.itemsize == 1 else part.astype("<i4") for part in parts]
        return interleaved([self.zero_point], self.channels // channels, shares)
