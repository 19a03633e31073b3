"""The start of an epilogue that the 16-bit and float routines do themselves.

That is the bias, then a requantization or a rounding to float16, and then a clamp. Each class here
recognises that much of a layer, and holds the constants that a routine needs for it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.kernels.element import Element
from tinsmith.kernels.epilogue import Clip, Requantize, RoundToHalf
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.view import Array

_LARGEST_SHIFT = 62


@dataclass(frozen=True, eq=False)
class IntegerFinish:
    """`clamp(round((sum + bias << lift) * multiplier >> 32, shift) + zero_point, low, high)`.

    Here `round` is a shift by one bit or more that rounds ties upwards. The high multiply before
    it truncates, so the two together round once, as `Requantize` does. That takes scales below a
    quarter, so the sums of a layer with a larger one are first lifted.
    """

    biases: Array
    multipliers: Array
    shifts: Array
    zero_point: int
    element: Element
    low: int
    high: int
    stages: int
    lift: int

    @staticmethod
    def of(layer: LayerSpec) -> "IntegerFinish | None":
        """Returns None unless the sums become int8 or int16 codes, and have room for the lift."""
        first, second, *_ = (*layer.epilogue.stages, None, None)
        if not isinstance(first, Requantize) or first.element.size > 2:
            return None
        unused_bits = 31 - np.frexp(first.multipliers)[1]
        lift = max(33 - int((first.shifts + unused_bits).min()), 0)
        if lift and largest_sum(layer) << lift >= 2**31:
            return None
        moved = np.minimum(unused_bits, _LARGEST_SHIFT - lift - first.shifts)
        if moved.min() < 0:
            return None
        multipliers, shifts = (
            np.broadcast_to(terms, layer.channels)
            for terms in (first.multipliers << moved, first.shifts + moved + lift - 32)
        )
        limits, stages = first.element.limits, 1
        if isinstance(second, Clip):
            limits, stages = np.clip(limits, second.low, second.high).astype(int).tolist(), 2
        terms = (layer.bias, multipliers, shifts, first.zero_point, first.element)
        return IntegerFinish(*terms, *limits, stages, lift)

    def without_clamp(self) -> "IntegerFinish":
        """Returns a finish that only saturates, and leaves the clamp to the loop nest."""
        low, high = self.element.limits
        return replace(self, low=low, high=high, stages=1)

    def picked(self, channels: Array) -> "IntegerFinish":
        """Returns the finish of the listed channels. One past the last repeats the last."""
        biases, multipliers, shifts = (
            terms.take(channels, mode="clip")
            for terms in (self.biases, self.multipliers, self.shifts)
        )
        return replace(self, biases=biases, multipliers=multipliers, shifts=shifts)

    def __str__(self) -> str:
        """Returns a part of a routine's name that tells apart finishes with different code."""
        return f"to_{self.element.value}{f'_lifted_{self.lift}' * bool(self.lift)}"


def largest_sum(layer: LayerSpec) -> int:
    """Returns a bound on the magnitude of the layer's sums, with their biases."""
    step = 255 if layer.x.element is Element.INT8 else 2**15
    if layer.right is not None:
        return layer.x.shape[-1] * step * step
    magnitudes = np.abs(layer.filters.astype(np.int64)).sum(1)
    return int((np.abs(layer.bias.astype(np.int64)) + step * magnitudes).max())


@dataclass(frozen=True)
class FloatFinish:
    """`clamp(sum + bias, low, high)`, rounded to `element`. NaN passes the clamp."""

    element: Element
    low: float | None
    high: float | None
    stages: int

    @staticmethod
    def of(layer: LayerSpec) -> "FloatFinish":
        stages = layer.epilogue.stages
        rounds = stages[:1] == (RoundToHalf(),)
        element = Element.FLOAT16 if rounds else Element.FLOAT32
        clip = next(iter(stages[rounds:]), None)
        if isinstance(clip, Clip):
            return FloatFinish(element, clip.low, clip.high, rounds + 1)
        return FloatFinish(element, None, None, int(rounds))

    @property
    def bounds(self) -> Array:
        """Both bounds as float32. Each is a value of `element`, so it may clamp before rounding."""
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        with np.errstate(over="ignore"):
            return np.array([low, high]).astype(self.element.numpy).astype(np.float32)

    def __str__(self) -> str:
        """Returns a part of a routine's name that tells apart finishes with different code."""
        clamps = "_low" * (self.low is not None) + "_high" * (self.high is not None)
        return f"to_{self.element.value}{clamps}"
