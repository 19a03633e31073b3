"""Compares Tinsmith with ExecuTorch, ONNX Runtime, OpenVINO, ncnn and MNN on this CPU, at batch 1.

    python -m benchmarks.host --data DATA --broad --time-lowering --json host.json

To hold both Tinsmith and OpenVINO to AVX2:

    ONEDNN_MAX_CPU_ISA=AVX2 python -m benchmarks.host --data DATA --target x86-avx2 \\
        --runtimes tinsmith openvino --precisions float32
"""

import argparse
import os
import platform
import re
import signal
import sys
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.host.case import PRECISIONS, Case
from benchmarks.host.comparison import Comparison, Settings
from benchmarks.host.peers import PEERS
from benchmarks.host.report import Report
from benchmarks.host.runtimes import Tinsmith
from benchmarks.models import HEADLINE, MODELS

_RUNTIMES = [Tinsmith.name, *(peer.name for peer in PEERS)]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.host",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder whose photos/ holds 64 or more JPEGs")
    add("--models", nargs="+", choices=MODELS, default=[model.name for model in HEADLINE])
    add("--broad", action="store_const", dest="models", const=list(MODELS), help="every model")
    add("--precisions", nargs="+", choices=PRECISIONS, default=["float32", "int8"])
    add("--threads", nargs="+", type=int, default=[1, 2], help="the broad set gets the first")
    add("--runtimes", nargs="+", choices=_RUNTIMES, default=_RUNTIMES)
    add("--target", default="host", help="Tinsmith's target")
    add("--tune", action="store_true", help="compile with tune=True")
    add("--rounds", type=int, default=7, help="turns that each runtime gets on each case")
    add("--cache", type=Path, default=user_cache_path("tinsmith-benchmarks"), help="for models")
    add("--keep-tin", action="store_true", help="build from the last run's .tin files")
    add("--time-lowering", action="store_true", help="time ExecuTorch's float32 export afresh")
    add("--json", type=Path, help="write every figure here too")
    arguments = parser.parse_args()
    if min(arguments.rounds, *arguments.threads) < 1:
        parser.error("--rounds and --threads are at least 1")
    return arguments


def _machine(target: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return f"{found[1] if found else platform.machine()}, {os.cpu_count()} cores, target {target}"


def main() -> int:
    arguments = _arguments()
    # Leave by an exception, so that frozen workers are not left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    ours = Tinsmith(arguments.target, arguments.tune)
    runtimes = [runtime for runtime in (ours, *PEERS) if runtime.name in arguments.runtimes]
    versions = {runtime.name: version(runtime.name) for runtime in runtimes}
    settings = Settings(
        runtimes, arguments.threads, arguments.rounds, arguments.keep_tin, arguments.time_lowering
    )
    cases = [
        Case(MODELS[name], precision, arguments.data, arguments.cache)
        for name in arguments.models
        for precision in arguments.precisions
    ]
    with Comparison(settings) as comparison:
        results = [result for case in cases for result in comparison.measure(case)]
    report = Report(_machine(arguments.target), versions, results, comparison.failures)
    print(report.to_markdown())
    if arguments.json:
        arguments.json.write_text(report.to_json())
    # A peer may lack a layer, which the report says. Only a failure of ours is an error.
    return int(any(f" on {ours.name}: " in failure for failure in comparison.failures))


if __name__ == "__main__":
    sys.exit(main())
