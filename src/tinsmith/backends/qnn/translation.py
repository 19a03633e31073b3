"""Turns a region into an ONNX model, by one spelling for each kind of operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from tinsmith.backends.qnn.writer import Encoding, Term, Writer, unsigned_codes
from tinsmith.ir import Array, DType, Graph, Node, Op, TensorType, Value
from tinsmith.passes.partition import is_sum

Spelling: TypeAlias = Callable[["Translation", Node[Any]], Term | Sequence[Term]]


class Spellings(dict[type[Op], Spelling]):
    def of(self, *kinds: type[Op]) -> Callable[[Spelling], Spelling]:
        def register(spelling: Spelling) -> Spelling:
            self.update(dict.fromkeys(kinds, spelling))
            return spelling

        return register


def port_type(type_: TensorType) -> TensorType:
    """float32 crosses as float16. QNN's own conversion turns what does not fit into NaN."""
    return replace(type_, dtype=DType.FLOAT16) if type_.dtype is DType.FLOAT32 else type_


class Translation(Writer):
    """A writer that knows the term for each value of the region."""

    def __init__(self) -> None:
        super().__init__()
        self._terms: dict[Value, Term] = {}

    def term(self, value: Value) -> Term:
        if value not in self._terms:
            self._terms[value] = self.like(value, data_of(value))
        return self._terms[value]

    def terms(self, node: Node[Op]) -> list[Term]:
        return [self.term(value) for value in node.inputs]

    def like(self, value: Value, stored: Array) -> Term:
        """A constant with a value's dtype and quantization."""
        stored, encoding = stored.astype(value.dtype.numpy), Encoding.unsigned(value.type)
        return self.constant(unsigned_codes(stored) if encoding else stored, encoding)

    def translate(self, region: Graph, spellings: Mapping[type[Op], Spelling]) -> bytes:
        """A sum gets no term: it is spelled with the `Rescale` that reads it."""
        for value in region.inputs:
            port = self.input(port_type(value.type))
            self._terms[value] = self.convert(port, Encoding.unsigned(value.type))
        for node in region.nodes:
            if not is_sum(node.outputs[0]):
                results = spellings[type(node.op)](self, node)
                terms = [results] if isinstance(results, Term) else results
                self._terms.update(zip(node.outputs, terms, strict=True))
        for value in region.outputs:
            port = self.convert(self._terms[value], Encoding.signed(value.type))
            self.output(port, port_type(value.type))
        return self.finish()


def data_of(constant: Value) -> Array:
    assert constant.data is not None
    return constant.data
