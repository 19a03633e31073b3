"""Evens out the ranges of an activation's channels, which all share one scale.

A channel can be multiplied by a positive gain in the weights that make it, and divided again in
those that read it, through ReLUs, pools and residual sums. The float results stay the same. That
moves error from the activation to the readers' weights, so each stream of channels gets the
strength of equalization for which both errors together are least.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Builder, Graph, Node, Op, Value, rebuilt
from tinsmith.ops.contraction import Weighted
from tinsmith.ops.elementwise import Binary, BinaryFunction, Clamp
from tinsmith.ops.movement import Pad, Reshape
from tinsmith.ops.pooling import AveragePool, MaxPool, Resize
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.quantize.channels import (
    ChannelProfile,
    absorbs_gains,
    grouped_weight,
    profile,
    scaled_parameters,
)
from tinsmith.quantize.forms import carried
from tinsmith.quantize.graphs import connected
from tinsmith.quantize.samples import Sample

_STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
# A channel counts as at least this share of the typical one, as few samples may have missed it.
_CAUTION = 0.25
_MARGIN = 2.0
# Compensated rounding leaves about this share of the weights' error.
_WEIGHT_NOISE = 0.5


@dataclass(frozen=True)
class _Stream:
    """Values whose channels can only be scaled together. `stored` ones are computed with."""

    values: tuple[Value, ...]
    stored: tuple[Value, ...]
    readers: tuple[Node[Op], ...]


def equalize(graph: Graph, samples: Sequence[Sample]) -> tuple[Graph, dict[Value, Array]]:
    """An equivalent graph, and the gains of the channels of its values."""
    streams = list(_streams(graph))
    channels = profile(graph, (value for stream in streams for value in stream.values), samples)
    gains: dict[Value, Array] = {}
    with np.errstate(all="ignore"):
        for stream in streams:
            if (best := _best_gains(stream, channels)) is not None:
                gains.update(dict.fromkeys(stream.values, best))

    def rebuild(b: Builder, node: Node[Op], inputs: list[Value]) -> tuple[Value, ...]:
        if absorbs_gains(graph, node):
            inputs[1:] = scaled_parameters(node, gains.get(node.inputs[0]), gains.get(node.output))
        return b.add_multiple(node.op, *inputs)

    equalized, new = rebuilt(graph, rebuild)
    return equalized, {new[value]: gain for value, gain in gains.items()}


def _passes_gains(node: Node[Op]) -> bool:
    """Whether scaling a channel of each operand scales that channel of the result alike."""
    result = node.outputs[0]
    if any(x.data is not None or x.shape[-1:] != result.shape[-1:] for x in node.inputs):
        return False
    match node.op:
        case Clamp(low, high):
            return not low and not high
        case Pad(_, value):
            return value == 0
        case Reduce(reduction, axes):
            return reduction is not Reduction.PROD and result.rank - 1 not in axes
        case Binary(function):
            return function in (BinaryFunction.ADD, BinaryFunction.SUB)
    return isinstance(node.op, MaxPool | AveragePool | Resize | Reshape)


def _streams(graph: Graph) -> Iterator[_Stream]:
    pairs = [(x, node.output) for node in graph.nodes if _passes_gains(node) for x in node.inputs]
    pairs += [(node.output, node.output) for node in graph.nodes if absorbs_gains(graph, node)]
    for values in dict.fromkeys(connected(pairs).values()):
        makers = [value.producer for value in values]
        users = [user for value in values for user in graph.users[value]]
        readers = tuple(user for user in users if not _passes_gains(user))
        if (
            all(node and (_passes_gains(node) or absorbs_gains(graph, node)) for node in makers)
            and all(
                isinstance(node.op, Weighted) and absorbs_gains(graph, node) for node in readers
            )
            and not any(value in graph.results for value in values)
        ):
            stored = tuple(v for v in values if not all(map(carried, graph.users[v])))
            yield _Stream(values, stored, readers)


def _best_gains(stream: _Stream, channels: dict[Value, ChannelProfile]) -> Array | None:
    tensors = [channels[value] for value in stream.stored]
    peaks = [_likely_peaks(value, channels) for value in stream.stored]
    widths = [
        peak / peak.max() for peak, t in zip(peaks, tensors, strict=True) if t.has_enough_rows
    ]
    if not widths:
        return None
    width = np.max(widths, 0)
    width = np.maximum(width, _CAUTION * np.median(width[width > 0]))
    candidates = np.array([width**-strength for strength in _STRENGTHS])
    steps = np.array([(candidates * peak).max(1) / 255 for peak in peaks])
    activity = np.array([t.active / t.rows for t in tensors])
    # The variance that rounding adds to each channel, over the tensors of the stream.
    rounding = (steps**2 / 12).T @ activity / candidates**2
    noise = sum(
        _relative_noise(node, channels[node.inputs[0]], rounding, candidates)
        for node in stream.readers
    )
    best = int(np.argmin(noise)) if np.isfinite(noise).all() else 0
    return candidates[best] if best else None


def _likely_peaks(value: Value, channels: dict[Value, ChannelProfile]) -> Array:
    """A ReLU's channel that rarely fired may yet go as far as its spread before the ReLU allows."""
    before = value
    while before.producer and carried(before.producer):
        before = before.producer.inputs[0]
    return np.asarray(channels[value].peak + _MARGIN * np.sqrt(channels[before].variance))


def _relative_noise(node: Node[Op], x: ChannelProfile, rounding: Array, candidates: Array) -> Array:
    """For each candidate, the noise in a reader's results over their variance."""
    weight = grouped_weight(node).astype(np.float32)
    groups, _, taps, depth = weight.shape
    reach = np.einsum("goti,goti->gi", weight, weight).ravel()
    gains = candidates.reshape(-1, groups, depth)
    steps = np.array([(np.abs(weight).max(2) / gain[:, None]).max(2) / 127 for gain in gains])
    inputs = (x.variance.reshape(groups, depth) * gains**2).sum(2) * taps
    from_weights = ((steps**2 / 12).sum(2) * inputs).sum(1)
    return np.asarray((rounding @ reach + _WEIGHT_NOISE * from_weights) / (x.variance @ reach))
