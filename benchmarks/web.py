"""Times `wasm32` beside ONNX Runtime Web's WebAssembly back end, under Node, on one thread.

    npm install --prefix PEER onnxruntime-web
    python -m benchmarks.web --data FOLDER --peer PEER [--model NAME]... [--precision NAME]...

FOLDER holds `mlperf_tiny/` and `photos/`. Both runtimes take and give float32 arrays through their
JavaScript interfaces, in one process and in turns. In int8 the peer runs with signed and with
unsigned activations, and its better time counts. Each result is compared with PyTorch's.
"""

import argparse
import gzip
import json
import runpy
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

import tinsmith
from benchmarks.host.case import Case
from benchmarks.models import CALIBRATION_SAMPLES, MODELS, Samples, eager_outputs, sqnr_db, tensors
from benchmarks.tables import figure, table

NAMES = ("kws", "mobilenet-v2", "resnet18")
PRECISIONS = ("int8", "float32")
_HEADER = ("Model", "Precision", "Tinsmith, ms", "ONNX Runtime Web, ms", "Ratio")
_DETAILS = ("SQNR, dB", "Its SQNR", "Download, kB", "Its download")


@dataclass(frozen=True)
class TinyModel:
    """One of the MLPerf Tiny networks."""

    name: str
    data: Path
    int8_precision = "int8"

    def _definitions(self) -> dict[str, Any]:
        return runpy.run_path(str(self.data / "mlperf_tiny" / "models.py"))

    def samples(self, data: Path) -> Samples:
        rows = self._definitions()["samples"](self.name)[: 2 * CALIBRATION_SAMPLES]
        samples = [(row[None].numpy(),) for row in rows]
        return Samples(samples[::2], samples[1::2])

    def module(self, samples: Samples) -> Any:
        return self._definitions()["model"](self.name)


def peer_files(case: Case) -> Iterator[Path]:
    """Yields each form of the model that ONNX Runtime Web gets. They are kept between runs."""
    import onnx
    from onnxruntime import quantization

    if not case.quantized:
        yield case.onnx_file()
        return

    class Reader(quantization.CalibrationDataReader):
        def __init__(self, name: str) -> None:
            self.feeds = ({name: x} for (x,) in case.samples.calibration)

        def get_next(self) -> Any:
            return next(self.feeds, None)

    for kind in (quantization.QuantType.QUInt8, quantization.QuantType.QInt8):
        if not (path := case.folder / f"web-{kind.name}.onnx").exists():
            draft = path.with_suffix(".draft.onnx")
            quantization.quant_pre_process(case.onnx_file(), draft, skip_symbolic_shape=True)
            model = onnx.load(draft)
            del model.graph.value_info[:]
            reader = Reader(model.graph.input[0].name)
            quantization.quantize_static(
                model, draft, reader, per_channel=True, activation_type=kind
            )
            draft.replace(path)
        yield path


def in_node(folder: Path, peer: Path, files: list[Path], shape: tuple[int, ...]) -> Any:
    """Returns the milliseconds and the output of our export in `folder`, and then of each file."""
    job = {"ours": str(folder), "peer": str(peer), "files": list(map(str, files)), "shape": shape}
    command = ["node", Path(__file__).with_suffix(".mjs"), json.dumps(job)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def measure(case: Case, peer: Path) -> list[str]:
    module, sample, files = case.module(), case.samples.held_out[0], list(peer_files(case))
    program = tinsmith.compile(
        module,
        tensors(case.samples.example),
        target="wasm32",
        precision=case.precision,
        calibration=list(map(tensors, case.samples.calibration)) if case.quantized else None,
        verify=False,
    )
    with tempfile.TemporaryDirectory() as name:
        program.export(folder := Path(name), "model")
        sample[0].tofile(folder / "input")
        ours, *others = in_node(folder, peer, files, sample[0].shape)
        own_download = _kilobytes(folder / "model.wasm", folder / "model.js")
    best, file = min(zip(others, files, strict=True), key=lambda pair: pair[0]["milliseconds"])
    expected = eager_outputs(module, [sample]).ravel()
    decibels = [sqnr_db(expected, np.array(each["output"])) for each in (ours, best)]
    if decibels[0] < (min(decibels[1], 20) - 6 if case.quantized else 80):
        raise SystemExit(f"{case.model.name} is only {decibels[0]:.1f} dB from PyTorch")
    runtime = peer / "node_modules" / "onnxruntime-web" / "dist"
    times = [each["milliseconds"] for each in (ours, best)]
    return [
        case.model.name,
        case.precision,
        *(figure(time, 3 if time < 1 else 1) for time in times),
        figure(times[0] / times[1]),
        *(figure(each, 0) for each in decibels),
        own_download,
        _kilobytes(file, runtime / "ort-wasm-simd-threaded.wasm", runtime / "ort.wasm.min.mjs"),
    ]


def _kilobytes(*files: Path) -> str:
    """Returns the size of the files under gzip."""
    return figure(sum(len(gzip.compress(file.read_bytes(), 6)) for file in files) / 1000, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer", type=Path, required=True, help="holds node_modules/")
    parser.add_argument("--cache", type=Path, default=user_cache_path("tinsmith-benchmarks"))
    parser.add_argument("--model", action="append", choices=NAMES)
    parser.add_argument("--precision", action="append", choices=PRECISIONS)
    arguments = parser.parse_args()
    models = {**MODELS, "kws": TinyModel("kws", arguments.data)}
    cases = (
        Case(models[name], precision, arguments.data, arguments.cache)
        for name in arguments.model or NAMES
        for precision in arguments.precision or PRECISIONS
    )
    print(table([*_HEADER, *_DETAILS], [measure(case, arguments.peer.resolve()) for case in cases]))


if __name__ == "__main__":
    main()
