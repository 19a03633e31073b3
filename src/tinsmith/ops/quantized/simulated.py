"""Defines the operator that marks where a model which came quantized rounds an activation."""

from dataclasses import dataclass

from tinsmith.ir import Builder, Composite, DType, Quantization, TensorType, Value
from tinsmith.ops.elementwise import Clamp, Elementwise
from tinsmith.ops.quantized.primitives import Dequantize, Quantize


@dataclass(frozen=True)
class FakeQuantize(Composite, Elementwise):
    """Rounds float32 to the nearest value that one of the codes `low..high` stands for."""

    dtype: DType
    quantization: Quantization
    low: int
    high: int

    @property
    def element_type(self) -> TensorType:
        return TensorType(self.dtype, (), self.quantization)

    def limited(self, b: Builder, codes: Value) -> Value:
        whole = (self.low, self.high) == self.dtype.limits
        return codes if whole else b.add(Clamp(self.low, self.high), codes)

    def expand(self, b: Builder, x: Value) -> Value:
        codes = b.add(Quantize(self.dtype, self.quantization), x)
        return b.add(Dequantize(), self.limited(b, codes))
