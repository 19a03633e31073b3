"""Holds the lowering rules that serve many operators alike, such as expanding a composite."""

from dataclasses import replace

from tinsmith.ir import Composite, DType, Node, Op, Replacement, Rewriter, rule
from tinsmith.ops import compose as c
from tinsmith.ops.control import ScanLoop
from tinsmith.ops.custom import Custom
from tinsmith.ops.elementwise import Cast
from tinsmith.ops.nested import Nested
from tinsmith.ops.normalization import Softmax
from tinsmith.ops.quantized.normalization import QuantizedSoftmax
from tinsmith.ops.quantized.recurrent import QuantizedCell


@rule(Composite)
def expand(b: Rewriter, node: Node[Composite]) -> Replacement:
    """A composite -> the operators that define it."""
    return node.op.expand(b, *node.inputs)


@rule(Op)
def through_float32(b: Rewriter, node: Node[Op]) -> Replacement:
    """f(x: float16) -> Cast(f(Cast(x, float32)), float16)."""
    if isinstance(node.op, Cast | Custom | Nested):
        return None
    if all(x.dtype is not DType.FLOAT16 for x in node.inputs):
        return None
    wide = [c.cast(b, x, DType.FLOAT32) if x.dtype is DType.FLOAT16 else x for x in node.inputs]
    results = zip(b.add_multiple(node.op, *wide), node.outputs, strict=True)
    return [c.cast(b, result, output.dtype) for result, output in results]


@rule(ScanLoop)
def unroll_cells(b: Rewriter, node: Node[ScanLoop]) -> Replacement:
    """The loop of an integer LSTM or GRU -> its steps, written out as those of a float one are."""
    op = node.op
    if not any(isinstance(inner.op, QuantizedCell) for inner in op.body.nodes):
        return None
    states, captured = node.inputs[: op.carried], node.inputs[op.first_captured :]
    sequences, outputs = node.inputs[op.carried : op.first_captured], []
    for turn in range(sequences[0].shape[0]):
        slices = (c.reshape(b, c.narrow(b, x, 0, turn, 1), x.shape[1:]) for x in sequences)
        results = b.inline(op.body, *states, *slices, *captured)
        states = tuple(results[: op.carried])
        outputs.append([c.with_rank(b, x, x.rank + 1) for x in results[op.carried :]])
    return *states, *(c.concat(b, parts, 0) for parts in zip(*outputs, strict=True))


@rule(Softmax, QuantizedSoftmax)
def softmax_on_last_axis(b: Rewriter, node: Node[Softmax | QuantizedSoftmax]) -> Replacement:
    """Softmax(x, axis) -> Transpose(Softmax(Transpose(x), the last axis))."""
    (x,), axis = node.inputs, node.op.axis
    if axis == x.rank - 1:
        return None
    result = b.add(replace(node.op, axis=x.rank - 1), c.move_axis(b, x, axis, -1))
    return c.move_axis(b, result, -1, axis)
