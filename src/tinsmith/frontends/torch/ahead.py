"""Folds the constant parts of an exported graph that have no import rule, by running PyTorch.

That covers the inverse of a fixed matrix, a table kept in bfloat16, and indexing by a fixed mask,
whose shape export takes to depend on the data. What fails here is left for the importer to refuse.
"""

import contextlib
import copy
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tag, Tensor, fx
from torch.utils import _pytree as pytree

from tinsmith.frontends.torch.assumptions import is_assumption
from tinsmith.frontends.torch.rule import find_rule
from tinsmith.frontends.torch.tensors import TORCH_DTYPES

aten = torch.ops.aten
_INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)


def computed_ahead(graph: fx.Graph, stored: Mapping[str, Tensor]) -> fx.Graph:
    """Returns the graph, or a copy in which folded tensors and numbers are literal arguments.

    `stored` holds the placeholders that never change, by name.
    """
    if all(_is_importable(node) and not _masks(node) for node in needed(graph)):
        return graph
    graph = copy.deepcopy(graph)
    folder = _ConstantFolder(stored)
    for node in needed(graph):
        with contextlib.suppress(Exception):  # PyTorch's kernels raise errors of every kind.
            folder.visit(node)
    return graph


def broken_assumptions(graph: fx.Graph, stored: Mapping[str, Tensor]) -> list[fx.Node]:
    """Returns the assertions of `assumptions.py` that do not follow from the stored tensors."""
    assumptions = list(filter(is_assumption, graph.nodes))
    folder = _ConstantFolder(stored)
    for node in graph.nodes if assumptions else ():
        folder.note_if_fixed(node)
    return [node for node in assumptions if not folder.is_true(node.all_input_nodes[0])]


def needed(graph: fx.Graph) -> list[fx.Node]:
    """Returns the nodes that an output depends on, which leaves out export's own assertions."""
    found = {graph.output_node()}
    for node in reversed(graph.nodes):
        if node in found:
            found.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in found]


class _ConstantFolder:
    """Visits nodes in order, and replaces those that depend only on stored tensors."""

    def __init__(self, stored: Mapping[str, Tensor]) -> None:
        self._stored = stored
        self._fixed: set[fx.Node] = set()
        self._values: dict[fx.Node, Any] = {}

    def note_if_fixed(self, node: fx.Node) -> None:
        is_computed = node.op == "call_function" and self._fixed.issuperset(node.all_input_nodes)
        if node.name in self._stored or (is_computed and _is_deterministic(node)):
            self._fixed.add(node)

    def is_true(self, node: fx.Node) -> bool:
        return node in self._fixed and bool(self._value(node))

    def visit(self, node: fx.Node) -> None:
        self.note_if_fixed(node)
        if node.op != "call_function":
            return
        if node in self._fixed:
            if not all(map(_is_importable, (node, *node.all_input_nodes))):
                self._replace(node, self._value(node))
        else:
            if _masks(node) and self._fixed.issuperset(_masks(node)):
                node.update_arg(1, self._without_masks(node))
            if not _is_static(node) and all(map(_is_static, node.all_input_nodes)):
                self._infer(node)

    def _value(self, node: fx.Node) -> Any:
        if node not in self._values:
            if node.name in self._stored:
                self._values[node] = self._stored[node.name].detach().clone()
            else:
                self._values[node] = _call(
                    node, lambda x: self._value(x) if isinstance(x, fx.Node) else x
                )
        return self._values[node]

    def _without_masks(self, node: fx.Node) -> list[Any]:
        masks = _masks(node)
        indices: list[Any] = []
        for index in _indices(node):
            indices += self._value(index).nonzero().unbind(1) if index in masks else [index]
        return indices

    def _infer(self, node: fx.Node) -> None:
        """Gives a node its true shape. An operator that needs data for that raises an error."""
        result = _call(node, _without_data)
        if isinstance(result, int):
            self._replace(node, result)
        node.meta["val"] = result

    def _replace(self, node: fx.Node, result: Any) -> None:
        node.meta["val"] = result
        if isinstance(result, Tensor):
            node.target, node.args, node.kwargs = aten.alias.default, (result,), {}
        elif isinstance(result, int | float):
            for user in [user for user in node.users if user.op != "output"]:
                user.args, user.kwargs = fx.node.map_arg(
                    (user.args, user.kwargs), lambda x: result if x is node else x
                )


def _call(node: fx.Node, convert: Callable[[Any], Any]) -> Any:
    args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), convert)
    assert callable(node.target)
    return node.target(*args, **kwargs)


def _without_data(x: Any) -> Any:
    """Returns an argument with each tensor replaced by one that has its shape and no data."""
    if isinstance(x, fx.Node):
        return pytree.tree_map(_without_data, x.meta["val"])
    if isinstance(x, Tensor):
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
    return torch.device("meta") if isinstance(x, torch.device) else x


def _indices(node: fx.Node) -> Any:
    return node.args[1] if node.target in _INDEXING else ()


def _masks(node: fx.Node) -> list[fx.Node]:
    given = (index for index in _indices(node) if isinstance(index, fx.Node))
    return [index for index in given if index.meta["val"].dtype in (torch.bool, torch.uint8)]


def _results(node: fx.Node) -> list[Any]:
    return [x for x in pytree.tree_leaves(node.meta.get("val")) if x is not None]


def _is_static(node: fx.Node) -> bool:
    return all(
        isinstance(x, Tensor) and all(isinstance(n, int) for n in x.shape) for x in _results(node)
    )


def _is_deterministic(node: fx.Node) -> bool:
    return Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())


def _is_importable(node: fx.Node) -> bool:
    """Returns whether the node has a rule, and gives real tensors of fixed shapes."""
    if node.op == "output":
        return True
    if node.target is operator.getitem:
        has_rule = _is_importable(node.all_input_nodes[0])
    else:
        has_rule = node.op != "call_function" or find_rule(node.target) is not None
    dtypes = TORCH_DTYPES.values()
    return has_rule and _is_static(node) and all(x.dtype in dtypes for x in _results(node))
