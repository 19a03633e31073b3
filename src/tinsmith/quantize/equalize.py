"""Evens out the ranges of an activation's channels, which all share one scale.

A channel can be multiplied by a positive gain in the weights that make it, and divided again in
those that read it, through ReLUs, pools and residual sums. The float results stay the same. That
moves error from the activation to the readers' weights, so each stream of channels gets the
strength of equalization for which both errors together are least.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Builder, Graph, Node, Op, Value, constant
from tinsmith.ops.contraction import Convolution, Weighted
from tinsmith.ops.elementwise import Binary, BinaryFunction, Clamp
from tinsmith.ops.movement import Pad, Reshape
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.ops.pooling import AveragePool, MaxPool, Resize
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.quantize.forms import carried, refusal
from tinsmith.quantize.graphs import connected, rebuilt
from tinsmith.quantize.samples import Sample, run

_STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
# A channel counts as at least this share of the typical one, as few samples may have missed it.
_CAUTION = 0.25
# Compensated rounding leaves about this share of the weights' error.
_WEIGHT_NOISE = 0.5
# Fewer rows than this say too little about a channel's range.
_LEAST_ROWS = 64


class _Channels:
    """Each channel's extremes and moments in one tensor."""

    def __init__(self) -> None:
        self.rows = 0
        self.peak = self.active = self._sum = self._squares = np.zeros(1)

    def add(self, array: Array) -> None:
        rows = array.reshape(-1, array.shape[-1]).astype(np.float32, copy=False)
        self.rows += len(rows)
        self.peak = np.maximum(self.peak, np.abs(rows).max(0))
        self.active = self.active + (rows != 0).sum(0)
        self._sum = self._sum + rows.sum(0)
        self._squares = self._squares + np.einsum("rc,rc->c", rows, rows)

    @property
    def variance(self) -> Array:
        return np.maximum(self._squares / self.rows - (self._sum / self.rows) ** 2, 0)


@dataclass(frozen=True)
class _Stream:
    """Values whose channels can only be scaled together. `stored` ones are computed with."""

    values: tuple[Value, ...]
    stored: tuple[Value, ...]
    readers: tuple[Node[Op], ...]


def equalize(graph: Graph, samples: Sequence[Sample]) -> tuple[Graph, dict[Value, Array]]:
    """An equivalent graph, and the gains of the channels of its values."""
    streams = list(_streams(graph))
    channels = {value: _Channels() for stream in streams for value in stream.stored}

    def observe(value: Value, array: Array) -> None:
        if value in channels:
            channels[value].add(array)

    with np.errstate(all="ignore"):
        for sample in samples if streams else ():
            run(graph, sample, observe)
        gains: dict[Value, Array] = {}
        for stream in streams:
            if (best := _best_gains(stream, channels)) is not None:
                gains.update(dict.fromkeys(stream.values, best))

    def rebuild(b: Builder, node: Node[Op], inputs: list[Value]) -> tuple[Value, ...]:
        if _absorbs(graph, node):
            inputs[1:] = _scaled_parameters(node, gains.get(node.inputs[0]), gains.get(node.output))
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


def _absorbs(graph: Graph, node: Node[Op]) -> bool:
    """Whether the node has weights of its own that can take gains."""
    has_weights = isinstance(node.op, Weighted | LayerNorm | RmsNorm) and refusal(node) is None
    return has_weights and node.output.dtype.is_float and len(graph.users[node.inputs[1]]) == 1


def _streams(graph: Graph) -> Iterator[_Stream]:
    pairs = [(x, node.output) for node in graph.nodes if _passes_gains(node) for x in node.inputs]
    pairs += [(node.output, node.output) for node in graph.nodes if _absorbs(graph, node)]
    for values in dict.fromkeys(connected(pairs).values()):
        makers = [value.producer for value in values]
        users = [user for value in values for user in graph.users[value]]
        readers = tuple(user for user in users if not _passes_gains(user))
        if (
            all(node and (_passes_gains(node) or _absorbs(graph, node)) for node in makers)
            and all(isinstance(node.op, Weighted) and _absorbs(graph, node) for node in readers)
            and not any(value in graph.results for value in values)
        ):
            stored = tuple(v for v in values if not all(map(carried, graph.users[v])))
            yield _Stream(values, stored, readers)


def _grouped(node: Node[Op]) -> Array:
    """A layer's weight as `[groups, outputs, taps, inputs]`."""
    weight = node.inputs[1].data
    assert weight is not None
    groups = node.op.groups if isinstance(node.op, Convolution) else 1
    return weight.reshape(groups, len(weight) // groups, -1, weight.shape[-1])


def _best_gains(stream: _Stream, channels: dict[Value, _Channels]) -> Array | None:
    tensors = [channels[value] for value in stream.stored]
    widths = [t.peak / t.peak.max() for t in tensors if t.rows >= _LEAST_ROWS and t.peak.any()]
    if not widths or not np.isfinite(widths).all():
        return None
    width = np.max(widths, 0)
    width = np.maximum(width, _CAUTION * np.median(width[width > 0]))
    candidates = np.array([width**-strength for strength in _STRENGTHS])
    steps = np.array([(candidates * t.peak).max(1) / 255 for t in tensors])
    activity = np.array([t.active / t.rows for t in tensors])
    # The variance that rounding adds to each channel, over the tensors of the stream.
    rounding = (steps**2 / 12).T @ activity / candidates**2
    noise = sum(
        _relative_noise(node, channels[node.inputs[0]], rounding, candidates)
        for node in stream.readers
    )
    best = int(np.argmin(noise)) if np.isfinite(noise).all() else 0
    return candidates[best] if best else None


def _relative_noise(node: Node[Op], x: _Channels, rounding: Array, candidates: Array) -> Array:
    """For each candidate, the noise in a reader's results over their variance."""
    weight = _grouped(node).astype(np.float32)
    groups, _, taps, depth = weight.shape
    reach = np.einsum("goti,goti->gi", weight, weight).ravel()
    gains = candidates.reshape(-1, groups, depth)
    steps = np.array([(np.abs(weight).max(2) / gain[:, None]).max(2) / 127 for gain in gains])
    inputs = (x.variance.reshape(groups, depth) * gains**2).sum(2) * taps
    from_weights = ((steps**2 / 12).sum(2) * inputs).sum(1)
    return np.asarray((rounding @ reach + _WEIGHT_NOISE * from_weights) / (x.variance @ reach))


def _scaled_parameters(node: Node[Op], before: Array | None, after: Array | None) -> list[Value]:
    parameters = list(node.inputs[1:])
    if before is not None:
        weight = _grouped(node)
        divided = weight / before.astype(np.float32).reshape(len(weight), 1, 1, -1)
        parameters[0] = constant(divided.reshape(parameters[0].shape), parameters[0].dtype)
    if after is None:
        return parameters
    gains = after.astype(np.float32)
    return [constant(p.data * gains.reshape(-1, *(1,) * (p.rank - 1)), p.dtype) for p in parameters]
