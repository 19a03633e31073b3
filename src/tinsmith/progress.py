"""Shows what a long step is doing, on a terminal and nowhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

_is_showing = ContextVar("is_showing", default=False)


class Progress(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None: ...


@contextmanager
def progress() -> Iterator[Progress]:
    """Shows one line that vanishes at the end. When nested, it leaves the line to the outer one."""
    if sys.stderr is None or not sys.stderr.isatty() or _is_showing.get():
        yield lambda stage, done=0, total=None: None
        return
    from rich import progress as bars
    from rich.console import Console

    line = bars.Progress(
        bars.SpinnerColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=Console(file=sys.stderr),
        transient=True,
        redirect_stdout=False,
    )
    task = line.add_task("", total=None)

    def show(stage: str, done: int = 0, total: int | None = None) -> None:
        count = f" {done} of {total}" if total else f" {done}" if done else ""
        line.update(task, description=stage[:1].upper() + stage[1:] + count)

    token = _is_showing.set(True)
    try:
        with line:
            yield show
    finally:
        _is_showing.reset(token)
