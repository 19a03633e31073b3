"""Takes an ONNX file to a graph: reads it, fixes its shapes by the example, and imports it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends import model_file
from tinsmith.frontends.codes import plain
from tinsmith.frontends.interface import NO_SHAPES, Example, Imported, Oracle
from tinsmith.frontends.model_file import printable
from tinsmith.frontends.onnx.dynamic import read_sizes
from tinsmith.frontends.onnx.failures import MALFORMED, RefusedNodesError
from tinsmith.frontends.onnx.importer import OnnxImporter
from tinsmith.frontends.onnx.known import KnownValues, guarded
from tinsmith.frontends.onnx.oracle import OnnxOracle
from tinsmith.frontends.onnx.own_quantization import (
    as_input_codes,
    as_output_codes,
    rounds_activations,
)
from tinsmith.frontends.onnx.reader import read_model
from tinsmith.frontends.onnx.tensors import Item, Widened, dtype_of, no_such_dtype, require_size
from tinsmith.frontends.onnx.varying import SizeTables
from tinsmith.frontends.refusals import Refusals
from tinsmith.frontends.sizes import SizedOracle, size_input, sized_outputs
from tinsmith.ir import Array, InvalidGraphError, TensorType, Value, constant, verify
from tinsmith.ir.sizes import shapes_at
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import BoundedBuilder


def import_entry_points(
    path: Path, examples: Mapping[str, Example], shapes: Mapping[str, Any] = NO_SHAPES
) -> dict[str, Imported]:
    """Imports the file's graph once for each example, which fixes the sizes that do not vary."""
    model = read_model(path)
    try:
        return {
            name: _import(model, path, example, shapes.get(name))
            for name, example in examples.items()
        }
    except RefusedNodesError as error:
        refusals = Refusals()
        for reason, place in error.refused:
            refusals.add(reason, place)
        refusals.raise_if_any(f"{path} cannot be compiled.")
        raise
    except (InputError, InvalidGraphError, *MALFORMED) as error:
        raise InputError(f"{path} cannot be imported: {error}") from error


def _import(model: ModelProto, path: Path, example: Example, spec: Any) -> Imported:
    declared = _true_inputs(model.graph)
    names = model_file.port_names([entry.name for entry in declared], "input")
    output_names = model_file.port_names([entry.name for entry in model.graph.output], "output")
    _require_tensors(declared)
    given = model_file.given_example(example, names)
    types = [_input_type(entry, array) for entry, array in zip_longest(declared, given or ())]
    shapes = [
        _declared_shape(entry) or ["?"] * x.rank for entry, x in zip(declared, types, strict=True)
    ]
    sizes = read_sizes(spec, dict(zip(names, shapes, strict=True)))
    bounds = shapes_at(sizes, [size.most for size in sizes], [x.shape for x in types])
    inputs = [
        Value(as_input_codes(type_.with_shape(shape), entry.name, model.graph, path))
        for entry, type_, shape in zip(declared, types, bounds, strict=True)
    ]
    varying = {(axis.input, axis.axis) for size in sizes for axis in size.axes}
    examples = dict(zip(inputs, given or (), strict=False))
    for index, _ in varying:
        require_size(inputs[index].shape, inputs[index].dtype.itemsize)
        examples.pop(inputs[index], None)

    b, known = BoundedBuilder(), KnownValues(examples)
    scalars = [size_input(b, size) for size in sizes]
    tables = SizeTables(sizes, [value for _, value in scalars]) if sizes else None
    importer = OnnxImporter(model, path, known, tables)
    sources = {
        entry.name: plain(b, x) if x.type.size else constant(np.zeros(x.shape), x.dtype)
        for entry, x in zip(declared, inputs, strict=True)
    }
    for size, (_, value) in zip(sizes, scalars, strict=True):
        for axis in size.axes:
            name, extent = (
                declared[axis.input].name,
                c.add(b, c.mul(b, value, axis.scale), axis.offset),
            )
            assert tables is not None
            sources[name] = tables.settled(b, b.with_size(sources[name], axis.axis, extent))
    outputs = _as_outputs(b, importer.run(b, sources), output_names, may_vary=bool(sizes))
    notes = [
        f"dynamic dimension {axis} of {names[index]} is fixed at the example's {x.shape[axis]}"
        for index, (entry, x) in enumerate(zip(declared, inputs, strict=True))
        for axis, extent in enumerate(_declared_shape(entry) or ())
        if isinstance(extent, str) and (index, axis) not in varying
    ]
    for name, x in zip(names, inputs, strict=True):
        if x in known.fixed:
            outputs = guarded(b, outputs, x, name, known.fixed[x])
            notes.append(f"{name} steers a shape, and is fixed at {known.fixed[x].tolist()}")
    given_sizes = [scalar for scalar, _ in scalars]
    graph = b.finish([*inputs, *given_sizes], sized_outputs(b, outputs, given_sizes))
    verify(graph)

    arrays = given or model_file.placeholder_example([x.type for x in inputs])
    is_quantized = rounds_activations(model)
    oracle: Oracle = OnnxOracle(
        model,
        path,
        dict(zip(sources, arrays, strict=True)),
        [name for name, x in zip(sources, inputs, strict=True) if x in known.fixed],
        {
            name: x
            for name, x in importer.items.items()
            if isinstance(x, Value) and x.producer and not known.is_known(x)
        },
        is_quantized,
    )
    tensors = replace(graph, inputs=tuple(inputs), outputs=tuple(outputs))
    signature = model_file.file_signature(tensors, names, output_names, notes)
    if sizes:
        bounded = tuple(index for index, x in enumerate(outputs) if b.is_bounded(x))
        signature = replace(signature, sizes=sizes, sized_outputs=bounded)
        arrays, oracle = signature.to_graph(arrays, repeats=True), SizedOracle(oracle, signature)
    return Imported(
        graph,
        signature,
        arrays,
        oracle,
        example_is_placeholder=given is None,
        is_quantized=is_quantized,
        has_coarse_sigmoid=True,
    )


def _true_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Returns the inputs that have no initializer. Older files list their weights as inputs."""
    stored = {tensor.name for tensor in graph.initializer}
    return [entry for entry in graph.input if entry.name not in stored]


def _require_tensors(entries: Sequence[ValueInfoProto]) -> None:
    refused = []
    for entry in entries:
        try:
            if not entry.type.HasField("tensor_type"):
                raise _not_a_tensor()
            dtype_of(entry.type.tensor_type.elem_type)
        except UnsupportedError as error:
            refused.append((error, f"the input {printable(entry.name)}"))
    if refused:
        raise RefusedNodesError(refused)


def _not_a_tensor() -> UnsupportedError:
    return UnsupportedError("A compiled model takes and gives tensors, and no sequences or maps.")


def _as_outputs(
    b: BoundedBuilder, items: Sequence[Item], names: Sequence[str], may_vary: bool
) -> list[Value]:
    outputs, refused = [], []
    for item, name in zip(items, names, strict=True):
        if isinstance(item, Value) and (may_vary or not b.is_bounded(item)):
            outputs.append(as_output_codes(item))
            continue
        if isinstance(item, Value):
            reason = UnsupportedError(
                "An output has a shape that depends on the data, and memory is planned ahead of"
                " time.\nCut the model before its NonMaxSuppression, NonZero or Compress, with"
                " onnx.utils.extract_model."
            )
        else:
            reason = (
                no_such_dtype(item.element_type) if isinstance(item, Widened) else _not_a_tensor()
            )
        refused.append((reason, f"the output {name}"))
    if refused:
        raise RefusedNodesError(refused)
    return outputs


def _declared_shape(entry: ValueInfoProto) -> list[int | str] | None:
    """Returns an input's extents, with a name for each symbolic one, if it states its rank."""
    if not entry.type.tensor_type.HasField("shape"):
        return None
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else printable(size.dim_param) or "?"
        for size in entry.type.tensor_type.shape.dim
    ]


def _input_type(entry: ValueInfoProto, example: Array | None) -> TensorType:
    name, shape = printable(entry.name), _declared_shape(entry)
    dtype = dtype_of(entry.type.tensor_type.elem_type)
    spelled = "of any shape" if shape is None else f"[{', '.join(map(str, shape))}]"
    if example is None:
        fixed = tuple(extent for extent in shape or () if isinstance(extent, int))
        if shape is None or len(fixed) < len(shape):
            raise InputError(
                f"its input {name} is {dtype.value} {spelled}, and an example must fix those sizes."
                "\n  Pass example_inputs, or --example-inputs on the command line."
            )
        require_size(fixed, dtype.itemsize)
        return TensorType(dtype, fixed)
    fits = shape is None or (
        len(shape) == example.ndim
        and all(isinstance(n, str) or n == m for n, m in zip(shape, example.shape, strict=True))
    )
    if not fits or example.dtype != dtype.numpy:
        raise InputError(
            f"its input {name} is {dtype.value} {spelled},"
            f" but the example is {example.dtype} {list(example.shape)}."
        )
    return TensorType(dtype, example.shape)
