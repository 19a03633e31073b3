"""Defines the errors that users see. Each message names the cause and any remedy."""

import importlib.util


class Error(Exception):
    """The base of every error that Tinsmith raises on purpose."""


class UnsupportedError(Error):
    """The model holds something that cannot be compiled for this target or precision."""


class InputError(Error):
    """An argument, a file or a tensor is not what was expected."""


class MismatchError(Error):
    """The compiled program does not give what the original model gives."""


class BudgetError(Error):
    """The model cannot meet a limit on memory or accuracy."""


class ToolchainError(Error):
    """A compiler or a simulator is missing, failed or ran out of time."""


def require_extra(module: str, extra: str, task: str, kind: type[Error] = ToolchainError) -> None:
    """Raises an error that names the extra to install, unless the module can be imported."""
    if importlib.util.find_spec(module) is None:
        raise kind(f"{task} needs {module}.\n  Install it with: pip install 'tinsmith[{extra}]'")
