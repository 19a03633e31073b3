"""Hands a model, in any form that a user may give it in, to the front end that reads it.

A front end is imported only when its format turns up, since loading a framework takes seconds.
"""

import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tinsmith import formats
from tinsmith.errors import UnsupportedError, require_extra
from tinsmith.formats import Format
from tinsmith.frontends.interface import NO_SHAPES, Example, Imported

_Import = Callable[..., dict[str, Imported]]


@dataclass(frozen=True)
class _FrontEnd:
    """A package of `frontends/` that has an `import_entry_points` like the one below.

    It needs the modules in `requires`, which the extra of the package's name installs.
    """

    package: str
    requires: tuple[str, ...] = ()


_FRONT_ENDS = {
    Format.EXPORT: _FrontEnd("torch"),
    Format.ONNX: _FrontEnd("onnx", ("onnx", "onnxruntime")),
    Format.TFLITE: _FrontEnd("tflite", ("ai_edge_litert",)),
}


def import_entry_points(
    model: Any, examples: Mapping[str, Example], shapes: Mapping[str, Any] = NO_SHAPES
) -> dict[str, Imported]:
    """Imports one entry point for each example. A wrong file is named before a framework loads.

    `shapes` holds the `dynamic_shapes` of those entry points that have any.
    """
    if isinstance(model, str | os.PathLike):
        model = Path(model)
        found = formats.require(model, *_FRONT_ENDS)
        if found is Format.EXPORT:
            formats.require_intact(model)
        if found is Format.TFLITE and shapes:
            raise UnsupportedError(
                "dynamic_shapes is not supported for a .tflite.\n"
                "  Compile the model that it was made from, or give each size an entry point."
            )
        return _load(found)(model, examples, shapes) if shapes else _load(found)(model, examples)
    if mistaken := formats.recognise_object(model):
        expected = "a torch.nn.Module, an ExportedProgram or the path of a model file"
        raise formats.refusal("The model", mistaken, expected)
    return _load(Format.EXPORT)(model, examples, shapes)


def _load(format_: Format) -> _Import:
    front_end = _FRONT_ENDS[format_]
    for module in front_end.requires:
        require_extra(module, front_end.package, f"Reading {format_.value}")
    package = importlib.import_module(f"tinsmith.frontends.{front_end.package}")
    return cast(_Import, package.import_entry_points)
