"""Translates an exported program into a graph, one node at a time."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.utils import _pytree as pytree

from tinsmith.errors import UnsupportedError
from tinsmith.frontend import refusals
from tinsmith.frontend.origin import origin_of
from tinsmith.frontend.rule import Site, find_rule, to_channels_first
from tinsmith.frontend.tensors import to_array, type_of
from tinsmith.ir import (
    Builder,
    Graph,
    InvalidGraphError,
    Origin,
    State,
    TensorType,
    Value,
    constant,
)
from tinsmith.ir.structure import Port
from tinsmith.ops import compose as c

# Keywords that only say how a result is stored. Rules read its type off the site.
_STORAGE_KEYWORDS = frozenset(
    {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
)


class _Unknown:
    """Stands for a result that was refused, and has no type of ours."""


@dataclass(frozen=True)
class Translation:
    """`values` holds what each of the program's tensors became, by the name of its node."""

    builder: Builder
    inputs: list[Value]
    outputs: list[Value]
    states: list[State]
    values: dict[str, Value]

    def finish(self, ports: Sequence[Port]) -> Graph:
        """The graph, with its outputs in the layouts of these ports."""
        outputs = []
        for port, value in zip(ports, self.outputs, strict=True):
            self.builder.origin = value.producer.origin if value.producer else Origin()
            outputs.append(c.transpose(self.builder, value, port.permutation))
        return self.builder.finish(self.inputs, outputs, self.states)


def translate(program: ExportedProgram, ports: Sequence[Port]) -> Translation:
    """Raises one `UnsupportedError` that lists all that cannot be translated."""
    importer = _Importer(program, ports)
    specs = program.graph_signature.input_specs
    placeholders = program.graph.find_nodes(op="placeholder")
    sources = [importer.source(spec, node) for spec, node in zip(specs, placeholders, strict=True)]
    values = importer.run(program.graph_module, sources)
    importer.refusals.raise_if_any()

    results = fx.node.map_arg(program.graph.output_node().args[0], values.__getitem__)
    by_target = {spec.target: value for spec, value in zip(specs, sources, strict=True)}
    outputs, written, states = [], [], []
    for spec, value in zip(program.graph_signature.output_specs, results, strict=True):
        if spec.kind is OutputKind.USER_OUTPUT and isinstance(value, Value):
            outputs.append(value)
        elif spec.kind is OutputKind.USER_INPUT_MUTATION:
            written.append(value)
        elif spec.target in importer.mutated:
            state = by_target[spec.target]
            initial = to_array(importer.tensors[spec.target]).copy()
            update = c.broadcast(
                importer.builder, c.cast(importer.builder, value, state.dtype), state.shape
            )
            states.append(State(spec.target, initial, state, update))
    tensors = {node.name: value for node, value in values.items() if isinstance(value, Value)}
    return Translation(importer.builder, importer.inputs, outputs + written, states, tensors)


def mutated_names(program: ExportedProgram) -> set[str]:
    """The buffers and parameters that a call changes."""
    described = program.graph_signature
    return {*described.buffers_to_mutate.values(), *described.parameters_to_mutate.values()}


class _Importer:
    def __init__(self, program: ExportedProgram, ports: Sequence[Port]) -> None:
        self._ports = ports
        self.builder = Builder()
        self.refusals = refusals.Refusals()
        self.inputs: list[Value] = []
        self.tensors: dict[Any, Any] = {**program.state_dict, **program.constants}
        self.mutated = mutated_names(program)
        self._constants: dict[object, Value] = {}

    def source(self, spec: InputSpec, node: fx.Node) -> Any:
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor):
            return getattr(spec.arg, "value", _Unknown())
        try:
            type_ = type_of(example)
        except UnsupportedError as error:
            if node.users:
                self.refusals.add(error, str(spec.target))
            return _Unknown()
        if spec.kind is InputKind.USER_INPUT:
            return self._input(self._ports[len(self.inputs)])
        if spec.target in self.mutated:
            return Value(type_)
        return self._constant(self.tensors[spec.target])

    def _input(self, port: Port) -> Value:
        value = Value(TensorType(port.dtype, tuple(port.shape[axis] for axis in port.permutation)))
        self.inputs.append(value)
        if not value.type.size:
            return _empty(value.type)
        return to_channels_first(self.builder, value) if port.channels_last else value

    def _constant(self, tensor: torch.Tensor) -> Value:
        """Tied weights become one constant."""
        key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._constants:
            self._constants[key] = constant(to_array(tensor))
        return self._constants[key]

    def run(self, module: fx.GraphModule, sources: Sequence[Any]) -> dict[fx.Node, Any]:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), sources, strict=True))
        for node in _needed(module.graph):
            if node.op == "get_attr":
                values[node] = operator.attrgetter(str(node.target))(module)
            elif node.op == "call_function":
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                try:
                    values[node] = self._call(node, args, kwargs)
                except UnsupportedError as error:
                    self.refusals.add(error, origin_of(node))
                    values[node] = _stand_in(node)
        return values

    def _call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if node.target is operator.getitem:
            return args[0] if isinstance(args[0], _Unknown) else args[0][args[1]]
        rule = find_rule(node.target)
        if any(isinstance(leaf, _Unknown) for leaf in pytree.tree_leaves((args, kwargs))):
            if rule is None and all(isinstance(x, torch.Tensor) for x in _examples(node)):
                raise refusals.no_rule(node.target)
            return _stand_in(node)
        if not all(map(_is_static, _examples(node))):
            raise refusals.data_dependent_shape(node.target)
        types = [type_of(example) for example in _examples(node)]
        if rule is None:
            raise refusals.no_rule(node.target)
        site = Site(node, types, origin_of(node))
        results = _apply(rule, site, args, kwargs)
        self.builder.nodes += site.nodes
        return results if isinstance(node.meta["val"], tuple | list) else results[0]


def _apply(rule: Any, site: Site, args: Any, kwargs: Any) -> list[Value]:
    if not any(type_.size for type_ in site.results):
        return [_empty(type_) for type_ in site.results]
    args, kwargs = list(args), {k: v for k, v in kwargs.items() if k not in _STORAGE_KEYWORDS}
    for parameter in site.target._schema.arguments[len(args) :]:
        if not parameter.kwarg_only:
            args.append(kwargs.pop(parameter.name, parameter.default_value))
    try:
        given = rule(site, *args, **kwargs)
        values = [given] if isinstance(given, Value) else given
        return [_fit(site, x, type_) for x, type_ in zip(values, site.results, strict=True)]
    except InvalidGraphError as error:
        raise UnsupportedError(
            f"{refusals.operator_name(site.target)} is not supported on these operands: {error}."
        ) from error


def _fit(b: Builder, value: Value, type_: TensorType) -> Value:
    if not type_.size:
        return _empty(type_)
    return c.reshape(b, c.cast(b, value, type_.dtype), type_.shape)


def _empty(type_: TensorType) -> Value:
    return constant(np.zeros(type_.shape, type_.dtype.numpy))


def _needed(graph: fx.Graph) -> list[fx.Node]:
    """The nodes that an output depends on. That leaves out export's own assertions."""
    needed = {graph.output_node()}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in needed]


def _examples(node: fx.Node) -> list[Any]:
    example = node.meta.get("val")
    return list(example) if isinstance(example, tuple | list) else [example]


def _is_static(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and all(isinstance(n, int) for n in example.shape)


def _stand_in(node: fx.Node) -> Any:
    """Lets the import go on past a refusal, to find the others."""

    def one(example: Any) -> Value | _Unknown:
        try:
            return Value(type_of(example)) if _is_static(example) else _Unknown()
        except UnsupportedError:
            return _Unknown()

    values = [one(example) for example in _examples(node)]
    return values if isinstance(node.meta.get("val"), tuple | list) else values[0]
