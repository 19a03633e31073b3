"""Runs the user's module and leaves no trace on it."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import torch
from torch import nn

Slots: TypeAlias = dict[tuple[int, str], torch.Tensor]


@contextlib.contextmanager
def sandboxed(
    model: nn.Module, state: Slots | None = None, also: Collection[str] = ()
) -> Iterator[None]:
    """Afterwards the attributes, the buffers and the parameters in `also` are what they were.

    Inside, they start from `state` where it has them, and they are left there. Tensors keep their
    identity and their memory throughout, since objects such as a KV cache hold them too.
    """
    tables: list[dict[str, Any]] = [
        table for m in model.modules() for table in (vars(m), m._buffers, m._parameters)
    ]
    fixed = {id(x) for x in model.parameters()} - {id(model.get_parameter(name)) for name in also}
    slots = [
        (table, name, x, x.detach().clone())
        for table in tables
        for name, x in table.items()
        if isinstance(x, torch.Tensor) and id(x) not in fixed and _has_data(x)
    ]
    saved = [dict(table) for table in tables]
    try:
        if state:
            for table, name, tensor, _ in slots:
                _overwrite(tensor, state[id(table), name])
        yield
        if state is not None:
            state.update({(id(table), name): table[name].clone() for table, name, *_ in slots})
    finally:
        for table, contents in zip(tables, saved, strict=True):
            table.clear()
            table.update(contents)
        for *_, tensor, original in slots:
            _overwrite(tensor, original)


def _has_data(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_meta or nn.parameter.is_lazy(tensor))


def _overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """A tensor that is already right is not written: it may be expanded, or read-only."""
    if tensor.shape == values.shape and not torch.equal(tensor, values):
        with torch.inference_mode():
            tensor.data.copy_(values)
