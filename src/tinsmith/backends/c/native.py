"""Builds a plan as a shared library, and runs and profiles it in this process."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources

import numpy as np

from tinsmith.backends.c.executable import CAUSES, CExecutable
from tinsmith.backends.c.limits import Speeds, limits
from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.source import pool_files, sources
from tinsmith.backends.c.weights import Weights
from tinsmith.backends.interface import LayerCost, Measurement
from tinsmith.backends.library import (
    HOOKS,
    LibraryFiles,
    LibraryLayout,
    ModelLibrary,
    aligned_bytes,
)
from tinsmith.ir import Array
from tinsmith.kernels.machine import Machine
from tinsmith.targets.cpu import CpuTarget, InstructionSet
from tinsmith.toolchain.hosted import SizedBinary, build_library

_PROFILED_RUNS = 9
_VECTOR_FLAGS = {InstructionSet.AVX2: ["-mavx2"], InstructionSet.AVX512: ["-mavx512bw"]}


class NativeExecutable(CExecutable):
    """A plan for a target that this CPU runs."""

    def __init__(self, plan: Plan, sibling: "NativeExecutable | None" = None) -> None:
        super().__init__(plan)
        files, binary = build_shared(plan)
        self.footprint = plan.footprint(binary.stack_bytes, binary.code_bytes)
        self.runs_on: str | None = f"this CPU, as {plan.machine.target.name}"
        shared = sibling.library if sibling else None
        weights = shared.weights if shared else _in_memory(plan.weights)
        self.library: ModelLibrary = ModelLibrary(files, weights, shared)

    def sibling(self, plan: Plan) -> "NativeExecutable":
        return NativeExecutable(plan, self)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self.library.run(inputs)

    def reset(self) -> None:
        self.library.reset()

    @property
    def state(self) -> list[Array]:
        return self.library.state

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        self.library.state = arrays

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Takes the median of a few runs for each layer, and the stack of a run on one thread."""
        plan = self.plan
        seconds = np.median(self.time_layers(inputs), 0).tolist()
        with self._keeping_state():
            stack_bytes = self.library.measure_stack(inputs)
        # Plain C has no peak of its own: that is up to the C compiler.
        least = (
            limits(plan, _speeds(plan.machine)) if plan.machine.vectors else [None] * len(seconds)
        )
        layers = tuple(
            LayerCost(layer.origin, layer.ops, spent, limit=limit)
            for layer, spent, limit in zip(plan.layers, seconds, least, strict=True)
        )
        return Measurement(sum(seconds), None, stack_bytes, layers)

    def time_layers(self, inputs: Sequence[Array]) -> Array:
        """Returns the seconds of each layer, in a row for each of a few runs."""
        rows = []
        for _ in range(_PROFILED_RUNS):
            with self._keeping_state():
                rows.append(self.library.time_layers(inputs))
        return np.array(rows)

    @contextmanager
    def _keeping_state(self) -> Iterator[None]:
        saved = self.state
        try:
            yield
        finally:
            self.state = saved


def build_shared(plan: Plan) -> tuple[LibraryFiles, SizedBinary]:
    """Builds the libraries that a `ModelLibrary` loads, perhaps with a cross compiler."""
    target = plan.machine.target
    files = {**sources(plan, "model"), **pool_files(plan, "model"), "hooks.h": HOOKS}
    binary = build_library(files, target, "model_run", ["-include", "hooks.h"])
    layout = LibraryLayout(
        plan.arena_bytes,
        plan.machine.threads,
        plan.inputs,
        plan.outputs,
        plan.states,
        target.description,
        tuple(str(layer.origin) for layer in plan.layers),
        {failure.value: cause for failure, cause in CAUSES.items()},
    )
    return LibraryFiles(str(binary.path), str(_build_runner(target).path), layout), binary


def _build_runner(target: CpuTarget) -> SizedBinary:
    source = resources.files(__package__).joinpath("runner.c").read_bytes()
    # GCC vectorizes a float comparison only if it may ignore traps. No result changes.
    flags = [
        "-ftree-vectorize",
        "-fno-trapping-math",
        *_VECTOR_FLAGS.get(target.instruction_set, ()),
    ]
    return build_library({"runner.c": source}, target, flags=flags)


def _in_memory(weights: Weights) -> Array:
    blob = aligned_bytes(weights.size)
    weights.write_into(blob)
    return blob


@functools.cache
def _speeds(machine: Machine) -> Speeds:
    return Speeds.measure(machine, lambda plan: NativeExecutable(plan).time_layers(()).min(0))
