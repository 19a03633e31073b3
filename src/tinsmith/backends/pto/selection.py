"""Says which library kernels compute a node, and on what shapes."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

from tinsmith.ir import DType, Node, Op, Shape, Value
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear, MatMul
from tinsmith.ops.elementwise import Binary, Cast, Clamp, Select, Unary
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Broadcast, Concat, Reshape, Slice, Transpose
from tinsmith.ops.normalization import Attention, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.reduction import Reduce
from tinsmith.tile import Kernel
from tinsmith.tile.launch import LARGEST_TENSOR
from tinsmith.tile.library import maps, movement, products, rows
from tinsmith.tile.library.functions import FUNCTIONS

_FLOATS = (DType.FLOAT16, DType.FLOAT32)
_STORABLE = (*_FLOATS, DType.INT8, DType.INT32, DType.BOOL)


class NoKernelError(Exception):
    """Why the library cannot compute a node."""


@dataclass(frozen=True)
class Call:
    """A node's first call reads its operands, and each later one the result of the call before.

    A node with no call only renames its operand.
    """

    kernel: Kernel
    shape: Shape
    constants: tuple[Value, ...] = ()
    """Further operands."""


_Selector: TypeAlias = Callable[[Node[Any]], Iterator[Call]]
_SELECTORS: dict[type[Op], _Selector] = {}


def _selects(*kinds: type[Op]) -> Callable[[_Selector], _Selector]:
    def register(selector: _Selector) -> _Selector:
        _SELECTORS.update(dict.fromkeys(kinds, selector))
        return selector

    return register


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise NoKernelError(otherwise)


def select(node: Node[Op]) -> list[Call]:
    """Raises `NoKernelError` if there is none. It traces nothing, so it is cheap."""
    _need(type(node.op) in _SELECTORS, f"pto has no tile kernel for {node.op.name}")
    for value in *node.inputs, *node.outputs:
        _need(value.type.quantization is None, "pto takes no quantized tensor")
        _need(value.dtype in _STORABLE, f"pto has no {value.dtype.value}")
        _need(1 <= value.type.size <= LARGEST_TENSOR, f"pto takes no tensor of {value.shape}")
    return list(_SELECTORS[type(node.op)](node))


def stored(dtype: DType) -> DType:
    """A bool in global memory is a byte."""
    return DType.INT8 if dtype is DType.BOOL else dtype


@functools.lru_cache(maxsize=1024)
def _configured(kernel: Kernel, dtype: DType, **options: object) -> Kernel:
    """Equal layers share one kernel, which is traced and emitted once."""
    return kernel.configure(dtype=stored(dtype).numpy, **options)


def _float_dtype(node: Node[Op]) -> DType:
    dtype = node.output.dtype
    _need(dtype in _FLOATS, f"pto computes {node.op.name} on floats, and not on {dtype.value}")
    return dtype


def _single_axes(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for axis, extent in enumerate(shape) if extent == 1)


def _as_rows(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), shape[-1]


def _map(
    function: str, result: Value, operands: Sequence[Value], constants: tuple[Value, ...] = ()
) -> Call:
    """Neighbouring axes merge where each operand repeats along both, or along neither."""
    operands = (*operands, *constants)
    axes = [
        (tuple(x.shape[axis] == 1 for x in operands), extent)
        for axis, extent in enumerate(result.shape)
        if extent > 1
    ]
    merged = [(key, math.prod(n for _, n in run)) for key, run in groupby(axes, lambda a: a[0])]
    merged = [((False,) * len(operands), 1)] * (2 - len(merged)) + merged
    extents = tuple(extent for _, extent in merged)
    kernel = _configured(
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
    return Call(kernel, extents[-2:], constants)


@_selects(Unary, Binary)
def _function(node: Node[Unary | Binary]) -> Iterator[Call]:
    name = node.op.function.value
    _float_dtype(node)
    _need(name in FUNCTIONS, f"pto has no tile kernel for {name}")
    yield _map(name, node.output, node.inputs)


@_selects(Cast, Select, Broadcast)
def _choice(node: Node[Op]) -> Iterator[Call]:
    _float_dtype(node)
    yield _map("select" if isinstance(node.op, Select) else "copy", node.output, node.inputs)


@_selects(Clamp)
def _clamp(node: Node[Clamp]) -> Iterator[Call]:
    _float_dtype(node)
    for function, bound in ("max", node.op.low), ("min", node.op.high):
        if bound is not None:
            yield _map(function, node.output, node.inputs, (c.scalar(bound, node.output),))


@_selects(RmsNorm)
def _rms_norm(node: Node[RmsNorm]) -> Iterator[Call]:
    kernel = _configured(rows.rms_norm, _float_dtype(node), epsilon=node.op.epsilon, weighted=True)
    yield Call(kernel, _as_rows(node.output.shape))


@_selects(LayerNorm)
def _layer_norm(node: Node[LayerNorm]) -> Iterator[Call]:
    kernel = _configured(rows.layer_norm, _float_dtype(node), epsilon=node.op.epsilon)
    yield Call(kernel, _as_rows(node.output.shape))


@_selects(Softmax)
def _softmax(node: Node[Softmax]) -> Iterator[Call]:
    _need(node.op.axis == node.output.rank - 1, "pto takes a softmax along the last axis")
    kernel = _configured(rows.softmax, _float_dtype(node), log=node.op.log)
    yield Call(kernel, _as_rows(node.output.shape))


@_selects(Reduce)
def _reduce(node: Node[Reduce]) -> Iterator[Call]:
    dtype, name, axes = _float_dtype(node), node.op.reduction.value, node.op.axes
    _need(name in maps.REDUCTIONS, f"pto has no tile kernel for {name}")
    shape = list(node.inputs[0].shape)
    runs = [list(run) for reduced, run in groupby(range(len(shape)), axes.__contains__) if reduced]
    rounds_once = len(runs) <= 1 or dtype is DType.FLOAT32
    _need(rounds_once, "pto reduces float16 along neighbouring axes")
    for run in runs:
        first, end = run[0], run[-1] + 1
        outer, length, inner = (
            math.prod(p) for p in (shape[:first], shape[first:end], shape[end:])
        )
        shape[first:end] = [1] * len(run)
        if inner == 1:
            yield Call(_configured(maps.reduce_rows, dtype, reduction=name), (outer, length))
        else:
            kernel = _configured(maps.reduce_columns, dtype, reduction=name, batch=(outer,))
            yield Call(kernel, (length, inner))


@_selects(Linear)
def _linear(node: Node[Linear]) -> Iterator[Call]:
    kernel = _configured(products.matmul, _float_dtype(node), transposed=True, biased=True)
    yield Call(kernel, (*_as_rows(node.output.shape), node.inputs[0].shape[-1]))


@_selects(MatMul)
def _matmul(node: Node[MatMul]) -> Iterator[Call]:
    shape = node.output.shape
    broadcast = tuple(_single_axes(x.shape[:-2]) for x in node.inputs)
    kernel = _configured(products.matmul, _float_dtype(node), batch=shape[:-2], broadcast=broadcast)
    yield Call(kernel, (*shape[-2:], node.inputs[0].shape[-1]))


@_selects(Attention)
def _attention(node: Node[Attention]) -> Iterator[Call]:
    q, k, v, *masks = node.inputs
    _need(k.shape == v.shape, "pto takes attention with keys and values of one depth")
    batch, heads, queries, depth = q.shape
    groups = (k.shape[1], heads // k.shape[1])
    mask = None
    if masks:
        leading, own_heads, *matrix = masks[0].shape
        mask = _single_axes((leading, *(groups if own_heads > 1 else (1, 1)), *matrix))
    options = {"scale": node.op.scale, "batch": (batch, *groups), "shared": (2,), "mask": mask}
    kernel = _configured(products.flash_attention, _float_dtype(node), **options)
    yield Call(kernel, (queries, k.shape[2], depth))


@_selects(Reshape)
def _reshape(node: Node[Reshape]) -> Iterator[Call]:
    return iter(())


@_selects(Transpose)
def _transpose(node: Node[Transpose]) -> Iterator[Call]:
    """Each call brings forward the next run of axes that are in order already."""
    x = node.inputs[0]
    wanted = [axis for axis in node.op.permutation if x.shape[axis] > 1]
    order = sorted(wanted)
    for first, axis in enumerate(wanted):
        if (begin := order.index(axis)) == first:
            continue
        end = begin + 1
        while end < len(order) and order[end] == wanted[first + end - begin]:
            end += 1
        parts = order[:first], order[first:begin], order[begin:end], order[end:]
        outer, passed, moved, inner = (math.prod(x.shape[a] for a in part) for part in parts)
        order = parts[0] + parts[2] + parts[1] + parts[3]
        if inner == 1:
            yield Call(_configured(movement.transpose, x.dtype, batch=(outer,)), (passed, moved))
        else:
            kernel = _configured(movement.split_heads, x.dtype, heads=moved, batch=(outer,))
            yield Call(kernel, (passed, inner))


@_selects(Slice)
def _slice(node: Node[Slice]) -> Iterator[Call]:
    """An axis is cropped to whole steps, and then each step to one position."""
    x, op = node.inputs[0], node.op

    def crop(rows_: int, width: int, start: int, kept: int) -> Iterator[Call]:
        if kept < width:
            kernel = _configured(movement.crop, x.dtype, before=start, after=width - start - kept)
            yield Call(kernel, (rows_, kept))

    for axis, (extent, start, count) in enumerate(zip(x.shape, op.start, op.shape, strict=True)):
        step = op.step[axis] if count > 1 else 1
        _need(0 < count * step <= extent, "pto takes a slice of whole steps, and only forwards")
        outer, inner = math.prod(op.shape[:axis]), math.prod(x.shape[axis + 1 :])
        first = min(start, extent - count * step)
        yield from crop(outer, extent * inner, first * inner, count * step * inner)
        yield from crop(outer * count, step * inner, (start - first) * inner, inner)


@_selects(Concat)
def _concat(node: Node[Concat]) -> Iterator[Call]:
    first, *others = (math.prod(part.shape[node.op.axis :]) for part in node.inputs)
    kernel = _configured(movement.concat, node.output.dtype, others=tuple(others))
    yield Call(kernel, (math.prod(node.output.shape[: node.op.axis]), first))


@_selects(Take)
def _take(node: Node[Take]) -> Iterator[Call]:
    (table, indices), axis = node.inputs, node.op.axis
    _need(math.prod(table.shape[:axis]) == 1 and not node.op.wrap, "pto gathers only whole rows")
    kernel = _configured(movement.gather, table.dtype, entries=table.shape[axis])
    yield Call(kernel, (indices.type.size, math.prod(table.shape[axis + 1 :])))
