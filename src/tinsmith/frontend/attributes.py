"""Finds all that a module holds: in its own tables, and in the plain objects that it refers to."""

import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

from torch import Tensor, fx, nn

Path: TypeAlias = tuple[Hashable, ...]
"""The keys that lead from a module to a value, as in `("_modules", "rnn", "hidden", 0)`."""
Leaf: TypeAlias = Tensor | bool | int | float | None

_TABLES = ("_modules", "_parameters", "_buffers")
_MACHINERY = frozenset(vars(nn.Module())) - set(_TABLES)
_MAPPINGS = (dict, OrderedDict, defaultdict)
_DEEPEST = 5
"""How far below a module to look. A key in Transformers' cache is at 4."""


def leaves(model: nn.Module) -> dict[Path, Leaf]:
    return {path: value for path, value in _walk(model, (), 0, set()) if isinstance(value, Leaf)}


def put(owner: Any, path: Path, value: Leaf) -> Any:
    """Gives the owner, changed in place unless it is a tuple."""
    if not path:
        return value
    key, members = path[0], _members(owner)
    member = put(members[key], path[1:], value)
    if isinstance(owner, tuple):
        items = [member if index == key else item for index, item in enumerate(owner)]
        return getattr(owner, "_make", tuple)(items)
    members[key] = member
    return owner


def name_of(path: Path) -> str:
    return ".".join(str(key) for key in path if key not in _TABLES)


def is_buffer(path: Path) -> bool:
    return path[-2:-1] == ("_buffers",)


class Bindings:
    """Which object each attribute and each item refers to now."""

    def __init__(self, model: nn.Module) -> None:
        found = (_members(value) for _, value in _walk(model, (), 0, set()))
        self._saved = [(holder, holder.copy()) for holder in found if hasattr(holder, "copy")]

    def restore(self) -> None:
        for holder, contents in self._saved:
            if _identities(holder) != _identities(contents):
                holder.clear()
                holder.update(contents) if isinstance(holder, dict) else holder.extend(contents)


def _identities(holder: Any) -> list[tuple[Hashable, int]]:
    return [(key, id(member)) for key, member in _items(holder)]


def _items(members: Any) -> list[tuple[Hashable, Any]]:
    return list(members.items() if isinstance(members, dict) else enumerate(members))


def _members(value: Any) -> Any:
    """The dict or the sequence that holds a value's members."""
    if isinstance(value, tuple) or type(value) in (*_MAPPINGS, list, deque):
        return value
    is_opaque = isinstance(value, Tensor | type | types.ModuleType | types.FunctionType)
    if is_opaque or (
        type(value).__module__.startswith("torch.") and not isinstance(value, nn.Module)
    ):
        return ()
    return getattr(value, "__dict__", ())


def _walk(value: Any, path: Path, depth: int, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    """Every value. A container that is reached in two ways is entered only once."""
    members = _members(value)
    if not isinstance(members, tuple):
        if id(members) in seen:
            return
        seen.add(id(members))
    yield path, value
    if not isinstance(value, nn.Module):
        if depth < _DEEPEST:
            for key, member in _items(members):
                yield from _walk(member, (*path, key), depth + 1, seen)
        return
    # The attributes of a traced module describe its graph, and hold no state.
    start = _DEEPEST if isinstance(value, fx.GraphModule) else 1
    for key, member in _items(members):
        if key not in _MACHINERY:
            yield from _walk(member, (*path, key), 1 if key in _TABLES else start, seen)
