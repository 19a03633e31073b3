"""Ethos-U: whole networks as one region, and Vela's estimates and lowering time against ExecuTorch.

    python -m benchmarks.ethos_u --data FOLDER

FOLDER holds `photos/` and `mlperf_tiny/`. No Ethos-U runs: cycles are Vela's estimates, and
results are those of Arm's TOSA reference model.
"""

import argparse
import os
import runpy
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import models
from benchmarks.tables import figure, table
from tinsmith import targets
from tinsmith.backends import offload
from tinsmith.backends.accelerator import AcceleratorOptions
from tinsmith.backends.interface import Executable
from tinsmith.frontends.torch import import_model
from tinsmith.ir import Graph, Interpreter
from tinsmith.passes.simplify import simplify
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision
from tinsmith.targets.arm import EthosTarget
from tinsmith.toolchain import vela

U55, U85 = "ethos-u55-128", "ethos-u85-256"
COMPARED = (models.MOBILENET_V2.name, models.RESNET18.name)
CALIBRATION_SAMPLES = 4


@dataclass(frozen=True)
class Network:
    name: str
    module: torch.nn.Module
    samples: Sequence[models.Sample]


def networks(data: Path) -> Iterator[Network]:
    for model in (models.MOBILENET_V2, models.RESNET18, models.MOBILENET_V3):
        samples = model.samples(data)
        yield Network(model.name, model.module(samples), samples.calibration[:CALIBRATION_SAMPLES])
    tiny = runpy.run_path(str(data / "mlperf_tiny" / "models.py"))
    for name in tiny["NAMES"]:
        rows = tiny["samples"](name)[:CALIBRATION_SAMPLES].numpy()
        yield Network(name, tiny["model"](name), [(row[None],) for row in rows])


def quantized(network: Network) -> Graph:
    imported = import_model(network.module, models.tensors(network.samples[0]))
    return quantize(simplify(imported.graph), Precision.INT8, network.samples).graph


def lowered(graph: Graph, target: str) -> tuple[Executable, float]:
    """From the quantized graph to the files of the export, with an empty build cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TINSMITH_CACHE"] = cache
        start = time.perf_counter()
        executable = offload.compile_graph(graph, targets.find(target), AcceleratorOptions())
        executable.export("net")
        seconds = time.perf_counter() - start
        del os.environ["TINSMITH_CACHE"]
    return executable, seconds


def is_bit_exact(executable: Executable, graph: Graph, sample: models.Sample) -> bool:
    codes = [value.type.encode(x) for value, x in zip(graph.inputs, sample, strict=True)]
    return all(map(np.array_equal, executable.run(codes), Interpreter(graph).run(codes)))


def executorch(network: Network) -> tuple[vela.VelaOutput, float]:
    """Its TOSA through the same Vela, and its time from the quantized graph to its program."""
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.backends.arm.quantizer import (
        EthosUQuantizer,
        get_symmetric_quantization_config,
    )
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    target = targets.find(U55)
    assert isinstance(target, EthosTarget)
    system = vela.system(target, {})
    example = models.tensors(network.samples[0])
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        spec = EthosUCompileSpec(U55, system.system_config, system.memory_mode)
        spec.dump_intermediate_artifacts_to(folder)
        quantizer = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config())
        traced = torch.export.export(network.module, example).module(check_guards=False)
        observed = prepare_pt2e(traced, quantizer)
        for sample in network.samples:
            observed(*models.tensors(sample))
        exported = torch.export.export(convert_pt2e(observed), example)
        start = time.perf_counter()
        to_edge_transform_and_lower(
            exported,
            partitioner=[EthosUPartitioner(spec)],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        ).to_executorch()
        seconds = time.perf_counter() - start
        (flatbuffer,) = {path.read_bytes() for path in Path(folder).rglob("*.tosa")}
    return vela.compile_tosa(flatbuffer, system), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", metavar="NETWORK")
    parser.add_argument("--no-executorch", action="store_true")
    arguments = parser.parse_args()
    whole: list[list[Any]] = []
    compared: list[list[Any]] = []
    for network in networks(arguments.data):
        if arguments.only and network.name not in arguments.only:
            continue
        graph = quantized(network)
        for target in (U55, U85):
            executable, seconds = lowered(graph, target)
            footprint, cycles = executable.footprint, executable.footprint.estimated_cycles
            regions = ", ".join(partition.target for partition in executable.partitions)
            exact = is_bit_exact(executable, graph, network.samples[1])
            sizes = (footprint.arena_bytes, footprint.weight_bytes, cycles)
            whole.append(
                [network.name, regions, "yes" if exact else "NO", *(figure(n, 0) for n in sizes)]
            )
            if target == U55 and network.name in COMPARED and not arguments.no_executorch:
                peer, peer_seconds = executorch(network)
                assert cycles is not None
                compared.append(
                    [
                        network.name,
                        figure(peer.estimated_cycles, 0),
                        figure(cycles / peer.estimated_cycles, 3),
                        figure(seconds, 1),
                        figure(peer_seconds, 1),
                        figure(seconds / peer_seconds),
                    ]
                )
    header = ["Network", "Regions", "Bit-exact", "RAM bytes", "Flash bytes", "Estimated cycles"]
    print(table(header, whole), end="\n\n")
    header = ["Network", "ExecuTorch's cycles", "Ratio", "Lowering, s", "ExecuTorch's, s", "Ratio"]
    print(table(header, compared))


if __name__ == "__main__":
    main()
