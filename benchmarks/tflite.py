"""MLCommons' `.tflite` files against TFLite Micro with CMSIS-NN, and against their PyTorch forms.

    python -m benchmarks.tflite --data FOLDER [--target NAME]

FOLDER holds `tflite/` with the files, and `mlperf_tiny/` with the networks for PyTorch, their
inputs and the peer's `baseline.json`. Instructions are counted under QEMU, and are not cycles.
Distances are the RMS of the difference from LiteRT's reference kernels, in codes.
"""

import argparse
import json
import runpy
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tinsmith
from benchmarks.microcontrollers import COLUMNS, Network, tiny_networks, with_ratios
from benchmarks.tables import table
from tinsmith import targets
from tinsmith.backends.c import compile_graph
from tinsmith.ir import Array
from tinsmith.program.program import model_of

FILES = {
    "kws": "kws_ref_model",
    "vww": "vww_96_int8",
    "ic": "pretrainedResnet_quant",
    "ad": "ad01_int8",
}
KWS_CALIBRATION_CLIPS = 200


def litert_outputs(path: Path, kernels: OpResolverType, inputs: Array) -> Array:
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def run(codes: Array) -> Array:
        interpreter.set_tensor(source["index"], codes)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return np.concatenate(list(map(run, inputs)))


def distance(expected: Array, actual: Array) -> str:
    return f"{np.sqrt(np.mean(np.square(expected.astype(float) - actual))):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--target", action="append", help="by default, cortex-m4 and cortex-m55")
    arguments = parser.parse_args()
    tiny = runpy.run_path(str(arguments.data / "mlperf_tiny" / "models.py"))
    baseline = json.loads((arguments.data / "mlperf_tiny" / "baseline.json").read_text())
    networks, rows = {}, []
    for name, stem in FILES.items():
        path = arguments.data / "tflite" / f"{stem}.tflite"
        program = tinsmith.compile(path, verify=False)
        graph, samples = model_of(program).graph, tiny["samples"](name).numpy()
        samples = np.moveaxis(samples, 1, -1) if samples.ndim == 4 else samples
        codes = graph.inputs[0].type.encode(samples.reshape(-1, *graph.inputs[0].shape))
        networks[name] = Network(name, graph, [codes[-1]])
        ours = np.concatenate([program(x) for x in codes])
        reference = litert_outputs(path, OpResolverType.BUILTIN_REF, codes)
        fast = litert_outputs(path, OpResolverType.BUILTIN, codes)
        rows.append([stem, str(len(codes)), distance(reference, ours), distance(reference, fast)])
        if name == "kws":
            labels = tiny["kws_labels"]().numpy()[KWS_CALIBRATION_CLIPS:]
            right = [
                (x[KWS_CALIBRATION_CLIPS:].argmax(1) == labels).sum() for x in (ours, reference)
            ]
            print(f"kws gets {right[0]} of {len(labels)} clips right, and LiteRT {right[1]}.\n")
    print(table(["Distance", "Inputs", "Tinsmith", "LiteRT's fast kernels"], rows), end="\n\n")
    from_pytorch = list(tiny_networks(arguments.data))
    for target in map(targets.find, arguments.target or ["cortex-m4", "cortex-m55"]):
        rows = []
        for twin in from_pytorch:
            ours, twins = (
                each.measured(compile_graph(each.graph, target))
                for each in (networks[twin.name], twin)
            )
            ratio = f"{ours['instructions'] / twins['instructions']:.3f}"
            rows.append(
                [FILES[twin.name], *with_ratios(ours, baseline[target.name][twin.name]), ratio]
            )
        print(
            table([target.name, *COLUMNS.values(), "Over PyTorch's"], rows), end="\n\n", flush=True
        )


if __name__ == "__main__":
    main()
