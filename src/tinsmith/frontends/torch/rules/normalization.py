"""Imports softmax, and the layer, RMS, group and batch norms."""

import math
from collections.abc import Sequence

import numpy as np

from tinsmith.frontends.layers.movement import to_channels_first, to_channels_last
from tinsmith.frontends.layers.reduction import statistics
from tinsmith.frontends.torch.refusals import training_mode
from tinsmith.frontends.torch.rule import Site, along, aten
from tinsmith.ir import Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.normalization import GroupNorm, LayerNorm, RmsNorm, Softmax

Parameter = Value | None


@aten("softmax _softmax log_softmax _log_softmax")
def softmax(b: Site, x: Value, dim: int, _dtype: object) -> Value:
    x, axis = along(b, b.typed(x), dim)
    return b.add(Softmax(axis, log=b.operator == "log_softmax"), x)


def _vector(b: Site, parameter: Parameter, count: int, default: float) -> Value:
    if parameter is None:
        return constant(np.full(count, default), b.result.dtype)
    return c.reshape(b, b.typed(parameter), [count])


def _rows(b: Site, x: Value, normalized: Sequence[int]) -> Value:
    return c.reshape(b, x, (*x.shape[: x.rank - len(normalized)], math.prod(normalized)))


def _statistics(b: Site, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """Returns the mean, and the reciprocal of the standard deviation."""
    return statistics(b, b.wide(x), axes, epsilon)


@aten("layer_norm")
def layer_norm(
    b: Site,
    x: Value,
    shape: Sequence[int],
    weight: Parameter,
    bias: Parameter,
    epsilon: float,
    *_: bool,
) -> Value:
    count = math.prod(shape)
    parameters = _vector(b, weight, count, 1), _vector(b, bias, count, 0)
    return b.add(LayerNorm(epsilon), _rows(b, x, shape), *parameters)


@aten("native_layer_norm")
def native_layer_norm(
    b: Site, x: Value, shape: Sequence[int], weight: Parameter, bias: Parameter, epsilon: float
) -> list[Value]:
    measured = _statistics(b, _rows(b, x, shape), [-1], epsilon)
    return [layer_norm(b, x, shape, weight, bias, epsilon), *measured]


@aten("rms_norm")
def rms_norm(
    b: Site, x: Value, shape: Sequence[int], weight: Parameter, epsilon: float | None
) -> Value:
    if epsilon is None:
        epsilon = float(np.finfo(b.wide(0).dtype.numpy).eps)
    return b.add(RmsNorm(epsilon), _rows(b, x, shape), _vector(b, weight, math.prod(shape), 1))


@aten("group_norm")
def group_norm(
    b: Site, x: Value, groups: int, weight: Parameter, bias: Parameter, epsilon: float, *_: bool
) -> Value:
    parameters = _vector(b, weight, x.shape[1], 1), _vector(b, bias, x.shape[1], 0)
    x = to_channels_last(b, x, x.rank - 2)
    return to_channels_first(b, b.add(GroupNorm(groups, epsilon), x, *parameters))


@aten("native_group_norm")
def native_group_norm(
    b: Site,
    x: Value,
    weight: Parameter,
    bias: Parameter,
    batch: int,
    channels: int,
    positions: int,
    groups: int,
    epsilon: float,
) -> list[Value]:
    grouped = c.reshape(b, x, (batch, groups, channels // groups * positions))
    measured = _statistics(b, grouped, [-1], epsilon)
    return [group_norm(b, x, groups, weight, bias, epsilon), *measured]


@aten("batch_norm instance_norm")
def batch_norm(
    b: Site,
    x: Value,
    weight: Parameter,
    bias: Parameter,
    mean: Parameter,
    variance: Parameter,
    measures: bool,
    _momentum: float,
    epsilon: float,
    *_: bool,
) -> Value:
    """Imports a batch or instance norm. With running statistics it is a scale and a shift."""
    if measures and mean is not None:
        raise training_mode(b.operator.replace("_", " ") if len(b.results) == 1 else "batch norm")
    if measures and b.operator == "instance_norm":
        return group_norm(b, x, x.shape[1], weight, bias, epsilon)

    def per_channel(parameter: Value) -> Value:
        return c.reshape(b, b.wide(parameter), (1, x.shape[1], *(1,) * (x.rank - 2)))

    if mean is None or variance is None:
        mean, scale = _statistics(b, x, [0, *range(2, x.rank)], epsilon)
    else:
        mean = per_channel(mean)
        scale = c.unary(b, UnaryFunction.RSQRT, c.add(b, per_channel(variance), epsilon))
    scale = c.mul(b, scale, per_channel(weight)) if weight else scale
    shift = c.sub(b, per_channel(bias) if bias else 0, c.mul(b, mean, scale))
    return c.add(b, c.mul(b, b.wide(x), scale), shift)


@aten("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    b: Site,
    x: Value,
    weight: Parameter,
    bias: Parameter,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    result = batch_norm(b, x, weight, bias, mean, variance, False, momentum, epsilon)
    return [result, mean, variance]


@aten("_native_batch_norm_legit.no_stats")
def measured_batch_norm(
    b: Site, x: Value, weight: Parameter, bias: Parameter, _: bool, momentum: float, epsilon: float
) -> list[Value]:
    result = batch_norm(b, x, weight, bias, None, None, True, momentum, epsilon)
    return [result, *_statistics(b, x, [0, *range(2, x.rank)], epsilon)]


@aten("_native_batch_norm_legit_functional")
def updating_batch_norm(b: Site, *_: object) -> Value:
    raise training_mode("batch norm")
