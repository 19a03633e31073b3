"""Describes how an exported program is called, and what it returns, as a `Signature`.

The signature records the nesting, names, dtypes and layouts of the tensors, so that a compiled
program can be called like the module without PyTorch.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import (
    ConstantArgument,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.utils import _pytree as pytree

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.refusals import explain
from tinsmith.frontends.torch.capture import Call
from tinsmith.frontends.torch.tensors import is_channels_last, tensors_in, type_of
from tinsmith.ir.signature import Signature
from tinsmith.ir.sizes import NamedSize, shapes_at
from tinsmith.ir.structure import Container, Fixed, Group, Port, Tree, remember_class

Layout = Callable[[torch.Tensor], bool]


def read_arguments(
    program: ExportedProgram, example: Call, sizes: tuple[NamedSize, ...] = ()
) -> Signature:
    """Returns a signature with no result yet. The example says which inputs are channels last."""
    specs = [s for s in program.graph_signature.input_specs if s.kind is InputKind.USER_INPUT]
    leaves = _at_bounds(_leaves(program.graph, specs), sizes)
    args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    named = {**dict(zip(_parameter_names(program, len(args)), args, strict=True)), **kwargs}

    def signature(layout: Layout) -> Signature:
        trees = tuple(_describe(value, name, layout) for name, value in named.items())
        arguments = Group(Container.MAPPING, tuple(named), trees)
        return Signature(arguments, len(args), Fixed(None), sizes=sizes)

    tensors = iter(signature(lambda _: False).flatten(example.args, example.kwargs))
    return signature(lambda _: is_channels_last(next(tensors)))


def with_result(signature: Signature, program: ExportedProgram, graph: torch.fx.Graph) -> Signature:
    """Returns the signature with the program's result and the inputs that it changes.

    An output is channels last only if PyTorch gives it so and an input is so too, because a
    `permute` at the end of a plain model should mean what it says.
    """
    described = program.graph_signature
    specs = [spec for spec in described.output_specs if spec.kind is OutputKind.USER_OUTPUT]
    result = pytree.tree_unflatten(_leaves(graph, specs), program.call_spec.out_spec)
    follows = any(port.channels_last for port in signature.inputs)
    inputs = [
        spec.arg.name
        for spec in described.input_specs
        if spec.kind is InputKind.USER_INPUT and isinstance(spec.arg, TensorArgument)
    ]
    return dataclasses.replace(
        signature,
        result=_describe(result, "output", lambda tensor: follows and is_channels_last(tensor)),
        written=tuple(map(inputs.index, described.user_inputs_to_mutate.values())),
    )


def _leaves(graph: torch.fx.Graph, specs: Sequence[InputSpec | OutputSpec]) -> list[Any]:
    examples = {node.name: node.meta.get("val") for node in graph.nodes}
    arguments = (spec.arg for spec in specs)
    return [a.value if isinstance(a, ConstantArgument) else examples[a.name] for a in arguments]


def _at_bounds(leaves: list[Any], sizes: Sequence[NamedSize]) -> list[Any]:
    """Returns the inputs with each tensor replaced by one of its greatest shape, with no data."""
    if not sizes:
        return leaves
    symbolic = [tuple(tensor.shape) for tensor in tensors_in(leaves)]
    shapes = iter(shapes_at(sizes, [size.most for size in sizes], symbolic))
    return [
        torch.empty(next(shapes), dtype=x.dtype, device="meta") if torch.is_tensor(x) else x
        for x in leaves
    ]


def _parameter_names(program: ExportedProgram, count: int) -> list[str]:
    call = program.module_call_graph[0].signature
    names = (call.forward_arg_names or []) if call else []
    return names[:count] if len(names) >= count else [f"input_{index}" for index in range(count)]


def _describe(value: Any, path: str, layout: Layout) -> Tree:
    if isinstance(value, torch.Tensor):
        try:
            type_ = type_of(value)
        except UnsupportedError as error:
            raise UnsupportedError(explain(str(error), f"the tensor {path}")) from None
        return Port(path, type_.dtype, type_.shape, layout(value), value.dtype is torch.bfloat16)
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        raise UnsupportedError(
            f"{path} is a Python number that is only known at run time.\n"
            "  Keep it a tensor: leave out item(), int() or float()."
        )
    if isinstance(value, bool | int | float | str | None):
        return Fixed(value)
    members = {} if pytree.tree_is_leaf(value) else _members(value)
    if pytree.tree_is_leaf(value) or not all(isinstance(key, int | str) for key in members):
        raise UnsupportedError(
            f"{path} is a {type(value).__name__}, which a compiled model cannot hold.\n"
            "  Use tensors, in tuples, lists or dicts with strings for keys."
        )
    children = tuple(_describe(member, f"{path}.{key}", layout) for key, member in members.items())
    name = "" if type(value) in (tuple, list, dict) else remember_class(type(value))
    return Group(_container(value), tuple(members), children, name)


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple) and hasattr(value, "__match_args__"):
        return dict(zip(value.__match_args__, value, strict=True))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    entries, _ = pytree.tree_flatten_with_path(value, is_leaf=lambda member: member is not value)
    return {dataclasses.astuple(path[0])[0]: member for path, member in entries}  # type: ignore[call-overload]


def _container(value: Any) -> Container:
    if isinstance(value, tuple):
        return Container.NAMED_TUPLE if hasattr(value, "__match_args__") else Container.TUPLE
    if isinstance(value, list):
        return Container.LIST
    return Container.MAPPING if isinstance(value, Mapping) else Container.OBJECT
