"""Turns `dynamic_shapes` into named sizes, and those into what `torch.export` takes and gives.

The export runs on named `Dim`s, for which PyTorch proves that its trace holds for every size in
range. If it cannot, `guards.py` tries every size, and the model is refused only if one fails.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.frontends.sizes import StatedAxis, is_settled, named_sizes, stated_axes
from tinsmith.frontends.torch import capture
from tinsmith.frontends.torch.capture import Call
from tinsmith.frontends.torch.guards import holds_for_all, input_tensors
from tinsmith.frontends.torch.symbols import expression_of
from tinsmith.frontends.torch.tensors import tensors_in
from tinsmith.ir.sizes import NamedSize


def export_with_sizes(
    module: nn.Module, call: Call, spec: Any
) -> tuple[ExportedProgram, tuple[NamedSize, ...]]:
    """Exports the module for every size that `spec`, the user's `dynamic_shapes`, allows."""
    if spec is None:
        return capture.export(module, call), ()
    tensors = tensors_in((call.args, call.kwargs))
    sizes = spec if is_settled(spec) else _read_sizes(module, call, spec)
    shapes: list[dict[int, Any]] = [{} for _ in tensors]
    for size in sizes:
        root = Dim(size.name, min=size.least, max=size.most)
        for axis in size.axes:
            scaled = root * axis.scale if axis.scale > 1 else root
            shapes[axis.input][axis.axis] = scaled + axis.offset if axis.offset else scaled
    try:
        return capture.export(module, call, _collection(tensors, shapes) if sizes else None), sizes
    except UnsupportedError as error:
        if "Constraints violated" not in str(error.__cause__):
            raise
        axes = (StatedAxis(x.name, x.least, x.most, axis) for x in sizes for axis in x.axes)
        if holds_for_all(program := _unproven_export(module, call, axes), sizes):
            return program, sizes
        raise


def input_extents(program: ExportedProgram) -> list[list[Any]]:
    """Returns the shape of each input tensor, in integers and SymPy expressions."""
    return [list(map(expression_of, tensor.shape)) for tensor in input_tensors(program)]


def _collection(tensors: Sequence[torch.Tensor], shapes: Sequence[dict[int, Any]]) -> Any:
    collection: Any = ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor, shape in zip(tensors, shapes, strict=True):
        if shape:
            collection[tensor] = shape
    return collection


def _read_sizes(module: nn.Module, call: Call, spec: Any) -> tuple[NamedSize, ...]:
    if isinstance(spec, ShapesCollection | torch.export.AdditionalInputs):
        raise InputError("dynamic_shapes is a dict or a tuple, with an entry for each argument.")
    tensors = tensors_in((call.args, call.kwargs))
    places = {id(tensor): index for index, tensor in enumerate(tensors)}
    stated, names = [], {}
    for path, tensor, entry in _entries(_arguments(module, call, spec), spec, ""):
        names[index := places[id(tensor)]] = path
        stated += stated_axes(entry, index, tensor.ndim, path)
    for axis in stated:
        place = axis.place
        extent = tensors[place.input].shape[place.axis]
        least, most = max(place.extent(axis.least), 2), place.extent(axis.most)
        if not least <= extent <= most:
            raise InputError(
                f"dynamic_shapes: the example's {names[place.input]} has {extent} on axis"
                f" {place.axis}, and should have from {least} to {most}."
                + "\n  torch.export takes an axis of 0 or 1 to be fixed."
                * (extent < 2)
            )
    if not all(axis.name for axis in stated):
        stated = list(_named_by_export(module, call, stated))
    return named_sizes(stated)


def _arguments(module: nn.Module, call: Call, spec: Any) -> dict[str, Any]:
    """Returns the call's arguments by name. Those of `**kwargs` may be named one by one."""
    signature = inspect.signature(module.forward)
    arguments = signature.bind(*call.args, **call.kwargs).arguments
    for name, parameter in signature.parameters.items():
        is_named = isinstance(spec, Mapping) and name in spec
        if parameter.kind is parameter.VAR_KEYWORD and not is_named:
            arguments |= arguments.pop(name, {})
    return dict(arguments)


def _entries(value: Any, spec: Any, path: str) -> Iterator[tuple[str, torch.Tensor, Any]]:
    """Walks the arguments and their entries side by side, and yields each tensor with its own."""
    if isinstance(value, torch.Tensor):
        yield path, value, spec
    elif spec is not None:
        children = pytree.tree_leaves(value, is_leaf=lambda member: member is not value)
        members = dict(value) if isinstance(value, Mapping) else dict(enumerate(children))
        if isinstance(spec, tuple | list) and len(spec) == len(members):
            spec = dict(zip(members, spec, strict=True))
        is_known = isinstance(spec, Mapping) and spec.keys() <= members.keys()
        if pytree.tree_is_leaf(value) or not is_known:
            raise InputError(
                f"dynamic_shapes does not fit {path or 'the arguments'}: expected entries for the"
                f" tensors among {list(members)}, but got {spec!r:.80}"
            )
        for key, entry in spec.items():
            yield from _entries(members[key], entry, f"{path}.{key}" if path else str(key))


def _unproven_export(
    module: nn.Module, call: Call, stated: Iterable[StatedAxis]
) -> ExportedProgram:
    """Exports with these axes symbolic, and lets PyTorch assume of them whatever it needs to."""
    tensors = tensors_in((call.args, call.kwargs))
    shapes: list[dict[int, Any]] = [{} for _ in tensors]
    for axis in stated:
        place = axis.place
        limits = {"min": place.extent(axis.least), "max": place.extent(axis.most)}
        shapes[place.input][place.axis] = Dim.AUTO(**limits)
    return capture.export(module, call, _collection(tensors, shapes))


def _named_by_export(
    module: nn.Module, call: Call, stated: Sequence[StatedAxis]
) -> Iterator[StatedAxis]:
    """Finds out by a trial export which axes without a name the model ties to one another."""
    extents = input_extents(_unproven_export(module, call, stated))
    first: dict[Any, StatedAxis] = {}
    for axis in sorted(stated, key=lambda axis: not axis.name):
        extent = extents[axis.place.input][axis.place.axis]
        if axis.name:
            first.setdefault(extent, axis)
            yield axis
        elif not isinstance(extent, int):
            tied = first.setdefault(extent, replace(axis, name=f"size_{len(first)}"))
            scale, offset = tied.place.scale, tied.place.offset
            yield replace(tied, place=replace(axis.place, scale=scale, offset=offset))
