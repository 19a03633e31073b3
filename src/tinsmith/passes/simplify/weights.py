"""Folds what surrounds a layer into its weights and its window."""

from dataclasses import replace

import numpy as np

from tinsmith.ir import Array, DType, Node, Op, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, MatMul, Weighted
from tinsmith.ops.elementwise import Binary, BinaryFunction, Clamp
from tinsmith.ops.movement import Concat, Pad, Reshape, Transpose
from tinsmith.ops.normalization import GroupNorm, LayerNorm, RmsNorm
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.window import Window
from tinsmith.passes.layout.axes import permute

_AFFINE = (Weighted, LayerNorm, GroupNorm, RmsNorm)
_FOLDED = (BinaryFunction.MUL, BinaryFunction.DIV, BinaryFunction.ADD, BinaryFunction.SUB)


def _per_channel(value: Value, layer: Value) -> Array | None:
    """Returns a number for each of the layer's channels, if the value is such a constant."""
    if value.data is None or value.type.size != value.shape[-1]:
        return None
    fits = value.shape[-1] in (1, layer.shape[-1]) and np.isfinite(value.data).all()
    return np.broadcast_to(value.data.ravel(), layer.shape[-1:]) if fits else None


def _folded(function: BinaryFunction, numbers: Array, parameters: list[Array]) -> list[Array]:
    """Folds the function into a layer's weight and bias. It returns nothing if it cannot."""
    match function, parameters:
        case BinaryFunction.MUL, _:
            return [(parameter.T * numbers).T for parameter in parameters]
        case BinaryFunction.DIV, _:
            return [(parameter.T / numbers).T for parameter in parameters]
        case BinaryFunction.ADD, [weight, bias]:
            return [weight, bias + numbers]
        case BinaryFunction.SUB, [weight, bias]:
            return [weight, bias - numbers]
    return []


@rule(Binary)
def fold_affine(b: Rewriter, node: Node[Binary]) -> Replacement:
    """Conv(x, w, b) * s + t -> Conv(x, w * s, b * s + t): batch norm. So too after other layers."""
    function = node.op.function
    x, other = node.inputs
    if x.data is not None and function in (BinaryFunction.ADD, BinaryFunction.MUL):
        x, other = other, x
    layer = x.producer
    if not layer or not isinstance(layer.op, _AFFINE) or not b.has_one_use(x):
        return None
    parameters = [value.data for value in layer.inputs[1:] if value.data is not None]
    # In float16 the folded weights could leave the type's range.
    if x.dtype not in (DType.FLOAT32, DType.FLOAT64) or len(parameters) < len(layer.inputs) - 1:
        return None
    if (numbers := _per_channel(other, x)) is None:
        return None
    with np.errstate(all="ignore"):
        folded = _folded(function, numbers, parameters)
    if not folded or not all(np.isfinite(parameter).all() for parameter in folded):
        return None
    b.origin = layer.origin
    return b.add(layer.op, layer.inputs[0], *map(constant, folded))


@rule(Binary, Clamp)
def into_concatenated_layers(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(Concat(Conv(x), Conv(y))) -> Concat(f(Conv(x)), f(Conv(y))), for a batch norm or a ReLU.

    Each layer can then fold or fuse it, as in a mixed convolution.
    """
    x, *others = node.inputs
    concat = x.made_by(Concat)
    if not concat or concat.op.axis != x.rank - 1 or not b.has_one_use(x) or not x.dtype.is_float:
        return None
    numbers = [row for other in others if (row := _per_channel(other, x)) is not None]
    is_affine = not isinstance(node.op, Binary) or node.op.function in _FOLDED
    if not is_affine or len(numbers) < len(others):
        return None
    for part in concat.inputs:
        if not (part.producer and isinstance(part.producer.op, Weighted) and b.has_one_use(part)):
            return None
    parts, start = [], 0
    for part in concat.inputs:
        own = [c.with_rank(b, constant(row[start:][: part.shape[-1]]), x.rank) for row in numbers]
        parts.append(b.add(node.op, part, *own))
        start += part.shape[-1]
    return b.add(concat.op, *parts)


def _padded(x: Value) -> tuple[Node[Pad], tuple[int, ...]] | None:
    """Returns the Pad that gives `x`, and the transpose between them."""
    if pad := x.made_by(Pad):
        return pad, tuple(range(x.rank))
    node = x.producer
    if not node or not node.inputs or not (pad := node.inputs[0].made_by(Pad)):
        return None
    if isinstance(node.op, Transpose):
        return pad, node.op.permutation
    # With one channel, the transpose to channels last has become a reshape.
    order = (0, *range(2, x.rank), 1)
    alike = isinstance(node.op, Reshape) and pad.output.rank == x.rank and x.shape[-1] == 1
    return (pad, order) if alike and permute(pad.output.shape, order) == x.shape else None


@rule(Conv)
def fold_padding(b: Rewriter, node: Node[Conv]) -> Replacement:
    """Conv(Pad(x, 0)) -> Conv(x) with more padding."""
    x, weight, bias = node.inputs
    if not (found := _padded(x)):
        return None
    pad, order = found
    batch, *spatial, channels = permute(pad.op.padding, order)
    if pad.op.value != x.type.zero_point or any(batch + channels) or not pad.inputs[0].type.size:
        return None
    pairs = zip(node.op.window.padding, spatial, strict=True)
    padding = tuple((old[0] + new[0], old[1] + new[1]) for old, new in pairs)
    op = replace(node.op, window=replace(node.op.window, padding=padding))
    return b.add(op, c.transpose(b, pad.inputs[0], order), weight, bias)


@rule(AveragePool, MaxPool)
def pool_along_rows(b: Rewriter, node: Node[AveragePool | MaxPool]) -> Replacement:
    """Pool(x) -> Pool(Reshape(x)), in which a last axis that the window ignores is the channels.

    This is for one channel in three dimensions, which is how a local response norm sums.
    """
    (x,), op, window = node.inputs, node.op, node.op.window
    *kept, last = zip(window.size, window.stride, window.dilation, window.padding, strict=True)
    if x.shape[-1] != 1 or window.rank != 3 or last != (1, 1, 1, (0, 0)):
        return None
    op = replace(op, window=Window(*zip(*kept, strict=True)))
    op = replace(op, counted=op.counted[:-1]) if isinstance(op, AveragePool) else op
    return c.reshape(b, b.add(op, c.reshape(b, x, x.shape[:-1])), node.output.shape)


@rule(MatMul)
def matmul_as_linear(b: Rewriter, node: Node[MatMul]) -> Replacement:
    """MatMul(x, w) -> Linear(x, w.T, 0), if w is one constant matrix."""
    x, matrix = node.inputs
    if matrix.data is None or set(matrix.shape[:-2]) - {1} or matrix.type.zero_point:
        return None
    weight = constant(matrix.data.reshape(matrix.shape[-2:]).T, None, matrix.type.quantization)
    sums = node.output.type.with_shape(matrix.shape[-1:])
    return b.add(Linear(), x, weight, Value(sums, np.zeros(sums.shape, sums.dtype.numpy)))


RULES = (fold_affine, into_concatenated_layers, fold_padding, pool_along_rows, matmul_as_linear)
