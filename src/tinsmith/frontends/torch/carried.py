"""Finds state that `torch.export` does not see, and turns it into buffers that change in place.

That is a buffer that is assigned anew, a tensor in a plain attribute or in an object such as a KV
cache, and a tensor that the first call creates. Eager runs find them. More runs, on other inputs
than the example, then show that the model with those buffers still does what it did. What no buffer
can hold is refused by name or, if those runs show no harm, warned of.
"""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast
from unittest import mock

import torch
from torch import Tensor, nn

from tinsmith.errors import Error, UnsupportedError
from tinsmith.frontends.torch.attributes import (
    Bindings,
    Leaf,
    Path,
    is_buffer,
    leaves,
    name_of,
    put,
)
from tinsmith.frontends.torch.capture import quietly
from tinsmith.frontends.torch.changes import (
    Function,
    Invocation,
    is_read,
    observe,
    results_of,
    separate_aliases,
    varied,
)
from tinsmith.frontends.torch.sandbox import Snapshot, has_data, sandboxed

_COMPARED_CALLS = 3
_COMPARED_CALLS_IN_DOUBT = 40
"""A counter or a growing list may take many calls to matter, which a small model can afford."""
_SMALL_MODEL_PARAMETERS = 1_000_000
_MOST_NAMES = 3
_ADVICE = "  Keep state in tensors of a fixed shape, and write into them, as with index_copy_."


@dataclass(frozen=True)
class Carried:
    """Describes a model's hidden state. `buffers` maps each place that carries some to its buffer.

    Those buffers exist from `start` on. `frozen` names the Python values that a call changes and a
    compiled model cannot. `warnings` speak of those that later calls may depend on.
    """

    model: nn.Module
    start: Snapshot | None = None
    buffers: Mapping[Path, Path] = field(default_factory=dict)
    frozen: Sequence[str] = ()
    warnings: tuple[str, ...] = ()

    def call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Lends the model a copy of each buffer, and writes back what it leaves in that place."""
        bindings = Bindings(self.model)
        buffers = {
            place: cast(Tensor, bindings.leaves[path]) for place, path in self.buffers.items()
        }
        try:
            for place, buffer in buffers.items():
                put(self.model, place, buffer.clone())
            # Export would write back an assigned buffer too, and fails if it is given an input.
            with mock.patch.dict(nn.modules.module._global_buffer_registration_hooks, clear=True):
                result = function(*args, **kwargs)
            left = leaves(self.model)
        finally:
            bindings.restore()
        for place, buffer in buffers.items():
            value = left.get(place)
            if isinstance(value, Tensor):
                buffer.copy_(value)
            else:
                buffer.fill_(value if isinstance(value, int | float) else 0)
        return result


@dataclass
class _SteadyChanges:
    """Sorts what calls after the first go on changing.

    `tensors` are the places that carry state. `values` hold Python values, and `growing` are the
    containers that gain a tensor. `used` are the places whose tensors some call reads.
    """

    tensors: dict[Path, Tensor] = field(default_factory=dict)
    values: list[Path] = field(default_factory=list)
    growing: list[Path] = field(default_factory=list)
    used: set[Path] = field(default_factory=set)


def find_carried(model: nn.Module, examples: Sequence[Invocation]) -> Carried:
    """Raises `UnsupportedError` if one call depends on another in a way that no buffer can hold."""
    try:
        with quietly(), torch.no_grad(), sandboxed(model):
            return _find(model, examples)
    except Error:
        raise
    except Exception:  # The model's own failure, which export meets too, and explains.
        return Carried(model)


def listed(names: Sequence[str]) -> str:
    """Joins the first few names, and counts the rest."""
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _find(model: nn.Module, examples: Sequence[Invocation]) -> Carried:
    fresh, first = Snapshot(model), leaves(model)
    changed: dict[Path, Leaf] = {}
    written: set[int] = set()
    for example in examples:
        changes = observe(model, example)
        written |= changes.written
        fresh.restore_values()
        for path, now in changes.changed.items():
            earlier = changed.get(path, first.get(path))
            # A tensor that was there comes back, also after an entry point that clears it.
            if isinstance(earlier, Tensor) and (_is_alike(now, earlier) or not has_data(now)):
                put(model, path, now := earlier)
            changed[path] = now
    if not changed:
        return Carried(model)
    # What the first call creates now exists, so these runs are like all later ones.
    steady = _steady_changes(model, examples, written)
    read = [path for path in steady.values if is_read(model, examples, path)]
    doubtful = _names([*read, *steady.growing])
    if all(_is_alike(tensor, first.get(path)) for path, tensor in steady.tensors.items()):
        fresh.restore()
    buffers = _register(model, steady.tensors, first)
    warnings = (_doubt(doubtful),) if doubtful else ()
    carried = Carried(model, Snapshot(model), buffers, _names(steady.values), warnings)
    is_small = sum(x.numel() for x in model.parameters()) <= _SMALL_MODEL_PARAMETERS
    count = _COMPARED_CALLS_IN_DOUBT if doubtful and is_small else _COMPARED_CALLS
    if all(_behaves_alike(carried, fresh, example, count) for example in examples):
        return carried
    filled_once = [path for path in changed if path in steady.used and path not in buffers]
    names = listed(_names(read or filled_once or changed))
    raise UnsupportedError(
        f"a call depends on what earlier ones left in {names}, which a compiled model cannot carry"
        f" from call to call.\n{_ADVICE}\n"
        "  What only the first call computes must be an input, or come from its own entry point."
    )


def _names(paths: Iterable[Path]) -> list[str]:
    return list(dict.fromkeys(map(name_of, paths)))


def _doubt(names: Sequence[str]) -> str:
    return (
        f"Each call changes {listed(names)}, which the program cannot do. The first calls match"
        f" PyTorch, but later ones may not.\n{_ADVICE}"
    )


def _steady_changes(
    model: nn.Module, examples: Sequence[Invocation], written: Collection[int]
) -> _SteadyChanges:
    held, steady = leaves(model), _SteadyChanges()
    changed: list[tuple[Path, Leaf]] = []
    for example in examples:
        with sandboxed(model):
            separate_aliases(model, written)
            changes = observe(model, example)
        changed += changes.changed.items()
        steady.used |= changes.used
    for path, new in changed:
        if path not in held:
            steady.growing += [path[:-1]] if isinstance(new, Tensor) else []
        elif path in steady.used and isinstance(old := held[path], Tensor):
            if isinstance(new, Tensor) and not _is_alike(old, new):
                raise UnsupportedError(
                    f"{name_of(path)} goes from {_described(old)} to {_described(new)} in a call,"
                    f" and memory is planned ahead of time.\n{_ADVICE}\n"
                    "  In Transformers, use a StaticCache."
                )
            steady.tensors[path] = old
        elif isinstance(new, Tensor) and not isinstance(held[path], Tensor):
            # A list of placeholders, such as None, is being filled one call at a time.
            steady.growing.append(path[:-1] if isinstance(path[-1], int) else path)
        elif not isinstance(new, Tensor | None):
            steady.values.append(path)
    return steady


def _register(
    model: nn.Module, places: Mapping[Path, Tensor], first: Mapping[Path, Leaf]
) -> dict[Path, Path]:
    """Gives each place a buffer, and returns the buffer's path for each place.

    A tensor that the first call creates starts from the number or the smaller tensor that was in
    its place, or else from zero.
    """
    buffers: dict[Path, Path] = {}
    for place, tensor in places.items():
        initial = first.get(place)
        if not _is_alike(tensor, initial):
            start = initial if isinstance(initial, Tensor | int | float) else 0
            initial = torch.as_tensor(start).to(tensor.dtype)
            initial = initial.expand_as(tensor) if initial.numel() else torch.zeros_like(tensor)
        assert isinstance(initial, Tensor)
        # Places that start as one tensor go their own ways, so each needs its own.
        put(model, place, initial := initial.detach().clone())
        buffers[place] = place
        if not is_buffer(place):
            name = re.sub(r"\W", "_", name_of(place))
            while hasattr(model, name):
                name += "_"
            model._buffers[name] = initial.clone()
            buffers[place] = ("_buffers", name)
    return buffers


def _behaves_alike(carried: Carried, fresh: Snapshot, example: Invocation, count: int) -> bool:
    """Compares consecutive calls of the untouched model with those of the model with buffers.

    The first call is not on the example, so a cache that the example filled shows as a difference.
    """
    function, call = example
    for cautious in (False, True):
        calls = [varied(call, number, cautious) for number in range(count)]
        expected = results_of(carried.model, fresh, function, calls)
        if len(expected) > 1 and not any(x.isnan().any() for xs in expected for x in xs):
            break
    if not expected:
        expected = results_of(carried.model, fresh, function, calls := [call] * count)
    lent = functools.partial(carried.call, function)
    actual = results_of(carried.model, carried.start, lent, calls)
    return len(actual) >= len(expected) and all(map(_agree, expected, actual))


def _agree(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> bool:
    def is_close(x: Tensor, y: Tensor) -> bool:
        size = float(x.double().nan_to_num(0, 0, 0).abs().median()) if x.numel() else 0
        return torch.allclose(x, y, rtol=1e-4, atol=1e-5 * size, equal_nan=True)

    return len(expected) == len(actual) and all(
        _is_alike(x, y) and is_close(x, y) for x, y in zip(expected, actual, strict=True)
    )


def _is_alike(a: Leaf, b: Leaf) -> bool:
    return has_data(a) and has_data(b) and (a.shape, a.dtype) == (b.shape, b.dtype)


def _described(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}".removeprefix("torch.")
