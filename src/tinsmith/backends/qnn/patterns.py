"""Recognises, in an operator's numbers, the real function that QNN has an operator for.

A quantized operator means what its multipliers and tables say. QNN goes by scales instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType, Shape, Tensor, TensorType, Value
from tinsmith.ops.elementwise import Unary, UnaryFunction
from tinsmith.ops.pooling import Interpolation, Resize
from tinsmith.ops.quantized.binary import AnchoredAdd, QuantizedAdd
from tinsmith.ops.quantized.pooling import QuantizedResize
from tinsmith.ops.quantized.primitives import Rescale, Table, scale_of

# QNN gives these in steps of 2**-16 at best, which is too coarse for a narrow range of results.
_BOUNDED = (UnaryFunction.SIGMOID, UnaryFunction.HARDSIGMOID, UnaryFunction.TANH)
_UNBOUNDED = (
    UnaryFunction.SILU,
    UnaryFunction.GELU,
    UnaryFunction.HARDSWISH,
    UnaryFunction.EXP,
    UnaryFunction.SQRT,
    UnaryFunction.ABS,
)
_FINEST_SCALES = dict.fromkeys(_BOUNDED, 2.0**-17) | dict.fromkeys(_UNBOUNDED, 0.0)


def real_steps(rescale: Rescale) -> Array:
    """Returns what one step of a rescale's operand adds to its real result, by channel."""
    assert rescale.quantization is not None
    factors = np.ldexp(np.array(rescale.multipliers, float), np.negative(rescale.shifts))
    return np.asarray(factors * rescale.quantization.scale)


def adds_reals(add: QuantizedAdd | AnchoredAdd, operands: Sequence[Value]) -> bool:
    """Tells whether the multipliers are those that the scales imply, to about 10 bits."""
    unit = real_steps(add.rescale).item()
    implied = [scale_of(x.type) / unit for x in operands]
    return np.allclose(np.abs(add.multipliers), implied, rtol=0, atol=1 + max(implied) / 1024)


@dataclass(frozen=True)
class TableContents:
    """A `Table`, with the rescale that follows a 16-bit one, written out for every code."""

    x: Value
    result: TensorType
    entries: Array

    @staticmethod
    def of(operands: Sequence[Value], rescale: Rescale | None = None) -> "TableContents":
        x, knots = operands
        assert knots.data is not None
        result = Table().infer(x.type, knots.type)
        entries = Table().evaluate(Tensor(_codes(x), x.type), Tensor(knots.data, knots.type))
        if rescale:
            result, entries = rescale.infer(result), rescale.evaluate(Tensor(entries, result))
        return TableContents(x, result, entries)

    def function(self) -> UnaryFunction | None:
        """Returns the function that it holds, if QNN has that and computes it finely enough."""
        # Between its knots a 16-bit table is a straight line, which no function follows.
        knots = slice(None, None, self.entries.size // 256)
        real = self.x.type.decode(_codes(self.x)[knots]).ravel()
        result = self.result
        for function, finest in _FINEST_SCALES.items():
            with np.errstate(all="ignore"):
                exact = Unary(function).evaluate(Tensor(real, TensorType(DType.FLOAT32, (256,))))
            distance = np.abs(result.encode(exact).ravel().astype(int) - self.entries[knots]).max()
            if np.isfinite(exact).all() and distance <= result.dtype.itemsize:
                return function if scale_of(result) >= finest else None
        return None

    @property
    def corners(self) -> Array:
        """The ends of 256 straight lines that follow a 16-bit table."""
        return np.append(self.entries[::256], self.entries[-1])

    def is_smooth(self) -> bool:
        """Tells whether those lines are within 60 dB of the table."""
        lines = np.interp(np.arange(self.entries.size), np.arange(257) * 256, self.corners)
        return bool(np.linalg.norm(lines - self.entries) <= 1e-3 * np.linalg.norm(lines))


def _codes(x: Value) -> Array:
    low, high = x.dtype.limits
    return np.arange(low, high + 1, dtype=x.dtype.numpy)


def blends(resize: Resize | QuantizedResize) -> bool:
    return isinstance(resize, QuantizedResize) or resize.interpolation is Interpolation.LINEAR


def coordinates(resize: Resize | QuantizedResize, shape: Shape) -> str | None:
    """Returns ONNX's name for where a resize samples, if the two shapes alone decide that."""
    before, after = np.array(shape[1:-1]), np.array(resize.extents)

    def steps_by(steps: Array) -> bool:
        return np.allclose(resize.step, steps, rtol=1e-6, atol=0)

    if not blends(resize):
        return "asymmetric" if steps_by(before / after) and not (after % before).any() else None
    if resize.centered:
        return "half_pixel" if steps_by(before / after) else None
    return "align_corners" if steps_by((before - 1) / np.maximum(after - 1, 1)) else None
