"""Defines the layers whose weights have a scale for each group of neighbouring inputs.

A weight is `(code - zero) * scale`. The codes are plain int8 `[outputs, inputs]`, the scales are
float32 `[outputs, groups]`, and the optional zeros are int8 in the scales' shape. A back end stores
the codes in as few bits as their range allows.
"""

from dataclasses import dataclass

from tinsmith.ir import Builder, Composite, DType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.quantized.dynamic import LEAST_ROW_SCALE
from tinsmith.ops.reduction import Reduction

GROUP_MULTIPLE = 32
"""Kernels take the groups whose size is a multiple of this."""


def _require_weights(codes: Value, scales: Value, zeros: Value | None) -> None:
    require(codes.dtype is DType.INT8 and codes.rank == 2, "the codes are an int8 matrix")
    require(scales.dtype is DType.FLOAT32 and scales.rank == 2, "the scales are a float32 matrix")
    (outputs, depth), (rows, groups) = codes.shape, scales.shape
    require(rows == outputs and 1 <= groups <= depth and depth % groups == 0, "groups do not fit")
    require(zeros is None or zeros.type == codes.type.with_shape(scales.shape), "zeros do not fit")


def real_weights(b: Builder, codes: Value, scales: Value, zeros: Value | None = None) -> Value:
    """Returns the floats that codes stand for. The groups divide the last axis."""
    size = codes.shape[-1] // scales.shape[-1]
    steps = c.cast(b, c.reshape(b, codes, (*scales.shape, size)), DType.FLOAT32)
    if zeros:
        steps = c.sub(b, steps, c.cast(b, c.reshape(b, zeros, (*zeros.shape, 1)), DType.FLOAT32))
    return c.reshape(b, c.mul(b, steps, c.reshape(b, scales, (*scales.shape, 1))), codes.shape)


@dataclass(frozen=True)
class GroupedLinear(Composite):
    """A float32 `Linear` of `(x, codes, scales, bias)` and optional zeros.

    With `rounds_input`, each group of `x` is first rounded to int8, so that an outlier coarsens
    only its own group, and a kernel can sum each group's products as integers:

        scale = max(max(abs(group)) / 127, LEAST_ROW_SCALE)
        group = round(group * (1 / scale)) * scale
    """

    rounds_input: bool = True

    def expand(
        self,
        b: Builder,
        x: Value,
        codes: Value,
        scales: Value,
        bias: Value,
        zeros: Value | None = None,
    ) -> Value:
        _require_weights(codes, scales, zeros)
        require(x.dtype is DType.FLOAT32 and x.shape[-1:] == codes.shape[1:], "x does not fit")
        if self.rounds_input:
            count = scales.shape[1]
            groups = c.reshape(b, x, (*x.shape[:-1], count, x.shape[-1] // count))
            peak = c.reduce(b, Reduction.MAX, c.unary(b, UnaryFunction.ABS, groups), [-1])
            scale = b.add(Clamp(low=LEAST_ROW_SCALE), c.div(b, peak, 127.0))
            steps = c.unary(b, UnaryFunction.ROUND, c.mul(b, groups, c.div(b, 1.0, scale)))
            x = c.reshape(b, c.mul(b, steps, scale), x.shape)
        return b.add(Linear(), x, real_weights(b, codes, scales, zeros), bias)


@dataclass(frozen=True)
class GroupedEmbedding(Composite):
    """The float32 rows that `Take` picks from `(indices, codes, scales)` and optional zeros."""

    wrap: bool = False

    def expand(
        self, b: Builder, indices: Value, codes: Value, scales: Value, zeros: Value | None = None
    ) -> Value:
        _require_weights(codes, scales, zeros)

        def rows(table: Value) -> Value:
            return b.add(Take(0, self.wrap), table, indices)

        return real_weights(b, rows(codes), rows(scales), zeros and rows(zeros))
