"""Calls a function in a child Python, so that a vendor's library can print, hang or crash there."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar, cast

from tinsmith.errors import Error
from tinsmith.toolchain import process

Result = TypeVar("Result")

_REQUEST = "request.pickle"
_REPLY = "reply.pickle"


def call(
    function: Callable[[], Result],
    *,
    label: str,
    seconds: float = 600,
    environment: Mapping[str, str] | None = None,
) -> Result:
    """Returns what `function()` gives in a child process, which starts in an empty folder.

    `function` is a module's function, or a `functools.partial` of one. Tinsmith's errors pass
    through; any other failure becomes a `ToolchainError` that calls the child `label`.
    """
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    with tempfile.TemporaryDirectory(prefix="tinsmith-") as name:
        folder = Path(name)
        (folder / _REQUEST).write_bytes(pickle.dumps(function))
        completed = process.run(
            [sys.executable, "-m", __name__],
            seconds=seconds,
            folder=folder,
            environment={"PYTHONPATH": search_path, **(environment or {})},
            label=label,
        )
        if not (folder / _REPLY).exists():
            raise completed.failure(label)
        reply = pickle.loads((folder / _REPLY).read_bytes())
    if isinstance(reply, Error):
        raise reply
    return cast(Result, reply)


def _serve(folder: Path) -> None:
    try:
        reply = pickle.loads((folder / _REQUEST).read_bytes())()
    except Error as error:
        reply = error
    (folder / _REPLY).write_bytes(pickle.dumps(reply))


if __name__ == "__main__":
    _serve(Path.cwd())
