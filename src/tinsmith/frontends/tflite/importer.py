"""Walks the operators of a subgraph in order, and builds each with its import rule.

Whatever depends only on constants and shapes is computed on the way, since later operators need it
for their own shapes. An unsupported operator does not stop the walk, so that one error lists all.
"""

import math
from collections.abc import Sequence

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.refusals import Refusals
from tinsmith.frontends.tflite.reader import MOST_ELEMENTS, damaged
from tinsmith.frontends.tflite.records import FileOperator, FileTensor, Subgraph, TfliteFile
from tinsmith.frontends.tflite.rule import COPIES_CODES, RULES, OperatorCall
from tinsmith.frontends.tflite.tensors import as_stored, as_value, constant_value
from tinsmith.frontends.tflite.variables import Variables
from tinsmith.frontends.tflite.versions import newest_version
from tinsmith.ir import (
    Builder,
    DType,
    InvalidGraphError,
    TensorType,
    Value,
    evaluate,
    require,
)

MOST_NODES = 100_000
"""The limit on the imported graph, with its loops and its integer LSTMs written out."""
_DEEPEST_NESTING = 32
_LARGEST_UNDECLARED = 1 << 20


MISFITS = (InvalidGraphError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a rule raises for operands or options that no converter would write."""


class TfliteImporter:
    """Imports the subgraphs of one file. `values` holds the latest value of each tensor."""

    def __init__(self, name: str, file: TfliteFile) -> None:
        self.name, self.file = name, file
        self.variables = Variables()
        self.values: dict[FileTensor, Value] = {}
        self.refusals = Refusals()
        self._has_refused = False
        self._depth = self._work = 0

    def subgraph(self, index: int) -> Subgraph:
        require(0 <= index < len(self.file.subgraphs), f"there is no subgraph {index}")
        return self.file.subgraphs[index]

    def inline(self, b: Builder, subgraph: Subgraph, inputs: Sequence[Value]) -> list[Value]:
        """Imports a subgraph into `b`, and returns the values of its outputs."""
        require(len(inputs) == len(subgraph.inputs), "a subgraph takes more or fewer inputs")
        require(self._depth < _DEEPEST_NESTING, f"subgraphs nest over {_DEEPEST_NESTING} deep")
        outer = b.origin
        self._depth += 1
        try:
            for tensor, value in zip(subgraph.inputs, inputs, strict=True):
                self._write(b, tensor, value)
            for operator in subgraph.operators:
                self._import(b, operator)
            return [self._read(b, tensor) for tensor in subgraph.outputs]
        finally:
            self._depth -= 1
            b.origin = outer

    def refuse(self, error: UnsupportedError, place: str) -> None:
        self.refusals.add(error, place)
        self._has_refused = True

    def _import(self, b: Builder, operator: FileOperator) -> None:
        b.origin, start = operator.origin, len(b.nodes)
        try:
            self._build(b, operator)
        except (UnsupportedError, *MISFITS) as error:
            if isinstance(error, UnsupportedError):
                self.refuse(error, str(operator.origin))
            elif not self._has_refused:  # After a refusal, the operands may be mere stand-ins.
                raise damaged(self.name, f"in {operator.origin}, {error}") from None
            for tensor in operator.outputs:
                dtype = DType.FLOAT32 if tensor.holds_codes else tensor.dtype
                self.values[tensor] = Value(TensorType(dtype, tensor.shape))
        self._work += 1 + (len(b.nodes) - start if operator.name not in ("IF", "WHILE") else 0)
        if self._work > MOST_NODES:
            raise InputError(
                f"{self.name} is too large, or has a loop that never ends: at {operator.origin},"
                f" it has passed the limit of {MOST_NODES:,} operations."
            )

    def _build(self, b: Builder, operator: FileOperator) -> None:
        _require_supported(operator)
        inputs = [tensor and self._read(b, tensor) for tensor in operator.inputs]
        start = len(b.nodes)
        results = RULES[operator.name](b, OperatorCall(operator, self), *inputs)
        results = [results] if isinstance(results, Value) else list(results)
        require(len(results) == len(operator.outputs), "it has more or fewer outputs")
        for tensor, result in zip(operator.outputs, results, strict=True):
            _require_plausible(tensor, result)
            source = _copied_input(operator, tensor)
            self._write(b, tensor, as_stored(b, source, result) if source else result)
        folded = fold(b, start)
        for tensor in operator.outputs:
            self.values[tensor] = folded.get(self.values[tensor], self.values[tensor])

    def _read(self, b: Builder, tensor: FileTensor) -> Value:
        if tensor.is_variable:
            return self.variables.read(b, tensor, tensor)
        if tensor not in self.values:
            if tensor.refusal:
                raise UnsupportedError(tensor.refusal)
            self.values[tensor] = constant_value(tensor)
        return self.values[tensor]

    def _write(self, b: Builder, tensor: FileTensor, value: Value) -> None:
        require(tensor.data is None, f"the constant {tensor.name} is written to")
        if value in self.variables.handles:
            self.values[tensor] = value
        elif tensor.refusal:
            raise UnsupportedError(tensor.refusal)
        else:
            self.values[tensor] = as_value(b, tensor, value)


def fold(b: Builder, start: int, most_elements: int = 1 << 16) -> dict[Value, Value]:
    """Returns a constant for each result of the nodes from `start` on that depends on no input.

    A result with more than `most_elements`, and more than its operands, is left to run time.
    """
    known: dict[Value, Value] = {}
    for node in b.nodes[start:]:
        arrays = [x for value in node.inputs if (x := known.get(value, value).data) is not None]
        room = max(sum(array.size for array in arrays), most_elements)
        if len(arrays) == len(node.inputs) and sum(v.type.size for v in node.outputs) <= room:
            try:
                results = evaluate(node, arrays)
            except InputError:  # It fails when it runs, unless it is in a branch that never does.
                continue
            known.update({v: Value(v.type, x) for v, x in zip(node.outputs, results, strict=True)})
    return known


def _require_supported(operator: FileOperator) -> None:
    name = operator.name
    if operator.is_custom and name == "ethos-u":
        raise UnsupportedError(
            "The model has already been through Vela, which replaced its layers with commands for"
            " an Ethos-U.\nCompile the .tflite that was given to Vela, for the target of that NPU."
        )
    if operator.is_custom and (name not in RULES or name.isupper()):
        kind = "TFLite Micro's signal" if name.startswith("Signal") else "The custom"
        raise UnsupportedError(f"{kind} operator {name} is not supported.")
    if name not in RULES:
        newer = "" if name.isupper() else " The file is damaged, or from a newer version of TFLite."
        raise UnsupportedError(f"{name} is not supported.{newer}")
    if operator.version > newest_version(name):
        raise UnsupportedError(
            f"{name} has version {operator.version}, which is from a newer version of TFLite."
            f"\nTinsmith reads it up to version {newest_version(name)}."
        )


def _require_plausible(tensor: FileTensor, result: Value) -> None:
    """Shapes are worked out again, as in LiteRT, since files may declare them loosely.

    But a large result that the file did not expect means damage, and would take long to find so.
    """
    is_declared = tensor.open_axes or result.type.size <= math.prod(tensor.shape)
    fits = result.type.size <= (MOST_ELEMENTS if is_declared else _LARGEST_UNDECLARED)
    require(fits, f"the result has the shape {list(result.shape)}, not {list(tensor.shape)}")


def _copied_input(operator: FileOperator, output: FileTensor) -> FileTensor | None:
    """Returns the input whose codes the operator passes on, if the output has another scale."""
    if operator.name not in COPIES_CODES:
        return None
    source = next((x for x in operator.inputs if x and x.dtype is output.dtype), None)
    if source is None or not source.holds_codes or source.channel_scales.size > 1:
        return None
    return None if output.holds_codes and output.quantization == source.quantization else source
