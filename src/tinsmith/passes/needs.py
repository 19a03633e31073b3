"""Finds the part of each tensor that can affect a result, where sizes vary at run time.

A graph with bounded sizes computes on padded tensors, and hides the padding wherever it could be
seen, as in `Select(iota < size, x, 0)`. Only the first `size` elements of that `x` are needed. This
analysis carries that fact backwards through the graph, so that kernels can skip the rest, and the
time of a run follows its real sizes. An operator that has no rule here needs all of its operands.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tinsmith.ir import Builder, DType, Graph, Node, Op, Shape, Value, rebuilt
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.elementwise import (
    DIVISIONS,
    Binary,
    BinaryFunction,
    Cast,
    Compare,
    Comparison,
    Elementwise,
    Select,
)
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from tinsmith.ops.nested import Fused
from tinsmith.ops.normalization import Attention, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import AveragePool, MaxPool
from tinsmith.ops.quantized.dynamic import DynamicLinear
from tinsmith.ops.quantized.grouped import GroupedLinear
from tinsmith.ops.quantized.normalization import (
    QuantizedLayerNorm,
    QuantizedRmsNorm,
    QuantizedSoftmax,
)
from tinsmith.ops.quantized.primitives import Table
from tinsmith.ops.recurrent import Recurrent
from tinsmith.ops.reduction import Reduce

_MOST_TERMS = 4


class Term(NamedTuple):
    """`size * scale + offset`, where the size is an integer scalar of the graph, or else zero."""

    size: Value | None
    scale: int = 1
    offset: int = 0


Prefix: TypeAlias = tuple[Term, ...]
"""How many leading elements of an axis count: the greatest of these terms, or all if none."""
Need: TypeAlias = tuple[Prefix, ...]
"""A prefix for each axis."""


@dataclass(frozen=True)
class Needs:
    """`parts` has the needed part of each value. A value that is missing from it is needed whole.

    `masks` has the values that are false, or minus infinity, outside some part.
    """

    parts: Mapping[Value, Need]
    masks: Mapping[Value, Need]

    def partial_axes(self, value: Value) -> tuple[int, ...]:
        return tuple(axis for axis, prefix in enumerate(self.parts.get(value, ())) if prefix)


def find_needs(graph: Graph) -> Needs:
    """Analyses a graph. A node's needs only name sizes that are computed before that node."""
    steps = list(_flattened(graph))
    masks: dict[Value, Need] = {}
    for _, op, inputs, outputs in steps:
        if any(mask := _mask_of(op, inputs, outputs[0], masks)):
            masks[outputs[0]] = mask
    if not masks:
        return Needs({}, {})
    made_at = dict.fromkeys(graph.sources, -1)
    made_at |= {value: at for at, node in enumerate(graph.nodes) for value in node.outputs}
    parts = {value: _whole(value) for value in graph.results}

    def settled(value: Value, at: int) -> Need:
        def is_known(term: Term) -> bool:
            return term.size is None or made_at.get(term.size, at) < at

        need = parts.get(value, _whole(value))
        return tuple(prefix if all(map(is_known, prefix)) else () for prefix in need)

    for at, op, inputs, outputs in reversed(steps):
        is_alone = not any(value in parts for value in outputs[1:])
        parts |= {value: settled(value, at) for value in outputs if value in parts}
        if not is_alone or outputs[0] not in parts:
            parts[outputs[0]] = _whole(outputs[0])
        asked = _operand_needs(op, inputs, outputs[0].shape, parts[outputs[0]], masks)
        for index, x in enumerate(inputs):
            need = _within(x.shape, asked[index]) if index < len(asked) else _whole(x)
            parts[x] = tuple(map(_either, parts.get(x, need), need))
    parts |= {value: settled(value, 0) for value in graph.sources}
    return Needs({v: need for v, need in parts.items() if any(need) and v.data is None}, masks)


def skip_unneeded(graph: Graph) -> Graph:
    """Computes sizes first, and drops each `Select` that only clears elements that nothing needs.

    Before: `Attention(q, Select(iota < n, k, 0), ..., Select(iota < n, mask, -inf))`.
    After: `Attention(q, k, ..., Select(iota < n, mask, -inf))`, whose kernel reads `n` keys.
    """
    if not find_needs(graph).masks:
        return graph
    early: dict[Node[Op], None] = {}
    for node in graph.nodes:
        is_ready = all(x.producer is None or x.producer in early for x in node.inputs)
        if is_ready and all(x.type.size == 1 for x in (*node.inputs, *node.outputs)):
            early[node] = None
    graph = replace(graph, nodes=(*early, *(node for node in graph.nodes if node not in early)))
    needs = find_needs(graph)

    def unmasked(_: Builder, node: Node[Op], operands: list[Value]) -> Sequence[Value] | None:
        if not isinstance(node.op, Select) or node.output in needs.masks:
            return None
        (condition, x, _fill), need = node.inputs, needs.parts.get(node.output)
        compare = condition.made_by(Compare)
        if not (compare and need and condition in needs.masks and x.type == node.output.type):
            return None
        pairs = zip(needs.masks[condition], need, strict=True)
        return operands[1:2] if all(mask == own for mask, own in pairs if mask) else None

    return rebuilt(graph, unmasked)[0]


def _flattened(graph: Graph) -> Iterator[tuple[int, Op, Sequence[Value], Sequence[Value]]]:
    """Yields each node's position, operator, operands and results, also from inside fused nodes."""
    for at, node in enumerate(graph.nodes):
        if not isinstance(node.op, Fused):
            yield at, node.op, node.inputs, node.outputs
            continue
        body = node.op.body
        outer = dict(zip((*body.inputs, *body.outputs), (*node.inputs, *node.outputs), strict=True))
        for member in body.nodes:
            inputs, outputs = (
                [outer.get(x, x) for x in s] for s in (member.inputs, member.outputs)
            )
            yield at, member.op, inputs, outputs


def _whole(x: Value) -> Need:
    return ((),) * x.rank


def _within(shape: Shape, need: Need) -> Need:
    """Fits a need to an operand, of which an axis that broadcasts is needed whole."""
    if len(need) != len(shape):
        return ((),) * len(shape)
    return tuple(
        () if n == 1 or any(not term.size and term.offset >= n for term in prefix) else prefix
        for n, prefix in zip(shape, need, strict=True)
    )


def _either(first: Prefix, second: Prefix) -> Prefix:
    """Returns a prefix that covers both."""
    offsets: dict[tuple[Value | None, int], int] = {}
    for size, scale, offset in (*first, *second):
        offsets[size, scale] = max(offsets.get((size, scale), offset), offset)
    if not first or not second or len(offsets) > _MOST_TERMS:
        return ()
    return tuple(Term(size, scale, offset) for (size, scale), offset in offsets.items())


def _stretched(prefix: Prefix, step: int, reach: int) -> Prefix:
    """Returns what is read if element `i` reads up to just before `i * step + reach`."""
    return tuple(Term(t.size, t.scale * step, (t.offset - 1) * step + reach) for t in prefix)


def _reshaped(need: Need, old: Shape, new: Shape) -> Need:
    """Returns a part under another shape that covers it. An axis that is cut up is whole."""
    result: list[Prefix] = [()] * len(new)
    starts = {math.prod(new[:axis]): axis for axis, extent in enumerate(new) if extent > 1}
    for axis, prefix in enumerate(need):
        home = starts.get(math.prod(old[:axis]))
        if prefix and home is not None:
            unit, other = math.prod(old[axis + 1 :]), math.prod(new[home + 1 :])
            if all(term.scale * unit % other == 0 for term in prefix):
                result[home] = tuple(
                    Term(size, scale * unit // other, -(-offset * unit // other))
                    for size, scale, offset in prefix
                )
    return tuple(result)


def _scalar(x: Value) -> Term:
    while reshape := x.made_by(Reshape):
        x = reshape.inputs[0]
    return Term(x) if x.data is None else Term(None, 0, int(x.data.item()))


def _mask_of(op: Op, inputs: Sequence[Value], output: Value, masks: Mapping[Value, Need]) -> Need:
    """Returns the part outside which a result is known to be false or minus infinity."""

    def given(x: Value) -> Need:
        need = masks.get(x, ())
        return tuple(
            p if n == m else () for p, n, m in zip(need, x.shape, output.shape, strict=False)
        )

    match op:
        case Compare(Comparison.LESS):
            places, size = inputs
            is_size = size.dtype is DType.INT32 and size.type.size == 1 and size.data is None
            count = places.type.size
            if is_size and places.data is not None and count > 1 and count in places.shape:
                is_iota = np.array_equal(places.data.ravel(), np.arange(count))
                return tuple((_scalar(size),) if is_iota and n > 1 else () for n in places.shape)
        case Binary(BinaryFunction.AND) if output.dtype is DType.BOOL:
            first, second = (given(x) or _whole(output) for x in inputs)
            return tuple(a or b for a, b in zip(first, second, strict=True))
        case Select() if inputs[0] in masks and (fill := inputs[2].data) is not None:
            return given(inputs[0]) if np.all(fill == -math.inf) else ()
        case Broadcast():
            return given(inputs[0])
        case Cast() if inputs[0].dtype.is_float and output.dtype.is_float:
            return given(inputs[0])
        case Transpose(order) if inputs[0] in masks:
            return tuple(masks[inputs[0]][axis] for axis in order)
        case Reshape() if inputs[0] in masks:
            return _reshaped(masks[inputs[0]], inputs[0].shape, output.shape)
    return ()


def _operand_needs(
    op: Op, inputs: Sequence[Value], shape: Shape, need: Need, masks: Mapping[Value, Need]
) -> Sequence[Need]:
    """Returns what a part of a result needs of the first operands. It needs the others whole."""
    x = inputs[0]
    match op:
        case Select() if x in masks:
            axes = zip(masks[x], need, strict=True)
            return need, tuple(mask or own for mask, own in axes), need
        case Binary() if op.function in DIVISIONS and x.dtype.is_integer:
            return [need]  # Any divisor that is left over from before might be zero.
        case Table() | Reduce():
            return [need]
        case Elementwise() | Broadcast() | Concat():
            return [need] * len(inputs)
        case Reshape():
            return [_reshaped(need, shape, x.shape)]
        case Transpose(order):
            return [tuple(need[order.index(axis)] for axis in range(x.rank))]
        case Slice():
            return [tuple(map(_sliced, need, op.shape, op.start, op.step))]
        case Pad():
            return [
                tuple(_stretched(p, 1, 1 - n) for p, (n, _) in zip(need, op.padding, strict=True))
            ]
        case Linear() | DynamicLinear() | GroupedLinear() | LayerNorm() | RmsNorm():
            return [(*need[:-1], ())]
        case QuantizedLayerNorm() | QuantizedRmsNorm():
            return [(*need[:-1], ())]
        case Softmax(axis) | QuantizedSoftmax(axis):
            return [(*need[:axis], (), *need[axis + 1 :])]
        case MatMul():
            return (*need[:-1], ()), (*need[:-2], (), need[-1])
        case Conv(window) | MaxPool(window) | AveragePool(window):
            reaches = (
                n - before for n, (before, _) in zip(window.span, window.padding, strict=True)
            )
            return [(need[0], *map(_stretched, need[1:-1], window.stride, reaches), ())]
        case Recurrent():
            return [(*need[:2], ())]
        case Take(axis):
            index = inputs[1]
            is_one = index.type.size == 1 and not op.wrap
            taken = _stretched((_scalar(index),), 1, 2) if is_one else ()
            return [(*need[:axis], taken, *need[axis + index.rank :])]
        case Attention():
            keys = masks[inputs[3]][3] if inputs[3:] and inputs[3] in masks else ()
            pairs = (need[0], (), keys, ())
            return (*need[:3], ()), pairs, pairs, (*need[:3], keys)
    return ()


def _sliced(prefix: Prefix, count: int, start: int, step: int) -> Prefix:
    return _stretched(prefix or (Term(None, 0, count),), step, start + 1) if step > 0 else ()
