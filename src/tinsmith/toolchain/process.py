"""Runs other programs. Each run has a time limit, and leaves no process behind."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinsmith.errors import ToolchainError

_SHOWN_LINES = 30
_SHOWN_COLUMNS = 300
_POLL_SECONDS = 0.2
_WINDOWS_EXCEPTIONS = 0xC000_0000
"""From here on, a status is the code of the exception that ended the process."""

if sys.platform == "win32":
    OWN_GROUP: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    OWN_GROUP: dict[str, Any] = {"process_group": 0}
"""With these arguments of `Popen`, an interrupt at the terminal reaches only this process."""


@dataclass(frozen=True)
class Completed:
    """A program that has ended, with what it printed."""

    status: int
    """The exit status, or minus the signal that ended the process."""
    stdout: str
    stderr: str

    def failure(self, label: str) -> ToolchainError:
        """Returns an error that says how the program ended, and quotes what it printed."""
        if self.status < 0:
            ending = f"crashed ({signal.strsignal(-self.status)})"
        elif self.status >= _WINDOWS_EXCEPTIONS:
            ending = f"crashed (exception {self.status:#x})"
        else:
            ending = f"failed with status {self.status}"
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        if len(lines) > _SHOWN_LINES:
            lines[_SHOWN_LINES // 2 : -_SHOWN_LINES // 2] = ["..."]
        quoted = (f"  {line[:_SHOWN_COLUMNS]}" for line in lines)
        return ToolchainError("\n".join([f"{label} {ending}.", *quoted]))


def run(
    command: Sequence[str | Path],
    *,
    seconds: float = 600,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    label: str | None = None,
    check: bool = True,
    if_late: str = "",
    cancelled: threading.Event | None = None,
) -> Completed:
    """Runs a command in `folder`, without a shell. `environment` adds to this process's own.

    Raises `ToolchainError`, which calls the program `label`, if it cannot start, runs out of
    time or, under `check`, fails. `if_late` is advice for when time runs out.
    """
    label = label or Path(command[0]).name
    try:
        child = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            **OWN_GROUP,
        )
    except OSError as error:
        raise ToolchainError(f"{label} could not start: {error.strerror}.") from None
    with child:
        try:
            stdout, stderr = _communicate(child, seconds, cancelled)
        except subprocess.TimeoutExpired:
            late = f"{label} did not finish in {seconds:g} seconds.\n  {if_late}"
            raise ToolchainError(late.strip()) from None
        finally:
            if child.returncode is None:
                _kill_with_children(child)
    completed = Completed(child.returncode, stdout, stderr)
    if check and completed.status != 0:
        raise completed.failure(label)
    return completed


def run_all(commands: Sequence[Sequence[str]], jobs: int, seconds: float, folder: Path) -> None:
    """Runs `jobs` commands at a time. An interrupt, which only this thread sees, ends them all."""
    cancelled = threading.Event()

    def run_one(command: Sequence[str]) -> None:
        run(command, seconds=seconds, folder=folder, cancelled=cancelled)

    with ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(run_one, commands))
        finally:
            cancelled.set()


def _kill_with_children(child: "subprocess.Popen[str]") -> None:
    """Ends a process and all that it started, since a compiler driver has children of its own."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            command = ["taskkill", "/F", "/T", "/PID", str(child.pid)]
            subprocess.run(command, capture_output=True, check=False)
        else:
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()


def _communicate(
    child: "subprocess.Popen[str]", seconds: float, cancelled: threading.Event | None
) -> tuple[str, str]:
    deadline = time.monotonic() + seconds
    while not (cancelled and cancelled.is_set()):
        try:
            return child.communicate(timeout=_POLL_SECONDS)
        except subprocess.TimeoutExpired:
            if time.monotonic() >= deadline:
                raise
    raise CancelledError
