"""What a worker process does. It holds one loaded model at a time."""

import gc
import os
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.host.case import Case
from benchmarks.host.runtimes import Runtime
from benchmarks.models import Array, Sample, first_output

_LEAST_CALLS = 3

_calls: list[Callable[[], Any]] = []


@dataclass(frozen=True)
class Check:
    outputs: Array
    arena_bytes: int | None
    arena_lower_bound: int | None


def convert(runtime: Runtime, case: Case, folder: Path) -> float:
    """Fills the folder whole or not at all."""
    draft = folder.with_name(f"{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    seconds = runtime.convert(case, draft)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
    return seconds


def load(
    runtime: Runtime, case: Case, folder: Path, threads: int, samples: Sequence[Sample]
) -> Check:
    """Runs every sample, and keeps the first one's call to be timed."""
    _calls.clear()
    gc.collect()
    loaded = runtime.load(case, folder, threads)
    outputs = np.stack([first_output(loaded.bind(sample)()) for sample in samples])
    _calls.append(loaded.bind(samples[0]))
    return Check(outputs, loaded.arena_bytes, loaded.arena_lower_bound)


def time_round(seconds: float, threads: int) -> float:
    """The median time of a call, over about this long."""
    (call,) = _calls
    if threads == 1:  # Other tenants slow each core at other times, so all runtimes use the same.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    call()  # Wakes the threads, and fills the caches.
    stamps = [time.perf_counter()]
    while len(stamps) <= _LEAST_CALLS or stamps[-1] - stamps[0] < seconds:
        call()
        stamps.append(time.perf_counter())
    return float(statistics.median(np.diff(stamps)))
