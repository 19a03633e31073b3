"""State that `torch.export` does not see, turned into buffers that are changed in place.

That is a buffer that is assigned anew, a tensor in a plain attribute or in an object such as a KV
cache, and a tensor that the first call creates. Eager runs find them, and then show that the model
with those buffers still does what it did.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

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
from tinsmith.frontends.torch.capture import Call, quietly
from tinsmith.frontends.torch.sandbox import Snapshot, has_data, sandboxed
from tinsmith.frontends.torch.tensors import memory_of, tensors_in
from tinsmith.frontends.torch.watch import Watch, storage_of

Function: TypeAlias = Callable[..., Any]
Example: TypeAlias = tuple[Function, Call]

_COMPARED_CALLS = 3
_MOST_NAMES = 3
_ADVICE = "  Keep state in tensors of a fixed shape, and write into them, as with index_copy_."


@dataclass(frozen=True)
class Carried:
    """`buffers` maps each place that carries state to its buffer, which exists from `start` on.

    `frozen` names the Python numbers that a call changes, and a compiled model cannot.
    """

    model: nn.Module
    start: Snapshot | None = None
    buffers: Mapping[Path, Path] = field(default_factory=dict)
    frozen: Sequence[str] = ()

    def call(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Lends the model a copy of each buffer, and writes back what it leaves in that place."""
        bindings = Bindings(self.model)
        buffers = {
            place: cast(Tensor, bindings.leaves[path]) for place, path in self.buffers.items()
        }
        try:
            for place, buffer in buffers.items():
                put(self.model, place, buffer.clone())
            result = function(*args, **kwargs)
            left = leaves(self.model)
        finally:
            bindings.restore()
        for place, buffer in buffers.items():
            value = left.get(place)
            if isinstance(value, Tensor):
                buffer.copy_(value)
            else:
                buffer.fill_(value or 0)
        return result


def find_carried(model: nn.Module, examples: Sequence[Example]) -> Carried:
    """Raises `UnsupportedError` if one call depends on another in a way that no buffer can hold."""
    try:
        with quietly(), torch.no_grad(), sandboxed(model):
            return _find(model, examples)
    except Error:
        raise
    except Exception:  # The model's own failure, which export meets too, and explains.
        return Carried(model)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _find(model: nn.Module, examples: Sequence[Example]) -> Carried:
    fresh, first = Snapshot(model), leaves(model)
    changed: dict[Path, Leaf] = {}
    for example in examples:
        changes, _ = _observe(model, example)
        fresh.restore_values()
        for path, now in changes.items():
            earlier = changed.get(path, first.get(path))
            # A tensor that was there comes back, also after an entry point that clears it.
            if isinstance(earlier, Tensor) and (_is_alike(now, earlier) or not has_data(now)):
                put(model, path, now := earlier)
            changed[path] = now
    if not changed:
        return Carried(model)
    # What the first call creates now exists, so these runs are like all later ones.
    places, frozen = _places(model, examples)
    if all(_is_alike(tensor, first.get(path)) for path, tensor in places.items()):
        fresh.restore()
    buffers = _register(model, places, first)
    carried = Carried(model, Snapshot(model), buffers, frozen)
    for function, call in examples:
        expected = _results(model, fresh, function, call)
        actual = _results(model, carried.start, functools.partial(carried.call, function), call)
        if len(actual) < len(expected) or not all(map(_agree, expected, actual)):
            names = frozen or [name_of(path) for path in changed]
            raise UnsupportedError(
                f"a call depends on what earlier ones left in {listed(names)}, which is no tensor"
                f" that exists from the start.\n{_ADVICE}"
            )
    return carried


def _observe(model: nn.Module, example: Example) -> tuple[dict[Path, Leaf], set[Path]]:
    """Runs the model. Gives the places that changed, with their new values, and the places whose
    tensors were used. A buffer that changes in place is left out, since export sees that."""
    before, (function, call) = leaves(model), example
    registered = {memory_of(x) for x in (*model.buffers(), *model.parameters()) if has_data(x)}
    call = _scaled(call, 1)
    with _watched(model) as watch:
        watch.note_reads(function(*call.args, **call.kwargs))
    after = leaves(model)

    def differs(old: Leaf, new: Leaf) -> bool:
        if not isinstance(old, Tensor) and not isinstance(new, Tensor):
            return repr(old) != repr(new)
        return old is not new or (
            has_data(old) and storage_of(old) in watch.written and memory_of(old) not in registered
        )

    changed = {path: new for path, new in after.items() if differs(before.get(path), new)}
    watch.note_reads([new for path, new in changed.items() if new is not before.get(path)])
    used = {path for path, x in before.items() if has_data(x) and storage_of(x) in watch.read}
    return changed, used


def _places(model: nn.Module, examples: Sequence[Example]) -> tuple[dict[Path, Tensor], list[str]]:
    """The tensors that some call changes and some call uses, and the numbers that change."""
    held = leaves(model)
    changed: list[tuple[Path, Leaf]] = []
    used: set[Path] = set()
    for example in examples:
        with sandboxed(model):
            changes, uses = _observe(model, example)
        changed += changes.items()
        used |= uses
    places = {}
    for path, new in changed:
        if path in used and isinstance(old := held[path], Tensor):
            if isinstance(new, Tensor) and not _is_alike(old, new):
                raise UnsupportedError(
                    f"{name_of(path)} goes from {_described(old)} to {_described(new)} in a call,"
                    f" and memory is planned ahead of time.\n{_ADVICE}\n"
                    "  In Transformers, use a StaticCache."
                )
            places[path] = old
    numbers = (path for path, new in changed if isinstance(new, int | float) and path in held)
    return places, list(dict.fromkeys(map(name_of, numbers)))


def _register(
    model: nn.Module, places: Mapping[Path, Tensor], first: Mapping[Path, Leaf]
) -> dict[Path, Path]:
    """Gives each place a buffer. One that the first call creates starts from the number or the
    smaller tensor that was there, or else from zero."""
    buffers: dict[Path, Path] = {}
    for place, tensor in places.items():
        initial = first.get(place)
        if not _is_alike(tensor, initial):
            initial = torch.as_tensor(0 if initial is None else initial).to(tensor.dtype)
            initial = initial.expand_as(tensor) if initial.numel() else torch.zeros_like(tensor)
            put(model, place, initial := initial.clone())
        assert isinstance(initial, Tensor)
        buffers[place] = place
        if not is_buffer(place):
            name = re.sub(r"\W", "_", name_of(place))
            while hasattr(model, name):
                name += "_"
            model._buffers[name] = initial.detach().clone()
            buffers[place] = ("_buffers", name)
    return buffers


def _results(
    model: nn.Module, start: Snapshot | None, function: Function, call: Call
) -> list[list[Tensor]]:
    """Of several calls on different inputs, or of as many as succeed: a cache may be full."""
    results = []
    with sandboxed(model, start), _watched(model), contextlib.suppress(Exception):
        for index in range(_COMPARED_CALLS):
            step = _scaled(call, 0.5**index)
            results.append([x.clone() for x in tensors_in(function(*step.args, **step.kwargs))])
    return results


@contextlib.contextmanager
def _watched(model: nn.Module) -> Iterator[Watch]:
    """Every run draws the same random numbers, and the user's own sequence is left alone."""
    with torch.random.fork_rng(devices=()), Watch(model) as watch:
        yield watch


def _scaled(call: Call, factor: float) -> Call:
    def scaled(x: Tensor) -> Tensor:
        return x * factor if x.is_floating_point() else x.clone()

    return Call(*pytree.tree_map_only(Tensor, scaled, (call.args, call.kwargs)))


def _agree(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> bool:
    return len(expected) == len(actual) and all(
        _is_alike(x, y) and torch.allclose(x, y, rtol=1e-4, atol=1e-5, equal_nan=True)
        for x, y in zip(expected, actual, strict=True)
    )


def _is_alike(a: Leaf, b: Leaf) -> bool:
    return has_data(a) and has_data(b) and (a.shape, a.dtype) == (b.shape, b.dtype)


def _described(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}".removeprefix("torch.")
