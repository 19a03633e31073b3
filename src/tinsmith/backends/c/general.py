"""Selects the general kernels, which every target has for every element type."""

from collections.abc import Sequence

from tinsmith.backends.c.layer import Layer, selects
from tinsmith.backends.c.tensors import anything
from tinsmith.ir import DType, Node, Op
from tinsmith.kernels.general import indexing, ordering, recurrent, reduction
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.indexing import Combine, Gather, Put, Scatter, Take
from tinsmith.ops.recurrent import Recurrent
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan, TopK

_FUNCTIONS = {
    Reduction.SUM: "add",
    Reduction.MEAN: "add",
    Reduction.PROD: "mul",
    Reduction.MAX: "max",
    Reduction.MIN: "min",
}


def _has_elements(node: Node[Op]) -> bool:
    """Lowering folds most nodes with an empty operand away."""
    return all(value.type.size for value in node.inputs)


def _is_plain(node: Node[Op]) -> bool:
    result = node.outputs[0].type
    return _has_elements(node) and not result.quantization and result.dtype is not DType.FLOAT16


def _combine(op: Put | Scatter) -> str | None:
    return None if op.combine is Combine.REPLACE else op.combine.value


@selects(Take)
def take(layer: Layer[Take]) -> Sequence[Kernel]:
    x, indices, op = layer.input(0, anything), layer.input(1, anything), layer.op
    return [indexing.take(x, indices, layer.output(0, anything), op.axis, op.wrap)]


@selects(Gather)
def gather(layer: Layer[Gather]) -> Sequence[Kernel]:
    x, indices = layer.input(0, anything), layer.input(1, anything)
    return [indexing.gather(x, indices, layer.output(0, anything), layer.op.axis)]


@selects(Put, Scatter, when=lambda node: node.inputs[2].type.size > 0)
def update(layer: Layer[Put | Scatter]) -> Sequence[Kernel]:
    op = layer.op
    views = layer.input(0), layer.input(1, anything), layer.input(2, anything), layer.output()
    if isinstance(op, Put):
        return [indexing.put(*views, op.axis, op.wrap, _combine(op))]
    return [indexing.scatter(*views, op.axis, _combine(op))]


@selects(Reduce, when=_has_elements)
def reduce(layer: Layer[Reduce]) -> Sequence[Kernel]:
    x, output, kind = layer.input(0, anything), layer.output(0, anything), layer.op.reduction
    return [reduction.reduce(layer.machine, x, output, _FUNCTIONS[kind], kind is Reduction.MEAN)]


@selects(Scan)
def scan(layer: Layer[Scan]) -> Sequence[Kernel]:
    x, output = layer.input(0, anything), layer.output(0, anything)
    return [reduction.scan(x, output, layer.op.axis, _FUNCTIONS[layer.op.reduction])]


@selects(ArgReduce)
def arg_reduce(layer: Layer[ArgReduce]) -> Sequence[Kernel]:
    x, output = layer.input(0, anything), layer.output(0, anything)
    return [ordering.arg_reduce(x, output, layer.op.axis, layer.op.largest)]


@selects(TopK)
def top_k(layer: Layer[TopK]) -> Sequence[Kernel]:
    views = layer.input(0, anything), layer.output(0, anything), layer.output(1, anything)
    return [ordering.top_k(*views, layer.op.axis, layer.op.largest)]


@selects(MatMul, when=_is_plain)
def matmul(layer: Layer[MatMul]) -> Sequence[Kernel]:
    views = layer.input(0, anything), layer.input(1, anything), layer.output(0, anything)
    return [reduction.matmul(*views)]


@selects(Recurrent, when=lambda node: _is_plain(node) and node.inputs[1].data is not None)
def recur(layer: Layer[Recurrent]) -> Sequence[Kernel]:
    others = [layer.input(index) for index in range(2, len(layer.node.inputs))]
    operands = [layer.input(0), View.constant(layer.constant(1).T), *others]
    results = [layer.output(index) for index in range(len(layer.results))]
    return [recurrent.recurrent(layer.machine, layer.op.cell.value, operands, results)]


SELECTORS = (take, gather, update, reduce, scan, arg_reduce, top_k, matmul, recur)
