"""Turns a region into an ONNX model, by one spelling for each kind of operator."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tinsmith.backends.qnn import ports
from tinsmith.backends.qnn.writer import Encoding, Term, Writer
from tinsmith.ir import Array, Graph, Node, Op, TensorType, Value
from tinsmith.passes.partition import is_sum

Spelling: TypeAlias = Callable[["Translation", Node[Any]], Term | Sequence[Term]]


class Spellings(dict[type[Op], Spelling]):
    def of(self, *kinds: type[Op]) -> Callable[[Spelling], Spelling]:
        def register(spelling: Spelling) -> Spelling:
            self.update(dict.fromkeys(kinds, spelling))
            return spelling

        return register


class Translation(Writer):
    """A writer that knows the term for each value of the region."""

    def __init__(self) -> None:
        super().__init__()
        self._terms: dict[Value, Term] = {}

    def term(self, value: Value) -> Term:
        if value not in self._terms:
            self._terms[value] = self.like(value.type, data_of(value))
        return self._terms[value]

    def terms(self, node: Node[Op]) -> list[Term]:
        return [self.term(value) for value in node.inputs]

    def like(self, type_: TensorType, stored: Array) -> Term:
        """A constant with a type's dtype and quantization."""
        return self.constant(ports.inward(stored, type_), Encoding.of_type(type_))

    def translate(self, region: Graph, spellings: Mapping[type[Op], Spelling]) -> bytes:
        """A sum gets no term: it is spelled with the `Rescale` that reads it."""
        for value in region.inputs:
            self._terms[value] = self.input(value.type)
        for node in region.nodes:
            if not is_sum(node.outputs[0]):
                results = spellings[type(node.op)](self, node)
                terms = [results] if isinstance(results, Term) else results
                self._terms.update(zip(node.outputs, terms, strict=True))
        for value in region.outputs:
            self.output(self._terms[value], value.type)
        return self.finish()


def data_of(constant: Value) -> Array:
    assert constant.data is not None
    return constant.data
