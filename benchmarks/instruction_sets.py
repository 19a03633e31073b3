"""Counts the instructions of the four MLPerf Tiny networks on each emulated instruction set.

    python -m benchmarks.instruction_sets --data FOLDER
        [--target NAME]... [--network NAME]... [--precision int8|float32]...

FOLDER holds `mlperf_tiny/`, as for `benchmarks.microcontrollers`. All runs under QEMU, even what
this CPU could run. Every filter is computed, and each result is checked against the interpreter.
Instructions are not cycles, and do not depend on this machine or its load.
"""

import argparse
import os
import runpy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.microcontrollers import CALIBRATION_SAMPLES, Network
from benchmarks.tables import figure, table
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.simulated import SimulatedExecutable
from tinsmith.backends.interface import Measurement
from tinsmith.ir import Interpreter
from tinsmith.passes.layers import multiply_adds
from tinsmith.quantize.precision import Precision
from tinsmith.targets import cpu

NETWORKS = ("kws", "vww", "ic", "ad")
PRECISIONS = ("int8", "float32")


@dataclass(frozen=True)
class Emulated:
    label: str
    qemu_cpu: str = ""
    """The default is the target's usual one."""


CPUS = {
    cpu.AARCH64: (
        Emulated("with i8mm", "max,sve=off,sme=off"),
        Emulated("Cortex-A76", "cortex-a76"),
        Emulated("Cortex-A72", "cortex-a72"),
    ),
    cpu.ARMV7_NEON: (Emulated("Cortex-A7"),),
    cpu.RISCV64_V: tuple(
        Emulated(f"{bits:,} bits", f"rv64,v=true,vext_spec=v1.0,vlen={bits}")
        for bits in (128, 256, 1024)
    ),
    cpu.HEXAGON_V66: (Emulated("in packets"),),
    cpu.ESP32: (Emulated(""),),
}


def networks(data: Path, names: Sequence[str], precision: Precision) -> Iterator[Network]:
    tiny = runpy.run_path(str(data / "mlperf_tiny" / "models.py"))
    for name in names:
        samples = tiny["samples"](name)[:CALIBRATION_SAMPLES]
        yield Network.quantized(name, tiny["model"](name), samples, precision)


def measure(network: Network, executable: SimulatedExecutable, emulated: Emulated) -> Measurement:
    """Fails unless integers are the interpreter's, and floats are within rounding of those."""
    with mock.patch.dict(os.environ, TINSMITH_SIMULATOR_CPU=emulated.qemu_cpu):
        found, measurement = executable.run(network.codes), executable.measure(network.codes)
    for ours, expected in zip(found, Interpreter(network.graph).run(network.codes), strict=True):
        tolerance = 1e-4 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        if not np.allclose(ours, expected, 0, tolerance):
            raise SystemExit(f"{network.name} gives other results on {executable.runs_on}")
    if measurement.instructions is None:
        raise SystemExit(measurement.why_uncounted)
    return measurement


def rows_of(target: cpu.CpuTarget, chosen: Sequence[Network]) -> Iterator[list[str]]:
    """Yields a row for each CPU. Its last three figures are those of the first network."""
    plans = [plan_graph(network.graph, target, prunes=False) for network in chosen]
    executables = list(map(SimulatedExecutable, plans))
    footprint = executables[0].footprint
    for emulated in CPUS[target]:
        pairs = zip(chosen, executables, strict=True)
        counts = [measure(*pair, emulated).instructions or 0 for pair in pairs]
        yield [
            ", ".join(filter(None, [f"`{target.name}`", emulated.label])),
            *(figure(count, 0) for count in counts),
            figure(counts[0] / multiply_adds(chosen[0].graph), 3),
            figure(footprint.arena_bytes, 0),
            figure(footprint.stack_bytes, 0),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--target", action="append", choices=[target.name for target in CPUS])
    parser.add_argument("--network", action="append", choices=NETWORKS)
    parser.add_argument("--precision", action="append", choices=PRECISIONS)
    arguments = parser.parse_args()
    names = arguments.network or NETWORKS
    targets = [each for each in CPUS if not arguments.target or each.name in arguments.target]
    first = [f"{names[0]}: {title}" for title in ("per multiply-add", "RAM", "stack")]
    for precision in arguments.precision or PRECISIONS:
        chosen = list(networks(arguments.data, names, Precision(precision)))
        rows = [row for target in targets for row in rows_of(target, chosen)]
        print(table([precision, *names, *first], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
