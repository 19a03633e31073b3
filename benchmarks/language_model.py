"""SmolLM2-135M-Instruct beside llama.cpp: divergence, size, and the rates of reading and writing.

    python -m benchmarks.language_model [--threads N] [--keep FOLDER]

`llama_cpp_peer.py` says how to install llama.cpp. The runtimes take turns, and each one's best turn
counts. One thread is timed in CPU seconds, and several by the clock.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tinsmith
from benchmarks.tables import figure, table
from examples.smollm2 import NAME
from tinsmith.language.checking import divergence

MAX_TOKENS, READ, WRITTEN, PASSAGES = 4096, 128, 32, 8


def passages() -> list[list[int]]:
    """Returns the starts of Python's longest help topics. No runtime calibrates on them."""
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    longest = sorted(topics.values(), key=len)[-PASSAGES:]
    return [tokenizer.encode(text[:4000])[:READ] for text in longest]


def mean_divergence(runtime: Any, texts: Sequence[list[int]], expected: Sequence[Any]) -> float:
    figures = []
    for text, logits in zip(texts, expected, strict=True):
        runtime.reset()
        figures.append(divergence(logits, np.concatenate([runtime([token]) for token in text])))
    return float(np.mean(figures))


def rates(runtime: Any, prompt: list[int], clock: Callable[[], float]) -> tuple[float, float]:
    """Returns the tokens a second in reading the prompt, and then in writing."""
    runtime.reset()
    start = clock()
    logits = runtime(prompt)
    middle = clock()
    for _ in range(WRITTEN):
        logits = runtime([int(logits.argmax())])
    return READ / (middle - start), WRITTEN / (clock() - middle)


def cpu_seconds() -> float:
    """Counts the C compiler's time too."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def ours(model: Any, precision: str, folder: Path, threads: int) -> tuple[Any, int]:
    path, compiled = folder / f"{precision}.tin", None
    if not path.exists():
        start = cpu_seconds()
        compiled = tinsmith.compile_language_model(model, MAX_TOKENS, precision, threads=threads)
        print(f"{precision} compiled in {cpu_seconds() - start:.0f} CPU seconds.", flush=True)
        compiled.save(path)
    start = cpu_seconds()
    loaded = tinsmith.load(path, threads=threads)
    print(f"{precision} loaded in {cpu_seconds() - start:.2f} CPU seconds.", flush=True)
    return loaded, (compiled or loaded).report.weight_bytes


def theirs(model: Any, format_: str, folder: Path, threads: int) -> tuple[Any, int]:
    from benchmarks import llama_cpp_peer as peer

    source, path = folder / "float32.gguf", folder / f"{format_}.gguf"
    if not path.exists():
        if not source.exists():
            peer.write_float_file(model, source)
        peer.quantize(source, path, format_)
    return peer.LlamaCpp(path, MAX_TOKENS, model.config.vocab_size, threads), path.stat().st_size


def compare(folder: Path, names: Sequence[str], threads: int, turns: int, judged: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    texts = passages()
    with torch.no_grad():
        expected = [model(torch.tensor([text])).logits[0].numpy() for text in texts[:judged]]
    built = {
        name: (ours if name.startswith("dynamic") else theirs)(model, name, folder, threads)
        for name in names
    }
    clock = time.process_time if threads == 1 else time.perf_counter
    timed = [
        [rates(runtime, texts[0], clock) for runtime, _ in built.values()] for _ in range(turns)
    ]
    rows = [
        (
            name,
            figure(mean_divergence(runtime, texts[:judged], expected), 4) if judged else "",
            figure(size / 1e6, 1),
            *(figure(rate, 0) for rate in best),
        )
        for (name, (runtime, size)), best in zip(built.items(), np.max(timed, 0), strict=True)
    ]
    print(table(("Weights", "KL divergence", "MB", "Reads a second", "Writes a second"), rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["dynamic-int8", "dynamic-int4", "Q8_0", "Q4_0", "Q4_K_M"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--passages", type=int, default=PASSAGES, help="how many to judge on")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep and find the models")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(folder, options.only, options.threads, options.turns, options.passages)


if __name__ == "__main__":
    main()
