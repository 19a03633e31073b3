"""An ahead-of-time compiler from PyTorch to small devices.

program = tinsmith.compile(model, example_inputs, target="cortex-m4")
program.export("firmware/model")
"""

import importlib
from typing import TYPE_CHECKING, Any

from tinsmith.errors import (
    BudgetError,
    Error,
    InputError,
    MismatchError,
    ToolchainError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from tinsmith.api import ImageFolder, Program, compile
    from tinsmith.language.compiling import compile_language_model
    from tinsmith.language.model import load

__all__ = [
    "BudgetError",
    "Error",
    "ImageFolder",
    "InputError",
    "MismatchError",
    "Program",
    "ToolchainError",
    "UnsupportedError",
    "compile",
    "compile_language_model",
    "load",
]


def __getattr__(name: str) -> Any:
    """Loads the compiler at its first use, so that the command line starts at once."""
    if name == "tile":
        return importlib.import_module("tinsmith.tile")
    if name not in __all__:
        raise AttributeError(f"module 'tinsmith' has no attribute {name!r}")
    # A program that the build cache knows is loaded without the compiler.
    modules = {
        "Program": "program.program",
        "load": "language.model",
        "compile_language_model": "language.compiling",
    }
    module = modules.get(name, "api")
    return getattr(importlib.import_module(f"tinsmith.{module}"), name)


def __dir__() -> list[str]:
    return __all__
