"""Sums and products of two quantized tensors. Operands broadcast, and may differ in dtype.

A sum has two forms. `QuantizedAdd` stays within 32 bits, which is cheapest on a CPU. `AnchoredAdd`
is the only sum of unequal scales that an Ethos-U55 or U65 computes in one step. `add_from_scales`
chooses integers that are fast on both.
"""

import functools
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.arithmetic import rescale as fixed
from tinsmith.ir import Array, Builder, Composite, DType, Quantization, TensorType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.quantized.fixed_point import scaled
from tinsmith.ops.quantized.primitives import Rescale, require_codes, step_bound, step_limits

ANCHORS = {DType.INT8: 1 << 19, DType.INT16: 1 << 14}
"""What an Ethos-U55 or U65 multiplies the heavier operand of a sum by, whatever it is told."""

_NUDGES = sorted(itertools.product(range(-8, 9), repeat=2), key=lambda nudge: math.hypot(*nudge))
"""Changes to try on two 15-bit multipliers, smallest first. Each unit is about 2**-15 of a sum."""


@dataclass(frozen=True)
class QuantizedAdd(Composite, Elementwise):
    """`saturate(((x' * multipliers[0] + y' * multipliers[1] + half) >> shift) + zero_out)`.

    `x'` and `y'` are the codes less their zero points. Multipliers have 15 bits, and the second
    is negative in a subtraction. Nothing leaves int32, the half included.
    """

    multipliers: tuple[int, int]
    shift: int
    dtype: DType
    quantization: Quantization

    @property
    def rescale(self) -> Rescale:
        """The step from the weighted sum to the result, which is only a rounding shift."""
        return Rescale((1 << 30,), (30 + self.shift,), self.dtype, self.quantization)

    def expand(self, b: Builder, x: Value, y: Value) -> Value:
        require_codes(x.type, y.type)
        require(self.fits(x.type, y.type) and x.rank == y.rank, "the add does not fit its operands")
        return b.add(self.rescale, _weighted_sum(b, x, y, self.multipliers))

    def as_anchored(self, x: TensorType, y: TensorType) -> "AnchoredAdd | None":
        """Returns the anchored add that gives the same bits for all operands, if there is one."""
        heavier = max(map(abs, self.multipliers))
        if x.dtype is not y.dtype or not heavier:
            return None
        anchor = ANCHORS[x.dtype]
        first, second = (round(m * anchor / heavier) for m in self.multipliers)
        multiplier, shift = fixed.nearest_multiplier(math.ldexp(heavier / anchor, -self.shift))
        rescale = Rescale((multiplier,), (shift,), self.dtype, self.quantization)
        anchored = AnchoredAdd((first, second), rescale)
        if all(m * anchor % heavier == 0 for m in self.multipliers):
            return anchored
        # int8 has few enough pairs of codes to try them all.
        is_same = x.dtype is DType.INT8 and np.array_equal(
            _all_results(self, x, y), _all_results(anchored, x, y)
        )
        return anchored if is_same else None

    def fits(self, x: TensorType, y: TensorType) -> bool:
        """Tells whether the multipliers are short, and no sum of these operands leaves int32."""
        first, second = self.multipliers
        is_short = first >= 0 and max(first, abs(second)) < 1 << fixed.SHORT_MULTIPLIER_BITS
        bound = max(step_bound(x), step_bound(y))
        return is_short and self.shift >= 2 and fixed.pair_fits(self.multipliers, self.shift, bound)


@dataclass(frozen=True)
class AnchoredAdd(Composite, Elementwise):
    """`rescale(x' * multipliers[0] + y' * multipliers[1])`, for operands of one dtype.

    The larger multiplier is that dtype's entry in `ANCHORS`, so the sum fits int32. The second
    is negative in a subtraction.
    """

    multipliers: tuple[int, int]
    rescale: Rescale

    def expand(self, b: Builder, x: Value, y: Value) -> Value:
        require_codes(x.type, y.type)
        require(x.dtype is y.dtype and x.rank == y.rank, "operands differ in dtype or in rank")
        first, second = self.multipliers
        require(first >= 0 and max(first, abs(second)) == ANCHORS[x.dtype], "no anchor")
        require(len(self.rescale.multipliers) == 1, "an add has one scale")
        return b.add(self.rescale, _weighted_sum(b, x, y, self.multipliers))


@dataclass(frozen=True)
class QuantizedMultiply(Composite, Elementwise):
    """`rescale(x' * y')`, where `x'` and `y'` are the codes less their zero points."""

    rescale: Rescale

    def expand(self, b: Builder, x: Value, y: Value) -> Value:
        require_codes(x.type, y.type)
        require(x.rank == y.rank, "operands differ in rank")
        return b.add(self.rescale, c.mul(b, scaled(b, x), scaled(b, y)))


@functools.lru_cache(maxsize=1024)
def add_from_scales(
    first: float, second: float, x: TensorType, y: TensorType, result: TensorType
) -> QuantizedAdd | AnchoredAdd:
    """Builds the sum `x' * first + y' * second`, in steps of `result`.

    `first` is positive, and `second` is negative in a subtraction. For int8 the multipliers are
    nudged until both forms of the sum give the same bits, so that each target can use its own.
    """
    assert result.quantization is not None
    pair, shift = fixed.paired_multipliers(first, second, max(step_bound(x), step_bound(y)))
    nearest = QuantizedAdd(pair, shift, result.dtype, result.quantization)
    if x.dtype is not y.dtype or pair[0] == abs(pair[1]):
        return nearest
    for left, right in _NUDGES if x.dtype is result.dtype is DType.INT8 else _NUDGES[:1]:
        add = replace(nearest, multipliers=(pair[0] + left, pair[1] + right))
        if add.fits(x, y) and _is_nearly_anchored(add, x.dtype) and add.as_anchored(x, y):
            return add
    unit = max(first, abs(second)) / ANCHORS[x.dtype]
    rescale = Rescale.by([unit], result, bound=ANCHORS[x.dtype] * (step_bound(x) + step_bound(y)))
    return AnchoredAdd((round(first / unit), round(second / unit)), rescale)


def _is_nearly_anchored(add: QuantizedAdd, operands: DType) -> bool:
    """Tells cheaply whether anchoring moves no sum of bytes by a whole unit, as most would."""
    lighter, heavier = sorted(map(abs, add.multipliers))
    anchor = ANCHORS[operands]
    return abs(math.remainder(lighter * anchor, heavier)) * 255 < anchor


def _weighted_sum(b: Builder, x: Value, y: Value, multipliers: tuple[int, int]) -> Value:
    first, second = multipliers
    combine = c.sub if second < 0 else c.add
    return combine(b, scaled(b, x, first), scaled(b, y, abs(second)))


def _all_results(add: QuantizedAdd | AnchoredAdd, x: TensorType, y: TensorType) -> Array:
    """Returns the add's result for every pair of codes, less its zero point."""
    left, right = (np.arange(low, high + 1) for low, high in map(step_limits, (x, y)))
    sums = np.add.outer(left * add.multipliers[0], right * add.multipliers[1])
    rescale = add.rescale
    steps = fixed.rescale(sums, rescale.multipliers[0], rescale.shifts[0])
    return np.clip(steps, *step_limits(TensorType(rescale.dtype, (), rescale.quantization)))
