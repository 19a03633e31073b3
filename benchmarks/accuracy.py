"""What quantization costs trained models, on inputs that calibration did not see.

    python -m benchmarks.accuracy --data FOLDER [--only tiny|resnet18|minilm|tables]...

FOLDER holds `mlperf_tiny/` and `photos/`. ResNet-18 needs timm, and MiniLM needs transformers. Each
program runs as C on this machine, against eager PyTorch. `benchmarks.host` compares with peers.
"""

import argparse
import runpy
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

import tinsmith
from benchmarks import models
from benchmarks.models import Array, Sample
from benchmarks.tables import figure, table

HEADER = ("Model", "Precision", "Judged on", "SQNR, dB", "Right", "Right in float", "Compile, s")
KEYWORD_CALIBRATION_CLIPS = 200

Row = Sequence[object]


@dataclass(frozen=True)
class Trial:
    name: str
    module: nn.Module
    calibration: Sequence[Sample]
    held_out: Sequence[Sample]
    labels: Array | None = None

    @cached_property
    def expected(self) -> Array:
        return models.eager_outputs(self.module, self.held_out)

    def row(self, precision: str, calibrated: bool = True) -> Row:
        example = models.tensors(self.calibration[0])
        calibration = self.calibration if calibrated else None
        start = time.perf_counter()
        program = tinsmith.compile(self.module, example, "host", precision, calibration)
        seconds = time.perf_counter() - start
        actual = np.stack([models.first_output(program(*sample)) for sample in self.held_out])
        sqnr_db = figure(models.sqnr_db(self.expected, actual), 1)
        right = self._right(actual), self._right(self.expected)
        if calibrated and precision == "dynamic-int8":
            precision += ", calibrated"
        return self.name, precision, len(self.held_out), sqnr_db, *right, figure(seconds, 0)

    def _right(self, scores: Array) -> int | str:
        return "" if self.labels is None else int((scores.argmax(-1).ravel() == self.labels).sum())


def tiny(data: Path) -> Iterator[Row]:
    networks = runpy.run_path(str(data / "mlperf_tiny" / "models.py"))
    for name in networks["NAMES"]:
        samples = [(row.numpy(),) for row in networks["samples"](name).split(1)]
        cut = KEYWORD_CALIBRATION_CLIPS if name == "kws" else models.CALIBRATION_SAMPLES
        labels = networks["kws_labels"]().numpy()[cut:] if name == "kws" else None
        trial = Trial(name, networks["model"](name), samples[:cut], samples[cut:], labels)
        yield from map(trial.row, ("int8", "a16w8"))


def resnet18(data: Path) -> Iterator[Row]:
    """Calibrated on the first photographs. A file's name is its class."""
    paths, cut = sorted((data / "photos").glob("*.jpg")), models.CALIBRATION_SAMPLES
    photos = [(models.photo(path),) for path in paths]
    labels = np.array([int(path.stem) for path in paths[cut:]])
    module = models.RESNET18.module(models.Samples(photos[:cut], photos[cut:]))
    yield from map(
        Trial("resnet18", module, photos[:cut], photos[cut:], labels).row, ("int8", "a16w8")
    )


def minilm(data: Path) -> Iterator[Row]:
    samples = models.MINILM.samples(data)
    trial = Trial("minilm", models.MINILM.module(samples), samples.calibration, samples.held_out)
    yield trial.row("dynamic-int8", calibrated=False)
    yield from map(trial.row, ("dynamic-int8", "a16w8"))


class Exp(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.exp()


def tables(data: Path) -> Iterator[Row]:
    """Each function alone, on 65,536 points from -6 to 6."""
    points = [(np.linspace(-6, 6, 65536, dtype=np.float32),)]
    for module in (nn.Sigmoid(), nn.Tanh(), nn.GELU(), nn.SiLU(), Exp()):
        yield Trial(type(module).__name__, module.eval(), points, points).row("a16w8")


def main() -> None:
    parts = {part.__name__: part for part in (tiny, resnet18, minilm, tables)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    rows = [row for name in options.only or parts for row in parts[name](options.data)]
    print(table(HEADER, rows))


if __name__ == "__main__":
    main()
