"""Recognises, in an operator's numbers, the real function that QNN has an operator for.

A quantized operator means what its multipliers and tables say. QNN goes by scales instead.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.ir import Array, DType, Shape, Tensor, TensorType, Value
from tinsmith.ops.elementwise import Unary, UnaryFunction
from tinsmith.ops.pooling import Interpolation, Resize
from tinsmith.ops.quantized.binary import QuantizedAdd
from tinsmith.ops.quantized.pooling import QuantizedResize
from tinsmith.ops.quantized.primitives import Rescale, Table, scale_of

_TABULATED = (
    UnaryFunction.SIGMOID,
    UnaryFunction.TANH,
    UnaryFunction.SILU,
    UnaryFunction.GELU,
    UnaryFunction.HARDSWISH,
    UnaryFunction.HARDSIGMOID,
    UnaryFunction.EXP,
    UnaryFunction.SQRT,
    UnaryFunction.ABS,
)
# How far a table may be from its function. A 16-bit one interpolates, which rounds corners off.
_TABLE_STEPS = {DType.INT8: 1, DType.INT16: 32}


def real_steps(rescale: Rescale) -> Array:
    """What one step of a rescale's operand adds to its real result, for each channel."""
    assert rescale.quantization is not None
    factors = np.ldexp(np.array(rescale.multipliers, float), np.negative(rescale.shifts))
    return np.asarray(factors * rescale.quantization.scale)


def adds_reals(add: QuantizedAdd, operands: Sequence[Value]) -> bool:
    """Whether the multipliers are those that the scales imply."""
    unit = add.quantization.scale / 2**add.shift
    implied = [scale_of(x.type) / unit for x in operands]
    return np.allclose(np.abs(add.multipliers), implied, rtol=0, atol=1)


def function_of(operands: Sequence[Value], rescale: Rescale | None = None) -> UnaryFunction | None:
    """The function that a `Table` of these operands holds, with the rescale after a 16-bit one."""
    x, entries = operands
    assert entries.data is not None
    low, high = x.dtype.limits
    codes = np.arange(low, high + 1, dtype=x.dtype.numpy)
    held = Table().evaluate(Tensor(codes, x.type), Tensor(entries.data, entries.type))
    result = Table().infer(x.type, entries.type)
    if rescale:
        held, result = rescale.evaluate(Tensor(held, result)), rescale.infer(result)
    real = Tensor(x.type.decode(codes).ravel(), TensorType(DType.FLOAT32, codes.shape))
    for function in _TABULATED:
        with np.errstate(all="ignore"):
            exact = Unary(function).evaluate(real)
        distance = np.abs(result.encode(exact).astype(int) - held).max()
        if np.isfinite(exact).all() and distance <= _TABLE_STEPS[result.dtype]:
            return function
    return None


def blends(resize: Resize | QuantizedResize) -> bool:
    return isinstance(resize, QuantizedResize) or resize.interpolation is Interpolation.LINEAR


def coordinates(resize: Resize | QuantizedResize, shape: Shape) -> str | None:
    """ONNX's name for where a resize samples, if that follows from the two shapes alone."""
    before, after = np.array(shape[1:-1]), np.array(resize.extents)

    def steps_by(steps: Array) -> bool:
        return np.allclose(resize.step, steps, rtol=1e-6, atol=0)

    if not blends(resize):
        return "asymmetric" if steps_by(before / after) and not (after % before).any() else None
    if resize.centered:
        return "half_pixel" if steps_by(before / after) else None
    return "align_corners" if steps_by((before - 1) / np.maximum(after - 1, 1)) else None
