"""A model in memory, ready to be called: its entry points, their state, and a lock."""

import os
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from tinsmith.errors import InputError
from tinsmith.program.calling import Caller, select_entry_point

_INSTANCES: "set[weakref.ref[Instance]]" = set()
_FORKING = threading.Lock()
_held_for_fork: "set[Instance]" = set()


class Instance:
    """What a program and its views of single entry points share. Threads take turns at it."""

    def __init__(self, callers: Sequence[Caller]) -> None:
        self.callers = {caller.name: caller for caller in callers}
        self.lock = threading.RLock()
        _INSTANCES.add(weakref.ref(self, _INSTANCES.discard))

    def require_entry_point(self, name: str) -> None:
        if name not in tuple(self.callers):
            raise InputError(
                f"There is no entry point {name!r}.\n  There is: {', '.join(self.callers)}."
            )

    def call(self, names: Sequence[str], inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Runs the entry point among `names` that takes these inputs."""
        if len(names) == 1:
            caller = self.callers[names[0]]
            call = caller.prepare(inputs, keywords)
        else:
            callers = list(map(self.callers.__getitem__, names))
            caller, call = select_entry_point(callers, inputs, keywords)
        with self.lock:
            # Looked up again, since another thread may have replaced the callers meanwhile.
            outputs = self.callers[caller.name].run(call)
        return caller.result(outputs, call)

    def reset(self) -> None:
        with self.lock:
            for caller in self.callers.values():
                caller.runner.reset()

    @property
    def state(self) -> Any:
        """A copy of all that changes as the model runs. Its entry points have it in common."""
        with self.lock:
            return next(iter(self.callers.values())).runner.state

    @state.setter
    def state(self, state: Any) -> None:
        with self.lock:
            for caller in self.callers.values():
                caller.runner.state = state


def _wait_for_runs() -> None:
    """Takes every instance's lock before a fork.

    Only the forking thread lives on in the child. A lock that another thread held would never be
    released there, and the state would be left in the middle of a run.
    """
    _FORKING.acquire()
    while waiting := {instance for ref in list(_INSTANCES) if (instance := ref())} - _held_for_fork:
        for instance in waiting:
            instance.lock.acquire()
            _held_for_fork.add(instance)


def _allow_runs() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _FORKING.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_wait_for_runs, after_in_parent=_allow_runs, after_in_child=_allow_runs
    )
