"""Makes the entry points of a `.tflite` file: their graphs, signatures, examples and oracles.

The operators that `CALL_ONCE` names run here, ahead of time, and give the states' first values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends import model_file
from tinsmith.frontends.interface import Example, Imported
from tinsmith.frontends.tflite import reader
from tinsmith.frontends.tflite.importer import MISFITS, TfliteImporter, fold
from tinsmith.frontends.tflite.oracle import LiteRtOracle, LiteRtSession
from tinsmith.frontends.tflite.records import FileTensor, Subgraph, TfliteFile
from tinsmith.frontends.tflite.tensors import as_stored
from tinsmith.frontends.tflite.variables import (
    VariableKey,
    changing_variables,
    unchanged_state,
    zeroed_variables,
)
from tinsmith.ir import Array, Builder, Graph, Origin, TensorType, Value, require, verify

_DYNAMIC_RANGE_NOTE = (
    "with no other precision, dynamic-range weights stay int8 only in fully connected layers, 1 x 1"
    " convolutions and LSTMs"
)


@dataclass(frozen=True)
class _EntryPoint:
    """The subgraph that a name calls, and the user's example for it, if there is one."""

    subgraph: Subgraph
    input_names: list[str]
    example: list[Array] | None


def import_entry_points(path: Path, examples: Mapping[str, Example]) -> dict[str, Imported]:
    """A name calls the file's signature of that name if there is one, and otherwise the model."""
    content = model_file.read_file(path)
    file = reader.read(str(path), content)
    entries = {name: _entry_point(file, name, example) for name, example in examples.items()}
    importer = TfliteImporter(str(path), file)
    try:
        initial = _start_variables(importer)
        graphs = {name: _graph(importer, entry, initial) for name, entry in entries.items()}
    except UnsupportedError as error:
        importer.refuse(error, "the model's inputs, outputs or variables")
    except MISFITS as error:
        importer.refusals.raise_if_any(f"{path} cannot be compiled.")
        raise reader.damaged(str(path), str(error)) from None
    importer.refusals.raise_if_any(f"{path} cannot be compiled.")
    session = LiteRtSession(str(path), content, file)
    return {name: _imported(file, session, entries[name], *graphs[name]) for name in entries}


def _entry_point(file: TfliteFile, name: str, example: Example) -> _EntryPoint:
    subgraph = file.subgraphs[file.signatures.get(name, 0)]
    names = model_file.port_names([tensor.name for tensor in subgraph.inputs], "input")
    return _EntryPoint(subgraph, names, model_file.given_example(example, names))


def _start_variables(importer: TfliteImporter) -> dict[VariableKey, Value]:
    """Returns each variable's first value, and tells the importer which ones a run may change."""
    b, variables, subgraphs = Builder(), importer.variables, importer.file.subgraphs
    once = dict.fromkeys(
        importer.subgraph(operator.options.initSubgraphIndex)
        for subgraph in subgraphs
        for operator in subgraph.operators
        if isinstance(operator.options, schema.CallOnceOptionsT)
    )
    for subgraph in once:
        importer.inline(b, subgraph, [])
    known = fold(b, 0, most_elements=reader.MOST_ELEMENTS)
    assigned = {key: known.get(value, value) for key, value in variables.current.items()}
    require(all(v.data is not None for v in assigned.values()), "an operator in CALL_ONCE fails")
    initial = zeroed_variables(subgraphs) | assigned
    variables.changing = changing_variables([s for s in subgraphs if s not in once], initial)
    return initial


def _graph(
    importer: TfliteImporter, entry: _EntryPoint, initial: Mapping[VariableKey, Value]
) -> tuple[Graph, dict[FileTensor, Value]]:
    """Returns an entry point's graph, and the value of each tensor in it.

    All entry points have the same states, since one may read what another assigns.
    """
    states = {key: unchanged_state(key, initial[key]) for key in importer.variables.changing or ()}
    importer.variables.current = {**initial, **{key: state.value for key, state in states.items()}}
    subgraph, importer.values = entry.subgraph, {}
    examples: Sequence[Array | None] = entry.example or [None] * len(subgraph.inputs)
    inputs = [Value(_input_type(*pair)) for pair in zip(subgraph.inputs, examples, strict=True)]
    b = Builder(Origin(entry.input_names[0] if inputs else ""))
    outputs = []
    for tensor, value in zip(subgraph.outputs, importer.inline(b, subgraph, inputs), strict=True):
        b.origin = value.producer.origin if value.producer else b.origin
        outputs.append(as_stored(b, tensor, value))
    current = importer.variables.current
    graph = b.finish(inputs, outputs, [replace(s, update=current[k]) for k, s in states.items()])
    verify(graph)
    return graph, importer.values | {t: current[t] for t in subgraph.tensors if t.is_variable}


def _input_type(tensor: FileTensor, example: Array | None) -> TensorType:
    """An example fixes the sizes that the file leaves open. Without one they are 1, as declared."""
    declared = tensor.stored_type
    if example is None or tensor.refusal:
        return declared
    pairs = enumerate(zip(example.shape, tensor.shape, strict=False))
    fits = all(given == own or axis in tensor.open_axes for axis, (given, own) in pairs)
    if not fits or example.ndim != declared.rank or example.dtype != tensor.dtype.numpy:
        shape = ["any" if axis in tensor.open_axes else n for axis, n in enumerate(tensor.shape)]
        advice = f"\n  It takes codes: {declared}." if tensor.holds_codes else ""
        raise InputError(
            f"input {tensor.name}: expected {tensor.dtype.value} of shape"
            f" ({', '.join(map(str, shape))}), but got {example.dtype} of shape {example.shape}"
            + advice
        )
    return declared.with_shape(example.shape)


def _imported(
    file: TfliteFile,
    session: LiteRtSession,
    entry: _EntryPoint,
    graph: Graph,
    values: Mapping[FileTensor, Value],
) -> Imported:
    subgraph, notes = entry.subgraph, list(session.notes)
    tensors = [tensor for each in file.subgraphs for tensor in each.tensors if tensor.holds_codes]
    if tensors and all(tensor.data is not None for tensor in tensors):
        notes.append(_DYNAMIC_RANGE_NOTE)
    outputs = model_file.port_names([tensor.name for tensor in subgraph.outputs], "output")
    return Imported(
        graph,
        model_file.file_signature(graph, entry.input_names, outputs, notes),
        entry.example or model_file.placeholder_example([value.type for value in graph.inputs]),
        LiteRtOracle(session, subgraph, graph, values),
        example_is_placeholder=entry.example is None,
        is_quantized=bool(tensors),
    )
