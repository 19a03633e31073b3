"""Single layers of a sensor product, against CMSIS-NN and CMSIS-DSP, under QEMU.

    python -m benchmarks.microcontroller_layers [--target cortex-m4] [--only WORD]

Each layer is compiled as a user would compile it, and checked against PyTorch. The count is of
the whole program, so it includes any conversion of the inputs and outputs. It counts executed
instructions, which are not cycles. CMSIS's counts are recorded figures, and are not measured here.
"""

import argparse
import functools
import statistics
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

import tinsmith
from benchmarks.tables import table


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.view_as_real(torch.fft.rfft(x))


class LastState(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(40, 64, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0][:, -1]


class Product(nn.Module):
    def forward(self, a, b):
        return a @ b


@dataclass(frozen=True)
class LayerCase:
    name: str
    module: Callable[[], nn.Module]
    shapes: Sequence[tuple[int, ...]]
    precision: str
    target: str
    cmsis: int | None = None


def _each_precision(name, module, shape, counts):
    pairs = zip(("a16w8", "float32", "float16"), counts, strict=True)
    return [LayerCase(name, module, [shape], precision, "cortex-m55", n) for precision, n in pairs]


CASES = (
    LayerCase("rfft, 512 points", Spectrum, [(1, 512)], "float32", "cortex-m4", 24_214),
    LayerCase("rfft, 512 points", Spectrum, [(1, 512)], "float32", "cortex-m55", 6_373),
    *_each_precision(
        "Linear, 256 to 256", lambda: nn.Linear(256, 256), (1, 256), (63_764, 58_185, 29_210)
    ),
    *_each_precision(
        "3 x 3 convolution, 32 channels, 12 x 12",
        lambda: nn.Conv2d(32, 32, 3, padding=1),
        (1, 32, 12, 12),
        (619_953, 1_256_811, 657_075),
    ),
    LayerCase(
        "Product of activations, 50 x 64 by 64 x 50",
        Product,
        [(50, 64), (64, 50)],
        "int8",
        "cortex-m55",
        140_612,
    ),
    *(
        LayerCase(
            f"{kind.__name__}, 40 to 64, 25 steps",
            functools.partial(LastState, kind),
            [(1, 25, 40)],
            "int8",
            "cortex-m55",
        )
        for kind in (nn.LSTM, nn.GRU)
    ),
)


def sample(shape: tuple[int, ...]) -> torch.Tensor:
    """Returns a random input. An image is channels-last, as CMSIS has it."""
    x = torch.randn(shape)
    return x.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else x


def measure(case: LayerCase, target: str) -> tuple[int, int]:
    """Returns the instructions of one run, and the bytes of flash."""
    torch.manual_seed(0)
    samples = [tuple(map(sample, case.shapes)) for _ in range(8)]
    calibration = samples if case.precision in ("int8", "a16w8") else None
    with warnings.catch_warnings(action="ignore"):
        program = tinsmith.compile(
            case.module().eval(), samples[0], target, case.precision, calibration
        )
    report = program.report
    return program.profile(*samples[0]).instructions, report.code_bytes + report.weight_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--target", help="run every layer on this target")
    parser.add_argument("--only", default="", help="run the layers whose name has this word")
    arguments = parser.parse_args()
    rows, ratios = [], []
    for case in (case for case in CASES if arguments.only in case.name):
        target = arguments.target or case.target
        count, flash = measure(case, target)
        rows.append([case.name, case.precision, target, f"{flash:,}", f"{count:,}", "", ""])
        if case.cmsis and target == case.target:
            ratios.append(count / case.cmsis)
            rows[-1][-2:] = f"{case.cmsis:,}", f"{ratios[-1]:.2f}"
    if ratios:
        rows.append(["Geometric mean", *[""] * 5, f"{statistics.geometric_mean(ratios):.2f}"])
    print(table(["Layer", "Precision", "Target", "Flash", "Instructions", "CMSIS", "Ratio"], rows))


if __name__ == "__main__":
    main()
