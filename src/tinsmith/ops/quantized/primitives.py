"""Defines the operators that turn floats into codes, codes into floats, and codes into others."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.arithmetic import rescale as fixed
from tinsmith.arithmetic import tables
from tinsmith.ir import Array, DType, Quantization, Tensor, TensorType, require
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.movement import require_one_scale

CODES = (DType.INT8, DType.INT16)


def require_codes(*types: TensorType) -> None:
    """Requires the type of an activation: int8, or int16 without a zero point, with one scale."""
    for x in types:
        require(x.dtype in CODES and x.quantization is not None, f"{x} does not hold codes")
        require_one_scale(x)
        _require_zero_point(x)


def _require_zero_point(x: TensorType) -> None:
    require(x.dtype is DType.INT8 or x.zero_point == 0, "only int8 has a zero point")


def scale_of(x: TensorType) -> float:
    """Returns the real value of one step of a type that has one scale."""
    assert x.quantization is not None
    return x.quantization.scale


def step_limits(x: TensorType) -> tuple[int, int]:
    """Returns the least and the greatest stored value, less the zero point."""
    low, high = x.dtype.limits
    return low - x.zero_point, high - x.zero_point


def step_bound(x: TensorType) -> int:
    """Returns the greatest distance of a stored value from the zero point."""
    return max(map(abs, step_limits(x)))


@dataclass(frozen=True)
class Quantize(Elementwise):
    """Turns float32 into codes, as `TensorType.encode` does."""

    dtype: DType
    quantization: Quantization

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype is DType.FLOAT32, "only float32 is quantized")
        result = TensorType(self.dtype, x.shape, self.quantization)
        require_codes(result)
        return result

    def evaluate(self, x: Tensor) -> Array:
        return self.infer(x.type).encode(x.data)


@dataclass(frozen=True)
class Dequantize(Elementwise):
    """Turns codes into float32, as `TensorType.decode` does."""

    def infer(self, x: TensorType) -> TensorType:
        require_codes(x)
        return TensorType(DType.FLOAT32, x.shape)

    def evaluate(self, x: Tensor) -> Array:
        return x.type.decode(x.data)


@dataclass(frozen=True)
class Reinterpret(Elementwise):
    """Gives the same stored integers another quantization, or none."""

    quantization: Quantization | None = None

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype.is_integer, "only integers are reinterpreted")
        return TensorType(x.dtype, x.shape, self.quantization)

    def evaluate(self, x: Tensor) -> Array:
        return x.data


@dataclass(frozen=True)
class Rescale(Elementwise):
    """Computes `saturate((((x - zero_in) * multiplier + half) >> shift) + zero_out)`.

    There is one multiplier and shift, or one for each index of the last axis. Either side may be
    a plain integer. An int64 operand holds 48 bits and has 15-bit multipliers. Any other must
    lie within `2**(shift - 1)` of its zero point, so that no result leaves int32.
    """

    multipliers: tuple[int, ...]
    shifts: tuple[int, ...]
    dtype: DType
    quantization: Quantization | None = None

    @staticmethod
    def by(
        scales: Sequence[float], result: TensorType, source: DType = DType.INT32, bound: int = 0
    ) -> "Rescale":
        """Builds the rescale that multiplies by real scales, in the cheap form where that applies.

        `bound` limits the operand's magnitude; `result` gives a dtype and a quantization.
        """
        wide = source is DType.INT64
        bits = fixed.SHORT_MULTIPLIER_BITS if wide else fixed.MULTIPLIER_BITS
        cheap = not wide and result.dtype is DType.INT8 and bound < fixed.CHEAP_BOUND
        multipliers, shifts = _multipliers_and_shifts(tuple(scales), bits, cheap)
        return Rescale(multipliers, shifts, result.dtype, result.quantization)

    @property
    def is_cheap(self) -> bool:
        """Tells whether the result is int8 and `arithmetic.is_cheap` holds for every channel."""
        return self.dtype is DType.INT8 and all(map(fixed.is_cheap, self.multipliers, self.shifts))

    def infer(self, x: TensorType) -> TensorType:
        require(x.dtype in (*CODES, DType.INT32, DType.INT64), f"{x} cannot be rescaled")
        require(self.dtype in (*CODES, DType.INT32), "a rescale gives int8, int16 or int32")
        count = len(self.multipliers)
        fits = count == len(self.shifts) and (count == 1 or x.shape[-1:] == (count,))
        require(fits, "one multiplier and shift, or one for each channel")
        bits = fixed.SHORT_MULTIPLIER_BITS if x.dtype is DType.INT64 else fixed.MULTIPLIER_BITS
        require(all(0 <= m < 1 << bits for m in self.multipliers), "a multiplier is out of range")
        require(all(shift in fixed.SHIFTS for shift in self.shifts), "a shift is out of range")
        result = TensorType(self.dtype, x.shape, self.quantization)
        require_one_scale(result)
        _require_zero_point(x)
        _require_zero_point(result)
        return result

    def evaluate(self, x: Tensor) -> Array:
        steps = x.data.astype(np.int64) - x.type.zero_point
        shifts = np.squeeze(self.shifts)
        scaled = fixed.rescale(steps, np.squeeze(self.multipliers), shifts)
        if x.type.dtype is DType.INT64:
            defined = _fits(steps, 48) and _fits(scaled, 32)
        else:
            defined = _fits(steps, shifts)
        require(defined, "a rescale overflows")
        zero_point = self.quantization.zero_point if self.quantization else 0
        return np.asarray(np.clip(scaled + zero_point, *self.dtype.limits))


@functools.lru_cache(maxsize=256)
def _multipliers_and_shifts(
    scales: tuple[float, ...], bits: int, cheap: bool
) -> tuple[tuple[int, ...], ...]:
    """The results are kept, since a search for precisions builds each layer many times."""
    pairs = [
        (cheap and fixed.cheap_multiplier(scale)) or fixed.nearest_multiplier(scale, bits)
        for scale in scales
    ]
    return tuple(zip(*pairs, strict=True))


def _fits(values: Array, bits: Array | int) -> bool:
    if max(-values.min(initial=0), values.max(initial=0)) < 1 << (int(np.min(bits)) - 1):
        return True
    half = np.int64(1) << (bits - 1)
    return bool(((-half <= values) & (values < half)).all())


@dataclass(frozen=True)
class Table(Elementwise):
    """Looks each stored value up in the second operand, a constant vector that is no broadcast.

    int8 picks entry `x + 128` of 256. int16 interpolates between 513 entries, and gives int32
    with 7 fraction bits. The table's quantization, if it has one, is that of the entries.
    """

    def infer(self, x: TensorType, table: TensorType) -> TensorType:
        require(x.dtype in CODES and table.dtype is x.dtype, "a table has its input's dtype")
        require_one_scale(table)
        _require_zero_point(table)
        knots = tables.BYTE_KNOTS if x.dtype is DType.INT8 else tables.WORD_KNOTS
        require(table.shape == knots.shape, f"the table needs {len(knots)} entries")
        if x.dtype is DType.INT8:
            return table.with_shape(x.shape)
        if table.quantization is None:
            return TensorType(DType.INT32, x.shape)
        scale = scale_of(table) / (1 << tables.FRACTION_BITS)
        return TensorType(DType.INT32, x.shape, Quantization((scale,)))

    def evaluate(self, x: Tensor, table: Tensor) -> Array:
        if x.type.dtype is DType.INT8:
            return tables.look_up(x.data, table.data)
        require(_fits(np.diff(table.data.astype(np.int64)), 16), "a table is too steep")
        return tables.interpolate(x.data, table.data)
