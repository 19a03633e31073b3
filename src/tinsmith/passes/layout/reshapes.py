"""Moves elementwise operators before reshapes, so that they can join their producer's kernel."""

import math
from dataclasses import replace

import numpy as np

from tinsmith.ir import Node, Op, Replacement, Rewriter, Shape, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul, Weighted
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.movement import Reshape
from tinsmith.ops.reduction import Reduce
from tinsmith.passes.layout.axes import Factoring, factor, permute
from tinsmith.passes.matching import pointwise_operands


def _is_product(value: Value) -> bool:
    return value.producer is not None and isinstance(value.producer.op, Weighted | MatMul)


def _source_shape(operands: list[Value]) -> Shape | None:
    """Chooses the shape to compute in, from the operands that have the result's shape."""
    sources = [reshape.inputs[0] for x in operands if (reshape := x.made_by(Reshape))]
    plain = [x for x in operands if x.data is None and not x.made_by(Reshape)]
    if not sources or any(map(_is_product, plain)):
        return None
    source = max(sources, key=_is_product)
    return source.shape if _is_product(source) or not plain else None


def _factor_extents(operand: Value, factoring: Factoring) -> list[int]:
    """Returns the extent along each factor of an operand that broadcasts against the reshaped
    tensor.
    """
    axes = zip(operand.shape, factoring.after, strict=True)
    return [1 if n == 1 else factoring.factors[index] for n, group in axes for index in group]


def _before_reshape(operand: Value, source: Shape, result: Shape) -> tuple[Value, Shape] | None:
    """Returns the value and shape that a broadcast operand needs before the reshape."""
    if operand.shape == result:
        return operand, source
    if operand.type.size == 1:
        return operand, (1,) * len(source)
    if not (factoring := factor(source, result)):
        return None
    extents = _factor_extents(operand, factoring)
    present = [math.prod(permute(extents, group)) for group in factoring.before]
    shape = [1 if count == 1 else n for count, n in zip(present, source, strict=True)]
    if shape == present:
        return operand, tuple(shape)
    if operand.data is None or math.prod(shape) > source[-1]:
        return None
    # A constant that covers part of an axis is repeated, as long as it stays one row.
    axes = zip(shape, factoring.before, strict=True)
    repeated = [1 if n == 1 else factoring.factors[index] for n, group in axes for index in group]
    data = np.broadcast_to(operand.data.reshape(extents), repeated)
    return constant(data, quantization=operand.type.quantization), tuple(shape)


@rule(Elementwise)
def through_elementwise(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(Reshape(x), y) -> Reshape(f(x, Reshape(y)))."""
    operands, others = pointwise_operands(node)
    result = node.output.shape
    source = _source_shape([x for x in operands if x.shape == result])
    if source is None:
        return None
    plans = [plan for x in operands if (plan := _before_reshape(x, source, result))]
    if len(plans) < len(operands):
        return None
    moved = [c.reshape(b, x, shape) for x, shape in plans]
    return c.reshape(b, b.add(node.op, *moved, *others), result)


@rule(Reduce)
def through_reduce(b: Rewriter, node: Node[Reduce]) -> Replacement:
    """Reduce(Reshape(f(x))) -> Reshape(Reduce(f(x))), so that one kernel can do both."""
    (x,) = node.inputs
    reshape = x.made_by(Reshape)
    source = reshape.inputs[0].producer if reshape else None
    if not source or not isinstance(source.op, Elementwise):
        return None
    if not (factoring := factor(source.output.shape, x.shape)):
        return None
    reduced = {index for axis in node.op.axes for index in factoring.after[axis]}
    axes = tuple(axis for axis, group in enumerate(factoring.before) if reduced & set(group))
    if not axes or any(not reduced.issuperset(factoring.before[axis]) for axis in axes):
        return None
    return c.reshape(b, b.add(replace(node.op, axes=axes), source.output), node.output.shape)


RULES = (through_elementwise,)
