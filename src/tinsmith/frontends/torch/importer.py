"""Translates an exported program into a graph: its inputs, weights, state and control flow.

This module walks the program's nodes in order. `operators.py` translates each call.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.utils import _pytree as pytree

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.layers.movement import to_channels_first
from tinsmith.frontends.refusals import Refusals
from tinsmith.frontends.sizes import size_input, sized_outputs
from tinsmith.frontends.torch import control_flow
from tinsmith.frontends.torch.ahead import broken_assumptions, computed_ahead, needed
from tinsmith.frontends.torch.dynamic import input_extents
from tinsmith.frontends.torch.operators import Unknown, empty, import_call, stand_in
from tinsmith.frontends.torch.origin import origin_of
from tinsmith.frontends.torch.refusals import data_dependent_branch, data_dependent_shape
from tinsmith.frontends.torch.rule import Complex
from tinsmith.frontends.torch.symbols import Symbols, expression_of
from tinsmith.frontends.torch.tensors import is_channels_last, memory_of, to_array, type_of
from tinsmith.ir import Graph, Origin, State, TensorType, Value
from tinsmith.ir.signature import Signature
from tinsmith.ir.sizes import NamedSize
from tinsmith.ir.structure import Port
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import BoundedBuilder

_STATE_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


@dataclass(frozen=True)
class TranslatedProgram:
    """A translated program, before its outputs are given their layouts.

    `values` holds what each of the program's tensors became, by the name of its node. `source` is
    the program's graph with every shape settled.
    """

    builder: BoundedBuilder
    inputs: list[Value]
    sizes: list[Value]
    outputs: list[Value]
    states: list[State]
    values: dict[str, Value]
    source: fx.Graph

    @property
    def sized_outputs(self) -> tuple[int, ...]:
        return tuple(index for index, x in enumerate(self.outputs) if self.builder.is_bounded(x))

    def finish(self, ports: Sequence[Port]) -> Graph:
        """Returns the graph, with its outputs in the layouts of these ports."""
        outputs = []
        for port, value in zip(ports, self.outputs, strict=False):
            producer = self.builder.padded(value).producer
            self.builder.origin = producer.origin if producer else Origin()
            outputs.append(c.transpose(self.builder, value, port.permutation))
        outputs = sized_outputs(self.builder, outputs, self.sizes)
        return self.builder.finish([*self.inputs, *self.sizes], outputs, self.states)


def translate(
    program: ExportedProgram, signature: Signature, shared: Mapping[str, torch.Tensor]
) -> TranslatedProgram:
    """Translates a program, or raises one `UnsupportedError` that lists all that it cannot.

    `shared` is the tensors that any entry point mutates. Each is a state, under its name there.
    """
    importer = _Importer(program, signature.tensors, shared)
    for size in signature.sizes:
        importer.add_size(size, input_extents(program))
    described = program.graph_signature
    unchanging = importer.unchanging(described.input_specs)
    for node in broken_assumptions(program.graph, unchanging):
        importer.refusals.add(data_dependent_branch(), origin_of(node))
    graph = computed_ahead(program.graph, unchanging)
    placeholders = graph.find_nodes(op="placeholder")
    used = set(needed(graph))
    sources = [
        importer.source(spec, node, node in used)
        for spec, node in zip(described.input_specs, placeholders, strict=True)
    ]
    values = importer.run(importer.builder, importer.symbols, program.graph_module, graph, sources)
    importer.settle_results(graph, values)
    importer.refusals.raise_if_any()

    stored = dict(zip((spec.target for spec in described.input_specs), sources, strict=True))
    outputs, written, updates = [], [], {}
    for spec, value in zip(described.output_specs, values[graph.output_node()], strict=True):
        if spec.kind is OutputKind.USER_OUTPUT and isinstance(value, Value):
            outputs.append(value)
        elif spec.kind is OutputKind.USER_INPUT_MUTATION:
            written.append(value)
        elif spec.kind in _STATE_UPDATES and stored[spec.target].type.size:
            updates[stored[spec.target]] = importer.stored_as(value, stored[spec.target])
    states = [
        State(name, to_array(shared[name]).copy(), state, updates.get(state, state))
        for name, state in importer.states.items()
        if state.type.size
    ]
    tensors = {node.name: value for node, value in values.items() if isinstance(value, Value)}
    return TranslatedProgram(
        importer.builder, importer.inputs, importer.sizes, outputs + written, states, tensors, graph
    )


class _Importer:
    def __init__(
        self, program: ExportedProgram, ports: Sequence[Port], shared: Mapping[str, torch.Tensor]
    ) -> None:
        self.builder = BoundedBuilder()
        self.symbols = Symbols()
        self.refusals = Refusals()
        self.inputs: list[Value] = []
        self.sizes: list[Value] = []
        self.states = {name: Value(type_of(tensor)) for name, tensor in shared.items()}
        self._state_in = {memory_of(tensor): self.states[name] for name, tensor in shared.items()}
        self._tensors: dict[Any, Any] = {**program.state_dict, **program.constants}
        self._ports = ports
        self._constants: dict[object, Value] = {}

    def add_size(self, size: NamedSize, extents: Sequence[Sequence[Any]]) -> None:
        """Adds a size to the inputs, and binds the symbols in which export writes its axes."""
        b = self.builder
        given, value = size_input(b, size)
        self.sizes.append(given)
        for axis in size.axes:
            extent = extents[axis.input][axis.axis]
            for symbol in getattr(extent, "free_symbols", set()) - self.symbols.bindings.keys():
                if extent == symbol * axis.scale + axis.offset:
                    self.symbols.bind_input(symbol, value, size.least, size.most)
                elif extent == symbol:
                    own = c.add(b, c.mul(b, value, axis.scale), axis.offset)
                    self.symbols.bind_input(symbol, own, *map(axis.extent, (size.least, size.most)))

    def unchanging(self, specs: Sequence[InputSpec]) -> dict[str, torch.Tensor]:
        """Returns the stored tensors that are not state, by the names of their nodes."""
        stored = {spec.arg.name: self._tensors.get(spec.target) for spec in specs}
        return {
            name: tensor
            for name, tensor in stored.items()
            if isinstance(tensor, torch.Tensor) and memory_of(tensor) not in self._state_in
        }

    def source(self, spec: InputSpec, node: fx.Node, is_used: bool) -> Any:
        if spec.kind is InputKind.TOKEN or not isinstance(node.meta.get("val"), torch.Tensor):
            return getattr(spec.arg, "value", Unknown())
        if spec.kind is InputKind.USER_INPUT:
            sizes = [
                self.symbols.size(self.builder, expression_of(n)) for n in node.meta["val"].shape
            ]
            return self.builder.with_sizes(self._input(self._ports[len(self.inputs)]), sizes)
        tensor = self._tensors[spec.target]
        if state := self._state_in.get(memory_of(tensor)):
            return state if tensor.numel() else empty(state.type)
        return self._stored(tensor, f"the tensor {spec.target}") if is_used else Unknown()

    def stored_as(self, value: Value, state: Value) -> Value:
        if self.builder.is_bounded(value):
            raise UnsupportedError(
                "The model keeps a state whose shape varies.\n"
                "  Write into a buffer of a fixed shape."
            )
        return c.broadcast(self.builder, c.cast(self.builder, value, state.dtype), state.shape)

    def run(
        self,
        b: BoundedBuilder,
        symbols: Symbols,
        module: fx.GraphModule,
        graph: fx.Graph,
        sources: Sequence[Any],
    ) -> dict[fx.Node, Any]:
        """Imports the model's graph, or a body, and returns what each of its nodes became."""
        values = dict(zip(graph.find_nodes(op="placeholder"), sources, strict=True))

        def operand(node: fx.Node, x: Any) -> Any:
            if isinstance(x, torch.Tensor):
                return self._stored(x, origin_of(node))
            return values[x] if isinstance(x, fx.Node) else x

        for node in needed(graph):
            given = (node.args, node.kwargs)
            args, kwargs = fx.node.map_aggregate(given, functools.partial(operand, node))
            if node.op == "get_attr":
                values[node] = operator.attrgetter(str(node.target))(module)
            elif node.op == "output":
                values[node] = args[0]
            elif node.op == "call_function":
                values[node] = self._call(b, symbols, node, args, kwargs)
        return values

    def _input(self, port: Port) -> Value:
        value = Value(TensorType(port.dtype, tuple(port.shape[axis] for axis in port.permutation)))
        self.inputs.append(value)
        value = value if value.type.size else empty(value.type)
        return to_channels_first(self.builder, value) if port.channels_last else value

    def _stored(self, tensor: torch.Tensor, place: Origin | str) -> Value | Complex | Unknown:
        try:
            if tensor.is_complex():
                return Complex(self._constant(tensor.real), self._constant(tensor.imag))
            return self._constant(tensor)
        except UnsupportedError as error:
            self.refusals.add(error, place)
            return Unknown()

    def _constant(self, tensor: torch.Tensor) -> Value:
        """Returns the constant for a tensor. Tied weights become one constant."""
        key = memory_of(tensor)
        if key not in self._constants:
            self._constants[key] = Value(type_of(tensor), to_array(tensor))
        return self._constants[key]

    def _call(
        self, b: BoundedBuilder, symbols: Symbols, node: fx.Node, args: Any, kwargs: Any
    ) -> Any:
        if node.target is operator.getitem:
            return args[0] if isinstance(args[0], Unknown) else args[0][args[1]]
        if node.target is torch.ops.higher_order.with_effects and not args[1]._schema.returns:
            return Unknown()  # A check or a print, which gives nothing but its place in the order.
        try:
            if rule := control_flow.find_rule(node.target):
                if any(isinstance(x, Unknown) for x in pytree.tree_leaves(args)):
                    return stand_in(node)
                b.origin = origin_of(node)
                return list(rule(b, functools.partial(self._body, symbols), *args))
            return import_call(b, symbols, node, args, kwargs)
        except UnsupportedError as error:
            self.refusals.add(error, origin_of(node))
            return stand_in(node)

    def _body(
        self, symbols: Symbols, b: BoundedBuilder, module: fx.GraphModule, sources: Sequence[Any]
    ) -> list[Value]:
        origin, graph = b.origin, module.graph
        given = self.run(b, symbols.nested(), module, graph, sources)[graph.output_node()]
        results, b.origin = pytree.tree_leaves(given), origin
        if any(isinstance(result, Unknown | Complex) for result in results):
            raise UnsupportedError(
                "a branch or a loop gives a result that is not supported.\n"
                "Give real tensors of fixed shapes."
            )
        return list(map(control_flow.as_value, results))

    def settle_results(self, graph: fx.Graph, values: Mapping[fx.Node, Any]) -> None:
        """Notes each result's greatest shape. Without varying inputs, no result's may vary."""
        for node in graph.output_node().all_input_nodes:
            value, example = values[node], node.meta.get("val")
            if not isinstance(value, Value) or not isinstance(example, torch.Tensor):
                continue
            extents = list(map(expression_of, example.shape))
            if self.builder.is_bounded(value) and not self.sizes:
                symbols = (s for n in extents if not isinstance(n, int) for s in n.free_symbols)
                cause = self.symbols.bindings[max(symbols, key=str)]
                self.refusals.add(data_dependent_shape(cause.operator), cause.origin)
            elif not all(isinstance(extent, int) for extent in example.shape):
                hollow = torch.empty(value.shape, dtype=example.dtype, device="meta")
                if self.sizes and value.rank == 4 and is_channels_last(example):
                    hollow = hollow.contiguous(memory_format=torch.channels_last)
                node.meta["val"] = hollow
