"""Imports a model in any form that a user may give it in."""

import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import unflatten
from tinsmith.program import formats

if TYPE_CHECKING:
    from tinsmith.frontend import Imported


Example: TypeAlias = tuple[Any, Mapping[str, Any] | None]
"""The inputs and the keywords of a call."""

TRACING = threading.RLock()
"""torch.export patches every module's call while it traces, so threads take turns with modules."""


def imported(model: Any, examples: Mapping[str, Example]) -> dict[str, "Imported"]:
    """A path is checked first, so that a wrong file is named before torch is even loaded."""
    if isinstance(model, str | os.PathLike):
        formats.require(Path(model), formats.Format.EXPORT)
        formats.require_intact(Path(model))
    elif found := formats.recognise_object(model):
        raise formats.refusal("The model", found, "a torch.nn.Module or an ExportedProgram")
    with TRACING:
        from tinsmith.frontend import import_entry_points

        return import_entry_points(model, examples)


def call_with(
    signature: Signature, leaves: Iterable[Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and keywords of a call on these tensors or arrays."""
    remaining, count = iter(leaves), signature.positional
    values = [unflatten(child, remaining) for child in signature.arguments.children]
    names = map(str, signature.arguments.keys[count:])
    return tuple(values[:count]), dict(zip(names, values[count:], strict=True))
