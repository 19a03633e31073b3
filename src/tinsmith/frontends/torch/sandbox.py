"""Runs the user's module without leaving a trace on it.

A `Snapshot` records all that a call could change, and `sandboxed` puts it back afterwards.
"""

import contextlib
from collections.abc import Collection, Iterator
from typing import TypeGuard

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor

from tinsmith.frontends.torch.attributes import Bindings


class Snapshot:
    """Records a module's attributes, its buffers and the parameters in `also`, as they are now.

    Tensors keep their identity and their memory, since objects such as a KV cache hold them too.
    """

    def __init__(self, model: nn.Module, also: Collection[str] = ()) -> None:
        self._bindings = Bindings(model)
        held = {x for x in self._bindings.leaves.values() if has_data(x)}
        saved = {x for x in held if not isinstance(x, nn.Parameter)}
        saved |= {model.get_parameter(name) for name in also}
        self._values = [(x, x.detach().clone()) for x in saved]

    def restore(self) -> None:
        self._bindings.restore()
        self.restore_values()

    def restore_values(self) -> None:
        """Puts back the contents of the recorded tensors, and leaves attributes as they are."""
        for tensor, values in self._values:
            overwrite(tensor, values)


@contextlib.contextmanager
def sandboxed(
    model: nn.Module, start: Snapshot | None = None, also: Collection[str] = ()
) -> Iterator[None]:
    """Sets the module to `start`, if one is given, and on exit restores it to what it was."""
    before = Snapshot(model, also)
    try:
        if start:
            start.restore()
        yield
    finally:
        before.restore()


def has_data(value: object) -> TypeGuard[torch.Tensor]:
    """Says whether the value is a dense tensor whose elements can be read."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return False
    return not (value.is_meta or isinstance(value, FakeTensor) or nn.parameter.is_lazy(value))


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Copies values into a tensor unless it holds them already: it may be expanded or read-only."""
    if tensor.shape == values.shape and not torch.equal(tensor, values):
        with torch.inference_mode():
            tensor.data.copy_(values)
