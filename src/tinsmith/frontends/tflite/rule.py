"""The table of import rules, and what a rule is given.

A rule takes a `Builder`, an `OperatorCall` and a value for each input. It returns a value for each
output. Quantized tensors come and go as float32, so most rules never see their scales.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from ai_edge_litert import schema_py_generated as schema

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.codes import rounded
from tinsmith.frontends.tflite.records import FileOperator, FileTensor, Subgraph
from tinsmith.frontends.tflite.variables import Variables
from tinsmith.ir import Builder, DType, Quantization, Value, require
from tinsmith.ops.elementwise import Clamp

ImportRule: TypeAlias = Callable[..., Value | Sequence[Value]]
RuleT = TypeVar("RuleT", bound=ImportRule)

RULES: dict[str, ImportRule] = {}
"""The rule for each operator, by the schema's name for it or by its custom name."""

COPIES_CODES: set[str] = set()
"""The operators whose kernels pass codes on, whatever scale the file gives their result."""

_ACTIVATION_BOUNDS = {
    schema.ActivationFunctionType.RELU: (0, None),
    schema.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
    schema.ActivationFunctionType.RELU6: (0, 6),
}


def imports(*names: str, copies_codes: bool = False) -> Callable[[RuleT], RuleT]:
    """Makes a function the rule for these operators."""

    def register(function: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(names, function))
        COPIES_CODES.update(names if copies_codes else ())
        return function

    return register


class Walk(Protocol):
    """What the rules for control flow and for state need of the importer."""

    @property
    def variables(self) -> Variables: ...

    def subgraph(self, index: int) -> Subgraph: ...

    def inline(self, b: Builder, subgraph: Subgraph, inputs: Sequence[Value]) -> list[Value]:
        """Imports a subgraph into `b`, and returns its outputs."""


@dataclass(frozen=True)
class OperatorCall:
    """The operator at hand, for what its operands' values do not tell."""

    operator: FileOperator
    walk: Walk

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def output(self) -> FileTensor:
        return self.operator.outputs[0]

    def input(self, index: int) -> FileTensor:
        tensor = self.operator.inputs[index]
        if tensor is None:
            raise ValueError(f"its input {index} is left out")
        return tensor

    def options(self, kind: Any) -> Any:
        """Returns the options of this class. A file that has none means the schema's defaults."""
        return self.operator.options if isinstance(self.operator.options, kind) else kind()

    def integers(self, value: Value, what: str) -> list[int]:
        """Returns the elements of an operand that decides a shape, and so must be known now."""
        if value.data is None:
            raise UnsupportedError(
                f"{self.name} takes its {what} from the data, and memory is planned ahead of time."
            )
        require(value.dtype.is_integer, f"its {what} is not made of integers")
        return [int(number) for number in value.data.ravel()]

    def axes(self, value: Value, rank: int) -> list[int]:
        """Returns the axes that an operand names."""
        return [axis_within(axis, rank) for axis in self.integers(value, "axis")]


def axis_within(axis: int, rank: int) -> int:
    """Returns an axis that may count from the end as one that counts from the start."""
    require(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def clamped(b: Builder, x: Value, low: int | None, high: int | None) -> Value:
    number = float if x.dtype.is_float else int
    return b.add(Clamp(*(None if bound is None else number(bound) for bound in (low, high))), x)


def activated(b: Builder, x: Value, activation: int) -> Value:
    """Applies one of the schema's fused activation functions."""
    if activation == schema.ActivationFunctionType.NONE:
        return x
    if activation not in _ACTIVATION_BOUNDS:
        raise UnsupportedError("A fused activation is none of RELU, RELU6 and RELU_N1_TO_1.")
    return clamped(b, x, *_ACTIVATION_BOUNDS[activation])


def magnitude(tensor: FileTensor) -> float:
    """Returns the largest magnitude that a quantized tensor can hold."""
    zero_point = tensor.quantization.zero_point
    return max(abs(code - zero_point) for code in tensor.dtype.limits) * tensor.quantization.scale


def in_16_bits(b: Builder, x: Value, largest: float) -> Value:
    """Marks a result within an operator as int16 codes, since the file gives it no scale.

    Without a mark, the steps before and after it would be computed in float.
    """
    return rounded(b, x, DType.INT16, Quantization((largest / DType.INT16.limits[1],)))
