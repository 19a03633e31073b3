"""Computes ahead of time whatever depends on no input."""

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, Node, Op, Replacement, Rewriter, Value, evaluate, rule
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Weighted
from tinsmith.ops.elementwise import Binary, Compare, Select
from tinsmith.ops.indexing import Put, Scatter
from tinsmith.ops.movement import Broadcast, Reshape

# In elements. A result that is larger than its operands is stored only up to the first limit, and
# is not even tried above the second.
_MOST_STORED = 1 << 16
_MOST_TRIED = 1 << 22


def _stored(value: Value) -> Array | None:
    """Returns the data of a constant, or of the constant that a value repeats."""
    broadcast = value.made_by(Broadcast)
    return (broadcast.inputs[0] if broadcast else value).data


def _without_repeats(data: Array) -> Array:
    """Returns the least array that broadcasts to these very bits."""
    for axis in range(data.ndim):
        bits = np.moveaxis(data.view(f"u{data.itemsize}"), axis, 0)
        if len(bits) > 1 and (bits[0] == bits[-1]).all() and (bits == bits[0]).all():
            data = data.take([0], axis)
    return data


def _like(value: Value, data: Array) -> Value:
    return Value(value.type.with_shape(data.shape), data)


@rule(Op)
def fold(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(constants) -> a constant, or the Broadcast of a smaller one.

    A node that fails is left to fail at run time, where PyTorch would.
    """
    stored = []
    for value in node.inputs:
        if (data := _stored(value)) is None:
            return None
        stored.append(data)
    given = sum(data.size for data in stored)
    wanted = sum(value.type.size for value in node.outputs)
    if isinstance(node.op, Broadcast) or wanted > max(given, _MOST_TRIED):
        return None
    arrays = [np.broadcast_to(data, x.shape) for data, x in zip(stored, node.inputs, strict=True)]
    try:
        results = evaluate(node, arrays)
    except InputError:
        return None
    if wanted > given and not any(value.type.quantization for value in node.outputs):
        results = tuple(map(_without_repeats, results))
    if sum(data.size for data in results) > max(given, _MOST_STORED):
        return None
    pairs = zip(node.outputs, results, strict=True)
    return [c.broadcast(b, _like(value, data), value.shape) for value, data in pairs]


def _materialized(value: Value) -> Array | None:
    if value.data is not None:
        return value.data
    node = value.producer
    if node is None or not isinstance(node.op, Broadcast | Reshape):
        return None
    data = _materialized(node.inputs[0])
    return None if data is None else evaluate(node, [data])[0]


@rule(Weighted)
def store_weights(b: Rewriter, node: Node[Weighted]) -> Replacement:
    """Conv(x, Broadcast(w), ...) -> Conv(x, a constant, ...), since kernels pack their weights."""
    x, *parameters = node.inputs
    for index, value in enumerate(parameters):
        if value.data is None and (data := _materialized(value)) is not None:
            parameters[index] = _like(value, data.copy())
            return b.add(node.op, x, *parameters)
    return None


@rule(Binary, Compare, Select)
def shrink_operands(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(x, [[1, 2], [1, 2]]) -> f(x, [[1, 2]])."""
    for index, value in enumerate(node.inputs):
        if value.data is None or value.type.size <= 1 or value.type.quantization:
            continue
        if (data := _without_repeats(value.data)).size < value.type.size:
            operands = (*node.inputs[:index], _like(value, data), *node.inputs[index + 1 :])
            return c.broadcast(b, b.add(node.op, *operands), node.output.shape)
    return None


@rule(Op)
def drop_empty(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(x) -> an empty constant, if it has no elements. An empty operand becomes one too."""

    def known(value: Value) -> Value:
        settled = value.type.size or value.data is not None
        return value if settled else _like(value, np.empty(value.shape, value.dtype.numpy))

    if not any(value.type.size for value in node.outputs):
        return [known(value) for value in node.outputs]
    if isinstance(node.op, Put | Scatter) and not node.inputs[2].type.size:
        return node.inputs[0]
    inputs = tuple(map(known, node.inputs))
    return None if inputs == node.inputs else b.add_multiple(node.op, *inputs)


RULES = (drop_empty, fold, store_weights, shrink_operands)
