"""Sums and products of two quantized tensors. Operands broadcast, and may differ in dtype."""

from dataclasses import dataclass

from tinsmith.arithmetic.rescale import SHORT_MULTIPLIER_BITS, pair_fits, paired_multipliers
from tinsmith.ir import Builder, Composite, DType, Quantization, TensorType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.quantized.fixed_point import scaled
from tinsmith.ops.quantized.primitives import Rescale, require_codes, step_bound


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

    @staticmethod
    def by(first: float, second: float, result: TensorType, bound: int) -> "QuantizedAdd":
        """Weighs operands of up to `bound` steps by real factors."""
        assert result.quantization is not None
        multipliers, shift = paired_multipliers(first, second, bound)
        return QuantizedAdd(multipliers, shift, result.dtype, result.quantization)

    def expand(self, b: Builder, x: Value, y: Value) -> Value:
        require_codes(x.type, y.type)
        first, second = self.multipliers
        short = first >= 0 and max(first, abs(second)) < 1 << SHORT_MULTIPLIER_BITS
        bound = max(step_bound(x.type), step_bound(y.type))
        fits = self.shift >= 2 and pair_fits(self.multipliers, self.shift, bound)
        require(short and fits and x.rank == y.rank, "the add does not fit its operands")
        combine = c.sub if second < 0 else c.add
        total = combine(b, scaled(b, x, first), scaled(b, y, abs(second)))
        return b.add(Rescale((1 << 30,), (30 + self.shift,), self.dtype, self.quantization), total)


@dataclass(frozen=True)
class QuantizedMultiply(Composite, Elementwise):
    """`rescale(x' * y')`, where `x'` and `y'` are the codes less their zero points."""

    rescale: Rescale

    def expand(self, b: Builder, x: Value, y: Value) -> Value:
        require_codes(x.type, y.type)
        require(x.rank == y.rank, "operands differ in rank")
        return b.add(self.rescale, c.mul(b, scaled(b, x), scaled(b, y)))
