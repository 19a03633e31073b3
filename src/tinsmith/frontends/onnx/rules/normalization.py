"""Imports the batch, instance, group, layer, RMS and local response norms."""

import math

from tinsmith.frontends.layers.movement import full, to_channels_first, to_channels_last
from tinsmith.frontends.layers.reduction import moments, statistics, vector_norm
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, in_float32, onnx
from tinsmith.frontends.onnx.tensors import dtype_of, require_size
from tinsmith.ir import Value
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Comparison, UnaryFunction
from tinsmith.ops.normalization import GroupNorm, LayerNorm, RmsNorm
from tinsmith.ops.pooling import AveragePool
from tinsmith.ops.window import Window


@onnx("BatchNormalization")
@in_float32
def batch_norm(
    b: NodeSite,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    """Imports a batch norm. In training mode it also gives the updated running statistics."""
    weight, bias, mean, variance = (
        c.reshape(b, c.cast(b, p, x.dtype), (*p.shape, *(1,) * (x.rank - 1 - p.rank)))
        for p in parameters
    )
    updated = []
    if training_mode:
        running = mean, variance
        variance, mean = moments(b, x, [0, *range(2, x.rank)], correction=0)
        for old, new in zip(running, (mean, variance), strict=True):
            blend = c.add(b, c.mul(b, old, momentum), c.mul(b, new, 1 - momentum))
            updated.append(c.reshape(b, blend, parameters[2].shape))
    scale = c.mul(b, c.unary(b, UnaryFunction.RSQRT, c.add(b, variance, epsilon)), weight)
    shift = c.sub(b, bias, c.mul(b, mean, scale))
    return [c.add(b, c.mul(b, x, scale), shift), *updated]


@onnx("GroupNormalization InstanceNormalization")
def group_norm(
    b: NodeSite,
    x: Value,
    weight: Value,
    bias: Value,
    *,
    epsilon: float = 1e-5,
    num_groups: int | None = None,
    stash_type: int = 1,
) -> Value:
    """Imports a group norm. In opset 18 its parameters are one for each group."""
    channels = x.shape[1]

    def per_channel(parameter: Value) -> Value:
        (count,) = parameter.shape
        repeated = c.broadcast(b, c.reshape(b, parameter, (count, 1)), (count, channels // count))
        return b.folded(c.reshape(b, repeated, [channels]))

    op = GroupNorm(channels if num_groups is None else num_groups, epsilon)
    x = to_channels_last(b, x, x.rank - 2)
    return to_channels_first(b, b.add(op, x, per_channel(weight), per_channel(bias)))


def _row_norm(b: NodeSite, op: LayerNorm | RmsNorm, x: Value, axis: int, *affine: Value) -> Value:
    """Normalizes the axes from `axis` on. Parameters that vary along others apply afterwards."""
    normalized = x.shape[axis:]
    count = math.prod(normalized)
    rows = c.reshape(b, x, (*x.shape[:axis], count))
    if all(p.dtype is x.dtype and math.prod(p.shape[: -len(normalized)]) == 1 for p in affine):
        trimmed = (c.reshape(b, p, p.shape[-len(normalized) :]) for p in affine)
        vectors = (c.reshape(b, c.broadcast(b, p, normalized), [count]) for p in trimmed)
        return c.reshape(b, b.add(op, rows, *map(b.folded, vectors)), x.shape)
    neutral = [b.folded(full(b, [count], fill, x.dtype)) for fill in (1, 0)[: len(affine)]]
    result = c.cast(b, c.reshape(b, b.add(op, rows, *neutral), x.shape), affine[0].dtype)
    for function, parameter in zip((BinaryFunction.MUL, BinaryFunction.ADD), affine, strict=False):
        result = c.binary(b, function, result, parameter)
    return result


@onnx("LayerNormalization")
def layer_norm(
    b: NodeSite,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axis = axis_of(axis, x.rank)
    result = _row_norm(b, LayerNorm(epsilon), x, axis, weight, bias or full(b, (), 0, x.dtype))
    if b.output_count == 1:
        return [result]
    stashed = c.cast(b, x, dtype_of(stash_type))
    return [result, *statistics(b, stashed, range(axis, x.rank), epsilon)]


@onnx("RMSNormalization SimplifiedLayerNormalization")
def rms_norm(
    b: NodeSite,
    x: Value,
    weight: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    return _row_norm(b, RmsNorm(epsilon), x, axis_of(axis, x.rank), weight)


@onnx("LpNormalization")
@in_float32
def unit_length(b: NodeSite, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    length = vector_norm(b, x, p, [axis_of(axis, x.rank)])
    return c.select(b, c.compare(b, Comparison.EQUAL, length, 0), 0, c.div(b, x, length))


@onnx("LRN")
@in_float32
def local_response_norm(
    b: NodeSite, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Value:
    """Imports `LRN`, with the mean of the squares as a pool that slides along the channels."""
    planes = (x.shape[0], x.shape[1], math.prod(x.shape[2:]))
    require_size([planes[0], planes[1] + size, planes[2]], x.dtype.itemsize)
    window = Window((size,), (1,), (1,), (((size - 1) // 2, size // 2),))
    power = b.add(AveragePool(window, window.padding), c.reshape(b, c.mul(b, x, x), planes))
    base = c.add(b, c.mul(b, c.reshape(b, power, x.shape), alpha), bias)
    return c.div(b, x, c.binary(b, BinaryFunction.POW, base, beta))
