"""Moves each Transpose towards the outputs, until it meets its inverse."""

from collections.abc import Sequence
from dataclasses import replace

from tinsmith.ir import Node, Op, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Convolution, Linear, MatMul
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.normalization import GroupNorm, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool, Resize
from tinsmith.ops.quantized.dynamic import DynamicLinear
from tinsmith.ops.quantized.normalization import QuantizedSoftmax
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedResize, QuantizedSum
from tinsmith.ops.reduction import ArgReduce, Reduce, Scan, TopK
from tinsmith.passes.layout.axes import (
    Permutation,
    factor,
    factors_in_order,
    inverse,
    moves_nothing,
    permute,
    reshape_first,
)
from tinsmith.passes.matching import pointwise_operands

_CHANNELS_LAST = (
    Convolution,
    MaxPool,
    AveragePool,
    Resize,
    GroupNorm,
    QuantizedAveragePool,
    QuantizedResize,
)
_LOOK_BACK = 16


def _is_channels_last(value: Value) -> bool:
    """Tells whether this value has the axes of a convolution or a pool that comes shortly before
    it.
    """
    pending = [value]
    for _ in range(_LOOK_BACK):
        if not pending:
            break
        node = pending.pop(0).producer
        if node is None or isinstance(node.op, Transpose | Reshape | MatMul | Take):
            continue
        if isinstance(node.op, _CHANNELS_LAST):
            return True
        pending += [operand for operand in node.inputs if operand.producer]
    return False


def _shared_permutation(operands: Sequence[Value], least_size: int) -> Permutation | None:
    """Chooses the transpose to take off the operands. Those without it get its inverse.

    A convolution's layout wins, since another is likely to follow. Otherwise most elements win.
    """
    votes: dict[Permutation, tuple[bool, int]] = {}
    for operand in operands:
        if (transpose := operand.made_by(Transpose)) and operand.type.size >= least_size:
            anchored, size = votes.get(transpose.op.permutation, (False, 0))
            anchored = anchored or _is_channels_last(transpose.inputs[0])
            votes[transpose.op.permutation] = (anchored, size + operand.type.size)
    plain = [x for x in operands if x.data is None and not x.made_by(Transpose)]
    if not votes or any(map(_is_channels_last, plain)):
        return None
    permutation = max(votes, key=votes.__getitem__)
    anchored, size = votes[permutation]
    return permutation if anchored or size > sum(x.type.size for x in plain) else None


def _undone(b: Rewriter, operands: Sequence[Value], permutation: Permutation) -> list[Value]:
    return [c.transpose(b, operand, inverse(permutation)) for operand in operands]


@rule(Elementwise)
def through_elementwise(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(T(x), y) -> T(f(x, T'(y))), where T' undoes T."""
    operands, others = pointwise_operands(node)
    permutation = _shared_permutation(operands, node.output.type.size)
    if permutation is None:
        return None
    return c.transpose(b, b.add(node.op, *_undone(b, operands, permutation), *others), permutation)


@rule(Concat)
def through_concat(b: Rewriter, node: Node[Concat]) -> Replacement:
    """Concat(T(x), y) -> T(Concat(x, T'(y))), where T' undoes T."""
    permutation = _shared_permutation(node.inputs, 0)
    if permutation is None:
        return None
    joined = c.concat(b, _undone(b, node.inputs, permutation), permutation[node.op.axis])
    return c.transpose(b, joined, permutation)


def before_transpose(op: Op, permutation: Permutation) -> Op | None:
    """Returns the operator that does before this transpose what `op` does after it."""
    back, last = inverse(permutation), len(permutation) - 1
    match op:
        case Slice():
            return Slice(*(permute(items, back) for items in (op.start, op.shape, op.step)))
        case Pad():
            return replace(op, padding=permute(op.padding, back))
        case QuantizedSum() if len(op.rescale.multipliers) > 1:
            return None
        case Reduce() | QuantizedSum():
            return replace(op, axes=tuple(sorted(permute(permutation, op.axes))))
        case Softmax() | QuantizedSoftmax() | TopK() if op.axis == last != permutation[last]:
            return None  # These are much faster along the last axis.
        case Softmax() | QuantizedSoftmax() | TopK() | Scan() | ArgReduce():
            return replace(op, axis=permutation[op.axis])
    return op if permutation[last] == last else None


@rule(
    Slice,
    Pad,
    Reduce,
    QuantizedSum,
    Softmax,
    QuantizedSoftmax,
    TopK,
    Scan,
    ArgReduce,
    LayerNorm,
    RmsNorm,
)
def through_axes(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(T(x), axis) -> T(f(x, the same axis before T))."""
    transpose = node.inputs[0].made_by(Transpose)
    if not transpose or not (op := before_transpose(node.op, transpose.op.permutation)):
        return None
    results = b.add_multiple(op, transpose.inputs[0], *node.inputs[1:])
    return [b.add(transpose.op, result) for result in results]


@rule(Take)
def through_take(b: Rewriter, node: Node[Take]) -> Replacement:
    """Take(T(x), indices) -> T(Take(x, indices)), the axes of the indices moving as one."""
    x, indices = node.inputs
    if not (transpose := x.made_by(Transpose)):
        return None
    axis = transpose.op.permutation[node.op.axis]
    taken = b.add(replace(node.op, axis=axis), transpose.inputs[0], indices)
    ends = [*range(axis + 1), *range(axis + indices.rank, taken.rank + 1)]
    groups = [range(ends[index], ends[index + 1]) for index in range(x.rank)]
    return c.transpose(b, taken, factors_in_order(groups, transpose.op.permutation))


@rule(Reshape)
def through_reshape(b: Rewriter, node: Node[Reshape]) -> Replacement:
    """Reshape(T(x)) -> T(Reshape(x)), if no merged axes were apart in x."""
    (x,) = node.inputs
    if not (transpose := x.made_by(Transpose)):
        return None
    permutation = reshape_first(transpose.op.permutation, x.shape, node.op.shape)
    if permutation is None:
        return None
    reshaped = c.reshape(b, transpose.inputs[0], permute(node.op.shape, inverse(permutation)))
    return c.transpose(b, reshaped, permutation)


@rule(Transpose)
def merge_across_reshape(b: Rewriter, node: Node[Transpose]) -> Replacement:
    """T(Reshape(T(x))) -> Reshape(T(Reshape(x))), as in a pixel or a channel shuffle."""
    reshape = node.inputs[0].made_by(Reshape)
    if not reshape or not reshape.inputs[0].made_by(Transpose):
        return None
    if not (factoring := factor(reshape.inputs[0].shape, reshape.op.shape)):
        return None
    split = c.reshape(b, reshape.inputs[0], factoring.factors)
    moved = c.transpose(b, split, factors_in_order(factoring.after, node.op.permutation))
    return c.reshape(b, moved, node.output.shape)


@rule(Transpose)
def back_to_a_shuffle(b: Rewriter, node: Node[Transpose]) -> Replacement:
    """T(Slice(y)) -> Slice(T(y)), where y is a shuffle that T can merge with. So too for Pad."""
    middle = node.inputs[0].producer
    if not middle or not isinstance(middle.op, Slice | Pad):
        return None
    reshape = middle.inputs[0].made_by(Reshape)
    if not reshape or not reshape.inputs[0].made_by(Transpose):
        return None
    if not factor(reshape.inputs[0].shape, reshape.op.shape):
        return None
    op = before_transpose(middle.op, inverse(node.op.permutation))
    return b.add(op, b.add(node.op, reshape.output)) if op else None


@rule(Transpose)
def back_through_broadcast(b: Rewriter, node: Node[Transpose]) -> Replacement:
    """T(Broadcast(x)) -> Broadcast(T(x)), which moves fewer elements."""
    if not (broadcast := node.inputs[0].made_by(Broadcast)):
        return None
    return c.broadcast(b, b.add(node.op, broadcast.inputs[0]), node.output.shape)


@rule(Linear, DynamicLinear)
def into_linear_weights(b: Rewriter, node: Node[Op]) -> Replacement:
    """Linear(flatten(T(x)), w) -> Linear(flatten(x), w with its columns reordered)."""
    x, weight, *others = node.inputs
    reshape = x.made_by(Reshape)
    transpose = reshape.inputs[0].made_by(Transpose) if reshape else None
    if not transpose or weight.data is None:
        return None
    (source,), permutation = transpose.inputs, transpose.op.permutation
    shape = transpose.output.shape
    if not (factoring := factor(shape, x.shape)):
        return None
    columns = factoring.after[-1]
    order = factors_in_order(factoring.before, inverse(permutation))
    if order[: columns.start] != tuple(range(columns.start)):
        return None
    split = weight.data.reshape(len(weight.data), *permute(factoring.factors, columns))
    moved = split.transpose(0, *(1 + axis - columns.start for axis in order[columns.start :]))
    reordered = constant(moved.reshape(weight.shape), quantization=weight.type.quantization)
    return b.add(node.op, c.reshape(b, source, x.shape), reordered, *others)


@rule(Transpose)
def as_reshape(b: Rewriter, node: Node[Transpose]) -> Replacement:
    """T(x) -> Reshape(x), if only axes of extent 1 change places."""
    (x,) = node.inputs
    if not moves_nothing(x.shape, node.op.permutation):
        return None
    return c.reshape(b, x, node.output.shape)


RULES = (
    through_elementwise,
    through_concat,
    through_axes,
    through_take,
    through_reshape,
    merge_across_reshape,
    back_to_a_shuffle,
    back_through_broadcast,
    into_linear_weights,
)
