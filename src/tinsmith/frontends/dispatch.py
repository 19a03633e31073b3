"""Hands a model, in any form that a user may give it in, to the front end that reads it.

A front end is imported only when its format turns up, since loading a framework takes seconds.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tinsmith import formats
from tinsmith.frontends.interface import Example, Imported


def import_entry_points(model: Any, examples: Mapping[str, Example]) -> dict[str, Imported]:
    """Imports one entry point for each example. A wrong file is named before a framework loads."""
    if isinstance(model, str | os.PathLike):
        formats.require(Path(model), formats.Format.EXPORT)
        formats.require_intact(Path(model))
    elif found := formats.recognise_object(model):
        raise formats.refusal("The model", found, "a torch.nn.Module or an ExportedProgram")
    from tinsmith.frontends import torch

    return torch.import_entry_points(model, examples)
