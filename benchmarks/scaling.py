"""Compile time and memory against the size of the graph, each compile in a process of its own.

python -m benchmarks.scaling [--kinds KIND ...] [--precisions P ...] [--nodes SMALL LARGE]
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch

import tinsmith
from benchmarks.graph_kinds import KINDS, SHAPE
from benchmarks.tables import figure, table

WARM_UP_NODES = 6


def compile_once(kind: str, precision: str, nodes: int) -> None:
    torch.manual_seed(0)
    samples = torch.randn(4, *SHAPE).unbind()
    calibration = None if precision == "float32" else samples
    with warnings.catch_warnings(action="ignore"):  # Hundreds of random layers are inaccurate.
        tinsmith.compile(KINDS[kind](nodes).eval(), samples[:1], "host", precision, calibration)


def usage() -> tuple[float, float]:
    """Processor seconds so far, the C compiler's included, and the process's peak in megabytes."""
    return sum(os.times()[:4]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure(kind: str, precision: str, nodes: int) -> tuple[float, float]:
    """What a compile with an empty cache adds to both. A tiny one has loaded all the code."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TINSMITH_CACHE"] = cache
        compile_once(kind, precision, WARM_UP_NODES)
        before = usage()
        compile_once(kind, precision, nodes)
        after = usage()
    return after[0] - before[0], after[1] - before[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--precisions", nargs="+", default=["float32", "int8"])
    parser.add_argument("--nodes", nargs=2, type=int, default=[300, 3000])
    options = parser.parse_args()
    rows = []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for case in itertools.product(options.kinds, options.precisions):
            small, large = (pool.submit(measure, *case, n).result() for n in options.nodes)
            seconds = (figure(x, 1) for x in (small[0], large[0], large[0] / small[0]))
            rows.append((*case, *seconds, figure(small[1], 0), figure(large[1], 0)))
            print(*rows[-1], file=sys.stderr)
    seconds, memory = ([f"{unit} at {n:,}" for n in options.nodes] for unit in ("Seconds", "MB"))
    print(table(("Graph", "Precision", *seconds, "Ratio", *memory), rows))


if __name__ == "__main__":
    main()
