"""Balances the channels of a dynamic linear layer's input against the columns of its weight.

A row shares one scale, and so does each output's row of weights; an outlying channel on either
side costs all the others their bits. Both sides get the geometric mean of their magnitudes (the
method of SmoothQuant). Without samples, a norm's parameters tell its channels' magnitudes.

Linear(x, weight)   becomes   Linear(Mul(x, gains), weight / gains)
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.ir import Array, Builder, Graph, Node, Op, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.normalization import LayerNorm, RmsNorm
from tinsmith.quantize.channels import Channels, absorbs_gains, profile, scaled_parameters
from tinsmith.quantize.graphs import rebuilt
from tinsmith.quantize.samples import Sample

# Gains that differ by less than this do not pay for their multiplication.
_LEAST_SPREAD = 2.0
_LEAST_DEPTH = 32


def smooth(graph: Graph, samples: Sequence[Sample]) -> tuple[Graph, dict[Value, Array]]:
    """An equivalent graph, and the gains that norms took into their own parameters."""
    readers: dict[Value, list[Node[Op]]] = {}
    for node in graph.nodes:
        linear = isinstance(node.op, Linear) and absorbs_gains(graph, node)
        if linear and node.inputs[0].shape[-1] >= _LEAST_DEPTH:
            readers.setdefault(node.inputs[0], []).append(node)
    channels = profile(graph, readers, samples)
    found = {x: _gains(x, nodes, channels[x]) for x, nodes in readers.items()}
    gains = {x: gain for x, gain in found.items() if gain is not None}
    absorbed = {x for x in gains if _norm_can_absorb(graph, x, readers[x])}
    products: dict[Value, Value] = {}

    def rebuild(b: Builder, node: Node[Op], inputs: list[Value]) -> tuple[Value, ...]:
        x = node.inputs[0]
        if x in gains and node in readers[x]:
            if x not in products:
                factors = constant(gains[x], x.dtype)
                products[x] = inputs[0] if x in absorbed else c.mul(b, inputs[0], factors)
            inputs = [products[x], *scaled_parameters(node, gains[x], None)]
        elif node.outputs[0] in absorbed:
            inputs[1:] = scaled_parameters(node, None, gains[node.output])
        return b.add_multiple(node.op, *inputs)

    smoothed, new = rebuilt(graph, rebuild)
    return smoothed, {new[x]: gains[x] for x in absorbed}


def _norm(x: Value) -> Node[Op] | None:
    return x.made_by(LayerNorm) or x.made_by(RmsNorm)


def _norm_can_absorb(graph: Graph, x: Value, readers: Sequence[Node[Op]]) -> bool:
    norm = _norm(x)
    alone = len(graph.users[x]) == len(readers) and x not in graph.results
    return alone and norm is not None and absorbs_gains(graph, norm)


def _gains(x: Value, readers: Sequence[Node[Op]], seen: Channels) -> Array | None:
    power = np.ones(x.shape[-1])
    if seen.is_telling:
        power = seen.power
    elif (norm := _norm(x)) and all(p.data is not None for p in norm.inputs[1:]):
        power = np.sum([np.square(np.asarray(p.data, np.float64)) for p in norm.inputs[1:]], 0)
    weights = [np.asarray(node.inputs[1].data, np.float32) for node in readers]
    with np.errstate(all="ignore"):
        columns = np.sum([np.einsum("oi,oi->i", w, w) / np.vdot(w, w) for w in weights], 0)
        gains = (_floored(columns, 1 / 64) / _floored(power, 1 / 4)) ** 0.25
        gains /= np.median(gains)
    return gains if np.isfinite(gains).all() and gains.max() > _LEAST_SPREAD * gains.min() else None


def _floored(power: Array, share: float) -> Array:
    return np.asarray(np.maximum(power, share * np.median(power)))
