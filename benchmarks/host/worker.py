"""A process for each runtime, which is frozen whenever it is not at work.

So every runtime keeps its own best way of waiting for work, spinning included, and none takes
time from another.
"""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def _start(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    # Converters print freely, and standard output is for the report.
    os.dup2(2, 1)


class Worker:
    """Starts at its first call, and again after a crash."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._pool: ProcessPoolExecutor | None = None
        self._pid = 0

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if self._pool is None:
            spawn = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(1, spawn, _start, (self._environment,))
            self._pid = self._pool.submit(os.getpid).result()
        os.kill(self._pid, signal.SIGCONT)
        try:
            result = self._pool.submit(function, *arguments).result()
        except BaseException:
            self.close(signal.SIGKILL)
            raise
        os.kill(self._pid, signal.SIGSTOP)
        return result

    def close(self, last_signal: int = signal.SIGCONT) -> None:
        if self._pool is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, last_signal)
            self._pool.shutdown()
            self._pool = None
