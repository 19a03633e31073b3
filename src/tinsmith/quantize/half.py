"""Converts a float32 graph to float16, wherever its values fit that range.

A layer whose values in the samples are too large or too small stays in float32, with a note that
says why. The graph's inputs and outputs keep their dtypes.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tinsmith.ir import Array, DType, Graph, Node, Op, TensorType, Value
from tinsmith.ops.control import ControlFlow
from tinsmith.ops.custom import Custom
from tinsmith.ops.deformable import DeformableWindows
from tinsmith.ops.detection import NonMaxSuppression, RoiAlign, SeparateGroups
from tinsmith.ops.elementwise import Cast, Clamp
from tinsmith.ops.linear_algebra import Cholesky, Solve
from tinsmith.ops.normalization import Attention
from tinsmith.ops.sampling import GridSample
from tinsmith.quantize.conversion import WIDENED, Conversion, Converted, Widened, float_reasons
from tinsmith.quantize.forms import carried, is_layer
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.samples import Sample, run

_SAMPLING = (GridSample, DeformableWindows, RoiAlign, NonMaxSuppression, SeparateGroups)
_HALF = TensorType(DType.FLOAT16, ())
# A tensor's peak leaves room below float16's largest number, and above its subnormal ones.
_LEAST_PEAK, _GREATEST_PEAK = 2.0**-13, 2.0**15


class HalfScheme:
    """Decides from each value's peak magnitude which layers can run in float16."""

    def __init__(self, graph: Graph, samples: Iterable[Sample]) -> None:
        self._graph = graph
        self._peaks: dict[Value, float] = defaultdict(float)
        for value in graph.constants:
            assert value.data is not None
            self._observe(value, value.data)
        for sample in samples:
            run(graph, sample, self._observe)
        sources = {value for value in graph.sources if value.dtype.is_float}
        self._reasons = float_reasons(graph, sources, self._refusal)

    def _observe(self, value: Value, array: Array) -> None:
        if value.dtype.is_float:
            peak = np.abs(array).max(initial=0, where=np.isfinite(array))
            self._peaks[value] = max(self._peaks[value], float(peak))

    def _refusal(self, node: Node[Op]) -> str | None:
        """Returns why a layer must stay in float32, or None if it need not."""
        if isinstance(node.op, Cast | Custom | ControlFlow):
            return "its dtypes are fixed"
        if isinstance(node.op, _SAMPLING):
            return "its coordinates need float32"
        if isinstance(node.op, Solve | Cholesky):
            return "elimination needs float32"
        # An attention mask may overflow to -inf, and a bias may vanish beside its weights.
        x, *others = node.inputs[:3] if isinstance(node.op, Attention) else node.inputs
        peaks = [self._peaks[value] for value in (x, *others[:1], *node.outputs)]
        if isinstance(node.op, Clamp):
            peaks += [abs(bound) for bound in (node.op.low, node.op.high) if bound]
        if max(*peaks, *(self._peaks[value] for value in others)) > _GREATEST_PEAK:
            return "its values are too large for float16"
        if any(0 < peak < _LEAST_PEAK for peak in peaks):
            return "its values are too small for float16"
        return None

    def convert(self, widened: Widened) -> Converted:
        graph = self._graph
        # A cache is only copied into. Any other state would gather rounding errors.
        caches = {
            state.value: _HALF
            for state in graph.states
            if (node := state.update.producer) and carried(node) and node not in self._reasons
        }
        b = Conversion(graph, caches)
        for node in graph.nodes:
            b.origin = node.origin
            self.convert_node(b, node, widened)
        return b.result({})

    def convert_node(self, b: Conversion, node: Node[Op], widened: Widened) -> None:
        note = self._reasons.get(node) or (WIDENED if node in widened else "")
        # Moving floats between widened layers must not narrow them.
        held = any(b.stored(value).dtype is DType.FLOAT16 for value in node.inputs)
        if note or not (is_layer(node) or (carried(node) and (held or not widened))):
            b.record(node, b.unchanged(node), Precision.FLOAT32, note)
        else:
            operands = [b.operand(v, _HALF if v.dtype.is_float else v.type) for v in node.inputs]
            b.record(node, b.apply(node, operands), Precision.FLOAT16)
