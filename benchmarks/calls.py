"""How much of a call from Python is spent outside the kernels, on the demo's small model.

    python -m benchmarks.calls

Each figure is the least of many short rounds, in which the three kinds of call take turns.
"""

import ctypes
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import tinsmith
from benchmarks.tables import figure, table
from tinsmith.backends.c.native import NativeExecutable
from tinsmith.frontends.torch.demo import digits, trained_reader

_ROUNDS = 200
_CALLS = 20


def kernels_alone(program: tinsmith.Program) -> Callable[[], Any]:
    """Returns a bare call of the C function, on the input that is already in the arena."""
    executable = program._instance.built.entries[0].executable
    assert isinstance(executable, NativeExecutable)
    library = executable.library
    return partial(ctypes.CDLL(library.files.model).model_run, ctypes.c_void_p(library._arena))


def microseconds(*calls: Callable[[], Any]) -> list[float]:
    rounds = [[timeit.timeit(call, number=_CALLS) for call in calls] for _ in range(_ROUNDS)]
    return [1e6 * min(times) / _CALLS for times in zip(*rounds, strict=True)]


def main() -> None:
    model, (pictures, _) = trained_reader(lambda *step: None), digits(64, seed=2)
    example, rows = pictures[:1], []
    for precision, data in (("float32", None), ("int8", pictures)):
        program = tinsmith.compile(model, (example,), precision=precision, calibration=data)
        calls = partial(program, example), partial(program, torch.from_numpy(example))
        *whole, kernels = microseconds(*calls, kernels_alone(program))
        rows.append([precision, figure(kernels, 1), *(figure(t - kernels, 1) for t in whole)])
    print(table(["Precision", "Kernels, µs", "The rest, with arrays", "With tensors"], rows))


if __name__ == "__main__":
    main()
