"""Imports the operators that torchao's PT2E flow leaves in a converted model.

Each is plain arithmetic, so weights fold to the floats that their codes stand for. Where an
activation is quantized and dequantized at once, the pair becomes a `FakeQuantize`, from which
quantization later takes its scale.
"""

from typing import Any

from torch import fx

from tinsmith.frontends.torch.rule import Operand, Site, imports
from tinsmith.ir import DType, Quantization, Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.quantized.simulated import FakeQuantize
from tinsmith.ops.reduction import Reduction

_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"


@imports("quantized_decomposed.quantize_per_tensor")
def _quantize(
    b: Site, x: Value, scale: Operand, zero: Operand, low: int, high: int, *_: Any
) -> Value:
    inverse = c.div(b, 1.0, b.typed(scale, DType.FLOAT64))
    steps = c.mul(b, b.typed(x, DType.FLOAT32), b.typed(inverse, DType.FLOAT32))
    codes = c.add(b, c.unary(b, UnaryFunction.ROUND, steps), b.typed(zero, DType.FLOAT32))
    return b.add(Clamp(float(low), float(high)), codes)


@imports("quantized_decomposed.dequantize_per_tensor")
def _dequantize(
    b: Site, codes: Value, scale: Operand, zero: Operand, low: int, high: int, *_: Any
) -> Value:
    x = _just_quantized(b, codes)
    if x and isinstance(scale, float) and isinstance(zero, int) and low <= zero <= high:
        offset = 128 if codes.dtype is DType.UINT8 else 0
        dtype = DType.INT8 if offset else codes.dtype
        if dtype is DType.INT8 or (dtype is DType.INT16 and zero == 0):
            quantization = Quantization((scale,), zero - offset)
            return b.add(FakeQuantize(dtype, quantization, low - offset, high - offset), x)
    steps = c.sub(b, b.typed(codes, DType.FLOAT32), b.typed(zero, DType.FLOAT32))
    return c.mul(b, steps, b.typed(scale, DType.FLOAT32))


def _just_quantized(b: Site, codes: Value) -> Value | None:
    """Returns the floats that the codes came from, if they were quantized with these settings."""
    source = b.node.args[0]
    if not isinstance(source, fx.Node) or str(source.target) != _QUANTIZE:
        return None
    if source.args[1:5] != b.node.args[1:5]:
        return None
    # Back through the cast, the clamp, the sum, the rounding and the product of `_quantize`.
    for _ in range(5):
        assert codes.producer is not None
        codes = codes.producer.inputs[0]
    return codes


def _along(b: Site, parameter: Value | None, x: Value, axis: int) -> Operand:
    shape = [n if index == axis % x.rank else 1 for index, n in enumerate(x.shape)]
    return 0 if parameter is None else c.reshape(b, parameter, shape)


@imports("quantized_decomposed.quantize_per_channel")
def _quantize_channels(
    b: Site, x: Value, scales: Value, zeros: Value, axis: int, *rest: Any
) -> Value:
    return _quantize(b, x, _along(b, scales, x, axis), _along(b, zeros, x, axis), *rest)


@imports("quantized_decomposed.dequantize_per_channel")
def _dequantize_channels(
    b: Site, x: Value, scales: Value, zeros: Value | None, axis: int, *rest: Any
) -> Value:
    return _dequantize(b, x, _along(b, scales, x, axis), _along(b, zeros, x, axis), *rest)


@imports("quantized_decomposed.choose_qparams")
def _choose(b: Site, x: Value, low: int, high: int, least: float, *_: Any) -> tuple[Value, Value]:
    """Returns the scale and zero point of dynamic quantization, which span the tensor and 0."""
    x = b.typed(x, DType.FLOAT32)
    bottom = b.add(Clamp(high=0.0), c.reduce(b, Reduction.MIN, x, range(x.rank)))
    top = b.add(Clamp(low=0.0), c.reduce(b, Reduction.MAX, x, range(x.rank)))
    scale = b.add(Clamp(low=least), c.div(b, c.sub(b, top, bottom), high - low))
    zero = c.sub(b, low, c.unary(b, UnaryFunction.ROUND, c.div(b, bottom, scale)))
    return scale, b.add(Clamp(float(low), float(high)), zero)
