"""Gives an output a scale for each part or channel, where one scale would lose a part.

Concat(boxes, scores)   becomes   OutputScales(Concat(boxes / 640, scores), [640, ..., 1, ...])

The gains move back through the graph, into weights and constants. Parts are told apart by how
they are computed, and not by their values alone: the scores of one sigmoid stay together, even if
some class never occurs in the samples.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tinsmith.ir import Array, Builder, DType, Graph, Node, Op, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Binary, BinaryFunction
from tinsmith.ops.movement import Concat, Reshape, Transpose, replace_extent
from tinsmith.quantize.affine import compacted, moved
from tinsmith.quantize.channels import (
    ChannelProfile,
    absorbs_gains,
    passes_gains,
    profile,
    scaled_parameters,
)
from tinsmith.quantize.forms import OutputScales, is_binary
from tinsmith.quantize.gradients import finite
from tinsmith.quantize.histogram import fits_codes
from tinsmith.quantize.samples import Sample, run

_LEAST_SPREAD = 6.0
"""One scale stays unless it costs some part this factor, which leaves that part about 27 dB."""
_LEAST_SHARE = 0.01
"""Fewer small channels than this share of an axis are dead features, and not a part."""
_LEAST_CONTRAST = 4.0
_LEAST_ROWS = 8
_DEEPEST = 32


def scale_outputs(graph: Graph, samples: Sequence[Sample]) -> Graph:
    """Returns an equivalent graph, in which the parts of each output have about one size."""
    outputs = [y for y in graph.outputs if y.dtype is DType.FLOAT32 and y.rank and y.type.size > 1]
    trees = {y: _tree(graph, y, _DEEPEST) for y in outputs if not graph.users[y]}
    trees = {y: tree for y, tree in trees.items() if tree[y] and y not in _updates(graph)}
    profiles = profile(graph, (value for tree in trees.values() for value in tree), samples)
    b, new = Builder(), {}
    b.nodes += graph.nodes
    for y, tree in trees.items():
        sizes = _uneven_sizes(_sizes(y, tree, profiles))
        if sizes is not None and _differ_in_units(graph, y, sizes, samples):
            scaled = _scaled(b, y, 1 / sizes, tree)
            new[y] = b.add(OutputScales(), scaled, constant(sizes, y.dtype))
    return b.finish_like(graph, new) if new else graph


_Tree = Mapping[Value, Node[Op] | None]
"""The values that only one output depends on, each with its producer if gains can move into it."""


def _updates(graph: Graph) -> tuple[Value, ...]:
    return graph.results[len(graph.outputs) :]


def _tree(graph: Graph, value: Value, depth: int) -> _Tree:
    node = value.producer
    uses = len(graph.users[value]) + (value in graph.results)
    if node is None or uses > 1 or not depth or not value.type.size:
        return {value: None}
    if absorbs_gains(graph, node):
        return {value: node}
    is_scaling = is_binary(node, BinaryFunction.MUL, BinaryFunction.ADD, BinaryFunction.SUB)
    if not (is_scaling or passes_gains(node) or isinstance(node.op, Concat | Transpose | Reshape)):
        return {value: None}
    tree: dict[Value, Node[Op] | None] = {value: node}
    for operand in node.inputs:
        if operand.data is None and operand.rank and operand.type.size:
            tree.update(_tree(graph, operand, depth - 1))
    return tree


def _sizes(value: Value, tree: _Tree, profiles: Mapping[Value, ChannelProfile]) -> Array:
    """Returns how large each element may get, as an array that broadcasts against the value."""
    if value not in tree:
        if value.data is not None and value.type.size and fits_codes(value.data):
            return compacted(np.abs(value.data))
        return np.zeros((1,) * value.rank)
    node, seen = tree[value], profiles[value]
    whole = np.full((1,) * value.rank, seen.peak.max(), np.float64)
    if node is None:
        return whole
    if all(operand not in tree for operand in node.inputs):
        channels = np.maximum(seen.peak, 3 * np.sqrt(seen.power)).reshape(*whole.shape[1:], -1)
        return channels if seen.rows >= _LEAST_ROWS else whole
    parts = [_sizes(operand, tree, profiles) for operand in node.inputs]
    match node.op:
        case Concat(axis):
            shape = np.broadcast_shapes(*(replace_extent(part.shape, axis, 1) for part in parts))
            extents = (replace_extent(shape, axis, x.shape[axis]) for x in node.inputs)
            return compacted(np.concatenate(list(map(np.broadcast_to, parts, extents)), axis))
        case Transpose() | Reshape():
            return moved(node, parts[0])
        case Binary(BinaryFunction.MUL):
            sizes = parts[0] * parts[1]
        case Binary():
            sizes = parts[0] + parts[1]
        case _:
            sizes = parts[0].max(tuple(range(value.rank - 1)), keepdims=True)
    return np.asarray(sizes * whole / (sizes.max() or 1))


def _uneven_sizes(sizes: Array) -> Array | None:
    """Returns the sizes along the axis where they differ most, if that is worth a scale each."""
    best, widest = None, _LEAST_SPREAD
    for axis in range(sizes.ndim) if np.isfinite(sizes).all() and sizes.any() else ():
        line = sizes.max(tuple({*range(sizes.ndim)} - {axis}), keepdims=True)
        line = np.where(line > 0, line, line.max())
        if (spread := line.max() / np.quantile(line, _LEAST_SHARE, method="lower")) > widest:
            best, widest = line, spread
    return best


def _differ_in_units(graph: Graph, y: Value, sizes: Array, samples: Sequence[Sample]) -> bool:
    """Tells small parts from logits that happen to lie near 0, which vary as much as the others."""
    stack = np.stack([run(graph, sample)[graph.outputs.index(y)] for sample in samples])
    others = tuple({*range(stack.ndim)} - {1 + int(np.argmax(sizes.shape))})
    deviations, line = finite(stack).std(others), sizes.ravel()
    is_small = line * _LEAST_SPREAD < line.max()
    varies_less = np.median(deviations[~is_small]) > _LEAST_CONTRAST * np.median(
        deviations[is_small]
    )
    return bool(varies_less or np.median(line[is_small]) * 256 < line.max())


def _scaled(b: Builder, value: Value, gains: Array, tree: _Tree) -> Value:
    """Builds `value * gains`, with the gains as far back in the tree as they go."""
    if value.data is not None:
        return constant(value.data * gains, value.dtype)
    node, origin = tree.get(value), (value.producer.origin if value.producer else b.origin)
    operands = _scaled_operands(b, node, gains, tree) if node else None
    b.origin = origin
    if node and operands:
        return b.add(node.op, *operands)
    return c.mul(b, value, constant(gains, value.dtype))


def _scaled_operands(b: Builder, node: Node[Op], gains: Array, tree: _Tree) -> list[Value] | None:
    x, result = node.inputs[0], node.output
    is_by_channel = gains.size == gains.shape[-1]
    if all(operand not in tree for operand in node.inputs):
        channels = np.broadcast_to(gains.ravel(), result.shape[-1:]) if is_by_channel else None
        return None if channels is None else [x, *scaled_parameters(node, None, channels)]
    whole = np.broadcast_to(gains, result.shape)
    match node.op:
        case Concat(axis):
            cuts = np.cumsum([part.shape[axis] for part in node.inputs])[:-1]
            shares = np.split(whole, cuts, axis)
        case Transpose(permutation):
            shares = [whole.transpose(np.argsort(permutation))]
        case Reshape():
            shares = [whole.reshape(x.shape)]
        case Binary(BinaryFunction.MUL):
            taker = max(node.inputs, key=lambda v: (v.data is not None, v.type.size))
            return [_scaled(b, v, gains, tree) if v is taker else v for v in node.inputs]
        case Binary():
            shares = [gains, gains]
        case _ if is_by_channel:
            shares = [gains]
        case _:
            return None
    pairs = zip(node.inputs, shares, strict=True)
    return [_scaled(b, v, compacted(share), tree) if share.size else v for v, share in pairs]
