"""Calls the user's own model by the names of its entry points, and keeps its state between calls.

That state lives in a snapshot, so the user's module is unchanged after each call.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from tinsmith.frontends.torch.carried import Carried
from tinsmith.frontends.torch.sandbox import Snapshot, sandboxed
from tinsmith.frontends.torch.tensors import memory_of, tensors_in


class Eager:
    """Holds the model and the state that the oracles of all its entry points share."""

    def __init__(self, model: nn.Module | ExportedProgram) -> None:
        self.model = model
        self._state: Snapshot | None = None
        self._mutated_parameters: set[str] = set()

    @functools.cached_property
    def module(self) -> nn.Module:
        return self.model if isinstance(self.model, nn.Module) else self.model.module()

    def has_method(self, name: str) -> bool:
        """Says whether the model has a method or submodule of this name that `nn.Module` lacks."""
        is_own = isinstance(self.model, nn.Module) and not hasattr(nn.Module, name)
        return is_own and callable(getattr(self.model, name, None))

    def function(self, name: str) -> Callable[..., Any]:
        """Returns the method of this name if there is one, and otherwise the module."""
        return getattr(self.module, name) if self.has_method(name) else self.module

    def entry_point(self, name: str, carried: Carried | None = None) -> nn.Module:
        """Returns a module whose `forward` is that function, with all its state in buffers."""
        function = self.function(name)
        if carried and carried.buffers:
            return _Method(self.module, function, functools.partial(carried.call, function))
        return _Method(self.module, function, function) if self.has_method(name) else self.module

    def find_states(self, programs: Iterable[ExportedProgram]) -> dict[str, Tensor]:
        """Returns the tensors that any of these programs mutates, each under one of its names."""
        found: dict[Hashable, tuple[str, Tensor]] = {}
        for program in programs:
            stored: dict[str, Any] = {**program.state_dict, **program.constants}
            described = program.graph_signature
            parameters = described.parameters_to_mutate.values()
            self._mutated_parameters.update(parameters)
            for name in (*described.buffers_to_mutate.values(), *parameters):
                found.setdefault(memory_of(stored[name]), (name, stored[name]))
        return dict(found.values())

    def reset(self) -> None:
        self._state = None

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """Calls an entry point, going on from the last call's state, and returns its tensors."""
        with torch.no_grad(), sandboxed(self.module, self._state, self._mutated_parameters):
            # A result may be a buffer, which the sandbox is about to put back.
            results = [x.clone() for x in tensors_in(self.function(name)(*args, **kwargs))]
            self._state = Snapshot(self.module, self._mutated_parameters)
        return results


class _Method(nn.Module):
    """Presents a method as a module with its owner's members, since export traces only
    `forward`."""

    def __init__(
        self, owner: nn.Module, like: Callable[..., Any], method: Callable[..., Any]
    ) -> None:
        super().__init__()
        for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[table] = vars(owner)[table]

        @functools.wraps(like.forward if isinstance(like, nn.Module) else like)
        def forward(*args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        vars(self).update(forward=forward, training=owner.training)
