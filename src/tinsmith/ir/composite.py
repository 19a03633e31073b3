"""Provides the base of operators that are defined by their expansion into simpler ones.

Such an operator stays whole for as long as a kernel may gain by that, yet needs no type rule, no
NumPy meaning and no lowering of its own.
"""

from collections.abc import Sequence
from typing import Any

from tinsmith.ir.builder import Builder
from tinsmith.ir.graph import Graph, Op, Value
from tinsmith.ir.interpreter import Interpreter
from tinsmith.ir.types import Array, Tensor, TensorType


class Composite(Op):
    """An operator whose type rule and meaning follow from `expand`.

    A back end may take it whole. For one that does not, shared lowering expands it.
    """

    def expand(self, *builder_and_inputs: Any, **unused: Any) -> Value | tuple[Value, ...]:
        """Adds the equivalent nodes. Takes a `Builder`, then one `Value` for each input."""
        raise NotImplementedError

    def expansion(self, types: Sequence[TensorType]) -> Graph:
        builder = Builder()
        inputs = [Value(type_) for type_ in types]
        outputs = self.expand(builder, *inputs)
        return builder.finish(inputs, outputs if isinstance(outputs, tuple) else (outputs,))

    def infer(self, *types: Any, **unused: Any) -> TensorType | tuple[TensorType, ...]:
        return tuple(value.type for value in self.expansion(types).outputs)

    def evaluate(self, *tensors: Any, **unused: Any) -> Array | tuple[Array, ...]:
        operands: tuple[Tensor, ...] = tensors
        graph = self.expansion([tensor.type for tensor in operands])
        return tuple(Interpreter(graph).run([tensor.data for tensor in operands]))
