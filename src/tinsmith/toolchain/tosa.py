"""Runs a `.tosa` file on Arm's reference model."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinsmith.errors import ToolchainError
from tinsmith.toolchain import tools, worker

REFERENCE_MODEL = "Arm's TOSA reference model"

# On an invalid graph the model attaches gdb to itself, if it finds one.
_WITHOUT_DEBUGGER = {"PATH": ""}


def tools_needed() -> tuple[tools.Tool, ...]:
    return (tools.python_package("tosa_tools", "arm"),)


def run(flatbuffer: bytes, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Returns the outputs. Any status but valid is a `ToolchainError`."""
    tools.require(tools_needed(), "Running TOSA")
    arrays = [np.ascontiguousarray(array) for array in inputs]
    request = functools.partial(_run, flatbuffer, arrays)
    return worker.call(request, label=REFERENCE_MODEL, seconds=1800, environment=_WITHOUT_DEBUGGER)


def _run(flatbuffer: bytes, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    from tosa_tools import tosa_reference_model as model

    outputs, status = model.run(flatbuffer, inputs, tosa_level="EIGHTK")
    if status == model.GraphStatus.TOSA_UNPREDICTABLE:
        raise ToolchainError(
            f"{REFERENCE_MODEL} says that TOSA leaves the result of this input undefined.\n"
            "  That happens when an int32 overflows, a shift leaves its type or NaN is cast to an "
            "integer.\n  Name the module in cpu_modules to compute it as PyTorch does."
        )
    if status != model.GraphStatus.TOSA_VALID:
        raise ToolchainError(f"{REFERENCE_MODEL} ended with the status {status.name}.")
    return list(outputs)
