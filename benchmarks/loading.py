"""The time from a saved ResNet-18 to a program that is ready to run, each in a fresh process.

    python -m benchmarks.loading [--tin FILE] [--runs N]

It gives processor seconds. They include the modules that `tinsmith.load` imports, from bytecode as
in an installed package, and leave out the start of Python and NumPy. Without `--tin` it needs timm.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.tables import figure, table

_LOAD = """
import os, sys, time, numpy
def now():
    return time.process_time() + os.times().children_user + os.times().children_system
start = now()
import tinsmith
program = tinsmith.load(sys.argv[1])
print(now() - start)
"""


def save_resnet18(path: Path) -> None:
    import timm
    import torch

    import tinsmith

    model = timm.create_model("resnet18").eval()
    tinsmith.compile(model, (torch.randn(1, 3, 224, 224),), verify=False).save(path)


def seconds_to_load(path: Path, environment: Mapping[str, str]) -> float:
    return float(subprocess.check_output([sys.executable, "-c", _LOAD, path], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tin", type=Path, help="Another model to load.")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.tin or Path(folder, "resnet18.tin")
        if not options.tin:
            save_resnet18(path)
        environment = {
            **os.environ,
            "TINSMITH_CACHE": f"{folder}/cache",
            "PYTHONPYCACHEPREFIX": f"{folder}/bytecode",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        subprocess.run([sys.executable, "-c", "import tinsmith.api"], env=environment, check=True)
        cold, *warm = (seconds_to_load(path, environment) for _ in range(1 + options.runs))
    rows = [("empty", figure(cold)), ("warm", figure(statistics.median(warm)))]
    print(table(("Build cache", "Seconds"), rows))


if __name__ == "__main__":
    main()
