"""The RMSNorm tile kernel: the bytes that it moves, and its C form against PyTorch.

python -m benchmarks.rms_norm
"""

import argparse
import platform
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

import tinsmith
from benchmarks.tables import figure, table
from tinsmith import targets, tile
from tinsmith.tile.library import KERNELS

KERNEL = KERNELS["rms_norm_weighted"]
SHAPES = ((16, 512), (16, 1024), (13, 300), (1, 7), (256, 4096), (8, 16384), (3, 70001))
EPSILON = 1e-6


def reference(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPSILON)


operator = torch.library.custom_op("benchmarks::rms_norm", reference, mutates_args=())
operator.register_fake(lambda x, weight: torch.empty_like(x))
tile.attach("benchmarks::rms_norm", KERNEL.configure(epsilon=EPSILON))


class Norm(torch.nn.Module):
    def forward(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = operator(x, weight)
        return result


def traffic() -> str:
    """The least is the input, the weight and the output, once each."""
    rows = []
    for shape in SHAPES:
        x, weight = np.ones(shape, np.float16), np.ones(shape[1], np.float16)
        moved, least = KERNEL.simulate(x, weight).counts.bytes_moved, 2 * x.nbytes + weight.nbytes
        rows.append(("x".join(map(str, shape)), f"{moved:,}", f"{least:,}", figure(moved / least)))
    return table(("Shape", "Bytes moved", "Least", "Ratio"), rows)


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def speed(size: int, rounds: int) -> str:
    """Each round times every contender once, so that they share the machine's moods."""
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(s, generator=generator).half() for s in ((size, size), (size,)))
    program = tinsmith.compile(Norm().eval(), (x, weight), verify=False)
    torch.testing.assert_close(program(x, weight), reference(x, weight), atol=3e-3, rtol=3e-3)
    contenders: dict[str, Callable[[], float]] = {
        "PyTorch `rms_norm`": lambda: timed(lambda: reference(x, weight)),
        "Tile kernel, called from Python": lambda: timed(lambda: program(x, weight)),
        "Tile kernel, C alone": lambda: program.profile(x, weight).seconds or 0.0,
    }
    runs = [[measure() for measure in contenders.values()] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*runs, strict=True)]
    rows = [
        (name, figure(1e3 * seconds, 1), figure(medians[0] / seconds, 1))
        for name, seconds in zip(contenders, medians, strict=True)
    ]
    return table((f"{size}x{size} float16, one thread", "Median ms", "Speed-up"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{platform.machine()}, {targets.find('host').name}, torch {torch.__version__}\n")
    print(traffic(), speed(arguments.size, arguments.rounds), sep="\n\n")


if __name__ == "__main__":
    main()
