"""Selects one kernel for a softmax or a norm of codes, on a target that has vectors.

The operator's expansion stays its only definition. It is cut into passes: one for each reduction,
and one for each value that several passes need.
"""

from collections.abc import Sequence

from tinsmith.backends.c.layer import Layer, is_filled, selects
from tinsmith.backends.c.tensors import dense_rows
from tinsmith.ir import Builder, Node, Op, Value
from tinsmith.kernels.expression import load
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.simd.row_passes import RowPasses
from tinsmith.ops.movement import Reshape
from tinsmith.ops.quantized.normalization import (
    QuantizedLayerNorm,
    QuantizedRmsNorm,
    QuantizedSoftmax,
)
from tinsmith.ops.reduction import Reduce, Reduction

_FOLDS = {Reduction.SUM: "add", Reduction.MAX: "max"}


def _is_along_rows(node: Node[Op]) -> bool:
    x = node.inputs[0]
    is_last = not isinstance(node.op, QuantizedSoftmax) or node.op.axis == x.rank - 1
    has_constants = all(value.data is not None for value in node.inputs[1:])
    return is_filled(node) and is_last and has_constants and x.shape[-1] > 1


@selects(QuantizedSoftmax, QuantizedLayerNorm, QuantizedRmsNorm, when=_is_along_rows, epilogue=True)
def _rows(
    layer: Layer[QuantizedSoftmax | QuantizedLayerNorm | QuantizedRmsNorm],
) -> Sequence[Kernel]:
    x, output = layer.input(0, dense_rows), layer.output(0, dense_rows)
    b, source = Builder(), Value(layer.node.inputs[0].type)
    graph = b.finish([source], [layer.op.expand(b, source, *layer.node.inputs[1:])])
    kept = _kept_between_passes(graph.nodes)
    translator = layer.translator()
    translator.seed(source, load(x), None)
    k = KernelBuilder("softmax" if isinstance(layer.op, QuantizedSoftmax) else "norm")
    if x.element is output.element and x.axes == output.axes:
        k.may_overlap(output, x)
    with RowPasses.items(k, layer.machine.lanes, x.shape, layer.region) as passes:
        for node in graph.nodes:
            value = node.output
            if isinstance(node.op, Reduce):
                (terms,), function = node.inputs, _FOLDS[node.op.reduction]
                folded, again = passes.fold(function, translator.of(terms), terms in kept)
                kept.discard(terms)
                translator.seed(terms, again, None)
                translator.seed(value, folded, None)
                continue
            if isinstance(node.op, Reshape):  # It only gives a parameter the rank of the rows.
                translator.seed(value, translator.of(node.inputs[0]), None)
                continue
            expression = translator.translate([node])
            if value in kept and value.shape[-1] == 1:
                translator.seed(value, passes.keep_for_each_row(expression), None)
            elif value in kept and not isinstance(graph.users[value][0].op, Reduce):
                kept.discard(value)
                translator.seed(value, passes.keep(expression), None)
        passes.store(output, layer.epilogue(translator.of(graph.outputs[0])))
    return [k.finish(32 * x.size)]


def _kept_between_passes(nodes: Sequence[Node[Op]]) -> set[Value]:
    """Returns the values that several passes read, or that a pass over elements needs for a row."""
    readers: dict[Value, set[Node[Op]]] = {}
    kept = set()
    for node in reversed(nodes):
        passes = readers.get(node.output, set())
        is_spread = node.output.shape[-1] == 1 and any(p.inputs[0].shape[-1] > 1 for p in passes)
        if len(passes) > 1 or is_spread:
            kept.add(node.output)
        is_own = node.output in kept or isinstance(node.op, Reduce) or not passes
        for value in node.inputs:
            readers.setdefault(value, set()).update({node} if is_own else passes)
    return kept


SELECTORS = (_rows,)
