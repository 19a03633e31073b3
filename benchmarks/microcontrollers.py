"""The four MLPerf Tiny networks in int8, against TensorFlow Lite Micro with CMSIS-NN.

    python -m benchmarks.microcontrollers --data FOLDER
        [--precisions] [--every-target] [--mobilenet] [--json FILE]

FOLDER holds `mlperf_tiny/`, with the networks and the peer's `baseline.json`, and `photos/` for
MobileNetV2, which needs timm. The repository has neither: "The benchmark's data" in
docs/firmware.md gives their sources and their form. All runs under QEMU. It counts executed
instructions, which are not cycles, and which do not depend on this machine or its load.
"""

import argparse
import json
import runpy
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import tinsmith
from benchmarks import models
from benchmarks.tables import figure, table
from tinsmith.backends.c import compile_graph, plan_graph
from tinsmith.backends.c.simulated import SimulatedExecutable
from tinsmith.backends.interface import Executable
from tinsmith.frontends.torch import import_model
from tinsmith.ir import Array, Graph, Interpreter
from tinsmith.passes.layers import multiply_adds
from tinsmith.passes.prune import prune
from tinsmith.passes.simplify import simplify
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision
from tinsmith.targets import cpu

COLUMNS = {
    "instructions": "Instructions",
    "ram_bytes": "RAM",
    "flash_bytes": "Flash",
    "stack_bytes": "Stack",
}
CALIBRATION_SAMPLES = 64
MOBILENET_BUDGET = 400_000

Figures = Mapping[str, int]


@dataclass(frozen=True)
class Network:
    name: str
    graph: Graph
    codes: Sequence[Array]

    @staticmethod
    def quantized(
        name: str,
        module: torch.nn.Module,
        samples: torch.Tensor,
        precision: Precision = Precision.INT8,
    ) -> "Network":
        """With a channels-last input, as the peer has."""
        example, rows = samples[:1], samples
        if samples.dim() == 4:
            example = example.clone(memory_format=torch.channels_last)
            rows = samples.permute(0, 2, 3, 1)
        imported = import_model(module, (example,))
        calibration = [(row.numpy().reshape(imported.example[0].shape),) for row in rows]
        graph = simplify(imported.graph)
        if precision is Precision.FLOAT32:
            return Network(name, graph, calibration[-1])
        graph = quantize(graph, precision, calibration).graph
        return Network(name, graph, [graph.inputs[0].type.encode(calibration[-1][0])])

    def measured(self, executable: Executable) -> Figures:
        """Fails unless the bits are the interpreter's. The stack is the bound, not the peak."""
        expected = Interpreter(self.graph).run(self.codes)
        if not all(map(np.array_equal, executable.run(self.codes), expected)):
            raise SystemExit(f"{self.name} gives other bits on {executable.runs_on}")
        footprint = executable.footprint
        return {
            "instructions": executable.measure(self.codes).instructions or 0,
            "ram_bytes": footprint.arena_bytes,
            "flash_bytes": (footprint.code_bytes or 0) + footprint.weight_bytes,
            "stack_bytes": footprint.stack_bytes or 0,
        }


def tiny_networks(data: Path) -> Iterator[Network]:
    tiny = runpy.run_path(str(data / "mlperf_tiny" / "models.py"))
    for name in tiny["NAMES"]:
        samples = tiny["samples"](name)[:CALIBRATION_SAMPLES]
        yield Network.quantized(name, tiny["model"](name), samples)


def with_ratios(ours: Figures, peers: Figures) -> list[str]:
    return [f"{ours[key]:,} ({ours[key] / peers[key]:.2f})" for key in COLUMNS]


def against_the_peer(
    networks: Sequence[Network], target: cpu.CpuTarget, baseline: Mapping[str, Figures]
) -> tuple[str, dict[str, float]]:
    """A table, and each network's ratio of instructions.

    Every filter is computed, as the peer does. Rows below give the gain from dropping some.
    """
    rows, pruned_rows, ratios = [], [], {}
    for network in networks:
        peers = baseline[network.name]
        plans = [plan_graph(network.graph, target, prunes=prunes) for prunes in (False, True)]
        whole, pruned = (network.measured(SimulatedExecutable(plan)) for plan in plans)
        ratios[network.name] = whole["instructions"] / peers["instructions"]
        rows.append([network.name, *with_ratios(whole, peers)])
        if pruned != whole:
            kept = multiply_adds(prune(network.graph, 4)) / multiply_adds(network.graph)
            label = f"{network.name}, pruned to {kept:.3f} of its multiply-adds"
            pruned_rows.append([label, *with_ratios(pruned, peers)])
    mean = ["Geometric mean", f"({statistics.geometric_mean(ratios.values()):.2f})", "", "", ""]
    return table([target.name, *COLUMNS.values()], [*rows, mean, *pruned_rows]), ratios


def on_other_targets(networks: Sequence[Network]) -> str:
    rows = []
    for target in cpu.TARGETS:
        executables = [compile_graph(network.graph, target) for network in networks]
        if runs_on := executables[0].runs_on:
            figures = map(Network.measured, networks, executables)
            rows.append([runs_on, *(figure(f["instructions"] or None, 0) for f in figures)])
    return table(["The same bits on", *(network.name for network in networks)], rows)


def keywords_in_each_precision(data: Path) -> str:
    """Returns a table of kws's instructions, with their ratio to int8's, and of its flash."""
    tiny = runpy.run_path(str(data / "mlperf_tiny" / "models.py"))
    model, samples = tiny["model"]("kws"), tiny["samples"]("kws")[:CALIBRATION_SAMPLES]
    example = samples[:1].clone(memory_format=torch.channels_last)
    targets, rows, in_int8 = ("cortex-m4", "cortex-m55"), [], {}
    for precision in ("int8", "a8w4", "a16w8", "float16", "float32"):
        rows.append([precision])
        for target in targets:
            calibration = None if precision == "float32" else samples
            program = tinsmith.compile(model, (example,), target, precision, calibration)
            count, report = program.profile(example).instructions, program.report
            ratio = count / in_int8.setdefault(target, count)
            rows[-1] += [f"{count:,} ({ratio:.2f})", f"{report.code_bytes + report.weight_bytes:,}"]
    return table(["kws", *(title for target in targets for title in (target, "Flash"))], rows)


def mobilenet_by_strips(data: Path) -> str:
    model = models.MOBILENET_V2
    samples = model.samples(data)
    photos = torch.from_numpy(np.concatenate([x for (x,) in samples.calibration[:4]]))
    network = Network.quantized(model.name, model.module(samples), photos)
    rows = []
    for budget in (None, MOBILENET_BUDGET):
        figures = network.measured(compile_graph(network.graph, cpu.CORTEX_M55, 1, budget))
        rows.append([figure(budget, 0) or "none", *(figure(figures[key], 0) for key in COLUMNS)])
    return table(["MobileNetV2's max_ram_bytes", *COLUMNS.values()], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--precisions", action="store_true", help="run kws in each precision")
    parser.add_argument("--every-target", action="store_true", help="check the bits on each")
    parser.add_argument("--mobilenet", action="store_true", help="fit MobileNetV2 to a budget")
    parser.add_argument("--json", type=Path, help="write the ratios of instructions here")
    arguments = parser.parse_args()
    baseline = json.loads((arguments.data / "mlperf_tiny" / "baseline.json").read_text())
    networks = list(tiny_networks(arguments.data))
    ratios = {}
    for target in (cpu.CORTEX_M4, cpu.CORTEX_M55):
        text, ratios[target.name] = against_the_peer(networks, target, baseline[target.name])
        print(text, end="\n\n", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(ratios, indent=2))
    if arguments.precisions:
        print(keywords_in_each_precision(arguments.data), end="\n\n", flush=True)
    if arguments.every_target:
        print(on_other_targets(networks), end="\n\n", flush=True)
    if arguments.mobilenet:
        print(mobilenet_by_strips(arguments.data))


if __name__ == "__main__":
    main()
