"""Defines the sums of products: convolutions, linear layers and matrix products.

On quantized operands each gives the exact integer sum, typed with the product of the scales, as
TOSA does; a `Rescale` follows. The sum is int32 for 8-bit activations, and int64 for 16-bit ones,
where it must fit 48 bits. The bias has the type of the sum.
"""

from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType, Op, Quantization, Shape, Tensor, TensorType, require
from tinsmith.ops.elementwise import broadcast_shape, require_plain
from tinsmith.ops.movement import require_one_scale
from tinsmith.ops.window import Window

_EXACT_IN_FLOAT32 = 2**24 // (256 * 128)
_WIDENED_AT_ONCE = 1 << 16
"""Codes are eight times as large in float64, and should not leave the cache as such."""


def sum_type(x: TensorType, weight: TensorType, shape: Shape) -> TensorType:
    """Returns the type of a sum of products. A weight's first axis becomes the result's last."""
    if x.quantization is None or weight.quantization is None:
        require_plain(x, weight)
        require(x.dtype is not DType.BOOL, "bool has no sums")
        return x.with_shape(shape)
    require_one_scale(x)
    require({x.dtype, weight.dtype} <= {DType.INT8, DType.INT16}, "codes are int8 or int16")
    require(weight.quantization.axis in (None, 0), "weight scales run along the output channels")
    scales = tuple(x.quantization.scale * scale for scale in weight.quantization.scales)
    axis = None if weight.quantization.axis is None else len(shape) - 1
    dtype = DType.INT32 if x.dtype is DType.INT8 else DType.INT64
    return TensorType(dtype, shape, Quantization(scales, 0, axis))


class Weighted(Op):
    """An operator of `(x, weight, bias)`, with output channels first in the weight and last in
    the result. Quantized weights are symmetric."""

    def _result(
        self, x: TensorType, weight: TensorType, bias: TensorType, lead: Shape
    ) -> TensorType:
        result = sum_type(x, weight, (*lead, weight.shape[0]))
        require(weight.zero_point == 0, "quantized weights are symmetric")
        require(bias.shape == weight.shape[:1], "one bias for each output channel")
        require(bias.dtype is result.dtype and bias.zero_point == 0, "the bias has the wrong type")
        return result


def _byte_products(rows: Array, weight: Array) -> Array:
    """Returns `rows @ weight.T` for bytes, summed in float32 so few at a time that it is exact."""
    total = np.zeros((*rows.shape[:-1], len(weight)))
    for start in range(0, rows.shape[-1], _EXACT_IN_FLOAT32):
        columns = slice(start, start + _EXACT_IN_FLOAT32)
        total += np.tensordot(rows[..., columns], weight[:, columns].astype(np.float32), (-1, -1))
    return total


def _grouped_product(x: Array, weight: Array, groups: int) -> Array:
    """Multiplies `[..., groups * k]` by `[groups * n, k]`, group by group."""
    outputs, depth = weight.shape
    if depth == 1 and outputs == groups:
        return np.asarray(x * weight[:, 0])
    rows = x.reshape(-1, groups, depth).transpose(1, 0, 2)
    product = rows @ np.ascontiguousarray(weight).reshape(groups, -1, depth).transpose(0, 2, 1)
    return np.asarray(product.transpose(1, 0, 2).reshape(*x.shape[:-1], outputs))


@dataclass(frozen=True)
class Convolution(Weighted):
    """The base of both convolutions. The weight is `[outputs, *window, inputs / groups]`."""

    window: Window
    groups: int = 1

    def _check(self, x: TensorType, weight: TensorType) -> None:
        self.window.check(x)
        require(weight.shape[1:-1] == self.window.size, "the weight does not fit the window")
        require(self.groups >= 1 and weight.shape[0] % self.groups == 0, "outputs do not group")
        require(weight.shape[-1] * self.groups == x.shape[-1], "the weight has other channels")


@dataclass(frozen=True)
class Conv(Convolution):
    """Convolution, channels last. Padding reads as 0.0."""

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
        self._check(x, weight)
        return self._result(x, weight, bias, (x.shape[0], *self.window.output_extents(x)))

    def evaluate(self, x: Tensor, weight: Tensor, bias: Tensor) -> Array:
        taps = self.window.taps(x.wide, x.type)
        weights = weight.wide.reshape(weight.type.shape[0], len(taps), weight.type.shape[-1])
        if self.groups == 1:
            columns = taps[0] if len(taps) == 1 else np.concatenate(taps, -1)
            total = _grouped_product(columns, weights.reshape(len(weights), -1), 1)
        else:
            total = _grouped_product(taps[0], weights[:, 0], self.groups)
            for index, tap in enumerate(taps[1:], 1):
                total += _grouped_product(tap, weights[:, index], self.groups)
        return np.asarray(total + bias.wide)


@dataclass(frozen=True)
class ConvTranspose(Convolution):
    """Input `i` and tap `t` add to output `i * stride + t * dilation - padding_before`.

    So padding crops the result. Negative padding, allowed after an axis, extends it.
    """

    def output_extents(self, x: TensorType) -> Shape:
        window = self.window
        axes = zip(x.shape[1:-1], window.stride, window.span, window.padding, strict=True)
        return tuple((n - 1) * stride + span - sum(pair) for n, stride, span, pair in axes)

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
        self._check(x, weight)
        require(all(before >= 0 for before, _ in self.window.padding), "negative padding")
        require(min(self.output_extents(x)) >= 1, "the padding crops everything")
        return self._result(x, weight, bias, (x.shape[0], *self.output_extents(x)))

    def evaluate(self, x: Tensor, weight: Tensor, bias: Tensor) -> Array:
        data, outputs = x.wide, weight.type.shape[0]
        weights = weight.wide.reshape(outputs, -1, weight.type.shape[-1])
        axes = list(zip(self.output_extents(x.type), self.window.padding, strict=True))
        uncropped = [before + n + max(after, 0) for n, (before, after) in axes]
        total = np.zeros((len(data), *uncropped, outputs), data.dtype)
        for tap, index in enumerate(self.window.positions(x.type.shape[1:-1])):
            total[index] += _grouped_product(data, weights[:, tap], self.groups)
        kept = (slice(None), *(slice(before, before + n) for n, (before, _) in axes))
        return np.asarray(total[kept] + bias.wide)


@dataclass(frozen=True)
class Linear(Weighted):
    """`x @ weight.T + bias` over the last axis."""

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
        require(weight.rank == 2 and x.shape[-1:] == weight.shape[1:], "the weight does not fit")
        return self._result(x, weight, bias, x.shape[:-1])

    def evaluate(self, x: Tensor, weight: Tensor, bias: Tensor) -> Array:
        rows, (outputs, depth) = x.wide, weight.type.shape
        if weight.type.quantization is None or weight.type.size <= _WIDENED_AT_ONCE:
            return np.asarray(np.tensordot(rows, weight.wide, (-1, -1)) + bias.wide)
        if x.type.dtype is weight.type.dtype is DType.INT8 and rows.size >= 16 * depth:
            return np.asarray(_byte_products(rows.astype(np.float32), weight.data) + bias.wide)
        blocks = np.array_split(weight.data, min(outputs, outputs * depth // _WIDENED_AT_ONCE))
        sums = [np.tensordot(rows, block.astype(rows.dtype), (-1, -1)) for block in blocks]
        return np.asarray(np.concatenate(sums, -1) + bias.wide)


@dataclass(frozen=True)
class MatMul(Op):
    """`[..., m, k] @ [..., k, n]`. Both have one rank, and leading extents of 1 broadcast."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2], "the matrices do not fit")
        require_one_scale(b)
        require(a.dtype is b.dtype, "operands differ in dtype")
        batch = broadcast_shape(a.with_shape(a.shape[:-2]), b.with_shape(b.shape[:-2]))
        return sum_type(a, b, (*batch, a.shape[-2], b.shape[-1]))

    def evaluate(self, a: Tensor, b: Tensor) -> Array:
        return np.asarray(a.wide @ b.wide)
