"""Computes some rows of a layer's result from some rows of its operands. Rows are axis 1."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tinsmith.ir import Builder, Node, Op, Value
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Elementwise
from tinsmith.ops.movement import Concat
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.dynamic import DynamicLinear
from tinsmith.ops.quantized.normalization import QuantizedLayerNorm, QuantizedRmsNorm
from tinsmith.ops.quantized.pooling import QuantizedAveragePool
from tinsmith.passes.layers import Chain

_WINDOWED = (Conv, MaxPool, AveragePool, QuantizedAveragePool)
_ROW_BY_ROW = (
    Elementwise,
    Linear,
    DynamicLinear,
    LayerNorm,
    RmsNorm,
    QuantizedLayerNorm,
    QuantizedRmsNorm,
)


def has_rows(layer: Chain) -> bool:
    """Tells whether any rows of this layer's result can be computed without the others."""
    op, result = layer.nodes[0].op, layer.outputs[0]
    quantization = result.type.quantization
    if result.rank < 3 or not result.type.size or (quantization and quantization.axis is not None):
        return False
    if isinstance(op, _WINDOWED):
        return max(op.window.padding[0]) < op.window.span[0]
    return op.axis != 1 if isinstance(op, Concat) else isinstance(op, _ROW_BY_ROW)


def reach_of(node: Node[Op], rows: range) -> range:
    """Returns the first operand's rows, padding included, that these rows of the result read."""
    if not isinstance(node.op, _WINDOWED):
        return rows
    window = node.op.window
    start = rows.start * window.stride[0] - window.padding[0][0]
    return range(start, start + (len(rows) - 1) * window.stride[0] + window.span[0])


def _rows_read(node: Node[Op], rows: range) -> list[range | None]:
    """Returns, for each operand, the rows that these rows read, or None if they read it all."""
    x, op = node.inputs[0], node.op
    alike = [
        rows if value.rank == x.rank and value.shape[1] == node.output.shape[1] else None
        for value in node.inputs
    ]
    if not isinstance(op, _WINDOWED):
        return alike
    reach = reach_of(node, rows)
    inside = range(max(reach.start, 0), min(reach.stop, x.shape[1]))
    return [inside, None, None] if isinstance(op, Conv) else [inside, *alike[1:]]


def rows_needed(nodes: Sequence[Node[Op]], rows: range) -> dict[Value, range]:
    """Returns the rows of each value that these rows of the last node's result depend on."""
    needed = {nodes[-1].output: rows}
    for node in reversed(nodes):
        for value, read in zip(node.inputs, _rows_read(node, needed[node.output]), strict=True):
            if read is None and value.producer not in nodes:
                continue
            read = read or range(value.shape[1])
            known = needed.get(value, read)
            needed[value] = range(min(known.start, read.start), max(known.stop, read.stop))
    return needed


def op_for_rows(node: Node[Op], rows: range) -> Op:
    """Returns the operator, with only the padding that these rows touch."""
    op = node.op
    if not isinstance(op, _WINDOWED):
        return op
    reach = reach_of(node, rows)
    padding = (max(-reach.start, 0), max(reach.stop - node.inputs[0].shape[1], 0))
    op = replace(op, window=replace(op.window, padding=(padding, *op.window.padding[1:])))
    if isinstance(op, AveragePool):
        before, after = map(min, op.counted[0], padding)
        op = replace(op, counted=((before, after), *op.counted[1:]))
    return op


def add_strip(
    b: Builder, nodes: Sequence[Node[Op]], rows: range, outside: Mapping[Value, Value]
) -> Value:
    """Adds the nodes for these rows of the last one's result. `outside` renames their operands."""
    needed = rows_needed(nodes, rows)
    strips: dict[Value, Value] = {}
    for node in nodes:
        b.origin, wanted = node.origin, needed[node.output]
        operands = []
        for value, read in zip(node.inputs, _rows_read(node, wanted), strict=True):
            source = strips.get(value) or outside.get(value, value)
            first = needed[value].start if value in strips else 0
            operands.append(
                c.narrow(b, source, 1, read.start - first, len(read)) if read else source
            )
        strips[node.output] = b.add(op_for_rows(node, wanted), *operands)
    return strips[nodes[-1].output]
