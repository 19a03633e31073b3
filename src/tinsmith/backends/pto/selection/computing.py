"""Selects library kernels for the operators that compute."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from tinsmith.backends.pto.selection.table import (
    FLOATS,
    KernelCall,
    configured,
    need,
    selects,
    stored,
)
from tinsmith.ir import DType, Node, Op, Shape, Value
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear, MatMul
from tinsmith.ops.elementwise import Binary, Cast, Clamp, Compare, Select, Unary
from tinsmith.ops.movement import Broadcast
from tinsmith.ops.normalization import Attention, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.reduction import Reduce
from tinsmith.tile.library import maps, products, rows
from tinsmith.tile.library.functions import FUNCTIONS

_LOGIC = {"not": "equal", "and": "min", "or": "max", "xor": "not_equal"}
"""On bytes of 0 and 1."""


def _float_dtype(node: Node[Op]) -> DType:
    dtype = node.output.dtype
    need(dtype in FLOATS, f"computes {node.op.name} on floats, and not on {dtype.value}")
    return dtype


def _single_axes(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for axis, extent in enumerate(shape) if extent == 1)


def _as_rows(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), shape[-1]


def _map(
    function: str, result: Value, operands: Sequence[Value], constants: tuple[Value, ...] = ()
) -> KernelCall:
    """Selects an elementwise kernel, after merging axes along which the operands repeat alike."""
    operands = (*operands, *constants)
    axes = [
        (tuple(x.shape[axis] == 1 for x in operands), extent)
        for axis, extent in enumerate(result.shape)
        if extent > 1
    ]
    merged = [(key, math.prod(n for _, n in run)) for key, run in groupby(axes, lambda a: a[0])]
    merged = [((False,) * len(operands), 1)] * (2 - len(merged)) + merged
    extents = tuple(extent for _, extent in merged)
    kernel = configured(
        maps.elementwise,
        result.dtype,
        function=function,
        operand_dtypes=tuple(stored(x.dtype).numpy for x in operands),
        batch=extents[:-2],
        broadcast=tuple(
            tuple(axis for axis, (repeats, _) in enumerate(merged) if repeats[index])
            for index in range(len(operands))
        ),
    )
    return KernelCall(kernel, extents[-2:], constants)


@selects(Unary, Binary)
def _function(node: Node[Unary | Binary]) -> Iterator[KernelCall]:
    name, result = node.op.function.value, node.output
    if result.dtype is DType.BOOL:
        zeros = (c.scalar(0, result),) if name == "not" else ()
        yield _map(_LOGIC[name], result, node.inputs, zeros)
    else:
        _float_dtype(node)
        need(name in FUNCTIONS, f"has no tile kernel for {name}")
        yield _map(name, result, node.inputs)


@selects(Compare)
def _compare(node: Node[Compare]) -> Iterator[KernelCall]:
    need(node.inputs[0].dtype is not DType.INT32, "compares in float32, which rounds int32")
    yield _map(node.op.comparison.value, node.output, node.inputs)


@selects(Cast, Select, Broadcast)
def _choice(node: Node[Op]) -> Iterator[KernelCall]:
    if isinstance(node.op, Cast) or node.output.dtype is not DType.BOOL:
        _float_dtype(node)
    yield _map("select" if isinstance(node.op, Select) else "copy", node.output, node.inputs)


@selects(Clamp)
def _clamp(node: Node[Clamp]) -> Iterator[KernelCall]:
    _float_dtype(node)
    for function, bound in ("max", node.op.low), ("min", node.op.high):
        if bound is not None:
            yield _map(function, node.output, node.inputs, (c.scalar(bound, node.output),))


@selects(RmsNorm)
def _rms_norm(node: Node[RmsNorm]) -> Iterator[KernelCall]:
    kernel = configured(rows.rms_norm, _float_dtype(node), epsilon=node.op.epsilon, weighted=True)
    yield KernelCall(kernel, _as_rows(node.output.shape))


@selects(LayerNorm)
def _layer_norm(node: Node[LayerNorm]) -> Iterator[KernelCall]:
    kernel = configured(rows.layer_norm, _float_dtype(node), epsilon=node.op.epsilon)
    yield KernelCall(kernel, _as_rows(node.output.shape))


@selects(Softmax)
def _softmax(node: Node[Softmax]) -> Iterator[KernelCall]:
    need(node.op.axis == node.output.rank - 1, "takes a softmax along the last axis")
    kernel = configured(rows.softmax, _float_dtype(node), log=node.op.log)
    yield KernelCall(kernel, _as_rows(node.output.shape))


@selects(Reduce)
def _reduce(node: Node[Reduce]) -> Iterator[KernelCall]:
    dtype, name, axes = _float_dtype(node), node.op.reduction.value, node.op.axes
    need(name in maps.REDUCTIONS, f"has no tile kernel for {name}")
    shape = list(node.inputs[0].shape)
    runs = [list(run) for reduced, run in groupby(range(len(shape)), axes.__contains__) if reduced]
    rounds_once = len(runs) <= 1 or dtype is DType.FLOAT32
    need(rounds_once, "reduces float16 along neighbouring axes")
    for run in runs:
        first, end = run[0], run[-1] + 1
        outer, length, inner = (
            math.prod(p) for p in (shape[:first], shape[first:end], shape[end:])
        )
        shape[first:end] = [1] * len(run)
        if inner == 1:
            yield KernelCall(configured(maps.reduce_rows, dtype, reduction=name), (outer, length))
        else:
            kernel = configured(maps.reduce_columns, dtype, reduction=name, batch=(outer,))
            yield KernelCall(kernel, (length, inner))


@selects(Linear)
def _linear(node: Node[Linear]) -> Iterator[KernelCall]:
    kernel = configured(products.matmul, _float_dtype(node), transposed=True, biased=True)
    yield KernelCall(kernel, (*_as_rows(node.output.shape), node.inputs[0].shape[-1]))


@selects(MatMul)
def _matmul(node: Node[MatMul]) -> Iterator[KernelCall]:
    shape = node.output.shape
    broadcast = tuple(_single_axes(x.shape[:-2]) for x in node.inputs)
    kernel = configured(products.matmul, _float_dtype(node), batch=shape[:-2], broadcast=broadcast)
    yield KernelCall(kernel, (*shape[-2:], node.inputs[0].shape[-1]))


@selects(Attention)
def _attention(node: Node[Attention]) -> Iterator[KernelCall]:
    q, k, v, *masks = node.inputs
    need(k.shape == v.shape, "takes attention with keys and values of one depth")
    batch, heads, queries, depth = q.shape
    groups = (k.shape[1], heads // k.shape[1])
    mask = None
    if masks:
        leading, own_heads, *matrix = masks[0].shape
        mask = _single_axes((leading, *(groups if own_heads > 1 else (1, 1)), *matrix))
    options = {"scale": node.op.scale, "batch": (batch, *groups), "shared": (2,), "mask": mask}
    kernel = configured(products.flash_attention, _float_dtype(node), **options)
    yield KernelCall(kernel, (queries, k.shape[2], depth))
