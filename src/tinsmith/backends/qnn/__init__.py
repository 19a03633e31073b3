"""Implements the targets for Qualcomm's NPUs, through ONNX Runtime's provider for QNN.

`support.py` says which nodes QNN takes. A region of those is written as an ONNX model, by the
spellings in the `spell_` modules, and QNN compiles that to a context binary.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from tinsmith.backends.accelerator import Accelerator, CompiledRegion
from tinsmith.backends.qnn import support
from tinsmith.errors import UnsupportedError
from tinsmith.ir import DType, Graph, Node, Op
from tinsmith.passes.ranges import IntegerRanges
from tinsmith.targets import Target
from tinsmith.targets.cpu import PORTABLE
from tinsmith.targets.qnn import QnnTarget
from tinsmith.toolchain import qnn, tools

TOLERANCE_DB = {DType.INT8: 25.0, DType.INT16: 35.0, DType.FLOAT16: 40.0}
"""The least SQNR against the interpreter, by the coarsest type that a model computes in."""
_PRECISIONS = {DType.FLOAT16: "float16", DType.INT16: "a16w8"}


@dataclass(frozen=True)
class Qnn(Accelerator):
    target: QnnTarget
    _ranges: IntegerRanges = field(default_factory=IntegerRanges, init=False, compare=False)

    @classmethod
    def for_target(cls, target: Target, settings: Mapping[str, str]) -> Self:
        assert isinstance(target, QnnTarget)
        return cls(target.name, PORTABLE, target)

    @classmethod
    def tools_needed(cls) -> Sequence[tools.Tool]:
        return qnn.tools_needed()

    def check(self, graphs: Sequence[Graph], precision: str) -> None:
        # A model that came quantized needs no precision.
        is_quantized = any(_coarsest(graph) is not DType.FLOAT16 for graph in graphs)
        is_given = precision == "float32" and is_quantized
        # Four-bit weights are int8 codes like any others.
        if precision.replace("a8w4", "int8") not in self.target.precisions and not is_given:
            raise UnsupportedError(self._lacks(precision))
        tools.require(qnn.tools_needed(), f"Compiling for {self.name}")

    def _lacks(self, precision: str) -> str:
        first, *others = self.target.precisions
        advice = " or ".join([f'precision="{first}"', *(f'"{other}"' for other in others)])
        if precision == "float32":
            return f"{self.name} would compute float32 at half precision.\n  Ask for {advice}."
        return f"{self.name} has no {precision}.\n  Ask for {advice}."

    def refusal(self, node: Node[Op]) -> str | None:
        for value in (*node.inputs, *node.outputs):
            if (needed := _PRECISIONS.get(value.dtype)) and needed not in self.target.precisions:
                return f"{self.name} has no {needed}"
        return support.refusal(node, self._ranges)

    def compile(self, region: Graph) -> CompiledRegion:
        # This imports onnx, which only the qnn extra brings.
        from tinsmith.backends.qnn.region import compile_region

        return compile_region(region, self.target)

    def tolerance_db(self, graph: Graph) -> float:
        return TOLERANCE_DB[_coarsest(graph)]


def _coarsest(graph: Graph) -> DType:
    """Returns the narrowest codes that the graph computes in, or float16 if it has none."""
    values = (value for node in graph.nodes for value in (*node.inputs[:1], *node.outputs))
    dtypes = {value.dtype for value in values if value.type.quantization}
    return next((dtype for dtype in (DType.INT8, DType.INT16) if dtype in dtypes), DType.FLOAT16)
