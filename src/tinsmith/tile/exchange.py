"""Writes and reads the raw files that carry a test to a device and back.

Within a file, tensors follow one another with no padding.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, DType, TensorType
from tinsmith.tile.definition import TileKernel, launch
from tinsmith.tile.harness import golden_outputs, judge, make_inputs
from tinsmith.tile.precision import Errors

INPUT, GOLDEN, OUTPUT, TILING = "input.bin", "golden.bin", "output.bin", "tiling_info.bin"


def _bytes(arrays: Sequence[Array], types: Sequence[TensorType]) -> bytes:
    with np.errstate(over="ignore"):
        stored = [x.astype(t.dtype.numpy) for x, t in zip(arrays, types, strict=True)]
    return b"".join(array.tobytes() for array in stored)


def _read(path: Path, types: Sequence[TensorType]) -> list[Array]:
    expected = sum(type_.nbytes for type_ in types)
    try:
        if (size := path.stat().st_size) != expected:
            holding = " and ".join(map(str, types))
            raise InputError(f"{path} has {size} bytes, and should have {expected}: {holding}")
        with path.open("rb") as file:
            return [np.fromfile(file, t.dtype.numpy, t.size).reshape(t.shape) for t in types]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def make_files(
    kernel: TileKernel, shape: Sequence[int], tile: Sequence[int] | None, scale: float, seed: int
) -> dict[str, bytes]:
    """Makes the files of the inputs, the golden outputs, and the shape and tile as int64."""
    settled = launch(kernel, shape, tile)
    inputs = make_inputs(settled, scale, seed)
    return {
        INPUT: _bytes(inputs, settled.inputs),
        GOLDEN: _bytes(golden_outputs(kernel, settled, inputs), settled.outputs),
        TILING: np.array([*shape, *(tile or settled.tile)], np.int64).tobytes(),
    }


def compare_files(
    kernel: TileKernel, folder: Path, output: Path | None = None
) -> tuple[Errors, ...]:
    """Judges a device's output against the golden file in a folder that `make_files` filled."""
    (tiling,) = _read(folder / TILING, [TensorType(DType.INT64, (2 * len(kernel.axes),))])
    settled = launch(kernel, tiling.tolist()[: len(kernel.axes)])
    golden = _read(folder / GOLDEN, settled.outputs)
    return judge(kernel, settled, _read(output or folder / OUTPUT, settled.outputs), golden)
