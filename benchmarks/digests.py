"""Prints a digest of the generated C for a fixed set of models, precisions and CPU targets.

    python -m benchmarks.digests > before.txt
    python -m benchmarks.digests | diff before.txt -

Equal lines show that a change to the compiler left the code and the weights as they were. It runs
no C compiler. Compare runs on one machine, since calibration rounds as the machine's BLAS does.
"""

import argparse
import hashlib
import warnings
from pathlib import Path

import torch
from torch import nn

import tinsmith
from tinsmith import targets
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.source import sources
from tinsmith.program.program import model_of
from tinsmith.targets.cpu import CpuTarget


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Last(nn.Module):
    def forward(self, results):
        return results[0][:, -1]


def residual():
    block = Residual(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1))
    stem = nn.Conv2d(3, 32, 7, 2, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.Conv2d(32, 64, 3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(*stem, block, nn.ReLU(), *head, nn.Softmax(1)), (1, 3, 96, 96)


def separable():
    depthwise = nn.Conv2d(48, 48, 3, padding=1, groups=48)
    block = Residual(nn.Conv2d(16, 48, 1), nn.Hardswish(), depthwise, nn.Conv2d(48, 16, 1))
    strided = nn.Conv2d(16, 16, 5, 2, 2, groups=16), nn.ReLU6(), nn.Conv2d(16, 18, 3, groups=2)
    stem = nn.Conv2d(1, 16, (10, 4), 2, (4, 1))
    return nn.Sequential(stem, block, *strided, nn.AvgPool2d(2)), (1, 1, 49, 20)


def transformer():
    return nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True), (1, 18, 32)


def recurrent():
    return nn.Sequential(nn.GRU(10, 24, batch_first=True), Last(), nn.Linear(24, 3)), (1, 7, 10)


PRECISIONS = {
    residual: ("float32", "int8"),
    separable: ("float32", "float16", "int8", "a16w8"),
    transformer: ("float32", "int8", "dynamic-int8"),
    recurrent: ("float32", "int8"),
}


def generated(make, precision):
    """Yields each CPU target's name, and the files that the model becomes for it."""
    torch.manual_seed(0)
    module, shape = make()
    data = list(torch.randn(4, *shape))
    calibration = data if precision in ("int8", "a16w8") else None
    with warnings.catch_warnings(action="ignore"):
        program = tinsmith.compile(
            module.eval(), (data[0],), "portable", precision, calibration, verify=False
        )
    model = model_of(program)
    for target in targets.ALL:
        if isinstance(target, CpuTarget):
            yield target.name, sources(plan_graph(model.graph, target), "model", model.signature)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, help="also write the files here, to read a difference")
    keep = parser.parse_args().keep
    for make, precisions in PRECISIONS.items():
        for precision in precisions:
            for target, files in generated(make, precision):
                label = f"{make.__name__}-{precision}-{target}"
                digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
                print(digest[:16], label)
                if keep:
                    (keep / label).mkdir(parents=True, exist_ok=True)
                    for name, content in files.items():
                        (keep / label / name).write_bytes(content)


if __name__ == "__main__":
    main()
