"""SmolLM2-135M decoding beside eager float32 PyTorch, and beside this machine's memory bandwidth.

python -m benchmarks.language_model [--threads N] [--precision P]
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable

import torch

from benchmarks.tables import figure, table
from examples import smollm2

TOKENS = 32


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def bandwidth() -> float:
    """Bytes a second, in the best of several sums over an array that no cache holds."""
    array = torch.ones(2**27)
    return array.nbytes / min(seconds(array.sum) for _ in range(5))


def decode(step: Callable[..., torch.Tensor], prompt: list[int]) -> tuple[list[int], float]:
    """The greedy tokens, and the median seconds for one after the prompt."""
    times = []

    def timed(**inputs: torch.Tensor) -> torch.Tensor:
        start = time.perf_counter()
        logits = step(**inputs)
        times.append(time.perf_counter() - start)
        return logits

    return smollm2.greedy(timed, prompt, TOKENS), statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", default="dynamic-int8")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    model, prompt = smollm2.load()
    step = smollm2.with_cache(model, len(prompt) + TOKENS)

    start = time.perf_counter()
    program = smollm2.compile_steps(step, prompt, options.precision, options.threads)
    elapsed = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"Compiled in {elapsed:.0f} s, with {peak / 1e9:.2f} GB at the process's peak.\n")

    (expected, eager), (tokens, ours) = decode(step, prompt), decode(program, prompt)
    eager_bytes = sum(parameter.nbytes for parameter in model.parameters())
    runs = [
        ("PyTorch float32", eager, eager_bytes),
        (f"Tinsmith {options.precision}", ours, program.report.weight_bytes),
    ]
    rows = [
        (name, figure(1e3 * taken, 1), figure(eager / taken), figure(size / taken / 1e9, 1))
        for name, taken, size in runs
    ]
    print(table(("Runtime", "ms a token", "Speed-up", "Weights, GB/s"), rows))
    same = next((i for i in range(TOKENS) if tokens[i] != expected[i]), TOKENS)
    print(f"\nMemory bandwidth: {bandwidth() / 1e9:.1f} GB/s.")
    print(f"The first {same} of {TOKENS} greedy tokens are PyTorch's.")


if __name__ == "__main__":
    main()
