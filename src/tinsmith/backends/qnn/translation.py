"""Turns a region into an ONNX model, by one spelling for each kind of operator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tinsmith.backends.qnn import ports
from tinsmith.backends.qnn.writer import OnnxTensor, OnnxWriter, QnnEncoding
from tinsmith.ir import Array, Graph, Node, Op, TensorType, Value
from tinsmith.passes.partition import is_sum

Spelling: TypeAlias = Callable[["OnnxTranslation", Node[Any]], OnnxTensor | Sequence[OnnxTensor]]


class OnnxSpellings(dict[type[Op], Spelling]):
    def of(self, *kinds: type[Op]) -> Callable[[Spelling], Spelling]:
        def register(spelling: Spelling) -> Spelling:
            self.update(dict.fromkeys(kinds, spelling))
            return spelling

        return register


class OnnxTranslation(OnnxWriter):
    """A writer that knows the tensor for each value of the region."""

    def __init__(self) -> None:
        super().__init__()
        self._tensors: dict[Value, OnnxTensor] = {}

    def tensor(self, value: Value) -> OnnxTensor:
        if value not in self._tensors:
            self._tensors[value] = self.like(value.type, data_of(value))
        return self._tensors[value]

    def operands(self, node: Node[Op]) -> list[OnnxTensor]:
        return [self.tensor(value) for value in node.inputs]

    def like(self, type_: TensorType, stored: Array) -> OnnxTensor:
        """Adds a constant with a type's dtype and quantization."""
        return self.constant(ports.inward(stored, type_), QnnEncoding.of_type(type_))

    def translate(self, region: Graph, spellings: Mapping[type[Op], Spelling]) -> bytes:
        """Returns the ONNX model. A sum is spelled together with the `Rescale` that reads it."""
        for value in region.inputs:
            self._tensors[value] = self.input(value.type)
        for node in region.nodes:
            if not is_sum(node.outputs[0]):
                results = spellings[type(node.op)](self, node)
                tensors = [results] if isinstance(results, OnnxTensor) else results
                self._tensors.update(zip(node.outputs, tensors, strict=True))
        for value in region.outputs:
            self.output(self._tensors[value], value.type)
        return self.finish()


def data_of(constant: Value) -> Array:
    assert constant.data is not None
    return constant.data
