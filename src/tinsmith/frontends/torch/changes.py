"""Runs a module eagerly, and notes which of its values a call changes and which it uses.

`carried` decides from these observations what is state. Every run here is on fresh copies of the
inputs, and draws the same random numbers.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from tinsmith.frontends.torch.attributes import Leaf, Path, leaves, put
from tinsmith.frontends.torch.capture import Call
from tinsmith.frontends.torch.sandbox import Snapshot, has_data, sandboxed
from tinsmith.frontends.torch.tensors import memory_of, tensors_in
from tinsmith.frontends.torch.watch import Watch, storage_of
from tinsmith.ir.probes import probe

Function: TypeAlias = Callable[..., Any]
Invocation: TypeAlias = tuple[Function, Call]


@dataclass(frozen=True)
class Changes:
    """Describes one call. `changed` holds the new value of each place that it changed.

    `used` holds the places whose tensors it read, and `written` the storages that it wrote into.
    A registered buffer that changes in place is not in `changed`, since export sees that itself.
    """

    changed: dict[Path, Leaf]
    used: set[Path]
    written: set[int]


def observe(model: nn.Module, invocation: Invocation) -> Changes:
    """Makes one call, and leaves the model as that call does."""
    before, (function, call) = leaves(model), invocation
    registered = {memory_of(x) for x in (*model.buffers(), *model.parameters()) if has_data(x)}
    with _watched(model) as watch:
        watch.note_reads(_call_on_copies(function, call))
    after = leaves(model)

    def differs(old: Leaf, new: Leaf) -> bool:
        if not isinstance(old, Tensor) and not isinstance(new, Tensor):
            return old is not new and repr(old) != repr(new)
        return old is not new or (
            has_data(old) and storage_of(old) in watch.written and memory_of(old) not in registered
        )

    changed = {path: new for path, new in after.items() if differs(before.get(path), new)}
    watch.note_reads([new for path, new in changed.items() if new is not before.get(path)])
    used = {path for path, x in before.items() if has_data(x) and storage_of(x) in watch.read}
    return Changes(changed, used, watch.written)


def separate_aliases(model: nn.Module, written: Collection[int]) -> None:
    """Gives each place that shares a tensor its own copy, unless calls write into that tensor.

    In `deque([zeros] * 4)`, a call moves every element along, and yet three places seem unchanged.
    """
    held = {
        path: x for path, x in leaves(model).items() if has_data(x) and type(x) is not nn.Parameter
    }
    counts = Counter(map(id, held.values()))
    for path, tensor in held.items():
        if counts[id(tensor)] > 1 and storage_of(tensor) not in written:
            put(model, path, tensor.clone())


class _WriteOnlyNumber:
    """Stands in for a counter. Numbers can be added to it, and any other use raises."""

    def __add__(self, other: object) -> Self:
        return self if isinstance(other, int | float | _WriteOnlyNumber) else NotImplemented

    __radd__ = __sub__ = __add__

    def _refuse(self, *others: object) -> NoReturn:
        raise TypeError("the number is read")

    __bool__ = __eq__ = __ne__ = __hash__ = _refuse


def is_read(model: nn.Module, invocations: Sequence[Invocation], path: Path) -> bool:
    """Says whether a call does more with the Python value at `path` than count it up or set it."""
    for function, call in invocations:
        with sandboxed(model), _watched(model):
            try:
                put(model, path, _WriteOnlyNumber())
                _call_on_copies(function, call)
            except Exception:  # The user's code may turn the TypeError into anything.
                return True
    return False


def varied(call: Call, number: int, cautious: bool) -> Call:
    """Returns the call with made-up tensors, which are the same for the same `number`."""
    flat, structure = pytree.tree_flatten((call.args, call.kwargs))
    places = [index for index, x in enumerate(flat) if has_data(x) and not x.is_complex()]
    # NumPy has no bfloat16.
    wide = (flat[i].float() if flat[i].dtype is torch.bfloat16 else flat[i] for i in places)
    arrays = probe([x.numpy(force=True) for x in wide], number, cautious)
    for index, array in zip(places, arrays, strict=True):
        flat[index] = flat[index].clone().copy_(torch.tensor(array))
    return Call(*pytree.tree_unflatten(flat, structure))


def results_of(
    model: nn.Module, start: Snapshot | None, function: Function, calls: Sequence[Call]
) -> list[list[Tensor]]:
    """Returns the results of consecutive calls, up to the first that fails: a cache may be full."""
    results = []
    with sandboxed(model, start), _watched(model), contextlib.suppress(Exception):
        for call in calls:
            results.append([x.clone() for x in tensors_in(_call_on_copies(function, call))])
    return results


def _call_on_copies(function: Function, call: Call) -> Any:
    args, kwargs = pytree.tree_map_only(Tensor, Tensor.clone, (call.args, call.kwargs))
    return function(*args, **kwargs)


@contextlib.contextmanager
def _watched(model: nn.Module) -> Iterator[Watch]:
    with torch.random.fork_rng(devices=()), Watch(model) as watch:
        yield watch
