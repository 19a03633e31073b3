"""Recognises norms that a model or an exporter spells out. Their weights are folded in afterwards.

Each framework writes the variance and the scaling in its own way, so the matchers take several.
"""

import math
from collections.abc import Iterator

import numpy as np

from tinsmith.ir import DType, Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Binary, BinaryFunction, Clamp, UnaryFunction
from tinsmith.ops.movement import Reshape, Transpose
from tinsmith.ops.normalization import GroupNorm, LayerNorm, RmsNorm
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.passes.matching import argument, either_way, is_about, number, operands, product

ADD, SUB, MUL, DIV = BinaryFunction.ADD, BinaryFunction.SUB, BinaryFunction.MUL, BinaryFunction.DIV


def _averaged(value: Value) -> Value | None:
    """Returns `x` if the value is its mean over the last axis, or its sum over that count."""
    coefficient, factors = product(value, 1)
    node = factors[0].made_by(Reduce) if len(factors) == 1 else None
    if not node or node.op.axes != (value.rank - 1,) or not node.inputs[0].type.size:
        return None
    share = {Reduction.MEAN: 1, Reduction.SUM: 1 / node.inputs[0].shape[-1]}.get(node.op.reduction)
    return node.inputs[0] if share and is_about(coefficient, share) else None


def _squared(value: Value | None) -> Value | None:
    pair = operands(value, MUL) if value else ()
    return pair[0] if pair and pair[0] is pair[1] else None


def _centered(value: Value | None) -> Value | None:
    """Returns `x` if the value is `x - mean(x)`."""
    pair = operands(value, SUB) if value else ()
    return pair[0] if pair and _averaged(pair[1]) is pair[0] else None


def _varying(value: Value) -> Value | None:
    """Returns `x` if the value is its variance, also as `mean(x * x) - mean(x) ** 2`."""
    clamp = value.made_by(Clamp)
    pair = operands(clamp.inputs[0] if clamp and clamp.op == Clamp(0) else value, SUB)
    if not pair:
        return _centered(_squared(_averaged(value)))
    x, mean = _squared(_averaged(pair[0])), _squared(pair[1])
    return x if mean and _averaged(mean) is x else None


def _under_inverse_root(value: Value) -> Value | None:
    """Returns `x` if the value is `1 / sqrt(x)`, however that is written."""
    pair = operands(value, DIV)
    root = pair[1] if pair and number(pair[0]) == 1 else argument(value, UnaryFunction.RECIPROCAL)
    return argument(root, UnaryFunction.SQRT) if root else argument(value, UnaryFunction.RSQRT)


def _scalings(factor: Value) -> Iterator[tuple[Value | None, Value | None]]:
    """Yields each `(power, weight)` for which the factor could be `weight / sqrt(power)`."""
    yield _under_inverse_root(factor), None
    for inverse, weight in either_way(factor, MUL):
        if weight.data is not None:
            yield _under_inverse_root(inverse), weight
    if (pair := operands(factor, DIV)) and pair[0].data is not None:
        yield argument(pair[1], UnaryFunction.SQRT), pair[0]


def _normalized(
    b: Rewriter, x: Value, is_centered: bool, power: Value | None, weight: Value | None
) -> Value | None:
    """Builds the norm of `x`, if `power` is an epsilon plus its variance or its mean square."""
    for statistic, added in either_way(power, ADD) if power else ():
        epsilon = number(added)
        measured = _varying(statistic) if is_centered else _squared(_averaged(statistic))
        if measured is x and epsilon is not None and 0 <= epsilon < math.inf:
            if is_centered:
                result = b.add(LayerNorm(epsilon), x, _filled(x, 1), _filled(x, 0))
            else:
                result = b.add(RmsNorm(epsilon), x, _filled(x, 1))
            return c.mul(b, result, weight) if weight else result
    return None


def _filled(x: Value, fill: float) -> Value:
    return constant(np.full(x.shape[-1:], fill, x.dtype.numpy))


@rule(Binary)
def scaled_by_deviation(b: Rewriter, node: Node[Binary]) -> Replacement:
    """x / sqrt(mean(x * x) + e) -> RmsNorm(x), and likewise LayerNorm for x - mean(x)."""
    # In float16 the squares overflow, and the whole operator's do not.
    if node.output.dtype is DType.FLOAT16:
        return None
    scaled = either_way(node.output, MUL)
    candidates = [(x, *scaling) for x, factor in scaled for scaling in _scalings(factor)]
    if pair := operands(node.output, DIV):
        candidates.append((pair[0], argument(pair[1], UnaryFunction.SQRT), None))
    for x, power, weight in candidates:
        source = _centered(x) if power else None
        found = source and _normalized(b, source, True, power, weight)
        if found := found or _normalized(b, x, False, power, weight):
            return found
    return None


def _shifts(value: Value) -> Iterator[tuple[Value, Value, Value | None]]:
    """Yields each `(mean, factor, bias)` for which the value is `bias - mean * factor`."""
    if pair := operands(value, SUB):
        yield from ((*factors, pair[0]) for factors in either_way(pair[1], MUL))
    terms: list[tuple[Value, Value | None]] = [(value, None), *either_way(value, ADD)]
    for term, bias in terms:
        for negated, factor in either_way(term, MUL):
            if mean := argument(negated, UnaryFunction.NEG):
                yield mean, factor, bias


@rule(Binary)
def scaled_and_shifted(b: Rewriter, node: Node[Binary]) -> Replacement:
    """x * f + (bias - mean(x) * f) -> LayerNorm(x) + bias, where f is 1 / sqrt(var(x) + e).

    TensorFlow and Keras write a layer norm so.
    """
    sums = either_way(node.output, ADD) if node.output.dtype is not DType.FLOAT16 else ()
    for scaled, shift in sums:
        for mean, factor, bias in _shifts(shift):
            x = _averaged(mean)
            if x is None or (x, factor) not in either_way(scaled, MUL):
                continue
            for power, weight in _scalings(factor):
                if found := _normalized(b, x, True, power, weight):
                    return c.add(b, found, bias) if bias else found
    return None


@rule(RmsNorm)
def layer_norm(b: Rewriter, node: Node[RmsNorm]) -> Replacement:
    """RmsNorm(x - mean(x)) -> LayerNorm(x)."""
    deviation, weight = node.inputs
    x = _centered(deviation)
    return x and b.add(LayerNorm(node.op.epsilon), x, weight, _filled(x, 0))


def _before_swap(value: Value) -> Value | None:
    node = value.made_by(Transpose)
    return node.inputs[0] if node and node.op.permutation == (0, 2, 1) else None


@rule(Reshape)
def group_norm(b: Rewriter, node: Node[Reshape]) -> Replacement:
    """Reshape(InstanceNorm(Reshape(x, [batch, groups, -1]))) -> GroupNorm(x), channels first.

    Exporters to ONNX write a group norm so.
    """
    normalized = _before_swap(node.inputs[0])
    norm = normalized.made_by(GroupNorm) if normalized else None
    grouped = _before_swap(norm.inputs[0]) if norm else None
    reshape = grouped.made_by(Reshape) if grouped else None
    if not norm or not reshape or reshape.inputs[0].rank < 2:
        return None
    (x,), (batch, groups, _) = reshape.inputs, reshape.output.shape
    parameters = [value.data for value in norm.inputs[1:] if value.data is not None]
    fits = x.shape[0] == batch and norm.op.groups == groups and x.shape[1] % groups == 0
    if not fits or len(parameters) < 2:
        return None
    b.origin = norm.origin
    repeated = (constant(parameter.repeat(x.shape[1] // groups)) for parameter in parameters)
    result = b.add(norm.op, c.move_axis(b, x, 1, -1), *repeated)
    return c.reshape(b, c.move_axis(b, result, -1, 1), node.output.shape)


RULES = (scaled_by_deviation, scaled_and_shifted, layer_norm, group_norm)
