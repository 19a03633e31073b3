"""Imports sequences and optionals, which exist only during import.

Their lengths are known, so a sequence is a tuple of values, and an optional is a value or None.
"""

from tinsmith.frontends.layers import movement
from tinsmith.frontends.onnx.reader import require_node_count
from tinsmith.frontends.onnx.rule import NodeSite, axis_of, onnx
from tinsmith.frontends.onnx.tensors import Item
from tinsmith.ir import DType, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import replace_extent

Tensors = tuple[Value, ...]


@onnx("SequenceConstruct SequenceEmpty")
def construct(b: NodeSite, *tensors: Value, dtype: int = 0) -> Tensors:
    return tensors


@onnx("SequenceLength")
def length(b: NodeSite, tensors: Tensors) -> Value:
    return constant(len(tensors), DType.INT64)


@onnx("SequenceAt")
def element(b: NodeSite, tensors: Tensors, position: Value) -> Value:
    if not b.known.is_known(position) and len({x.type for x in tensors}) == 1:
        stacked = movement.stack(b, tensors, 0)
        return b.add(Take(0, wrap=True), stacked, c.reshape(b, position, ()))
    return tensors[b.integer(position)]


@onnx("SequenceInsert")
def insert(b: NodeSite, tensors: Tensors, x: Value, position: Value | None = None) -> Tensors:
    index = len(tensors) if position is None else b.integer(position)
    return (*tensors[:index], x, *tensors[index:])


@onnx("SequenceErase")
def erase(b: NodeSite, tensors: Tensors, position: Value | None = None) -> Tensors:
    index = axis_of(-1 if position is None else b.integer(position), len(tensors))
    return (*tensors[:index], *tensors[index + 1 :])


@onnx("SplitToSequence")
def split(
    b: NodeSite, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    axis = axis_of(axis, x.rank)
    extent = x.shape[axis]
    if sizes is not None and sizes.rank:
        counts = b.ints(sizes)
    else:
        most = 1 if sizes is None else b.integer(sizes)
        require_node_count(extent // most)
        counts = [min(most, extent - start) for start in range(0, extent, most)]
    require(sum(counts) == extent and min(counts, default=0) >= 0, "the parts do not add up")
    parts = movement.split(b, x, axis, counts)
    if sizes is None and not keepdims:
        return tuple(c.reshape(b, part, replace_extent(x.shape, axis)) for part in parts)
    return tuple(parts)


@onnx("ConcatFromSequence")
def concat(b: NodeSite, tensors: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    if new_axis:
        return movement.stack(b, tensors, axis_of(axis, tensors[0].rank + 1))
    return c.concat(b, tensors, axis_of(axis, tensors[0].rank))


@onnx("Optional OptionalGetElement", any_item=True)
def optional(b: NodeSite, x: Item = None, *, type: object = None) -> Item:
    return x


@onnx("OptionalHasElement", any_item=True)
def has_element(b: NodeSite, x: Item = None) -> Value:
    return constant(x is not None)
