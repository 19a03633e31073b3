"""Calls a model's shared library from this process, on memory that NumPy owns.

A `ModelLibrary` needs no plan and no compiler, only the few facts in a `LibraryLayout`. That lets a
program start from the build cache, and ship in a wheel. So this module imports almost nothing.
"""

import ctypes
import functools
import operator
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.errors import InputError, ToolchainError
from tinsmith.ir.types import Array, TensorType

_PAGE = 4096
_HUGE_PAGE = 2 << 20

HOOKS = b"""
struct context { const unsigned char *weights; double *times, (*now)(void); long finished; };
#define MODEL_CONTEXT ((struct context *)arena - 1)
#define MODEL_WEIGHTS MODEL_CONTEXT->weights
#define MODEL_LAYER_DONE(layer) \\
    if (MODEL_CONTEXT->finished = layer + 1, MODEL_CONTEXT->times) \\
        MODEL_CONTEXT->times[layer + 1] = MODEL_CONTEXT->now()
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
class Slot:
    """A dense tensor in the arena."""

    offset: int
    type: TensorType


@dataclass(frozen=True)
class LibraryLayout:
    """What a caller must know of a library: where its tensors lie, and how to explain a failure."""

    arena_bytes: int
    threads: int
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    states: tuple[Slot, ...]
    processor: str
    """The CPU that the library needs, in words."""
    layers: tuple[str, ...]
    """Where each layer comes from in the user's model."""
    causes: Mapping[int, str]
    """What is wrong with the inputs, for each status that a run may return."""


@dataclass(frozen=True)
class LibraryFiles:
    """The paths of one entry point's library, and of the build of `runner.c` for its target."""

    model: str
    runner: str
    layout: LibraryLayout


def aligned_bytes(size: int) -> Array:
    """Returns zeroed bytes that start on a page: a huge one if they are many, to spare the TLB."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 4 else _PAGE
    block = np.zeros(size + 2 * alignment, np.uint8)
    return block[-block.ctypes.data % alignment :][:size]


class ModelLibrary:
    """One entry point's library with its arena. It shares the arena of a `sibling`."""

    def __init__(
        self, files: LibraryFiles, weights: Array, sibling: "ModelLibrary | None" = None
    ) -> None:
        self.files, self.weights = files, weights
        self._layout = layout = files.layout
        self._library, self._runner = _open_model(files.model), _open_runner(files.runner)
        if not _is_supported(self._library):
            raise ToolchainError(f"This model needs {layout.processor}, which this CPU is not.")
        self._pool: _ThreadPool | None = None
        self._memory: Array = (
            sibling._memory if sibling else aligned_bytes(_PAGE + layout.arena_bytes)
        )
        self._arena = self._memory.ctypes.data + _PAGE
        self._context = _Context.from_address(self._arena - ctypes.sizeof(_Context))
        self._context.weights = weights.ctypes.data
        self._context.now = ctypes.cast(self._runner.seconds_now, ctypes.c_void_p)
        self._writers = [self._writer(slot) for slot in layout.inputs]
        self._outputs = [self._view(slot) for slot in layout.outputs]
        self._states = [self._view(slot) for slot in layout.states]
        self.reset()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._fill(inputs)
        self._execute()
        return list(map(np.ndarray.copy, self._outputs))

    def reset(self) -> None:
        self._library.model_init(self._arena)

    @property
    def state(self) -> list[Array]:
        return [array.copy() for array in self._states]

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        for place, array in zip(self._states, arrays, strict=True):
            np.copyto(place, array)

    def time_layers(self, inputs: Sequence[Array]) -> Array:
        """Runs the model, and returns the seconds that each layer took."""
        times = np.zeros(len(self._layout.layers) + 1)
        self._fill(inputs)
        self._context.times = times.ctypes.data
        try:
            times[0] = self._runner.seconds_now()
            self._execute()
        finally:
            self._context.times = None
        return np.diff(times)

    def measure_stack(self, inputs: Sequence[Array]) -> int:
        """Runs the model on one thread, and returns how many bytes of stack it used."""
        self._fill(inputs)
        return int(self._runner.measure_stack(self._library.model_run, self._arena))

    def _view(self, slot: Slot) -> Array:
        stored = self._memory[_PAGE + slot.offset :][: slot.type.nbytes]
        return stored.view(slot.type.dtype.numpy).reshape(slot.type.shape)

    def _writer(self, slot: Slot) -> Callable[[Array], None]:
        """Returns a function that copies an input into the arena, and encodes floats as codes."""
        place, quantization = self._view(slot), slot.type.quantization
        if quantization is None:
            return functools.partial(operator.setitem, place, ...)
        encode = getattr(self._runner, f"encode_{slot.type.dtype.value}", None)
        scale, zero_point = ctypes.c_float(quantization.scales[0]), quantization.zero_point
        codes, count = ctypes.c_void_p(place.ctypes.data), place.size
        # Copying a small array takes less time than asking NumPy for its address.
        is_small = count <= _PAGE

        def write(array: Array) -> None:
            if array.dtype.kind != "f":
                place[...] = array
            elif encode and quantization.axis is None:
                real = np.ascontiguousarray(array, np.float32)
                encode(real.tobytes() if is_small else real.ctypes, codes, count, scale, zero_point)
            else:
                place[...] = slot.type.encode(array)

        return write

    def _fill(self, inputs: Sequence[Array]) -> None:
        for index, write in enumerate(self._writers):
            write(inputs[index])

    def _execute(self) -> None:
        library, layout = self._library, self._layout
        self._context.finished = 0
        if layout.threads == 1:
            status = library.model_run(self._arena)
        else:
            if self._pool is None or self._pool.process != os.getpid():
                self._pool = _ThreadPool(library)
            pool = self._pool.handle
            status = library.model_run_parallel(self._arena, library.model_pool_for, pool)
        if status:
            where = layout.layers[self._context.finished]
            raise InputError(f"{layout.causes[status]}\n  in {where}")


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


def _open_model(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    library.model_init.argtypes = library.model_run.argtypes = [ctypes.c_void_p]
    library.model_run_parallel.argtypes = [ctypes.c_void_p] * 3
    return library


def _is_supported(library: ctypes.CDLL) -> bool:
    """Only a library for a target that some CPUs of its architecture cannot run has the check."""
    if not hasattr(library, "model_cpu_is_supported"):
        return True
    library.model_cpu_is_supported.restype = ctypes.c_bool
    return bool(library.model_cpu_is_supported())


def _open_runner(path: str) -> ctypes.CDLL:
    runner, pointer = ctypes.CDLL(path), ctypes.c_void_p
    runner.seconds_now.restype = ctypes.c_double
    runner.measure_stack.argtypes = [pointer, pointer]
    return runner
