"""Accuracy and partitions on Qualcomm's HTP simulator, beside the same precision on the host.

    python -m benchmarks.qnn --data DATA

The simulator says nothing of speed, so nothing here is timed.
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import tinsmith
from benchmarks import models
from benchmarks.models import Array, Sample, eager_outputs, first_output, sqnr_db, tensors
from benchmarks.tables import figure, table

NETWORKS = {
    "resnet18": (models.RESNET18, "int8"),
    "mobilenet-v2": (models.MOBILENET_V2, "int8"),
    "minilm": (models.MINILM, "float16"),
}


def _outputs(program: tinsmith.Program, samples: Sequence[Sample]) -> Array:
    return np.stack([first_output(program(*sample)) for sample in samples])


def _placement(program: tinsmith.Program) -> list[object]:
    """How many regions are on the NPU, and which operators are not."""
    report = program.report
    on_cpu = [part for part in report.partitions if part.target != report.target]
    ops = ", ".join(dict.fromkeys(op for part in on_cpu for op in part.ops))
    return [len(report.partitions) - len(on_cpu), ops or "nothing"]


def _exported_output(program: tinsmith.Program, sample: Sample) -> Array:
    """What the export's own runner gives in a new process, from the saved context binary."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program.export(folder, name="net")
        if sources := list(folder.glob("*.[cS]")):
            build = ["cc", "-O2", "-shared", "-fPIC", *sources, "-lm", "-o", "libnet.so"]
            subprocess.run(build, cwd=folder, check=True)
        paths = [folder / f"{index}.npy" for index in range(len(sample))]
        for path, array in zip(paths, sample, strict=True):
            np.save(path, array)
        run = [sys.executable, "net_run.py", *paths]
        subprocess.run(run, cwd=folder, check=True, capture_output=True)
        return np.load(folder / "outputs.npz")["arr_0"]


def _network(name: str, target: str, data: Path, count: int) -> list[object]:
    model, precision = NETWORKS[name]
    samples = model.samples(data)
    module, held_out = model.module(samples), samples.held_out[:count]
    calibration = list(map(tensors, samples.calibration)) if precision == "int8" else None
    program = tinsmith.compile(module, tensors(samples.example), target, precision, calibration)
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder) / "model.tin")
        host = tinsmith.load(path, "host")
    expected, simulated = eager_outputs(module, held_out), _outputs(program, held_out)
    same = np.array_equal(_exported_output(program, held_out[0]), simulated[0])
    figures = [figure(sqnr_db(expected, x), 1) for x in (simulated, _outputs(host, held_out))]
    return [name, precision, *_placement(program), *figures, "same" if same else "DIFFERENT"]


def _field_cases(target: str, data: Path) -> list[list[object]]:
    rows = []
    for name, case in runpy.run_path(str(data / "cases" / "field_cases.py"))["QUANTIZED"].items():
        module, inputs = case()
        program = tinsmith.compile(module, inputs, target, "int8", [inputs])
        sample = [tuple(x.numpy() for x in inputs)]
        ratio = sqnr_db(eager_outputs(module, sample), _outputs(program, sample))
        rows.append([name, *_placement(program), figure(ratio, 1)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="holds photos/ and cases/")
    parser.add_argument("--target", default="qnn-sm8650")
    parser.add_argument("--models", nargs="*", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--samples", type=int, default=8, help="held-out inputs to judge on")
    arguments = parser.parse_args()
    target, data, placement = arguments.target, arguments.data, ["NPU regions", "On the CPU"]
    header = ["Model", "Precision", *placement, "QNN, dB", "Host, dB", "Export, new process"]
    rows = [_network(name, target, data, arguments.samples) for name in arguments.models]
    print(table(header, rows), end="\n\n", flush=True)
    print(table(["Case, in int8", *placement, "QNN, dB"], _field_cases(target, data)))


if __name__ == "__main__":
    main()
