"""Converts a graph to dynamic-int8.

Linear layers and embeddings get int8 weights. Everything between them stays float, and a linear
layer quantizes each row of its input at run time.
"""

from collections.abc import Mapping

import numpy as np

from tinsmith.ir import DType, Graph, Node, Op, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.indexing import Take
from tinsmith.ops.quantized.dynamic import DEEPEST_ROW, DynamicLinear
from tinsmith.ops.recurrent import Recurrent
from tinsmith.quantize import pairs
from tinsmith.quantize.conversion import WIDENED, Conversion, Widened
from tinsmith.quantize.forms import has_parameters, is_lookup, refusal
from tinsmith.quantize.measure import Energies
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.rounding import InputMoments, RoundedWeight, full_scales, round_weight

_FLOAT = TensorType(DType.FLOAT32, ())
_LEAST_TABLE_SIZE = 1 << 12
_LEAST_TABLE_SQNR_DB = 36.0


def _is_embedding(node: Node[Op]) -> bool:
    return isinstance(node.op, Take) and node.op.axis == 0 and is_lookup(node)


class DynamicScheme:
    """Rounds the weights of linear layers and embeddings, and says why any stays float."""

    def __init__(self, graph: Graph, moments: Mapping[Value, InputMoments]) -> None:
        self._graph, self._moments = graph, moments
        self._weights: dict[Value, RoundedWeight] = {}
        self._reasons = {
            node: self._refusal(node)
            for node in graph.nodes
            if has_parameters(node) or isinstance(node.op, Recurrent)
        }

    def _rounded(self, weight: Value) -> RoundedWeight:
        assert weight.data is not None
        if weight not in self._weights:
            scales = full_scales(weight.data)
            if any(map(pairs.gains_by_small_pairs, self._graph.users[weight])):
                scales = pairs.scales_for_small_pairs(weight.data, scales, pairs.DYNAMIC_GROWTH)
            self._weights[weight] = round_weight(weight.data, scales, self._moments.get(weight))
        return self._weights[weight]

    def _refusal(self, node: Node[Op]) -> str | None:
        linear = isinstance(node.op, Linear) and node.output.dtype.is_float
        if not linear and not _is_embedding(node):
            return "dynamic-int8 is for linear layers and embeddings"
        if reason := refusal(node):
            return reason
        weight = node.inputs[1 if linear else 0]
        assert weight.data is not None
        if not np.isfinite(weight.data).all():
            return "its weights are not finite"
        if linear:
            return "its sums could overflow 32 bits" if weight.shape[1] > DEEPEST_ROW else None
        if weight.rank != 2 or weight.type.size < _LEAST_TABLE_SIZE or weight.shape[1] < 8:
            return "the table is too small to gain from it"
        codes, energies = self._rounded(weight).codes, Energies()
        assert codes.data is not None
        energies.add(weight.data, codes.type.decode(codes.data))
        accurate = (energies.sqnr_db or 0) >= _LEAST_TABLE_SQNR_DB
        return None if accurate else "int8 would lose too much of the table"

    def convert_node(self, b: Conversion, node: Node[Op], widened: Widened) -> None:
        note = self._reasons.get(node) or (WIDENED if node in widened else "")
        if note or node not in self._reasons:
            b.record(node, b.unchanged(node), Precision.FLOAT32, note)
        else:
            form = self._linear if isinstance(node.op, Linear) else self._lookup
            b.record(node, (form(b, node),), Precision.DYNAMIC_INT8)

    def _linear(self, b: Conversion, node: Node[Op]) -> Value:
        x, weight, bias = node.inputs
        rounded = self._rounded(weight)
        corrected = constant(bias.data + rounded.correction, DType.FLOAT32)
        return b.add(DynamicLinear(), b.operand(x, _FLOAT), rounded.codes, corrected)

    def _lookup(self, b: Conversion, node: Node[Op]) -> Value:
        """Builds an int8 embedding. Each row has its own scale, which a second look-up finds."""
        table, indices = node.inputs[0], b.stored(node.inputs[1])
        codes = self._rounded(table).codes
        assert codes.data is not None and codes.type.quantization is not None
        scales = constant(codes.type.quantization.broadcast_scales(table.rank))
        rows = c.cast(b, b.add(node.op, constant(codes.data), indices), DType.FLOAT32)
        return c.mul(b, rows, b.add(node.op, scales, indices))
