"""Walks a file's graph, its subgraphs and its functions, and applies the rule for each node.

Functions are inlined. The walk goes on past a node that is refused, so that one error can list
every unsupported operator.
"""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.model_file import printable
from tinsmith.frontends.onnx import definitions, reader
from tinsmith.frontends.onnx.failures import MALFORMED, NodeError, RefusedNodesError, no_rule
from tinsmith.frontends.onnx.known import KnownValues
from tinsmith.frontends.onnx.rule import (
    ATTRIBUTES,
    RULES,
    TAKES_ANY_ITEM,
    NodeSite,
    UseDefinitionError,
)
from tinsmith.frontends.onnx.rules.selection import TAKES_BOUNDED
from tinsmith.frontends.onnx.rules.varying import VARYING_RULES
from tinsmith.frontends.onnx.tensors import Item, Widened, no_such_dtype, stored_tensor
from tinsmith.frontends.onnx.varying import SizeTables
from tinsmith.ir import InvalidGraphError, Origin, Value, constant
from tinsmith.ops.bounded import BoundedBuilder

_REFUSED: Any = object()
"""Stands for the results of a node that was refused, and for all that is computed from them."""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function can see.

    `attributes` are those of the call, inside a function. `caller` names that call, and
    `is_definition` says that the function is ONNX's own, whose nodes the user does not know.
    """

    opsets: Mapping[str, int]
    items: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: Origin | None = None
    is_definition: bool = False
    depth: int = 0
    is_subgraph: bool = False

    def origin_of(self, node: NodeProto) -> Origin:
        """Names a node as the file does, or else after its first output."""
        if self.caller and self.is_definition:
            return self.caller
        name = node.name or next(filter(None, node.output), "")
        path = f"{self.caller.module}/{name.lstrip('/')}" if self.caller else name
        return Origin(printable(path), code=printable(node.op_type))

    def attributes_of(self, node: NodeProto) -> Iterator[AttributeProto]:
        """Yields a node's attributes, with references to the call's replaced by their values."""
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                yield attribute
            elif attribute.ref_attr_name in self.attributes:
                resolved = AttributeProto()
                resolved.CopyFrom(self.attributes[attribute.ref_attr_name])
                resolved.name = attribute.name
                yield resolved

    def look_up(self, name: str) -> Any:
        if name and name not in self.items:
            raise InputError(f"nothing gives the tensor {printable(name)}")
        return self.items[name] if name else None


class OnnxImporter:
    """Imports one model. `items` then holds what each name of its main graph became."""

    def __init__(
        self, model: ModelProto, path: Path, known: KnownValues, tables: SizeTables | None = None
    ) -> None:
        self._model, self._path, self._known, self._tables = model, path, known, tables
        self._functions = reader.functions_of(model)
        self._visited = 0
        self.items: dict[str, Any] = {}

    def run(self, b: BoundedBuilder, inputs: Mapping[str, Item]) -> list[Item]:
        """Returns the outputs of the main graph, or raises `RefusedNodesError`."""
        self.items.update(inputs)
        scope = Scope(reader.opsets_of(self._model.opset_import), ChainMap(self.items))
        return self._graph(b, self._model.graph, scope)

    def _graph(self, b: BoundedBuilder, graph: GraphProto, scope: Scope) -> list[Item]:
        stored: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        stored |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        for name, tensor in stored.items():
            try:
                scope.items.maps[0].setdefault(name, stored_tensor(tensor, self._path))
            except UnsupportedError as error:
                scope.items[name] = error  # It is only refused if a node reads it.
            except (InputError, *MALFORMED) as error:
                raise NodeError(f"the tensor {printable(name)} is damaged: {error}") from error
        return self._nodes(b, graph.node, [output.name for output in graph.output], scope)

    def _subgraph(
        self, graph: GraphProto, outer: Scope, b: BoundedBuilder, *inputs: Item
    ) -> list[Item]:
        items = dict(zip((entry.name for entry in graph.input), inputs, strict=True))
        scope = replace(
            outer, items=outer.items.new_child(items), depth=outer.depth + 1, is_subgraph=True
        )
        return self._graph(b, graph, scope)

    def _nodes(
        self, b: BoundedBuilder, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: Scope
    ) -> list[Item]:
        reader.require_depth(scope.depth)
        refused: list[tuple[UnsupportedError, Origin | str]] = []
        for node in reader.needed_nodes(nodes, outputs):
            self._visited += 1
            reader.require_node_count(self._visited)
            results: Sequence[Any] = [_REFUSED] * len(node.output)
            try:
                results = self._node(b, node, scope)
            except RefusedNodesError as error:
                # The node, or some of its subgraphs, may not have been looked at.
                refused += [*error.refused, *self._without_rules([node], scope, set())]
            except UnsupportedError as error:
                refused.append((error, scope.origin_of(node)))
            except NodeError:
                raise
            except (InputError, *MALFORMED) as error:
                raise NodeError(f"{error}\n  in {scope.origin_of(node)}") from error
            named = zip(node.output, results, strict=False)
            scope.items.update((name, item) for name, item in named if name)
        items = [scope.look_up(name) for name in outputs]
        if refused or any(item is _REFUSED for item in items):
            raise RefusedNodesError(refused)
        return items

    def _node(self, b: BoundedBuilder, node: NodeProto, scope: Scope) -> Sequence[Any]:
        inputs = [scope.look_up(name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if any(item is _REFUSED for item in inputs):
            raise RefusedNodesError([])
        for item in inputs:
            if isinstance(item, UnsupportedError):
                raise item
        domain, attributes = reader.domain_of(node.domain), list(scope.attributes_of(node))
        name, opset = _operator_name(node), scope.opsets.get(domain, 0)
        if function := self._functions.get(reader.function_key(node)):
            return self._call(b, node, function, inputs, scope, is_definition=False)
        if not opset:
            raise InputError(f"the model imports no opset for {name}")
        if schema := definitions.schema_of(domain, node.op_type, opset):
            definitions.check_against(schema, opset, attributes)
        if name in RULES:
            site = NodeSite(
                b, scope.origin_of(node), self._known, node.op_type, opset, len(node.output)
            )
            settings = {a.name: self._setting(a, scope) for a in attributes}
            with contextlib.suppress(UseDefinitionError):
                results = _apply(
                    name,
                    site,
                    node,
                    inputs,
                    settings,
                    self._tables if not scope.is_subgraph else None,
                )
                b.nodes += site.nodes
                return results
        if schema is None or not definitions.is_defined(schema):
            raise no_rule(name)
        function = definitions.definition(schema, opset, node, attributes, inputs)
        return self._call(b, node, function, inputs, scope, is_definition=True)

    def _call(
        self,
        b: BoundedBuilder,
        node: NodeProto,
        function: FunctionProto,
        inputs: Sequence[Item],
        outer: Scope,
        is_definition: bool,
    ) -> list[Item]:
        items = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        scope = Scope(
            {**outer.opsets, **reader.opsets_of(function.opset_import)},
            ChainMap(items),
            {a.name: a for a in (*function.attribute_proto, *outer.attributes_of(node))},
            outer.origin_of(node),
            is_definition or outer.is_definition,
            outer.depth + 1,
            outer.is_subgraph,
        )
        pairs = zip(node.output, function.output, strict=False)
        return self._nodes(b, function.node, [name if used else "" for used, name in pairs], scope)

    def _setting(self, attribute: AttributeProto, scope: Scope) -> Any:
        """Returns an attribute as rules take it."""
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.GRAPH:
                return functools.partial(self._subgraph, value, scope)
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return stored_tensor(value, self._path)
            case AttributeProto.STRING:
                return printable(value.decode(errors="replace"))
            case AttributeProto.STRINGS:
                return tuple(printable(text.decode(errors="replace")) for text in value)
        return tuple(value) if isinstance(value, list) else value

    def _without_rules(
        self, nodes: Sequence[NodeProto], scope: Scope, seen: set[reader.FunctionKey]
    ) -> Iterator[tuple[UnsupportedError, Origin]]:
        """Finds the unsupported operators among nodes whose inputs are not known, at any depth."""
        for node in nodes:
            key = domain, operator, _ = reader.function_key(node)
            schema = definitions.schema_of(domain, operator, scope.opsets.get(domain, 0))
            if key not in self._functions:
                if (name := _operator_name(node)) not in RULES and not definitions.is_defined(
                    schema
                ):
                    yield no_rule(name), scope.origin_of(node)
            elif key not in seen:
                seen.add(key)
                inner = replace(scope, caller=scope.origin_of(node))
                yield from self._without_rules(self._functions[key].node, inner, seen)
            for graph in reader.subgraphs_of(node):
                yield from self._without_rules(graph.node, scope, seen)


def _operator_name(node: NodeProto) -> str:
    return printable(".".join(filter(None, (reader.domain_of(node.domain), node.op_type))))


def _apply(
    name: str,
    site: NodeSite,
    node: NodeProto,
    inputs: Sequence[Item],
    settings: Mapping[str, Any],
    tables: SizeTables | None,
) -> list[Item]:
    """Calls a rule. Every tensor with no elements becomes a constant, so no back end meets one."""
    for unknown in sorted(settings.keys() - ATTRIBUTES[name]):
        raise definitions.no_such_attribute(name, unknown)
    for item in inputs:
        if isinstance(item, Widened) and name not in TAKES_ANY_ITEM:
            raise no_such_dtype(item.element_type)
    try:
        given = None
        if tables and name in VARYING_RULES and all(isinstance(x, Value | None) for x in inputs):
            given = VARYING_RULES[name](site, tables, *inputs, **settings)
        if given is None:
            for item in inputs:
                if isinstance(item, Value) and name not in TAKES_BOUNDED:
                    site.require_fixed(item)
            given = RULES[name](site, *inputs, **settings)
    except InvalidGraphError as error:
        types = ", ".join(str(item.type) for item in inputs if isinstance(item, Value))
        raise site.refusal(f"on {types}: {error}") from error
    results: list[Item] = given if isinstance(given, list) else [given]
    if any(node.output[len(results) :]):
        raise site.refusal(f"with {len(node.output)} outputs")
    if tables:
        results = [tables.settled(site, x) if isinstance(x, Value) else x for x in results]
    return [
        constant(np.zeros(x.shape), x.dtype) if isinstance(x, Value) and not x.type.size else x
        for x in results
    ]
