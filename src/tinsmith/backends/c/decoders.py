"""Selects the kernels that language models need: grouped weights, and attention over a cache."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from tinsmith.backends.c.layer import Layer, is_filled, selects
from tinsmith.backends.c.tensors import anything, dense_rows
from tinsmith.ir import Node, Op, Value
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd import causal, grouped
from tinsmith.kernels.simd.bit_planes import GroupedWeights
from tinsmith.ops.causal import CACHE_MULTIPLE, CausalAttention
from tinsmith.ops.quantized.dynamic import DEEPEST_ROW, LEAST_ROW_SCALE
from tinsmith.ops.quantized.grouped import GROUP_MULTIPLE, GroupedEmbedding, GroupedLinear

_PACKED: WeakKeyDictionary[Value, dict[object, GroupedWeights]] = WeakKeyDictionary()
"""What each constant of codes became. Every entry point is planned more than once."""


def _has_whole_blocks(node: Node[Op]) -> bool:
    _, codes, scales, *_ = node.inputs
    size = codes.shape[1] // scales.shape[1]
    is_constant = all(value.data is not None for value in node.inputs[1:])
    return (
        is_filled(node) and is_constant and size % GROUP_MULTIPLE == 0 and size <= DEEPEST_ROW // 2
    )


def _packed(machine: Machine, lanes: Lanes, parts: Sequence[Value]) -> GroupedWeights:
    """Packs the constants for the codes, the scales and any zeros."""
    known, key = _PACKED.setdefault(parts[0], {}), (machine.target, lanes.count, *parts[1:])
    if key not in known:
        codes, scales, *zeros = (part.data for part in parts if part.data is not None)
        known[key] = GroupedWeights.pack(machine, lanes, codes, scales, zeros[0] if zeros else None)
    return known[key]


@selects(GroupedLinear, when=_has_whole_blocks, epilogue=True)
def _linear(layer: Layer[GroupedLinear]) -> Sequence[Kernel]:
    machine, epilogue, inputs = layer.machine, layer.epilogue(), layer.node.inputs
    weights = _packed(machine, machine.lanes_for(epilogue), inputs[1:3] + inputs[4:])
    kernels, x = [], grouped.GroupedRows(layer.input(0))
    if layer.op.rounds_input:
        rounding, x = grouped.round_groups(machine.lanes, x.values, weights, LEAST_ROW_SCALE)
        kernels.append(rounding)
    output = layer.output(0, dense_rows)
    return [
        *kernels,
        grouped.linear(machine, x, weights, layer.constant(3), output, epilogue, layer.region),
    ]


@selects(GroupedEmbedding, when=_has_whole_blocks)
def _embedding(layer: Layer[GroupedEmbedding]) -> Sequence[Kernel]:
    weights = _packed(layer.machine, layer.machine.lanes, layer.node.inputs[1:])
    return [grouped.embedding(weights, layer.input(0, anything), layer.output(), layer.op.wrap)]


def _has_whole_tiles(node: Node[Op]) -> bool:
    return is_filled(node) and node.inputs[1].shape[2] % CACHE_MULTIPLE == 0


@selects(CausalAttention, when=_has_whole_tiles)
def _attention(layer: Layer[CausalAttention]) -> Sequence[Kernel]:
    q, keys, values = (layer.input(index, dense_rows) for index in range(3))
    heads = causal.CachedHeads(q, keys, values, layer.input(3), layer.output(0, dense_rows))
    op = layer.op
    return [causal.causal_attention(layer.machine, heads, op.scale, op.window, op.cap)]


SELECTORS = (_linear, _embedding, _attention)
