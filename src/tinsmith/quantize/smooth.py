"""Balances the channels of a dynamic linear layer's input against the columns of its weight.

A row shares one scale, and so does each output's row of weights; an outlying channel on either
side costs all the others their bits. Both sides get the geometric mean of their magnitudes (the
method of SmoothQuant). Without samples, a norm's parameters tell its channels' magnitudes.

Linear(x, weight)   becomes   Linear(Mul(x, gains), weight / gains)
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.ir import Array, Builder, Graph, Node, Op, Value, constant, rebuilt
from tinsmith.ops.contraction import Linear
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.quantize.channels import ChannelProfile, absorbs_gains, profile, scaled_parameters
from tinsmith.quantize.forms import Gains, refusal
from tinsmith.quantize.samples import Sample

# Gains that differ by less than this do not pay for their multiplication.
_LEAST_SPREAD = 2.0
_LEAST_DEPTH = 32


def smooth(graph: Graph, samples: Sequence[Sample]) -> Graph:
    """Returns an equivalent graph. Layers that share an input get their own gains, for 1 dB."""
    layers = {
        node
        for node in graph.nodes
        if isinstance(node.op, Linear)
        and absorbs_gains(graph, node)
        and node.inputs[0].shape[-1] >= _LEAST_DEPTH
    }
    channels = profile(graph, (node.inputs[0] for node in layers), samples)

    def rebuild(b: Builder, node: Node[Op], inputs: list[Value]) -> tuple[Value, ...]:
        if node in layers and (gains := _gains(node, channels[node.inputs[0]])) is not None:
            x = inputs[0]
            row = constant(gains.reshape((1,) * (x.rank - 1) + (-1,)), x.dtype)
            inputs = [b.add(Gains(), x, row), *scaled_parameters(node, gains, None)]
        return b.add_multiple(node.op, *inputs)

    return rebuilt(graph, rebuild)[0]


def _gains(node: Node[Op], seen: ChannelProfile) -> Array | None:
    x, weight = node.inputs[0], np.asarray(node.inputs[1].data, np.float32)
    norm = x.producer
    power = np.ones(x.shape[-1])
    if seen.has_enough_rows:
        power = seen.power
    elif norm and isinstance(norm.op, LayerNorm | RmsNorm) and refusal(norm) is None:
        power = np.sum([np.square(np.asarray(p.data, np.float64)) for p in norm.inputs[1:]], 0)
    with np.errstate(all="ignore"):
        columns = np.einsum("oi,oi->i", weight, weight)
        gains = (_floored(columns, 1 / 64) / _floored(power, 1 / 4)) ** 0.25
        gains /= np.median(gains)
    return gains if np.isfinite(gains).all() and gains.max() > _LEAST_SPREAD * gains.min() else None


def _floored(power: Array, share: float) -> Array:
    return np.asarray(np.maximum(power, share * np.median(power)))
