"""Runs PyTorch's own operator samples, and counts right, refused, wrong and crashed.

python -m tests.support.op_db [--target host] [--per-operator 4] [--only NAME ...]
"""

import argparse
import functools
import operator
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch.utils import _pytree as pytree

import tinsmith
from tests.support.eager import Function, Together, assert_same, interpreted
from tinsmith.frontend.capture import quietly

DTYPES = (torch.float32, torch.int64, torch.bool)
TOLERANCE = 2e-4
BATCH = 48

# Their results are memory that nobody wrote.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")


class Verdict(Enum):
    RIGHT = "right"
    REFUSED = "refused"
    WRONG = "wrong"
    CRASHED = "crashed"


@dataclass(eq=False)
class Sample:
    name: str
    module: Function
    inputs: tuple
    expected: Any
    description: str
    core: bool = False
    verdict: Verdict | None = None
    detail: str = ""


def samples(per_operator=None, seed=0, only=(), share=1.0):
    """Samples that PyTorch itself can run, for a `share` of the pairs of operator and dtype."""
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        if info.name.startswith(UNDEFINED) or (only and info.name not in only):
            continue
        for dtype in DTYPES:
            chance = random.Random(f"{seed} {info.full_name} {dtype}")
            if dtype not in info.supported_dtypes("cpu") or chance.random() >= share:
                continue
            with quietly():
                given = list(info.sample_inputs("cpu", dtype))
                chosen = chance.sample(given, min(per_operator or len(given), len(given)))
                made = [_sample(info, dtype, sample) for sample in chosen]
            yield from filter(None, made)


def _sample(info, dtype, given):
    leaves, structure = pytree.tree_flatten((given.input, given.args, given.kwargs))
    places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(*tensors):
        filled = dict(enumerate(leaves)) | dict(zip(places, tensors, strict=True))
        first, args, kwargs = pytree.tree_unflatten(filled.values(), structure)
        return info.op(first, *args, **kwargs)

    try:
        inputs = tuple(leaves[index].detach().clone() for index in places)
        expected = call(*(tensor.clone() for tensor in inputs))
    except Exception:
        return None
    return Sample(f"{info.full_name} {dtype}", Function(call), inputs, expected, given.summary())


def _together(batch):
    return Together([(sample.module, sample.inputs) for sample in batch])


def _halves(batch):
    return batch[: len(batch) // 2], batch[len(batch) // 2 :]


def exportable(batch):
    """Those that export, each marked if it gives static, deterministic Core ATen."""
    model = _together(batch)
    try:
        with quietly():
            program = torch.export.export(model, model.inputs).run_decompositions()
    except Exception:
        return [s for half in _halves(batch) for s in exportable(half)] if len(batch) > 1 else []
    outside = {
        path
        for node in program.graph.nodes
        if node.op == "call_function" and not _is_core(node)
        for path, _ in node.meta.get("nn_module_stack", {}).values()
    }
    for index, sample in enumerate(batch):
        sample.core = f"cases.{index}" not in outside
    return batch


def _is_core(node):
    results = pytree.tree_leaves(node.meta.get("val"))
    if node.target is operator.getitem or all(result is None for result in results):
        return True
    tags = getattr(node.target, "tags", ())
    static = all(isinstance(n, int) for x in results for n in getattr(x, "shape", ()))
    return static and torch.Tag.core in tags and torch.Tag.nondeterministic_seeded not in tags


def judge(batch, build):
    """Gives each sample its verdict. A batch that fails is split until the culprits stand alone."""
    model = _together(batch)
    try:
        with quietly():
            results = build(model, model.inputs)(*pytree.tree_map(torch.clone, model.inputs))
    except Exception as error:
        refused = isinstance(error, tinsmith.UnsupportedError)
        alike = not batch[0].core and len({sample.name for sample in batch}) == 1
        if len(batch) > 1 and not (refused and alike):
            for half in _halves(batch):
                judge(half, build)
            return
        for sample in batch:
            sample.verdict = Verdict.REFUSED if refused else Verdict.CRASHED
            sample.detail = f"{type(error).__name__}: {error}"
        return
    for sample, result in zip(batch, results, strict=True):
        try:
            assert_same(result, sample.expected, TOLERANCE)
            sample.verdict = Verdict.RIGHT
        except AssertionError as error:
            sample.verdict, sample.detail = Verdict.WRONG, str(error)


def run(chosen, build):
    """Yields each sample that exports, with its verdict."""
    groups = defaultdict(list)
    for sample in chosen:
        groups[sample.name].append(sample)
    core = []
    for group in groups.values():
        exported = [s for batch in _batches(group) for s in exportable(batch)]
        core += [sample for sample in exported if sample.core]
        for batch in _batches([sample for sample in exported if not sample.core]):
            judge(batch, build)
            yield from batch
    for batch in _batches(core):
        judge(batch, build)
        yield from batch


def _batches(items):
    return [items[start : start + BATCH] for start in range(0, len(items), BATCH)]


def builder(target):
    if target == "interpreter":
        return interpreted
    return functools.partial(tinsmith.compile, target=target, verify=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="host", help="a target, or 'interpreter'")
    parser.add_argument("--per-operator", type=int, help="samples for each operator and dtype")
    parser.add_argument("--share", type=float, default=1.0, help="of the operators, from 0 to 1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=(), help="operators, by op_db's names")
    options = parser.parse_args()
    counts, missing = Counter(), {}
    chosen = samples(options.per_operator, options.seed, options.only, options.share)
    for sample in run(chosen, builder(options.target)):
        counts[sample.core, sample.verdict] += 1
        if sample.verdict is Verdict.REFUSED and not sample.core:
            missing[sample.name.split()[0]] = None
        elif sample.verdict is not Verdict.RIGHT:
            scope = "core" if sample.core else "other"
            detail = " ".join(sample.detail.split())[:200]
            print(f"{sample.verdict.value} {scope} {sample.name}: {detail}", flush=True)
            print(f"    {sample.description}")
    print("Refused outside Core ATen:", *missing)
    for core, title in ((True, "Static, deterministic Core ATen"), (False, "Other operators")):
        print(f"{title}: " + ", ".join(f"{counts[core, v]} {v.value}" for v in Verdict))
    return any(counts[core, v] for core in (True, False) for v in (Verdict.WRONG, Verdict.CRASHED))


if __name__ == "__main__":
    raise SystemExit(main())
