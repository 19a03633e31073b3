"""Records which tensors eager PyTorch reads and writes, by watching every operator that it runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tinsmith.frontends.torch.sandbox import has_data, overwrite


def storage_of(tensor: Tensor) -> int:
    """Returns a number that is equal for all views of one block of memory."""
    return tensor.untyped_storage().data_ptr()


class Watch(TorchDispatchMode):
    """Collects the storages that are read and written while it is active.

    On exit it undoes writes to parameters, which are too large for a snapshot.
    """

    supports_higher_order_operators = True

    def __init__(self, model: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.read: set[int] = set()
        self.written: set[int] = set()
        self._parameters = {storage_of(x) for x in model.parameters() if has_data(x)}
        self._undo: list[tuple[Tensor, Tensor]] = []

    def note_reads(self, nest: object) -> None:
        self.read.update(storage_of(x) for x in pytree.tree_leaves(nest) if has_data(x))

    def __torch_dispatch__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        self.note_reads((args, kwargs))
        if isinstance(func, torch._ops.OpOverload) and func._schema.is_mutable:
            for index, formal in enumerate(func._schema.arguments):
                if formal.alias_info and formal.alias_info.is_write:
                    self._note_writes(args[index] if index < len(args) else kwargs.get(formal.name))
        return func(*args, **kwargs)

    def _note_writes(self, nest: object) -> None:
        for tensor in filter(has_data, pytree.tree_leaves(nest)):
            self.written.add(storage_of(tensor))
            if storage_of(tensor) in self._parameters:
                self._undo.append((tensor, tensor.clone()))

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Keeps Dynamo from giving up on `torch.cond` for the rest of the process."""
        return True

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        while self._undo:
            overwrite(*self._undo.pop())
