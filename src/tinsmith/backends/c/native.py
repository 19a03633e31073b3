"""Builds a plan as a shared library, and runs and profiles it in this process."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.c.library import HOOKS, LibraryLayout, ModelLibrary, aligned_bytes
from tinsmith.backends.c.limits import Speeds, limits
from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.source import pool_files, sources
from tinsmith.backends.c.weights import Weights
from tinsmith.backends.interface import LayerCost, Measurement
from tinsmith.ir import Array
from tinsmith.kernels.machine import Machine
from tinsmith.toolchain.hosted import build_library

_PROFILED_RUNS = 9


class NativeExecutable(CExecutable):
    """A plan for a target that this CPU runs."""

    def __init__(self, plan: Plan, sibling: "NativeExecutable | None" = None) -> None:
        super().__init__(plan)
        target, threads = plan.machine.target, plan.machine.threads
        files = {**sources(plan, "model"), **pool_files(plan, "model"), "hooks.h": HOOKS}
        binary = build_library(files, target, "model_run", ["-include", "hooks.h"])
        self.footprint = plan.footprint(binary.stack_bytes, binary.code_bytes)
        self.runs_on: str | None = f"this CPU, as {target.name}"
        layout = LibraryLayout(plan.arena_bytes, threads, plan.inputs, plan.outputs, plan.states)
        shared = sibling.library if sibling else None
        weights = shared.weights if shared else _in_memory(plan.weights)
        self.library: ModelLibrary = ModelLibrary(binary.path, target, layout, weights, shared)

    def sibling(self, plan: Plan) -> "NativeExecutable":
        return NativeExecutable(plan, self)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self.library.fill(inputs)
        self._check(self.library.run())
        return [array.copy() for array in self.library.outputs]

    def reset(self) -> None:
        self.library.reset()

    @property
    def state(self) -> list[Array]:
        return [array.copy() for array in self.library.states]

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        for place, array in zip(self.library.states, arrays, strict=True):
            np.copyto(place, array)

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Takes the median of a few runs for each layer, and the stack of a run on one thread."""
        plan = self.plan
        seconds = np.median(self.time_layers(inputs), 0).tolist()
        with self._trial(inputs):
            stack_bytes = self.library.run_painted()
        # Plain C has no peak of its own: that is up to the C compiler.
        least = limits(plan, _speeds(plan.machine)) if plan.machine.table else [None] * len(seconds)
        layers = tuple(
            LayerCost(layer.origin, layer.ops, spent, limit=limit)
            for layer, spent, limit in zip(plan.layers, seconds, least, strict=True)
        )
        return Measurement(sum(seconds), None, stack_bytes, layers)

    def time_layers(self, inputs: Sequence[Array]) -> Array:
        """Returns the seconds of each layer, in a row for each of a few runs."""
        times = np.zeros((_PROFILED_RUNS, len(self.footprint.layers) + 1))
        for row in times:
            with self._trial(inputs):
                self._check(self.library.run_timed(row))
        return np.diff(times)

    @contextmanager
    def _trial(self, inputs: Sequence[Array]) -> Iterator[None]:
        """Fills the inputs for a run, and puts the state back as it was afterwards."""
        saved = self.state
        self.library.fill(inputs)
        try:
            yield
        finally:
            self.state = saved

    def _check(self, status: int) -> None:
        if status:
            raise self.failure(status, self.library.finished_layers)


def _in_memory(weights: Weights) -> Array:
    blob = aligned_bytes(weights.size)
    weights.write_into(blob)
    return blob


@functools.cache
def _speeds(machine: Machine) -> Speeds:
    return Speeds.measure(machine, lambda plan: NativeExecutable(plan).time_layers(()).min(0))
