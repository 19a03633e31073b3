"""Measures the channels of activations, and moves gains between channels and weights.

A gain is a positive factor on one channel. Equalization and smoothing both use these tools.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from tinsmith.ir import Array, Graph, Node, Op, Value, constant
from tinsmith.ops.contraction import Convolution, Weighted
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.movement import Pad, Reshape
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.ops.pooling import AveragePool, MaxPool, Resize
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.quantize.forms import refusal
from tinsmith.quantize.samples import Sample, run

_LEAST_ROWS = 64


class ChannelProfile:
    """Gathers the peak, the mean and the power of each channel of one tensor."""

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
    def has_enough_rows(self) -> bool:
        """Tells whether enough rows were seen to judge single channels by."""
        return self.rows >= _LEAST_ROWS and bool(self.peak.any() and np.isfinite(self.power).all())

    @property
    def power(self) -> Array:
        return self._squares / self.rows

    @property
    def variance(self) -> Array:
        return np.maximum(self.power - (self._sum / self.rows) ** 2, 0)


def profile(
    graph: Graph, values: Iterable[Value], samples: Sequence[Sample]
) -> dict[Value, ChannelProfile]:
    """Runs the graph on the samples, and returns the channel statistics of these values."""
    channels = {value: ChannelProfile() for value in values}

    def observe(value: Value, array: Array) -> None:
        if value in channels:
            channels[value].add(array)

    with np.errstate(all="ignore"):
        for sample in samples if channels else ():
            run(graph, sample, observe)
    return channels


def absorbs_gains(graph: Graph, node: Node[Op]) -> bool:
    """Tells whether the node has constant weights of its own, which gains can be folded into."""
    if not isinstance(node.op, Weighted | LayerNorm | RmsNorm) or refusal(node):
        return False
    # A norm's parameters are few enough to copy.
    is_shared = isinstance(node.op, Weighted) and len(graph.users[node.inputs[1]]) > 1
    return node.output.dtype.is_float and not is_shared


def passes_gains(node: Node[Op]) -> bool:
    """Tells whether scaling a channel of a node's one operand scales that channel of its result."""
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
    return isinstance(node.op, MaxPool | AveragePool | Resize | Reshape)


def grouped_weight(node: Node[Op]) -> Array:
    """Returns a layer's weight as `[groups, outputs, taps, inputs]`."""
    weight = node.inputs[1].data
    assert weight is not None
    groups = node.op.groups if isinstance(node.op, Convolution) else 1
    return weight.reshape(groups, len(weight) // groups, -1, weight.shape[-1])


def scaled_parameters(node: Node[Op], before: Array | None, after: Array | None) -> list[Value]:
    """Returns a layer's parameters for an input with the gains `before`, and a result `after`."""
    parameters = list(node.inputs[1:])
    if before is not None:
        weight = grouped_weight(node)
        divided = weight / before.astype(np.float32).reshape(len(weight), 1, 1, -1)
        parameters[0] = constant(divided.reshape(parameters[0].shape), parameters[0].dtype)
    if after is None:
        return parameters
    gains = after.astype(np.float32)
    return [
        constant(np.asarray(p.data) * gains.reshape(-1, *(1,) * (p.rank - 1)), p.dtype)
        for p in parameters
    ]
