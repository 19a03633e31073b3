"""Runs the user's module and leaves no trace on it."""

import contextlib
from collections.abc import Collection, Iterator
from typing import TypeGuard

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor

from tinsmith.frontends.torch.attributes import Bindings


class Snapshot:
    """A module's attributes, its buffers and the parameters in `also`, as they are now.

    Tensors keep their identity and their memory, since objects such as a KV cache hold them too.
    """

    def __init__(self, model: nn.Module, also: Collection[str] = ()) -> None:
        self._bindings = Bindings(model)
        fixed = set(model.parameters()) - {model.get_parameter(name) for name in also}
        held = {x for x in self._bindings.leaves.values() if has_data(x)}
        self._values = [(x, x.detach().clone()) for x in held - fixed]

    def restore(self) -> None:
        self._bindings.restore()
        self.restore_values()

    def restore_values(self) -> None:
        for tensor, values in self._values:
            overwrite(tensor, values)


@contextlib.contextmanager
def sandboxed(
    model: nn.Module, start: Snapshot | None = None, also: Collection[str] = ()
) -> Iterator[None]:
    """Inside, the module is as in `start`. Afterwards it is what it was."""
    before = Snapshot(model, also)
    try:
        if start:
            start.restore()
        yield
    finally:
        before.restore()


def has_data(value: object) -> TypeGuard[torch.Tensor]:
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return False
    return not (value.is_meta or isinstance(value, FakeTensor) or nn.parameter.is_lazy(value))


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """A tensor that is already right is not written: it may be expanded, or read-only."""
    if tensor.shape == values.shape and not torch.equal(tensor, values):
        with torch.inference_mode():
            tensor.data.copy_(values)
