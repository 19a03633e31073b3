"""Runs a program over a whole set of data and writes the outputs, for `tinsmith run`."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tinsmith import files
from tinsmith.data.samples import batches
from tinsmith.errors import InputError
from tinsmith.ir import Array, Shape
from tinsmith.ir.structure import flatten, ports
from tinsmith.program.program import Program, model_of
from tinsmith.progress import progress


def calls(program: Program, data: Any) -> Iterator[tuple[tuple[Any, ...], dict[str, Any], int]]:
    """Yields the arguments and keywords of each call, and how many rows only fill its batch."""
    model = model_of(program)
    signature = model.signature
    if data is None:
        pairs = zip(signature.tensors, signature.real_inputs(model.example), strict=True)
        data = [{port.name: array.copy("K") for port, array in pairs}]
    for arrays, rows in batches(data, signature):
        yield *signature.call_with(arrays), 0 if rows is None else len(arrays[0]) - rows


def run_all(program: Program, data: Any, reference: bool) -> dict[str, Array]:
    """Returns each output by name, joined over all the samples."""
    signature, filling = model_of(program).signature, 0
    runs: list[list[Array]] = []
    with progress() as show:
        for args, kwargs, filling in calls(program, data):  # noqa: B007 (only the last has any)
            show("Running sample", len(runs))
            result = (program.reference if reference else program)(*args, **kwargs)
            runs.append(list(flatten(signature.result, result, "output")))
    batch: Shape | None = signature.inputs[0].shape[:1] if signature.inputs else ()
    if any(axis.axis == 0 for size in signature.sizes for axis in size.axes):
        batch = None
    return {
        port.name: _joined(arrays, batch, filling)
        for port, arrays in zip(ports(signature.result), zip(*runs, strict=True), strict=True)
    }


def check_destination(path: Path, program: Program) -> None:
    """Raises `InputError` unless a file of this suffix can hold the program's outputs."""
    count, suffix = len(list(ports(model_of(program).signature.result))), path.suffix.lower()
    if suffix not in (".npy", ".npz", ".safetensors") or (suffix == ".npy" and count != 1):
        raise InputError(f"cannot write {path}: use .npz, .safetensors or, for one output, .npy")


def write(path: Path, outputs: Mapping[str, Array]) -> None:
    suffix = path.suffix.lower()
    arrays = {name: np.asarray(x, order="C") for name, x in outputs.items()}
    with files.replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
        elif suffix == ".npz":
            # np.savez takes names as keywords, so it cannot save an output named "file".
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
        else:
            file.write(safetensors.numpy.save(arrays))


def preview(outputs: Mapping[str, Array]) -> str:
    return "\n".join(
        f"{name}: {array.dtype}{list(array.shape)}\n"
        + np.array2string(array, precision=4, threshold=64, max_line_width=100)
        for name, array in outputs.items()
    )


def _joined(arrays: Sequence[Array], batch: Shape | None, filling: int) -> Array:
    """Joins an output of several runs along its batch axis, or along a new one if it has none.

    `batch` is None if its size varies.
    """
    if len({array.shape[batch is None :] for array in arrays}) > 1:
        raise InputError(
            "The outputs differ in shape, so they cannot be joined.\n  Run each size apart."
        )
    if batch is None and arrays[0].ndim:
        return np.concatenate(arrays)
    if batch and arrays[0].shape[:1] == batch:
        return np.concatenate(arrays)[: len(arrays) * batch[0] - filling]
    if batch and filling:
        raise InputError(
            f"the rows do not fill batches of {batch[0]}, and an output has no batch axis to trim"
        )
    return arrays[0] if len(arrays) == 1 else np.stack(arrays)
