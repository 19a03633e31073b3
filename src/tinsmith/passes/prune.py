"""Removes the channels of a quantized graph that carry nothing. The results keep their bits.

Floats are left alone, since a zero weight still passes NaN on.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinsmith.ir import (
    Array,
    Graph,
    Node,
    Op,
    Replacement,
    Rewriter,
    Value,
    constant,
    evaluate,
    rewrite,
    rule,
)
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.movement import Reshape
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import Rescale, Table
from tinsmith.passes.channels import parameter_of_channels, rescale_of_channels


def prune(graph: Graph, multiple: int = 1) -> Graph:
    """Drops dead channels, but keeps each count a multiple of `multiple`, to suit the kernels."""

    @rule(Conv, Linear)
    def drop_channels(b: Rewriter, node: Node[Op]) -> Replacement:
        """Conv(f(Conv(x))) -> the same with fewer channels in between, where f keeps them apart.

        A channel goes if the second layer's weights on it are zero, or if a filter of zeros makes
        it a constant, which then joins the second layer's bias.
        """
        if not _mixes_channels(node) or not (chain := _chain(b, node.inputs[0])):
            return None
        weight, bias = _parameters(node)
        columns = weight.reshape(len(weight), -1, weight.shape[-1])
        is_constant, steps = _constant_channels(chain)
        if isinstance(node.op, Conv) and node.op.window.is_padded:
            is_constant &= steps == 0
        is_idle = is_constant | ~columns.any((0, 1))
        count = -(-max(int((~is_idle).sum()), 1) // multiple) * multiple
        if count >= len(is_idle):
            return None
        kept, dropped = map(np.sort, np.split(np.argsort(is_idle, kind="stable"), [count]))
        folded = bias + columns[..., dropped].sum(1, np.int64) @ steps[dropped]
        if not np.array_equal(folded, folded.astype(bias.dtype)):
            return None
        _, old_weight, old_bias = node.inputs
        x = _narrowed(b, chain, kept)
        b.origin = node.origin
        narrow_weight = constant(weight[..., kept], None, old_weight.type.quantization)
        return b.add(node.op, x, narrow_weight, Value(old_bias.type, folded.astype(bias.dtype)))

    return rewrite(graph, [drop_channels])


def _is_integer_layer(node: Node[Op]) -> bool:
    is_known = all(value.data is not None for value in node.inputs[1:])
    is_layer = isinstance(node.op, Conv | Linear) and is_known and node.inputs[1].type.size > 0
    return is_layer and node.output.type.quantization is not None


def _parameters(node: Node[Op]) -> tuple[Array, Array]:
    _, weight, bias = node.inputs
    assert weight.data is not None and bias.data is not None
    return weight.data, bias.data


def _mixes_channels(node: Node[Op]) -> bool:
    return _is_integer_layer(node) and not (isinstance(node.op, Conv) and node.op.groups > 1)


def _keeps_channels_apart(node: Node[Op]) -> bool:
    if not node.inputs or any(value.data is None for value in node.inputs[1:]):
        return False
    x, op = node.inputs[0], node.op
    if isinstance(op, Conv):
        return _is_integer_layer(node) and op.groups == x.shape[-1] == node.output.shape[-1]
    if isinstance(op, Reshape | QuantizedSum):
        return x.shape[-1:] == node.output.shape[-1:]
    return isinstance(op, Rescale | Clamp | Table | MaxPool | QuantizedAveragePool)


def _chain(b: Rewriter, value: Value) -> list[Node[Op]]:
    """Returns the nodes from the layer that makes this value's channels, if none is shared."""
    backwards = []
    while value.producer and b.has_one_use(value):
        backwards.append(value.producer)
        if _mixes_channels(value.producer):
            return backwards[::-1]
        if not _keeps_channels_apart(value.producer):
            break
        value = value.producer.inputs[0]
    return []


def _constant_channels(chain: Sequence[Node[Op]]) -> tuple[Array, Array]:
    """Finds the channels that no input changes, and their codes less the zero point."""
    source, result = chain[0].inputs[0], chain[-1].output
    filters = [_parameters(node)[0] for node in chain if isinstance(node.op, Conv | Linear)]
    is_blind = np.any([~weight.reshape(len(weight), -1).any(1) for weight in filters], 0)
    if not is_blind.any() or not result.type.size:
        return np.zeros(result.shape[-1], bool), np.zeros(result.shape[-1], np.int64)
    data = np.full(source.shape, source.type.zero_point, source.dtype.numpy)
    for node in chain:
        (data,) = evaluate(node, [data, *(x.data for x in node.inputs[1:] if x.data is not None)])
    rows = data.reshape(-1, result.shape[-1]).astype(np.int64) - result.type.zero_point
    return is_blind & (rows == rows[0]).all(0), rows[0]


def _narrowed(b: Rewriter, chain: Sequence[Node[Op]], kept: Array) -> Value:
    x = chain[0].inputs[0]
    for node in chain:
        op, others, b.origin = node.op, node.inputs[1:], node.origin
        if isinstance(op, Conv | Linear):
            others = tuple(parameter_of_channels(value, kept) for value in others)
        match op:
            case Conv() if node is not chain[0]:
                op = replace(op, groups=len(kept))
            case Rescale():
                op = rescale_of_channels(op, kept)
            case QuantizedSum() | QuantizedAveragePool():
                op = replace(op, rescale=rescale_of_channels(op.rescale, kept))
            case Reshape():
                op = Reshape((*op.shape[:-1], len(kept)))
        x = b.add(op, x, *others)
    return x
