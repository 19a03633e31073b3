"""Finds every value that a module can reach, and so could keep from one call to the next.

That covers its own tables and attributes, and the containers and objects in them. For the user's
own code it also covers class attributes, closures and the globals that a function names. A
`Bindings` records what each of those places refers to, and can put that back.
"""

import dis
import functools
import inspect
import operator
import os
import pathlib
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor, fx, nn

Path: TypeAlias = tuple[Hashable, ...]
"""The keys that lead from a module to a value, as in `("_modules", "rnn", "hidden", 0)`."""
Leaf: TypeAlias = Tensor | bool | int | float | str | bytes | Enum | np.generic | None

_TABLES = ("_modules", "_parameters", "_buffers")
_MACHINERY = frozenset(vars(nn.Module())) - set(_TABLES)
_ELSEWHERE = "<elsewhere>"
"""In a path, this key leads to the members that an object's own dict or sequence does not hold."""
_DEEPEST = 8
"""The search goes this far below a module. A key in Transformers' cache is at depth 4."""
_LARGEST_ARRAY_BYTES = 1 << 20
"""A NumPy array above this size is taken to be data, and is not copied for every call."""
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    str(pathlib.Path(__file__).parents[2]) + os.sep,
    "<eval_with_key>",
    "<frozen",
)


def leaves(model: nn.Module) -> dict[Path, Leaf]:
    """Returns every tensor and plain value that the module can reach, by its path."""
    return Bindings(model).leaves


def put(owner: Any, path: Path, value: object) -> Any:
    """Stores a value at a path. It returns the owner, which is a new object only for a tuple."""
    if not path:
        return value
    if path[0] == _ELSEWHERE:
        put(_elsewhere(owner), path[1:], value)
        return owner
    key, members = path[0], _members(owner)
    member = put(members[key], path[1:], value)
    if isinstance(owner, tuple):
        items = [member if index == key else item for index, item in enumerate(owner)]
        return getattr(owner, "_make", tuple)(items)
    if members[key] is not member:
        members[key] = member
    return owner


def name_of(path: Path) -> str:
    """Returns a path as the user would write it, such as `rnn.hidden.0`."""
    return ".".join(str(key) for key in path if key not in (*_TABLES, _ELSEWHERE))


def is_buffer(path: Path) -> bool:
    """Says whether the path leads to a registered buffer of the model or of a submodule."""
    return path[-2:-1] == ("_buffers",) and set(path[:-2:2]) <= {"_modules"}


class _Access(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


class _Variables(Mapping[str, Any]):
    """Shows variables that no dict holds, such as slots and a closure's cells, as a mapping."""

    def __init__(self, accesses: Mapping[str, _Access]) -> None:
        self._accesses = accesses

    def __getitem__(self, key: str) -> Any:
        return self._accesses[key].get()

    def __setitem__(self, key: str, value: Any) -> None:
        self._accesses[key].set(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._accesses)

    def __len__(self) -> int:
        return len(self._accesses)


class Bindings:
    """Records which object each attribute, item and variable refers to now.

    A container that can be reached in two ways is entered only once, by the more direct one.
    """

    def __init__(self, model: nn.Module) -> None:
        self.leaves: dict[Path, Leaf] = {}
        self._saved: dict[int, tuple[Any, Any]] = {}
        self._later: deque[tuple[Any, Path, int]] = deque()
        self._visit(model, (), 0)
        entered: set[int] = set()
        while self._later:
            owner, path, depth = self._later.popleft()
            # The instances of a module's class share what that class holds.
            shared = type(owner) if isinstance(owner, nn.Module) else owner
            if id(shared) not in entered:
                entered.add(id(shared))
                self._visit(_elsewhere(owner), (*path, _ELSEWHERE), depth)

    def restore(self) -> None:
        """Makes every recorded place refer to what it did. It does not undo writes to tensors."""
        for holder, contents in self._saved.values():
            if isinstance(holder, _Variables):
                for key, value in contents.items():
                    if holder[key] is not value:
                        holder[key] = value
            elif isinstance(holder, dict):
                if not (_same(holder, contents) and _same(holder.values(), contents.values())):
                    holder.clear()
                    for key, value in contents.items():
                        holder[key] = value
            elif not _same(holder, contents):
                holder.clear()
                holder.extend(contents)

    def _visit(self, value: Any, path: Path, depth: int) -> None:
        if isinstance(value, Leaf):
            self.leaves[path] = value
            return
        members = _members(value)
        is_mapping = isinstance(members, Mapping)
        if not isinstance(members, tuple):
            if id(members) in self._saved:
                return
            self._saved[id(members)] = members, dict(members) if is_mapping else list(members)
        if isinstance(value, nn.Module):
            # The attributes of a traced module describe its graph, and hold no state.
            below = _DEEPEST if isinstance(value, fx.GraphModule) else 1
            for key, member in members.items():
                if key not in _MACHINERY:
                    self._visit(member, (*path, key), 1 if key in _TABLES else below)
            self._later.append((value, path, below))
        elif depth < _DEEPEST:
            for key, member in members.items() if is_mapping else enumerate(members):
                self._visit(member, (*path, key), depth + 1)
            if type(value) not in (tuple, list, dict, _Variables):
                self._later.append((value, path, depth))


def _same(first: Collection[object], second: Collection[object]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _members(value: Any) -> Any:
    """Returns the mapping or the sequence that holds a value's members."""
    if isinstance(value, tuple | list | deque | dict | _Variables):
        return value
    is_opaque = isinstance(value, type | types.ModuleType | types.FunctionType)
    package = type(value).__module__.partition(".")[0]
    if is_opaque or (package in ("torch", "logging") and not isinstance(value, nn.Module)):
        return ()
    return getattr(value, "__dict__", ())


def _elsewhere(value: Any) -> _Variables:
    """Returns the members of a value that `_members` does not hold."""
    if isinstance(value, np.ndarray):
        return _Variables(_contents_of(value))
    if isinstance(value, types.FunctionType):
        return _Variables(_variables_of(inspect.unwrap(value)))
    accesses = {}
    for kind in reversed(type(value).__mro__):
        is_users = any(map(_is_users_function, vars(kind).values()))
        for name, member in vars(kind).items() if is_users or "__slots__" in vars(kind) else ():
            if isinstance(member, types.MemberDescriptorType):
                accesses.update(_attribute(name, value, name) if hasattr(value, name) else {})
            elif is_users and (name == "__call__" or not name.startswith(("__", "_abc_"))):
                accesses.update(_attribute(name, kind, name))
    return _Variables(accesses)


def _attribute(key: str, owner: object, name: str) -> dict[str, _Access]:
    read = inspect.getattr_static if isinstance(owner, type) else getattr
    return {key: _Access(lambda: read(owner, name), functools.partial(setattr, owner, name))}


def _contents_of(array: np.typing.NDArray[Any]) -> dict[str, _Access]:
    """Shows a NumPy array as one value, its bytes, since no tracing sees a write to it."""
    if not array.flags.writeable or array.dtype.hasobject or array.nbytes > _LARGEST_ARRAY_BYTES:
        return {}

    def write(data: bytes) -> None:
        np.copyto(array, np.frombuffer(data, array.dtype).reshape(array.shape))

    return {"data": _Access(array.tobytes, write)}


def _variables_of(function: Any) -> dict[str, _Access]:
    """Returns the closure of one of the user's functions, and the globals that it names."""
    if not _is_users_function(function):
        return {}
    code, scope = function.__code__, function.__globals__
    accesses = {
        name: _Access(
            functools.partial(scope.get, name), functools.partial(scope.__setitem__, name)
        )
        for name in _globals_named(code)
        if name in scope and not isinstance(scope[name], type | types.ModuleType)
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty until its variable is assigned.
            if not isinstance(cell.cell_contents, type | types.ModuleType):
                accesses.update(_attribute(name, cell, "cell_contents"))
    return accesses


@functools.lru_cache(1024)
def _globals_named(code: types.CodeType) -> list[str]:
    return [each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")]


def _is_users_function(value: object) -> bool:
    if not isinstance(value, types.FunctionType):
        return False
    file = getattr(inspect.unwrap(value), "__code__", value.__code__).co_filename
    return not (file.startswith(_LIBRARIES) or "-packages" + os.sep in file)
