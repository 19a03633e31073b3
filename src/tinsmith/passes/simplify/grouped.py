"""Keeps four-bit weights that a model widens as it runs, as torchao's models do.

These rules run before constants are folded, which would turn such weights into float32.
"""

import numpy as np

from tinsmith.ir import Array, DType, Graph, Node, Replacement, Rewriter, Value, constant, rule
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import BinaryFunction, Cast
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Reshape
from tinsmith.ops.quantized.grouped import GROUP_MULTIPLE, GroupedEmbedding, GroupedLinear
from tinsmith.passes.matching import operands


def _stored(value: Value) -> Array | None:
    """Returns the constant that a float32 value is a reshaped or a widened form of."""
    shape = value.shape
    while value.dtype is DType.FLOAT32 and (cast := value.made_by(Cast)):
        value = cast.inputs[0]
    while reshape := value.made_by(Reshape):
        value = reshape.inputs[0]
    return None if value.data is None or value.type.quantization else value.data.reshape(shape)


def _is_four_bit(codes: Array) -> bool:
    return codes.dtype.kind == "i" and bool(codes.min() >= -8 and codes.max() <= 7)


def _parts(weight: Value, multiple: int = GROUP_MULTIPLE) -> list[Value] | None:
    """Returns the codes, the scales and any zeros of `reshape((codes - zeros) * scales)`."""
    if weight.rank != 2 or weight.dtype is not DType.FLOAT32 or not weight.type.size:
        return None
    reshape = weight.made_by(Reshape)
    product = reshape.inputs[0] if reshape else weight
    if not (factors := operands(product, BinaryFunction.MUL)):
        return None
    terms = operands(factors[0], BinaryFunction.SUB) or factors[:1]
    found = [_stored(value) for value in (terms[0], factors[1], *terms[1:])]
    arrays = [array for array in found if array is not None]
    size = product.shape[-1] if product.rank else 1
    if len(arrays) < len(found) or size % multiple or weight.shape[1] % size:
        return None
    codes, scales, *zeros = arrays
    if codes.shape != product.shape or any(x.shape[-1] != 1 for x in (scales, *zeros)):
        return None
    if not all(map(_is_four_bit, (codes, *zeros))):
        return None

    def by_group(array: Array, dtype: DType) -> Value:
        whole = np.broadcast_to(array, (*product.shape[:-1], 1)).reshape(weight.shape[0], -1)
        return constant(whole.copy(), dtype)

    offsets = [by_group(array, DType.INT8) for array in zeros if array.any()]
    return [
        constant(codes.reshape(weight.shape), DType.INT8),
        by_group(scales, DType.FLOAT32),
        *offsets,
    ]


@rule(Linear)
def _linear(b: Rewriter, node: Node[Linear]) -> Replacement:
    """Linear(x, (codes - zeros) * scales) -> GroupedLinear(x, codes, scales, zeros)."""
    x, weight, bias = node.inputs
    if parts := _parts(weight):
        return b.add(GroupedLinear(rounds_input=False), x, *parts[:2], bias, *parts[2:])
    return None


@rule(Take)
def _embedding(b: Rewriter, node: Node[Take]) -> Replacement:
    """Take((codes - zeros) * scales, indices) -> GroupedEmbedding(indices, codes, ...)."""
    table, indices = node.inputs
    parts = _parts(table) if node.op.axis == 0 else None
    return b.add(GroupedEmbedding(node.op.wrap), indices, *parts) if parts else None


def notes_on_widening(graph: Graph) -> tuple[str, ...]:
    """Says, for an imported graph, where four-bit weights have groups that no kernel takes."""
    places = [
        node.origin
        for node in graph.nodes
        if isinstance(node.op, Linear | Take)
        and any(_parts(value, multiple=1) and not _parts(value) for value in node.inputs[:2])
    ]
    if not places:
        return ()
    return (
        f"Four-bit weights are widened in {len(places)} of the layers, since their groups are no"
        f" multiple of {GROUP_MULTIPLE}. The first is {places[0]}",
    )


RULES = (_linear, _embedding)
