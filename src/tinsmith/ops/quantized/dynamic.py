"""Defines a linear layer that quantizes each row of its float input at run time."""

from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Builder, Composite, DType, Quantization, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.quantized.primitives import Reinterpret
from tinsmith.ops.reduction import Reduction

LEAST_ROW_SCALE = 2.0**-100
DEEPEST_ROW = 1 << 16
"""The longest row whose sum of products is sure to fit int32."""


@dataclass(frozen=True)
class DynamicLinear(Composite):
    """A `Linear` of a float32 `x` and `bias`, whose int8 weight has a scale for each output.

    A fourth operand, if there is one, is a row of gains that multiplies `x` first.
    For each row of `x`, in float32 and with ties to even:

        low, high = min(row, 0), max(row, 0)
        scale = max((high - low) / 255, LEAST_ROW_SCALE)
        zero = round(-low * (1 / scale))
        code = min(round(x * (1 / scale)) + zero, 255)
        y = float(sum((code - zero) * weight)) * scale * weight_scale + bias

    The sum is exact. A row that holds a NaN or an infinity gives no finite result.
    """

    def expand(self, b: Builder, x: Value, weight: Value, bias: Value, *gains: Value) -> Value:
        quantization = weight.type.quantization
        require(x.dtype is bias.dtype is DType.FLOAT32, "the input and the bias are float32")
        require(weight.dtype is DType.INT8 and quantization is not None, "the weight is not int8")
        require(x.rank >= 1 and 1 <= x.shape[-1] <= DEEPEST_ROW, "the row is empty or too long")
        assert quantization is not None
        require([g.shape for g in gains] in ([], [x.shape[-1:]]), "gains are one row")
        x = c.mul(b, x, *gains) if gains else x
        low = b.add(Clamp(high=0.0), c.reduce(b, Reduction.MIN, x, [-1]))
        high = b.add(Clamp(low=0.0), c.reduce(b, Reduction.MAX, x, [-1]))
        scale = b.add(Clamp(low=LEAST_ROW_SCALE), c.div(b, c.sub(b, high, low), 255.0))
        inverse = c.div(b, 1.0, scale)
        # Codes and zero points are held less 128, as int8.
        zero = c.sub(b, -128.0, c.unary(b, UnaryFunction.ROUND, c.mul(b, low, inverse)))
        steps = c.unary(b, UnaryFunction.ROUND, c.mul(b, x, inverse))
        codes = c.cast(b, b.add(Clamp(high=127.0), c.add(b, steps, zero)), DType.INT8)
        ones = constant(np.ones((1,) * (x.rank - 1) + x.shape[-1:]), DType.INT8)
        offsets = c.mul(b, c.cast(b, zero, DType.INT32), _products(b, ones, weight))
        sums = c.cast(b, c.sub(b, _products(b, codes, weight), offsets), DType.FLOAT32)
        weight_scales = constant(quantization.scales, DType.FLOAT32)
        return c.add(b, c.mul(b, c.mul(b, sums, scale), weight_scales), bias)


def _products(b: Builder, codes: Value, weight: Value) -> Value:
    """Multiplies plain int8 rows by the stored weights, and returns plain int32 sums."""
    rows = b.add(Reinterpret(Quantization((1.0,))), codes)
    no_bias = constant(np.zeros(weight.shape[:1]), DType.INT32)
    return b.add(Reinterpret(), b.add(Linear(), rows, weight, no_bias))
