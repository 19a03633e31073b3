"""Compares a model that comes from ONNX with the same model from PyTorch.

    python -m benchmarks.onnx_exports [--time] [--precision float32] [--size 224] [NAME ...]

Each of timm's models goes through both of PyTorch's exporters: the older at opset 14, where norms,
GELU and attention are all in pieces. The table counts the kernel calls whose C is the same as from
PyTorch, which needs no quiet machine. With `--time`, the programs also take turns to run.
"""

import argparse
import logging
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import timm
import torch

import tinsmith
from benchmarks.tables import figure, table
from tinsmith import targets
from tinsmith.backends.c import plan_graph
from tinsmith.program.program import model_of

MODELS = ("mobilenetv3_small_100", "convnext_atto", "poolformer_s12", "vit_tiny_patch16_224")
EXPORTERS = {
    "TorchScript, opset 14": {"dynamo": False, "opset_version": 14},
    "torch.export, opset 18": {"dynamo": True, "opset_version": 18},
}
TURNS = 40


def sources(name: str, x: torch.Tensor, folder: str) -> Iterator[object]:
    """Yields the model as PyTorch has it, and then a file from each exporter."""
    torch.manual_seed(0)
    model = timm.create_model(name).eval()
    with torch.no_grad():  # Exporters drop gains of one and biases of zero, which training moves.
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    yield (program := torch.export.export(model, (x,)))
    for index, settings in enumerate(EXPORTERS.values()):
        path = Path(folder, f"{name}-{index}.onnx")
        torch.onnx.export(
            program if settings["dynamo"] else model, (x,), path, verbose=False, **settings
        )
        yield path


def kernel_calls(program: tinsmith.Program) -> Counter[str]:
    plan = plan_graph(model_of(program).graph, targets.find("host"))
    return Counter(step.kernel.body for step in plan.steps)


def median_seconds(programs: Sequence[tinsmith.Program], x: torch.Tensor) -> list[float]:
    def seconds(program: tinsmith.Program) -> float:
        start = time.perf_counter()
        program(x)
        return time.perf_counter() - start

    turns = [list(map(seconds, programs)) for _ in range(TURNS)]
    return list(map(statistics.median, zip(*turns, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    x, rows = torch.randn(1, 3, options.size, options.size), []
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            programs = [
                tinsmith.compile(source, (x,), "host", options.precision, [x], verify=False)
                for source in sources(name, x, folder)
            ]
        own, *others = map(kernel_calls, programs)
        base, *times = median_seconds(programs, x) if options.time else [None] * len(programs)
        for exporter, calls, seconds in zip(EXPORTERS, others, times, strict=True):
            counts = own.total(), calls.total(), (own & calls).total()
            rows.append([name, exporter, *counts, figure(seconds and seconds / base, 3)])
    header = [
        "Model",
        "Exporter",
        "Kernel calls from PyTorch",
        "From ONNX",
        "The same C",
        "Time ratio",
    ]
    print(table(header, rows))


if __name__ == "__main__":
    main()
