"""Selects the general kernels, which every target has for every element type."""

from collections.abc import Sequence

from tinsmith.backends.c.layer import Layer, selects
from tinsmith.backends.c.tensors import anything
from tinsmith.ir import DType, Node, Op
from tinsmith.kernels.general import (
    indexing,
    linear_algebra,
    ordering,
    recurrent,
    reduction,
    selection,
)
from tinsmith.kernels.general.roi_align import RoiSampling, roi_align
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.simd import extremes
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.detection import MOST_BIN_SAMPLES, NonMaxSuppression, RoiAlign
from tinsmith.ops.indexing import Combine, Gather, Put, Scatter, Take
from tinsmith.ops.linear_algebra import Cholesky, Solve
from tinsmith.ops.recurrent import Recurrent
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan, TopK
from tinsmith.ops.selection import TrueIndices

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


def _has_native_floats(node: Node[Op]) -> bool:
    return _has_elements(node) and node.inputs[0].dtype is not DType.FLOAT16


def _combine(op: Put | Scatter) -> str | None:
    return None if op.combine is Combine.REPLACE else op.combine.value


@selects(Take)
def take(layer: Layer[Take]) -> Sequence[Kernel]:
    x, indices, op = layer.input(0, anything), layer.input(1, anything), layer.op
    return [indexing.take(x, indices, layer.output(0, anything), op.axis, op.wrap, layer.region)]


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
    x, shape, kind = layer.prologue(), layer.node.inputs[0].shape, layer.op.reduction
    output, is_mean = layer.output(0, anything), kind is Reduction.MEAN
    return [reduction.reduce(layer.machine, x, shape, output, _FUNCTIONS[kind], is_mean)]


@selects(Scan)
def scan(layer: Layer[Scan]) -> Sequence[Kernel]:
    x, output = layer.input(0, anything), layer.output(0, anything)
    return [reduction.scan(x, output, layer.op.axis, _FUNCTIONS[layer.op.reduction])]


@selects(ArgReduce)
def arg_reduce(layer: Layer[ArgReduce]) -> Sequence[Kernel]:
    x, output = layer.input(0, anything), layer.output(0, anything)
    operands = x, output, layer.op.axis, layer.op.largest
    return [extremes.arg_reduce(layer.machine, *operands) or ordering.arg_reduce(*operands)]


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
    operands = [layer.input(0), View.constant(layer.machine.stored(layer.constant(1).T)), *others]
    results = [layer.output(index) for index in range(len(layer.results))]
    return [
        recurrent.recurrent(layer.machine, layer.op.cell.value, operands, results, layer.region)
    ]


@selects(TrueIndices, when=_has_elements)
def true_indices(layer: Layer[TrueIndices]) -> Sequence[Kernel]:
    return [selection.true_indices(layer.input(0, anything), layer.output(0), layer.output(1))]


@selects(NonMaxSuppression, when=_has_native_floats)
def suppress(layer: Layer[NonMaxSuppression]) -> Sequence[Kernel]:
    scores, candidates, groups = (layer.input(index, anything) for index in (1, 2, 3))
    operands, results = (
        (layer.input(0), scores, candidates, groups),
        (layer.output(0), layer.output(1)),
    )
    return [selection.non_max_suppression(operands, *results, layer.op.threshold)]


@selects(RoiAlign, when=_has_native_floats)
def align(layer: Layer[RoiAlign]) -> Sequence[Kernel]:
    op = layer.op
    sampling = RoiSampling(op.scale, op.samples, MOST_BIN_SAMPLES, op.aligned, op.maximum)
    return [roi_align(layer.input(0), layer.input(1), layer.input(2), layer.output(), sampling)]


@selects(Solve, when=_has_native_floats)
def solve(layer: Layer[Solve]) -> Sequence[Kernel]:
    return [linear_algebra.solve(layer.input(0), layer.input(1), layer.output(0), layer.output(1))]


@selects(Cholesky, when=_has_native_floats)
def cholesky(layer: Layer[Cholesky]) -> Sequence[Kernel]:
    return [linear_algebra.cholesky(layer.input(0), layer.output())]


SELECTORS = (
    *(take, gather, update, reduce, scan, arg_reduce, top_k, matmul, recur),
    *(true_indices, suppress, align, solve, cholesky),
)
