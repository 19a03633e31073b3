"""Calls a model's shared library from this process, on memory that NumPy owns.

A `ModelLibrary` needs no plan, only the few facts in a `LibraryLayout`. That is what lets a program
start from the build cache without planning again.
"""

import ctypes
import functools
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinsmith.backends.c.plan import Slot
from tinsmith.ir import Array
from tinsmith.targets.cpu import CpuTarget, InstructionSet
from tinsmith.toolchain.hosted import build_library

_PAGE = 4096
_HUGE_PAGE = 2 << 20
_VECTOR_FLAGS = {InstructionSet.AVX2: ["-mavx2"], InstructionSet.AVX512: ["-mavx512bw"]}

HOOKS = b"""
struct context { const unsigned char *weights; double *times, (*now)(void); long finished; };
#define CONTEXT ((struct context *)arena - 1)
#define MODEL_WEIGHTS CONTEXT->weights
#define MODEL_LAYER_DONE(layer) \\
    if (CONTEXT->finished = layer + 1, CONTEXT->times) CONTEXT->times[layer + 1] = CONTEXT->now()
"""
"""The header to build with. It leaves the weights out, so one build serves any weights."""


class _Context(ctypes.Structure):
    """The structure that `HOOKS` finds just before the arena."""

    _fields_ = (
        ("weights", ctypes.c_void_p),
        ("times", ctypes.c_void_p),
        ("now", ctypes.c_void_p),
        ("finished", ctypes.c_long),
    )


@dataclass(frozen=True)
class LibraryLayout:
    """What a caller must know of a library: its arena, and where each tensor lies in that."""

    arena_bytes: int
    threads: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    states: tuple[Slot, ...]


def aligned_bytes(size: int) -> Array:
    """Returns zeroed bytes that start on a page: a huge one if they are many, to spare the TLB."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 4 else _PAGE
    block = np.zeros(size + 2 * alignment, np.uint8)
    return block[-block.ctypes.data % alignment :][:size]


class ModelLibrary:
    """One entry point's library with its arena. It shares the arena of a `sibling`."""

    def __init__(
        self,
        path: Path,
        target: CpuTarget,
        layout: LibraryLayout,
        weights: Array,
        sibling: "ModelLibrary | None" = None,
    ) -> None:
        self.path, self.layout, self.weights = path, layout, weights
        self._runner = _runner(target)
        self._library = ctypes.CDLL(str(path))
        self._library.model_init.argtypes = self._library.model_run.argtypes = [ctypes.c_void_p]
        self._library.model_run_parallel.argtypes = [ctypes.c_void_p] * 3
        self._pool: _ThreadPool | None = None
        self._memory: Array = (
            sibling._memory if sibling else aligned_bytes(_PAGE + layout.arena_bytes)
        )
        self._arena = self._memory.ctypes.data + _PAGE
        self._context = _Context.from_address(self._arena - ctypes.sizeof(_Context))
        self._context.weights = weights.ctypes.data
        self._context.now = ctypes.cast(self._runner.seconds_now, ctypes.c_void_p)
        self._inputs = [self._view(slot) for slot in layout.inputs]
        self.outputs = [self._view(slot) for slot in layout.outputs]
        self.states = [self._view(slot) for slot in layout.states]
        self.reset()

    @property
    def finished_layers(self) -> int:
        """How many layers the last run finished."""
        return int(self._context.finished)

    def reset(self) -> None:
        self._library.model_init(self._arena)

    def fill(self, inputs: Sequence[Array]) -> None:
        """Copies inputs into the arena, and encodes floats for those that are quantized."""
        for slot, place, array in zip(self.layout.inputs, self._inputs, inputs, strict=True):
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

    def run(self) -> int:
        """Runs the model on all its threads, and returns the status."""
        self._context.finished = 0
        if self.layout.threads == 1:
            return int(self._library.model_run(self._arena))
        if self._pool is None or self._pool.process != os.getpid():
            self._pool = _ThreadPool(self._library)
        parallel_for = self._library.model_pool_for
        return int(self._library.model_run_parallel(self._arena, parallel_for, self._pool.handle))

    def run_timed(self, times: Array) -> int:
        """Runs the model, and writes the clock into `times` at the start and after each layer."""
        self._context.times = times.ctypes.data
        try:
            times[0] = self._runner.seconds_now()
            return self.run()
        finally:
            self._context.times = None

    def run_painted(self) -> int:
        """Runs the model on one thread, and returns how many bytes of stack it used."""
        return int(self._runner.measure_stack(self._library.model_run, self._arena))

    def _view(self, slot: Slot) -> Array:
        stored = self._memory[_PAGE + slot.offset :][: slot.type.nbytes]
        return stored.view(slot.type.dtype.numpy).reshape(slot.type.shape)


class _ThreadPool:
    """A library's worker threads. They do not survive a fork, so a pool belongs to one process."""

    def __init__(self, library: ctypes.CDLL) -> None:
        library.model_pool_create.restype = ctypes.c_void_p
        library.model_pool_destroy.argtypes = [ctypes.c_void_p]
        self.process = process = os.getpid()
        self.handle = handle = library.model_pool_create()
        if not handle:
            raise MemoryError
        destroy = library.model_pool_destroy
        # At exit another thread may still be in a run, so the pool is left to the system.
        weakref.finalize(self, lambda: os.getpid() == process and destroy(handle)).atexit = False


@functools.cache
def _runner(target: CpuTarget) -> ctypes.CDLL:
    """Builds and loads `runner.c`."""
    source = Path(__file__).with_name("runner.c").read_bytes()
    # GCC vectorizes a float comparison only if it may ignore traps. No result changes.
    flags = [
        "-ftree-vectorize",
        "-fno-trapping-math",
        *_VECTOR_FLAGS.get(target.instruction_set, ()),
    ]
    runner = ctypes.CDLL(str(build_library({"runner.c": source}, target, flags=flags).path))
    pointer = ctypes.c_void_p
    runner.seconds_now.restype = ctypes.c_double
    runner.measure_stack.argtypes = [pointer, pointer]
    for encode in (runner.encode_int8, runner.encode_int16):
        encode.argtypes = [pointer, pointer, ctypes.c_long, ctypes.c_float, ctypes.c_int]
    return runner
