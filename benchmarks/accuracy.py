"""What quantization costs trained models, on inputs that calibration did not see.

    python -m benchmarks.accuracy --data FOLDER [--only PART]...

FOLDER holds `mlperf_tiny/` and `photos/`. ResNet-18 needs timm, and the transformers need
transformers. Each program runs as C on this machine, against eager PyTorch. "Wider" is the share of
multiply-adds in layers with a wider precision. `benchmarks.host` compares with peers.
"""

import argparse
import os
import runpy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import tinsmith
from benchmarks import models
from benchmarks.models import Array, Sample
from benchmarks.tables import figure, table

HEADER = (
    "Model",
    "Precision",
    "Judged on",
    "SQNR, dB",
    "Wider",
    "Weights, KB",
    "Right",
    "Right in float",
    "Compile, CPU s",
)
KEYWORD_CALIBRATION_CLIPS = 200
TRANSFORMER_SQNR_DB = 20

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

    def row(self, precision: str, calibrated: bool = True, min_sqnr_db: float | None = None) -> Row:
        example = models.tensors(self.calibration[0])
        calibration = self.calibration if calibrated else None
        start = cpu_seconds()
        program = tinsmith.compile(
            self.module, example, "host", precision, calibration, min_sqnr_db
        )
        seconds = cpu_seconds() - start
        actual = np.stack([models.first_output(program(*sample)) for sample in self.held_out])
        sqnr_db = figure(models.sqnr_db(self.expected, actual), 1)
        right = self._right(actual), self._right(self.expected)
        layers = program.report.layers
        wider = sum(x.multiply_adds for x in layers if x.precision not in (precision, "int8"))
        share = f"{wider / max(sum(x.multiply_adds for x in layers), 1):.1%}"
        sizes = share, figure(program.report.weight_bytes / 1000, 0)
        if min_sqnr_db is not None:
            precision += f", min_sqnr_db={min_sqnr_db:g}"
        if calibrated and precision == "dynamic-int8":
            precision += ", calibrated"
        return self.name, precision, len(self.held_out), sqnr_db, *sizes, *right, figure(seconds, 0)

    def _right(self, scores: Array) -> int | str:
        return "" if self.labels is None else int((scores.argmax(-1).ravel() == self.labels).sum())


def cpu_seconds() -> float:
    """Returns the time that this process and its C compilers have used."""
    return sum(os.times()[:4])


def tiny(data: Path) -> Iterator[Row]:
    networks = runpy.run_path(str(data / "mlperf_tiny" / "models.py"))
    for name in networks["NAMES"]:
        samples = [(row.numpy(),) for row in networks["samples"](name).split(1)]
        cut = KEYWORD_CALIBRATION_CLIPS if name == "kws" else models.CALIBRATION_SAMPLES
        labels = networks["kws_labels"]().numpy()[cut:] if name == "kws" else None
        trial = Trial(name, networks["model"](name), samples[:cut], samples[cut:], labels)
        yield from map(trial.row, ("int8", "a16w8", "a8w4"))


def resnet18(data: Path) -> Iterator[Row]:
    """Calibrated on the first photographs. A file's name is its class."""
    paths, cut = sorted((data / "photos").glob("*.jpg")), models.CALIBRATION_SAMPLES
    photos = [(models.photo(path),) for path in paths]
    labels = np.array([int(path.stem) for path in paths[cut:]])
    module = models.RESNET18.module(models.Samples(photos[:cut], photos[cut:]))
    yield from map(
        Trial("resnet18", module, photos[:cut], photos[cut:], labels).row, ("int8", "a16w8", "a8w4")
    )


def minilm(data: Path) -> Iterator[Row]:
    samples = models.MINILM.samples(data)
    trial = Trial("minilm", models.MINILM.module(samples), samples.calibration, samples.held_out)
    yield trial.row("dynamic-int8", calibrated=False)
    yield from map(trial.row, ("dynamic-int8", "a16w8"))


def static_transformer(model: models.Model, data: Path) -> Iterator[Row]:
    samples = model.samples(data)
    trial = Trial(model.name, model.module(samples), samples.calibration, samples.held_out)
    yield trial.row("int8", min_sqnr_db=TRANSFORMER_SQNR_DB)


class Exp(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.exp()


def tables(data: Path) -> Iterator[Row]:
    """Each function alone, on 65,536 points from -6 to 6."""
    points = [(np.linspace(-6, 6, 65536, dtype=np.float32),)]
    for module in (nn.Sigmoid(), nn.Tanh(), nn.GELU(), nn.SiLU(), Exp()):
        yield Trial(type(module).__name__, module.eval(), points, points).row("a16w8")


def main() -> None:
    parts: dict[str, Callable[[Path], Iterator[Row]]] = {
        part.__name__: part for part in (tiny, resnet18, minilm, tables)
    }
    for model in (models.MINILM, models.DISTILBERT, models.DINOV2):
        parts[f"static-{model.name}"] = partial(static_transformer, model)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    rows = [row for name in options.only or parts for row in parts[name](options.data)]
    print(table(HEADER, rows))


if __name__ == "__main__":
    main()
