"""Writes quantized sums in a way that Vela compiles correctly for an Ethos-U55 or U65.

Vela fuses `RESCALE, RESCALE, ADD or SUB, RESCALE` into one operation whenever both operands' scales
are whole numbers of up to 15 bits. If they differ, the NPU then ignores the larger one, and uses
its fixed anchor instead. So a sum is written in its anchored form, if that gives the same bits. Any
other whole scale is written as a MUL, which Vela leaves alone and which is several times slower.
"""

import math

import numpy as np

from tinsmith.arithmetic.rescale import SHORT_MULTIPLIER_BITS
from tinsmith.backends.tosa.model import TosaTensor, TosaType, TosaWriter, constant
from tinsmith.backends.tosa.spelling import SPELLINGS, Spellings
from tinsmith.backends.tosa.translate import write_expansion
from tinsmith.ir import DType, Graph, Node, Op, Origin
from tinsmith.ops.quantized.binary import AnchoredAdd, QuantizedAdd
from tinsmith.ops.quantized.primitives import CODES, Rescale


def count_slow_adds(region: Graph) -> int:
    """Counts the sums that would be fused if the quantizer chose their multipliers again."""
    return sum(
        node.inputs[0].dtype is node.inputs[1].dtype and _fusable_form(node.op, node) is None
        for node in region.nodes
        if isinstance(node.op, QuantizedAdd)
    )


def _fusable_form(
    add: QuantizedAdd | AnchoredAdd, node: Node[Op]
) -> QuantizedAdd | AnchoredAdd | None:
    if isinstance(add, AnchoredAdd) or add.multipliers[0] == abs(add.multipliers[1]):
        return add
    return add.as_anchored(*(value.type for value in node.inputs))


def _add(
    w: TosaWriter, node: Node[QuantizedAdd | AnchoredAdd], *operands: TosaTensor
) -> TosaTensor:
    if fusable := _fusable_form(node.op, node):
        return write_expansion(w, fusable, node, operands, SPELLINGS)[0]
    return write_expansion(w, node.op, node, operands, U55_SPELLINGS)[0]


def _rescale(w: TosaWriter, node: Node[Rescale], x: TosaTensor) -> TosaTensor:
    op = node.op
    scale = math.ldexp(op.multipliers[0], -op.shifts[0])
    widens = x.element.dtype in CODES and op.dtype is DType.INT32 and len(op.multipliers) == 1
    if not (widens and scale.is_integer() and 1 < scale < 1 << SHORT_MULTIPLIER_BITS):
        return SPELLINGS[Rescale](w, node, x)
    steps = SPELLINGS[Rescale](w, Node(Rescale.by([1], node.output.type), node.inputs, Origin()), x)
    factor = constant(np.full((1,) * len(steps.shape), scale), TosaType.INT32)
    return w.add("MUL", steps, factor, constant(0, TosaType.INT8))


_OWN: Spellings = {QuantizedAdd: _add, AnchoredAdd: _add, Rescale: _rescale}
U55_SPELLINGS = {**SPELLINGS, **_OWN}
