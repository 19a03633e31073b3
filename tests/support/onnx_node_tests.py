"""Runs the node tests that ship in the `onnx` package, and counts the verdicts.

python -m tests.support.onnx_node_tests [--share 1] [--compiled 0.05] [--only PATTERN]

Each test on plain tensors of our dtypes is imported from a file, simplified, run on the interpreter
and compared with the outputs that the test stores. A seeded share also goes through
`tinsmith.compile`, so that it runs as C and is checked against ONNX Runtime.
"""

import argparse
import random
import re
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import tinsmith
from tests.support.onnx_models import assert_close, compiled, interpreted
from tinsmith.frontends.onnx.tensors import DTYPES

RIGHT, REFUSED, WRONG, CRASHED = "right", "refused", "wrong", "crashed"


def node_tests(share=1.0, seed=0, only=""):
    """Yields `(name, model, inputs, outputs)` for each test on plain tensors of our dtypes."""
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    chosen = random.Random(seed)
    for case in cases:
        if chosen.random() >= share or not re.search(only, case.name):
            continue
        model = case.model or onnx.load(Path(case.model_dir, "model.onnx"))
        ports = [*model.graph.input, *model.graph.output]
        if all(port.type.tensor_type.elem_type in DTYPES for port in ports):
            stored = case.data_sets[0] if case.model else _stored(Path(case.model_dir))
            yield case.name, model, *([_array(x) for x in part] for part in stored)


def _stored(folder):
    """Older releases of the package hold the tests as files."""
    paths = (sorted(folder.glob(f"test_data_set_0/{kind}_*.pb")) for kind in ("input", "output"))
    return [[onnx.load_tensor(path) for path in part] for part in paths]


def _array(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def judge(run, model, inputs, outputs, folder):
    """Returns the verdict, and what was said."""
    path = Path(folder, "model.onnx")
    path.write_bytes(model.SerializeToString())
    try:
        for actual, expected in zip(run(path, inputs), outputs, strict=True):
            assert_close(np.asarray(actual), expected)
    except tinsmith.UnsupportedError as error:
        return REFUSED, str(error).removeprefix(f"{path} cannot be compiled.")
    except (AssertionError, tinsmith.MismatchError) as error:
        return WRONG, str(error)
    except Exception as error:
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        return CRASHED, f"{error!r} at {traceback.extract_tb(cause.__traceback__)[-1]}"
    return RIGHT, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0, help="of the tests, from 0 to 1")
    parser.add_argument("--compiled", type=float, default=0.05, help="of those, the share to build")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a pattern that names must hold")
    parser.add_argument("--refusals", action="store_true", help="print the refusals too")
    options = parser.parse_args()
    counts, chosen = {interpreted: Counter(), compiled: Counter()}, random.Random(options.seed + 1)
    with tempfile.TemporaryDirectory() as folder:
        for name, *case in node_tests(options.share, options.seed, options.only):
            for run in (interpreted, compiled)[: 1 + (chosen.random() < options.compiled)]:
                verdict, said = judge(run, *case, folder)
                counts[run][verdict] += 1
                if verdict in (WRONG, CRASHED) or (verdict == REFUSED and options.refusals):
                    print(f"{verdict} {run.__name__}: {name}: {' '.join(said.split())[:400]}")
    for run, count in counts.items():
        share = count[RIGHT] / max(count.total(), 1)
        print(f"onnx {onnx.__version__}, {run.__name__}: {dict(count)}, {share:.1%} right")
    return any(count[WRONG] or count[CRASHED] for count in counts.values())


if __name__ == "__main__":
    raise SystemExit(main())
