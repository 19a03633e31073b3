"""Finds the layers that a dot product of bfloat16 pairs can compute, and selects their kernels.

In a graph, such a layer is an ordinary one after a rounding, and any target can run it as that.
Here the two become one operator, whose kernel rounds its input as it stages it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.arithmetic.bfloat16 import bfloat16_bits, round_to_bfloat16
from tinsmith.backends.c import describe
from tinsmith.backends.c.layer import Layer, is_filled, selects
from tinsmith.backends.c.tensors import forward_rows
from tinsmith.ir import Array, Graph, Node, Replacement, Rewriter, Tensor, rewrite, rule
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import BFLOAT16, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import TO_BFLOAT16, Unary

_LEAST_WINOGRAD_CHANNELS = 16


def _rounded(x: Tensor) -> Tensor:
    return replace(x, data=round_to_bfloat16(x.data))


@dataclass(frozen=True)
class Bfloat16Linear(Linear):
    def evaluate(self, x: Tensor, weight: Tensor, bias: Tensor) -> Array:
        return super().evaluate(_rounded(x), weight, bias)


@dataclass(frozen=True)
class Bfloat16Conv(Conv):
    def evaluate(self, x: Tensor, weight: Tensor, bias: Tensor) -> Array:
        return super().evaluate(_rounded(x), weight, bias)


def with_bfloat16_layers(graph: Graph, machine: Machine) -> Graph:
    """Conv(round(x), w) -> Bfloat16Conv(x, w), and likewise for Linear, where the target gains."""

    @rule(Conv, Linear)
    def take_in_rounding(b: Rewriter, node: Node[Conv | Linear]) -> Replacement:
        (x, weight, bias), op = node.inputs, node.op
        rounding = x.made_by(Unary)
        if not (rounding and rounding.op == TO_BFLOAT16 and is_filled(node)):
            return None
        # An odd channel would pair with a neighbour's element, whose NaN no zero weight cancels.
        if weight.data is None or bias.data is None or weight.shape[-1] % 2:
            return None
        if machine.float_winograd and isinstance(op, Conv) and _suits_winograd(op, weight.shape):
            return None
        if not np.array_equal(round_to_bfloat16(weight.data), weight.data):
            return None
        whole = Bfloat16Conv(op.window, op.groups) if isinstance(op, Conv) else Bfloat16Linear()
        return b.add(whole, *rounding.inputs, weight, bias)

    has_roundings = any(node.op == TO_BFLOAT16 for node in graph.nodes)
    gains = has_roundings and machine.microkernels(Operation.DENSE, BFLOAT16)
    return rewrite(graph, [take_in_rounding]) if gains else graph


def _suits_winograd(op: Conv, weights: Sequence[int]) -> bool:
    """Says whether Winograd's method in float32 saves more multiplies than pairs would."""
    window = op.window
    is_plain = {*window.stride, *window.dilation} == {1} and window.size in ((3, 3), (5, 5))
    return is_plain and min(weights[0] // op.groups, weights[-1]) >= _LEAST_WINOGRAD_CHANNELS


@selects(Bfloat16Conv, Bfloat16Linear, epilogue=True)
def _bfloat16_layer(layer: Layer[Conv | Linear]) -> Sequence[Kernel]:
    x, weights = layer.input(0, forward_rows), bfloat16_bits(layer.constant(1))
    return describe.kernels_of(layer, replace(describe.weighted(layer), x=x, weights=weights))


SELECTORS = (_bfloat16_layer,)
