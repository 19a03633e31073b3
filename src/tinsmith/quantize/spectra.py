"""Finds the spectrogram front ends of audio models, which no fixed scale can hold.

Loud and quiet sounds differ by far more than 16 bits in power, until a logarithm evens them out.
The Fourier transform is float in any case, so all from the samples to the logarithm stays float.
"""

import numpy as np

from tinsmith.ir import Graph, Node, Op
from tinsmith.ops.contraction import Weighted
from tinsmith.ops.elementwise import Unary, UnaryFunction
from tinsmith.ops.fourier import Fft
from tinsmith.quantize.forms import Curve

_LOGARITHMS = (UnaryFunction.LOG, UnaryFunction.LOG1P, UnaryFunction.LOG2, UnaryFunction.LOG10)


def spectrogram_nodes(graph: Graph) -> set[Node[Op]]:
    """Returns each logarithm of a spectrum, and what leads up to it without learned weights."""
    after_transform: set[Node[Op]] = set()
    for node in graph.nodes:
        follows = any(value.producer in after_transform for value in node.inputs)
        if isinstance(node.op, Fft) or (follows and not _is_learned(node)):
            after_transform.add(node)
    found = set(filter(_takes_logarithm, after_transform))
    for node in reversed(graph.nodes):
        if node in found:
            producers = (value.producer for value in node.inputs if value.dtype.is_float)
            found.update(other for other in producers if other and not _is_learned(other))
    return found


def _is_learned(node: Node[Op]) -> bool:
    """Tells a learned layer from a mel filter bank, whose weights are never negative."""
    weight = node.inputs[1].data if isinstance(node.op, Weighted) else None
    return weight is not None and bool(np.min(weight, initial=0) < 0)


def _takes_logarithm(node: Node[Op]) -> bool:
    inner = node.op.body.nodes if isinstance(node.op, Curve) else ()
    return any(isinstance(n.op, Unary) and n.op.function in _LOGARITHMS for n in inner)
