"""Imports a model in any form that a user may give it in."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import unflatten
from tinsmith.program import formats

if TYPE_CHECKING:
    from tinsmith.frontend import Imported


def imported(
    model: Any, example_inputs: Any, example_kwargs: Mapping[str, Any] | None
) -> "Imported":
    """A path is checked first, so that a wrong file is named before torch is even loaded."""
    if isinstance(model, str | os.PathLike):
        formats.require(Path(model), formats.Format.EXPORT)
    from tinsmith.frontend import import_model

    return import_model(model, example_inputs, example_kwargs)


def call_with(
    signature: Signature, leaves: Iterable[Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and keywords of a call on these tensors or arrays."""
    remaining, count = iter(leaves), signature.positional
    values = [unflatten(child, remaining) for child in signature.arguments.children]
    names = map(str, signature.arguments.keys[count:])
    return tuple(values[:count]), dict(zip(names, values[count:], strict=True))
