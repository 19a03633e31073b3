"""Selects library kernels for the operators that only move elements."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinsmith.backends.pto.selection.table import KernelCall, configured, need, selects
from tinsmith.ir import DType, Node, constant
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from tinsmith.passes.layout.axes import swaps
from tinsmith.tile.library import movement


@selects(Reshape)
def _reshape(node: Node[Reshape]) -> Iterator[KernelCall]:
    return iter(())


@selects(Transpose)
def _transpose(node: Node[Transpose]) -> Iterator[KernelCall]:
    x = node.inputs[0]
    for outer, passed, moved, inner in swaps(x.shape, node.op.permutation):
        if inner == 1:
            yield KernelCall(
                configured(movement.transpose, x.dtype, batch=(outer,)), (passed, moved)
            )
        else:
            kernel = configured(movement.split_heads, x.dtype, heads=moved, batch=(outer,))
            yield KernelCall(kernel, (passed, inner))


@selects(Slice)
def _slice(node: Node[Slice]) -> Iterator[KernelCall]:
    """Slices each axis in two crops: to whole steps, and then each step to one position."""
    x, op = node.inputs[0], node.op

    def crop(rows_: int, width: int, start: int, kept: int) -> Iterator[KernelCall]:
        if kept < width:
            kernel = configured(movement.crop, x.dtype, before=start, after=width - start - kept)
            yield KernelCall(kernel, (rows_, kept))

    for axis, (extent, start, count) in enumerate(zip(x.shape, op.start, op.shape, strict=True)):
        step = op.step[axis] if count > 1 else 1
        need(0 < count * step <= extent, "takes a slice of whole steps, and only forwards")
        outer, inner = math.prod(op.shape[:axis]), math.prod(x.shape[axis + 1 :])
        first = min(start, extent - count * step)
        yield from crop(outer, extent * inner, first * inner, count * step * inner)
        yield from crop(outer * count, step * inner, (start - first) * inner, inner)


def _joining(dtype: DType, outer: int, widths: Sequence[int]) -> KernelCall:
    return KernelCall(
        configured(movement.concat, dtype, others=tuple(widths[1:])), (outer, widths[0])
    )


@selects(Concat)
def _concat(node: Node[Concat]) -> Iterator[KernelCall]:
    axis, result = node.op.axis, node.output
    widths = [math.prod(part.shape[axis:]) for part in node.inputs]
    yield _joining(result.dtype, math.prod(result.shape[:axis]), widths)


@selects(Pad)
def _pad(node: Node[Pad]) -> Iterator[KernelCall]:
    """Joins constants to both ends of each axis in turn."""
    x, result = node.inputs[0], node.output
    fill = np.array(node.op.value, x.dtype.numpy)
    for axis, padding in enumerate(node.op.padding):
        outer, inner = math.prod(result.shape[:axis]), math.prod(x.shape[axis + 1 :])
        before, after = (
            (constant(np.broadcast_to(fill, (outer, count * inner))),) if count else ()
            for count in padding
        )
        if any(padding):
            widths = [count * inner for count in (padding[0], x.shape[axis], padding[1]) if count]
            yield replace(_joining(x.dtype, outer, widths), leading=before, constants=after)


@selects(Take)
def _take(node: Node[Take]) -> Iterator[KernelCall]:
    (table, indices), axis = node.inputs, node.op.axis
    need(math.prod(table.shape[:axis]) == 1 and not node.op.wrap, "gathers only whole rows")
    kernel = configured(movement.gather, table.dtype, entries=table.shape[axis])
    yield KernelCall(kernel, (indices.type.size, math.prod(table.shape[axis + 1 :])))
