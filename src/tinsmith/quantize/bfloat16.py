"""Converts a graph to bfloat16.

Linear layers and convolutions get rounded weights, and round their inputs. They still sum in
float32, and every tensor of the graph stays float32.
"""

import numpy as np

from tinsmith.arithmetic.bfloat16 import round_to_bfloat16
from tinsmith.ir import DType, Node, Op, Value, constant
from tinsmith.ops.contraction import Convolution, Weighted
from tinsmith.ops.elementwise import TO_BFLOAT16
from tinsmith.quantize.conversion import WIDENED, Conversion, Widened
from tinsmith.quantize.forms import refusal
from tinsmith.quantize.precision import Precision


class Bfloat16Scheme:
    """Rounds the operands of layers with weights, and says why any stays in float32."""

    def __init__(self) -> None:
        self._weights: dict[Value, Value] = {}

    def convert_node(self, b: Conversion, node: Node[Op], widened: Widened) -> None:
        is_product = isinstance(node.op, Weighted)
        note = (self._refusal(node) or WIDENED * (node in widened)) if is_product else ""
        if note or not is_product:
            b.record(node, b.unchanged(node), Precision.FLOAT32, note)
            return
        x, weight, bias = node.inputs
        rounded = b.add(TO_BFLOAT16, b.operand(x, x.type)), self._rounded(weight)
        b.record(node, b.apply(node, [*rounded, bias]), Precision.BFLOAT16)

    def _rounded(self, weight: Value) -> Value:
        assert weight.data is not None
        if weight not in self._weights:
            self._weights[weight] = constant(round_to_bfloat16(weight.data))
        return self._weights[weight]

    def _refusal(self, node: Node[Op]) -> str | None:
        weight = node.inputs[1]
        if weight.dtype is not DType.FLOAT32:
            return "bfloat16 is for layers in float32"
        if reason := refusal(node):
            return reason
        if isinstance(node.op, Convolution) and node.op.groups > 1 == weight.shape[-1]:
            return "a depthwise convolution gains nothing from bfloat16"
        rounded = self._rounded(weight).data
        assert rounded is not None
        return None if np.isfinite(rounded).all() else "its weights are not finite in bfloat16"
