"""Defines the operator that stands for a user's `torch.library` operator with a tile kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from tinsmith.ir import Array, Op, Tensor, TensorType, require


class Implementation(Protocol):
    """A kernel whose shapes and options are settled."""

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]: ...


@dataclass(frozen=True)
class Custom(Op):
    """Runs the user's kernel, on exactly these types. It is code, so no `.tin` file holds one."""

    operator: str
    implementation: Implementation
    operands: tuple[TensorType, ...]
    results: tuple[TensorType, ...]

    def infer(self, *types: TensorType) -> tuple[TensorType, ...]:
        require(types == self.operands, f"the kernel of {self.operator} takes other types")
        return self.results

    def evaluate(self, *tensors: Tensor) -> tuple[Array, ...]:
        outputs = self.implementation.run([tensor.data for tensor in tensors])
        return tuple(
            output.reshape(type_.shape) for output, type_ in zip(outputs, self.results, strict=True)
        )


Specializer: TypeAlias = Callable[
    [Sequence[TensorType], Mapping[str, object], Sequence[TensorType]], Implementation
]
"""Settles a kernel for one call: its tensor operands, its other arguments and its results."""

ATTACHED: dict[str, Specializer] = {}
"""By qualified name, as in `library::operator`. Process-wide, as `torch.library` is."""
