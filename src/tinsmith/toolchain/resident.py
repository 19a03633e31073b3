"""Keeps a child Python alive between calls, for a vendor's library that holds state and may crash.

`worker.py` starts a new child for each call, which suits a library that is called once.
"""

import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from multiprocessing import Pipe
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from tinsmith.errors import Error, ToolchainError
from tinsmith.toolchain.process import OWN_GROUP, Completed

if sys.platform == "win32":
    from multiprocessing.connection import PipeConnection as Connection
else:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")


def _inheriting(handle: int) -> dict[str, Any]:
    """Returns the arguments of `Popen` that give a child this handle, under the same number."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}
    return {"pass_fds": [handle]}


class _Child:
    """The process, the channel to it, and the file that takes what it prints."""

    def __init__(self) -> None:
        self.log: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (`end` closes it)
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        ours, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env={**os.environ, "PYTHONPATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                **OWN_GROUP,
                **_inheriting(theirs.fileno()),
            )
        self.channel = ours

    def end(self) -> Completed:
        self.process.kill()
        self.channel.close()
        with self.log:
            status = self.process.wait()
            self.log.seek(0)
            return Completed(status, "", self.log.read().decode(errors="replace"))


class Resident:
    """Starts its child at the first call, and ends it when a call fails or nobody refers to it."""

    def __init__(self, label: str, seconds: float = 600) -> None:
        self._label, self._seconds = label, seconds
        self._child: _Child | None = None

    def call(self, function: Callable[[], Result]) -> Result:
        """Returns what a module's function, or a `functools.partial` of one, gives in the child.

        Tinsmith's errors pass through. A crash or a hang becomes a `ToolchainError`.
        """
        if self._child is None:
            self._child = _Child()
            self._end = weakref.finalize(self, self._child.end)
        child, self._child = self._child, None
        try:
            child.channel.send(function)
            if not child.channel.poll(self._seconds):
                raise ToolchainError(f"{self._label} did not finish in {self._seconds:g} seconds.")
            reply = child.channel.recv()
            self._child = child
        except (EOFError, OSError):
            child.process.wait()
            raise cast(Completed, self._end()).failure(self._label) from None
        finally:
            if self._child is None:
                self._end()
        if isinstance(reply, Error):
            raise reply
        return cast(Result, reply)


def _serve(channel: Connection) -> None:
    """Answers calls until the parent closes the channel, or ends."""
    while True:
        try:
            reply = channel.recv()()
        except EOFError:
            return
        except Error as error:
            reply = error
        channel.send(reply)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
