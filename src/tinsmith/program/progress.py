"""Shows what a long step is doing, on a terminal and nowhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Progress(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None: ...


@contextmanager
def progress() -> Iterator[Progress]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda stage, done=0, total=None: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(file=sys.stderr).status("") as status:

        def show(stage: str, done: int = 0, total: int | None = None) -> None:
            count = f" {done} of {total}" if total else f" {done}" if done else ""
            status.update(Text(stage + count))

        yield show
