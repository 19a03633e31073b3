"""MiniLM in float32, as one program for every length, beside ONNX Runtime on one thread.

    python -m benchmarks.lengths [--keep FOLDER] [--rounds N]

Both take the same tokens in turn, and the figure for each length is the least processor time of a
call from Python. With `--keep`, the two converted models are kept there and used again.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import tinsmith
from benchmarks.models import MINILM
from benchmarks.tables import figure, table
from tinsmith.ir import Array

LENGTHS = (9, 37, 70, 140, 256)
_INPUTS = ("input_ids", "attention_mask")


def tokens(length: int) -> dict[str, Array]:
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return dict(zip(_INPUTS, (ids, np.ones_like(ids)), strict=True))


def convert(tin: Path, onnx: Path) -> None:
    """Writes whichever of the two files is missing."""
    import torch
    from transformers import AutoModel

    module = AutoModel.from_pretrained(MINILM.source).eval()
    example = {name: torch.from_numpy(array) for name, array in tokens(16).items()}
    shapes = {name: {1: torch.export.Dim("tokens", max=max(LENGTHS))} for name in _INPUTS}
    if not tin.exists():
        tinsmith.compile(module, example, dynamic_shapes=shapes).save(tin)
    if not onnx.exists():
        torch.onnx.export(
            module,
            (),
            onnx,
            kwargs=example,
            dynamic_shapes=shapes,
            external_data=False,
            verbose=False,
        )


def least_seconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    def seconds(call: Callable[[], object]) -> float:
        start = time.process_time()
        call()
        return time.process_time() - start

    times = [[min(seconds(call) for _ in range(3)) for call in calls] for _ in range(rounds)]
    return list(map(min, zip(*times, strict=True)))


def compare(folder: Path, rounds: int) -> None:
    tin, onnx = folder / "minilm.tin", folder / "minilm.onnx"
    if not (tin.exists() and onnx.exists()):
        convert(tin, onnx)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
    program, rows, ratios = tinsmith.load(tin), [], []
    for length in LENGTHS:
        feed = tokens(length)
        difference = np.abs(program(**feed)["last_hidden_state"] - session.run(None, feed)[0]).max()
        calls: list[Callable[[], object]] = [
            partial(program, **feed),
            partial(session.run, None, feed),
        ]
        ours, theirs = least_seconds(calls, rounds)
        ratios.append(ours / theirs)
        rows.append(
            [length, *map(figure, (ours * 1e3, theirs * 1e3, ours / theirs)), f"{difference:.0e}"]
        )
    print(
        table(["Tokens", "Tinsmith, ms", "ONNX Runtime, ms", "Ratio", "Largest difference"], rows)
    )
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(folder, arguments.rounds)


if __name__ == "__main__":
    main()
