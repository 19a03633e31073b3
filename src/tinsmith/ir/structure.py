"""Describes the tuples, lists, mappings and records around a model's tensors as plain data.

Models take and return nested structures, and graphs take flat lists. Since the description holds no
Python class, a `.tin` file can store it.
"""

import dataclasses
import functools
import sys
from collections import namedtuple
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from tinsmith.errors import InputError
from tinsmith.ir.types import Array, DType, Shape


@dataclass(frozen=True)
class Port:
    """A tensor as the user sees it. The graph holds a `channels_last` one with axis 1 last."""

    name: str
    dtype: DType
    shape: Shape
    channels_last: bool = False
    bfloat16: bool = False
    """Whether the model has this float32 tensor in bfloat16, a type that NumPy lacks."""

    @property
    def permutation(self) -> tuple[int, ...]:
        """Axis `i` in the graph is the user's axis `permutation[i]`."""
        rank = len(self.shape)
        return (0, *range(2, rank), 1) if self.channels_last else tuple(range(rank))

    def to_graph(self, array: Array) -> Array:
        if array.shape != self.shape or array.dtype != self.dtype.numpy:
            raise InputError(
                f"input {self.name}: expected {self.dtype.value} of shape {self.shape},"
                f" but got {array.dtype} of shape {array.shape}"
            )
        return array.transpose(self.permutation) if self.channels_last else array

    def from_graph(self, array: Array) -> Array:
        return array.transpose(0, -1, *range(1, array.ndim - 1)) if self.channels_last else array


@dataclass(frozen=True)
class Fixed:
    """A value that is no tensor, and so is part of the compiled model."""

    value: bool | int | float | str | None


class Container(Enum):
    """Names the kind of Python container that a group stands for."""

    TUPLE = "tuple"
    LIST = "list"
    MAPPING = "mapping"
    NAMED_TUPLE = "named_tuple"
    OBJECT = "object"


@dataclass(frozen=True)
class Group:
    """A container. `keys` are its indices, keys or fields; `class_name` is `module:name`."""

    container: Container
    keys: tuple[int | str, ...]
    children: tuple["Port | Fixed | Group", ...]
    class_name: str = ""


Tree: TypeAlias = Port | Fixed | Group

_CLASSES: MutableMapping[str, type] = WeakValueDictionary()


def remember_class(kind: type) -> str:
    """Records a container's class so that this process can rebuild it, and returns its name."""
    name = f"{kind.__module__}:{kind.__qualname__}"
    _CLASSES[name] = kind
    return name


def ports(tree: Tree) -> Iterator[Port]:
    if isinstance(tree, Port):
        yield tree
    elif isinstance(tree, Group):
        for child in tree.children:
            yield from ports(child)


def flatten(tree: Tree, value: Any, path: str) -> list[Any]:
    """Returns what `value` holds at each port, or raises `InputError` if its structure differs."""
    if isinstance(tree, Port):
        if not hasattr(value, "shape") or not hasattr(value, "dtype"):
            raise _unexpected(path, "a tensor or an array", type(value).__name__)
        return [value]
    leaves: list[Any] = []
    if isinstance(tree, Fixed):
        if not isinstance(value, bool | int | float | str | None):
            raise _unexpected(path, f"{tree.value!r}, as in the example", type(value).__name__)
        if value != tree.value:
            raise _unexpected(path, f"{tree.value!r}, as in the example", repr(value))
    else:
        members = _members(tree, value, path)
        for key, child, member in zip(tree.keys, tree.children, members, strict=True):
            leaves += flatten(child, member, f"{path}[{key!r}]")
    return leaves


def _unexpected(path: str, expected: str, came: str) -> InputError:
    return InputError(f"input {path}: expected {expected}, but got {came}")


def _members(group: Group, value: Any, path: str) -> list[Any]:
    came, keys = type(value).__name__, list(group.keys)
    if group.container is Container.OBJECT:
        if not all(hasattr(value, str(key)) for key in keys):
            raise _unexpected(path, f"an object with the fields {keys}", came)
        return [getattr(value, str(key)) for key in keys]
    if group.container is Container.MAPPING:
        if not isinstance(value, Mapping) or set(value) != set(keys):
            came = f"the keys {list(value)}" if isinstance(value, Mapping) else came
            raise _unexpected(path, f"a mapping with the keys {keys}", came)
        return [value[key] for key in keys]
    if not isinstance(value, tuple | list) or len(value) != len(keys):
        came = f"a {came} of {len(value)}" if isinstance(value, tuple | list) else came
        raise _unexpected(path, f"a sequence of {len(keys)}", came)
    return list(value)


class Record(dict[Any, Any]):
    """Stands in for a class that this process has not imported. Its keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def unflatten(tree: Tree, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, Port):
        return next(leaves)
    if isinstance(tree, Fixed):
        return tree.value
    members = [unflatten(child, leaves) for child in tree.children]
    if tree.container is Container.TUPLE:
        return tuple(members)
    if tree.container is Container.LIST:
        return members
    kind = _find_class(tree.class_name)
    if tree.container is Container.NAMED_TUPLE:
        # PyTorch's result types are struct sequences, which take their fields as one argument.
        if kind and issubclass(kind, tuple) and hasattr(kind, "n_fields"):
            return kind(members)
        return getattr(kind, "_make", _named_tuple(tree.keys)._make)(members)
    fields: dict[Any, Any] = dict(zip(tree.keys, members, strict=True))
    if kind and dataclasses.is_dataclass(kind):
        return kind(**fields)
    if kind and issubclass(kind, dict) and kind.__name__ == "OrderedDict":
        return kind(fields)
    return Record(fields) if tree.class_name else fields


def _find_class(name: str) -> type | None:
    """Looks a class up among the loaded modules. It imports nothing, as a file gives the name."""
    module, _, attribute = name.partition(":")
    found = _CLASSES.get(name) or getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    return found if isinstance(found, type) else None


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Result", fields, rename=True)
