"""Loads models from Python files, and tensors from `torch.save` files, for the command line."""

import importlib.util
import pickle
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from tinsmith.errors import InputError
from tinsmith.frontends.torch.capture import quietly
from tinsmith.frontends.torch.diagnosis import summary


def load_tensors(path: Path) -> Any:
    """Loads tensors, perhaps nested in tuples, lists and dicts, without running any code."""
    try:
        with quietly():
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} holds more than tensors, and loading the rest could run code.\n"
            "  Save a tensor, or a tuple, list or dict of tensors."
        ) from None
    except Exception as error:  # PyTorch has no class for a damaged file.
        raise InputError(f"cannot read {path}, which may be cut off ({summary(error)})") from None


def call_factory(path: Path, function: str) -> tuple[nn.Module | ExportedProgram, Any]:
    """Calls a function in a Python file, and returns the model and example inputs that it gives."""
    module = _run(path, lambda: _imported(path))
    factory = getattr(module, function, None)
    if not callable(factory) or isinstance(factory, nn.Module):
        raise InputError(
            f"{path} has no function {function!r}.\n"
            "  Name one that takes nothing, and returns (module, example_inputs)."
        )
    made = _run(path, factory)
    model, inputs = made if isinstance(made, tuple | list) and len(made) == 2 else (made, None)
    if isinstance(model, ExportedProgram) or (isinstance(model, nn.Module) and inputs is not None):
        return model, inputs
    raise InputError(
        f"{path}:{function} gave a {type(made).__name__}.\n"
        "  Return (module, example_inputs), or an ExportedProgram."
    )


def _imported(path: Path) -> Any:
    """Imports a file with its folder on the path, as `python file.py` would have it."""
    spec = importlib.util.spec_from_file_location(f"_tinsmith_user_{path.stem}", path.resolve())
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    spec.loader.exec_module(module)
    return module


def _run(path: Path, action: Callable[[], Any]) -> Any:
    if not path.is_file():
        raise InputError(f"cannot read {path}: No such file or directory")
    try:
        return action()
    except SystemExit:
        raise InputError(
            f"{path} exits as it is imported.\n"
            '  Put its own command line under: if __name__ == "__main__":'
        ) from None
    except Exception as error:  # The user's own code may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame for frame in frames if Path(frame.filename) == path.resolve()]
        place = f"\n  at line {lines[-1].lineno}: {lines[-1].line}" if lines else ""
        raise InputError(f"{path} raised {summary(error)}{place}") from error
