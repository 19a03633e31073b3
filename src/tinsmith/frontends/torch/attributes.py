"""Finds all that a module holds: in its own tables, and in the plain objects that it refers to."""

import operator
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Hashable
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
    return Bindings(model).leaves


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
    """Which object each attribute and each item refers to now.

    A container that is reached in two ways is entered only once.
    """

    def __init__(self, model: nn.Module) -> None:
        self.leaves: dict[Path, Leaf] = {}
        self._saved: dict[int, tuple[Any, Any]] = {}
        self._visit(model, (), 0)

    def restore(self) -> None:
        for holder, contents in self._saved.values():
            if isinstance(holder, dict):
                if not (_same(holder, contents) and _same(holder.values(), contents.values())):
                    holder.clear()
                    holder.update(contents)
            elif not _same(holder, contents):
                holder.clear()
                holder.extend(contents)

    def _visit(self, value: Any, path: Path, depth: int) -> None:
        if isinstance(value, Leaf):
            self.leaves[path] = value
            return
        members = _members(value)
        if not isinstance(members, tuple):
            if id(members) in self._saved:
                return
            self._saved[id(members)] = members, members.copy()
        if isinstance(value, nn.Module):
            # The attributes of a traced module describe its graph, and hold no state.
            below = _DEEPEST if isinstance(value, fx.GraphModule) else 1
            for key, member in members.items():
                if key not in _MACHINERY:
                    self._visit(member, (*path, key), 1 if key in _TABLES else below)
        elif depth < _DEEPEST:
            for key, member in members.items() if isinstance(members, dict) else enumerate(members):
                self._visit(member, (*path, key), depth + 1)


def _same(first: Collection[object], second: Collection[object]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _members(value: Any) -> Any:
    """The dict or the sequence that holds a value's members."""
    if isinstance(value, tuple) or type(value) in (*_MAPPINGS, list, deque):
        return value
    is_opaque = isinstance(value, type | types.ModuleType | types.FunctionType)
    if is_opaque or (
        type(value).__module__.startswith("torch.") and not isinstance(value, nn.Module)
    ):
        return ()
    return getattr(value, "__dict__", ())
