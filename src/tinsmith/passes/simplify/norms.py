"""Recognises norms that a model spells out. Their weights are folded in afterwards."""

import numpy as np

from tinsmith.ir import DType, Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops.elementwise import Binary, BinaryFunction, UnaryFunction
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.passes.matching import argument, either_way, number, operands


def _averaged(value: Value) -> Value | None:
    """Returns `x` if the value is the mean of `x` over its last axis."""
    node = value.made_by(Reduce)
    return node.inputs[0] if node and node.op == Reduce(Reduction.MEAN, (value.rank - 1,)) else None


def _epsilon(power: Value | None, x: Value) -> float | None:
    """Returns `epsilon` if `power` is `mean(x * x) + epsilon`."""
    for mean, epsilon in either_way(power, BinaryFunction.ADD) if power else ():
        squares = _averaged(mean)
        if squares and operands(squares, BinaryFunction.MUL) == (x, x):
            return number(epsilon)
    return None


def _filled(x: Value, fill: float) -> Value:
    return constant(np.full(x.shape[-1:], fill, x.dtype.numpy))


@rule(Binary)
def rms_norm(b: Rewriter, node: Node[Binary]) -> Replacement:
    """x * rsqrt(mean(x * x) + e) -> RmsNorm(x), and likewise with a division by sqrt."""
    # In float16 the squares overflow, and the whole operator's do not.
    if node.output.dtype is DType.FLOAT16:
        return None
    scaled = either_way(node.output, BinaryFunction.MUL)
    candidates = [(x, argument(factor, UnaryFunction.RSQRT)) for x, factor in scaled]
    if pair := operands(node.output, BinaryFunction.DIV):
        candidates.append((pair[0], argument(pair[1], UnaryFunction.SQRT)))
    for x, power in candidates:
        if (epsilon := _epsilon(power, x)) is not None and 0 <= epsilon < np.inf:
            return b.add(RmsNorm(epsilon), x, _filled(x, 1))
    return None


@rule(RmsNorm)
def layer_norm(b: Rewriter, node: Node[RmsNorm]) -> Replacement:
    """RmsNorm(x - mean(x)) -> LayerNorm(x)."""
    centered, weight = node.inputs
    pair = operands(centered, BinaryFunction.SUB)
    if not pair or _averaged(pair[1]) is not pair[0]:
        return None
    return b.add(LayerNorm(node.op.epsilon), pair[0], weight, _filled(centered, 0))


RULES = (rms_norm, layer_norm)
