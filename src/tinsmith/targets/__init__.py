"""Describes everything that Tinsmith compiles for, and finds a target by its name."""

import difflib
from typing import Protocol

from tinsmith.errors import InputError
from tinsmith.targets import arm, cpu, host, pto, qnn

HOST = "host"


class Target(Protocol):
    """What all targets have. Each family is a frozen dataclass in a module of its own."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...


ALL: tuple[Target, ...] = (
    *cpu.TARGETS,
    *arm.TARGETS,
    *qnn.TARGETS,
    *pto.TARGETS,
)


def find(name: str) -> Target:
    """Returns the target of this name. `host` gives the fastest one that this CPU runs."""
    known = {HOST: host.best_target(), **{target.name: target for target in ALL}}
    if isinstance(name, str) and name in known:
        return known[name]
    near = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {near[0]}?" if near else ""
    raise InputError(f"There is no target {name!r}.{hint}\n  The targets are {', '.join(known)}.")
