"""Runs generated C in this process."""

import ctypes
import functools
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources

import numpy as np

from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.c.limits import Speeds, limits
from tinsmith.backends.c.plan import Plan, Slot
from tinsmith.backends.c.source import sources
from tinsmith.backends.c.weights import Weights
from tinsmith.backends.interface import LayerCost, Measurement
from tinsmith.ir import Array
from tinsmith.kernels.machine import Machine
from tinsmith.targets.cpu import CpuTarget, InstructionSet
from tinsmith.toolchain.hosted import build_library

_PROFILED_RUNS = 9
_PAGE = 4096
_HUGE_PAGE = 2 << 20
_VECTOR_FLAGS = {InstructionSet.AVX2: ["-mavx2"], InstructionSet.AVX512: ["-mavx512bw"]}

# The weights are not in the library, so that a build serves every model of one structure.
_HOOKS = b"""
struct context { const unsigned char *weights; double *times, (*now)(void); long finished; };
#define CONTEXT ((struct context *)arena - 1)
#define MODEL_WEIGHTS CONTEXT->weights
#define MODEL_LAYER_DONE(layer) \\
    if (CONTEXT->finished = layer + 1, CONTEXT->times) CONTEXT->times[layer + 1] = CONTEXT->now()
"""


class _Context(ctypes.Structure):
    """What `_HOOKS` finds just before the arena."""

    _fields_ = (
        ("weights", ctypes.c_void_p),
        ("times", ctypes.c_void_p),
        ("now", ctypes.c_void_p),
        ("finished", ctypes.c_long),
    )


def _aligned(size: int) -> Array:
    """Zeroed bytes that start on a page: a huge one if they are many, to spare the TLB."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 4 else _PAGE
    block = np.zeros(size + 2 * alignment, np.uint8)
    return block[-block.ctypes.data % alignment :][:size]


def _loaded(weights: Weights) -> Array:
    blob = _aligned(weights.size)
    weights.write_into(blob)
    return blob


@functools.cache
def _runner(target: CpuTarget) -> ctypes.CDLL:
    source = resources.files(__package__).joinpath("runner.c").read_bytes()
    # GCC vectorizes a float comparison only if it may ignore traps. No result changes.
    flags = [
        "-ftree-vectorize",
        "-fno-trapping-math",
        *_VECTOR_FLAGS.get(target.instruction_set, ()),
    ]
    runner = ctypes.CDLL(str(build_library({"runner.c": source}, target, flags=flags).path))
    pointer = ctypes.c_void_p
    runner.pool_create.restype = pointer
    runner.pool_destroy.argtypes = [pointer]
    runner.seconds_now.restype = ctypes.c_double
    runner.measure_stack.argtypes = [pointer, pointer]
    for encode in (runner.encode_int8, runner.encode_int16):
        encode.argtypes = [pointer, pointer, ctypes.c_long, ctypes.c_float, ctypes.c_int]
    return runner


@functools.cache
def _speeds(machine: Machine) -> Speeds:
    return Speeds.measure(machine, lambda plan: NativeExecutable(plan).time_layers(()).min(0))


class _Pool:
    """Worker threads. They do not survive a fork, so a pool belongs to one process."""

    def __init__(self, runner: ctypes.CDLL, threads: int) -> None:
        self.process = process = os.getpid()
        self.handle = handle = runner.pool_create(threads)
        if not handle:
            raise MemoryError
        weakref.finalize(self, lambda: os.getpid() == process and runner.pool_destroy(handle))


class NativeExecutable(CExecutable):
    def __init__(self, plan: Plan, sibling: "NativeExecutable | None" = None) -> None:
        super().__init__(plan)
        target = plan.machine.target
        files: Mapping[str, bytes] = {**sources(plan, "model"), "hooks.h": _HOOKS}
        binary = build_library(files, target, "model_run", ["-include", "hooks.h"])
        self.footprint = plan.footprint(binary.stack_bytes, binary.code_bytes)
        self.runs_on: str | None = f"this CPU, as {target.name}"
        self._runner = _runner(target)
        self._library = ctypes.CDLL(str(binary.path))
        self._library.model_init.argtypes = self._library.model_run.argtypes = [ctypes.c_void_p]
        self._library.model_run_parallel.argtypes = [ctypes.c_void_p] * 3
        self._pool: _Pool | None = None
        self._weights: Array = sibling._weights if sibling else _loaded(plan.weights)
        self._memory: Array = sibling._memory if sibling else _aligned(_PAGE + plan.arena_bytes)
        self._arena = self._memory.ctypes.data + _PAGE
        self._context = _Context.from_address(self._arena - ctypes.sizeof(_Context))
        self._context.weights = self._weights.ctypes.data
        self._context.now = ctypes.cast(self._runner.seconds_now, ctypes.c_void_p)
        self._inputs = [self._array(slot) for slot in plan.inputs]
        self._outputs = [self._array(slot) for slot in plan.outputs]
        self.reset()

    def sibling(self, plan: Plan) -> "NativeExecutable":
        return NativeExecutable(plan, self)

    def reset(self) -> None:
        self._library.model_init(self._arena)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._fill(inputs)
        self._execute()
        return [array.copy() for array in self._outputs]

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """The median of a few runs for each layer. The stack is that of a run on one thread."""
        plan = self.plan
        seconds = np.median(self.time_layers(inputs), 0).tolist()
        with self._trial(inputs):
            stack_bytes = self._runner.measure_stack(self._library.model_run, self._arena)
        # Plain C has no peak of its own: that is up to the C compiler.
        least = limits(plan, _speeds(plan.machine)) if plan.machine.table else [None] * len(seconds)
        layers = tuple(
            LayerCost(layer.origin, layer.ops, spent, limit=limit)
            for layer, spent, limit in zip(plan.layers, seconds, least, strict=True)
        )
        return Measurement(sum(seconds), None, stack_bytes, layers)

    def time_layers(self, inputs: Sequence[Array]) -> Array:
        """The seconds of each layer, in a row for each of a few runs."""
        times = np.zeros((_PROFILED_RUNS, len(self.plan.layers) + 1))
        for row in times:
            with self._trial(inputs):
                self._context.times = row.ctypes.data
                row[0] = self._runner.seconds_now()
                self._execute()
        return np.diff(times)

    @contextmanager
    def _trial(self, inputs: Sequence[Array]) -> Iterator[None]:
        """Around a run that must leave the state as it was."""
        states = [self._array(slot) for slot in self.plan.states]
        saved = [state.copy() for state in states]
        self._fill(inputs)
        try:
            yield
        finally:
            self._context.times = None
            for state, before in zip(states, saved, strict=True):
                np.copyto(state, before)

    def _array(self, slot: Slot) -> Array:
        stored = self._memory[_PAGE + slot.offset :][: slot.type.nbytes]
        return stored.view(slot.type.dtype.numpy).reshape(slot.type.shape)

    def _fill(self, inputs: Sequence[Array]) -> None:
        for slot, place, array in zip(self.plan.inputs, self._inputs, inputs, strict=True):
            quantization = slot.type.quantization
            if quantization is None or array.dtype.kind != "f":
                np.copyto(place, array)
                continue
            real = np.ascontiguousarray(array, np.float32)
            encode = getattr(self._runner, f"encode_{slot.type.dtype.value}")
            address = self._arena + slot.offset
            encode(
                real.ctypes.data, address, real.size, quantization.scale, quantization.zero_point
            )

    def _execute(self) -> None:
        self._context.finished = 0
        if self.plan.machine.threads == 1:
            status = self._library.model_run(self._arena)
        else:
            if self._pool is None or self._pool.process != os.getpid():
                self._pool = _Pool(self._runner, self.plan.machine.threads)
            status = self._library.model_run_parallel(
                self._arena, self._runner.pool_for, self._pool.handle
            )
        if status:
            raise self.failure(status, self._context.finished)
