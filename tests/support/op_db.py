"""Runs PyTorch's own operator samples in C and on the interpreter, and counts the verdicts.

python -m tests.support.op_db [--journal FILE] [--per-operator 4] [--only NAME ...]

An export and a build cost far more than a sample, so many samples share one model.
"""

import argparse
import gc
import json
import operator
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

import tinsmith
from tests.support.eager import Function, Together, assert_same
from tinsmith.frontends.torch.capture import quietly
from tinsmith.frontends.torch.decompose import imports_as_it_is

DTYPES = (torch.float32, torch.int64, torch.bool)
TOLERANCE = 2e-4
BATCH = 160

# Their results are memory that nobody wrote.
UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")
# PyTorch leaves open which of equal values these pick. Each has `dim` at this place in `args`.
TIED = {"topk": 1, "kthvalue": 1, "median": 0}
# These leave the order of equal values open too, so the oracle is asked for the stable one.
SORTS = ("sort", "argsort")
_CASE = re.compile(r"\bcases\.(\d+)")


class Verdict(StrEnum):
    RIGHT = "right"
    REFUSED = "refused"
    WRONG = "wrong"
    CRASHED = "crashed"
    NOT_EXPORTED = "not exported"


FAULTS = (Verdict.WRONG, Verdict.CRASHED)


@dataclass(eq=False)
class Sample:
    """`group` names the operator and the dtype. A direct sample needs no decomposition."""

    group: str
    index: int
    module: Function
    inputs: tuple
    expected: Any
    description: str
    operators: frozenset = frozenset()
    is_direct: bool = False
    is_core: bool = False
    verdict: Verdict | None = None
    detail: str = ""

    @property
    def name(self):
        return f"{self.group} {self.index}"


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
            torch.manual_seed(0)
            with quietly():
                # `sample_inputs` would read the source of every frame on the stack.
                given = list(enumerate(info.sample_inputs_func(info, "cpu", dtype, False)))
                if per_operator:
                    given = chance.sample(given, min(per_operator, len(given)))
                made = [_sample(info, dtype, *sample) for sample in given]
            yield from filter(None, made)


def _sample(info, dtype, index, given):
    leaves, structure = pytree.tree_flatten((given.input, given.args, given.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def call(*tensors, **settings):
        filled = dict(enumerate(leaves)) | dict(zip(places, tensors, strict=True))
        first, args, kwargs = pytree.tree_unflatten(filled.values(), structure)
        result = info.op(first, *args, **kwargs | settings)
        if info.name in TIED and isinstance(result, tuple) and not dtype.is_floating_point:
            dim = kwargs.get("dim", (*args, -1, -1)[TIED[info.name]])
            values, indices = result
            return values, first.gather(
                dim, indices if indices.ndim == first.ndim else indices.unsqueeze(dim)
            )
        return tuple(result) if isinstance(result, torch.Size) else result

    stable = {"stable": True} if info.name in SORTS and not given.args else {}
    try:
        inputs = tuple(leaves[place].detach().clone() for place in places)
        expected = call(*(tensor.clone() for tensor in inputs), **stable)
    except Exception:
        return None
    group = f"{info.full_name} {str(dtype).removeprefix('torch.')}"
    return Sample(group, index, Function(call), inputs, expected, given.summary())


class _Batch(Together):
    """Notes the samples that raise, so that one trace finds them all."""

    def __init__(self, batch, note):
        super().__init__([(sample.module, sample.inputs) for sample in batch])
        self.note = note

    def forward(self, inputs):
        results = []
        for index, (case, own) in enumerate(zip(self.cases, inputs, strict=True)):
            try:
                results.append(case(*own))
            except Exception:
                self.note(index)
        return results


def _inputs(batch):
    return tuple(tuple(map(torch.clone, sample.inputs)) for sample in batch)


def _halves(batch):
    return batch[: len(batch) // 2], batch[len(batch) // 2 :]


def _exports(batch, decomposed):
    """Yields lists of the samples that export, each with its program."""
    if not batch:
        return
    failed = set()
    model = _Batch(batch, failed.add)
    try:
        with quietly(), torch.no_grad():
            program = torch.export.export(model, (_inputs(batch),))
            program = program.run_decompositions() if decomposed and not failed else program
    except Exception:
        program = None
    if failed:
        yield from _exports([s for i, s in enumerate(batch) if i not in failed], decomposed)
    elif program:
        yield batch, program
    elif len(batch) > 1:
        for half in _halves(batch):
            yield from _exports(half, decomposed)


def _calls(batch, program):
    """Yields each sample with its own nodes."""
    nodes = defaultdict(list)
    for node in program.graph.nodes:
        paths = (path for path, _ in node.meta.get("nn_module_stack", {}).values())
        if node.op == "call_function" and (found := _CASE.search(" ".join(paths))):
            nodes[int(found[1])].append(node)
    return ((sample, nodes[index]) for index, sample in enumerate(batch))


def _is_core(node):
    results = pytree.tree_leaves(node.meta.get("val"))
    if node.target is operator.getitem or all(result is None for result in results):
        return True
    tags = getattr(node.target, "tags", ())
    static = all(isinstance(n, int) for x in results for n in getattr(x, "shape", ()))
    return static and torch.Tag.core in tags and torch.Tag.nondeterministic_seeded not in tags


class Judge:
    """Gives samples their verdicts. With `decomposed`, it compiles their Core ATen form."""

    def __init__(self, target="host", decomposed=False):
        self.target = target
        self.decomposed = decomposed
        self._is_core = {}

    def run(self, chosen):
        """Yields each sample as it is judged.

        One of each group goes first. The others then share a model with groups that fared alike,
        since one refusal or one decomposition costs the whole model another trace.
        """
        groups = defaultdict(list)
        for sample in chosen:
            groups[sample.group].append(sample)
        yield from self._in_batches([first for first, *_ in groups.values()], BATCH // 4)
        alike = defaultdict(list)
        for first, *others in groups.values():
            alike[first.verdict, first.is_direct] += others
        for others in alike.values():
            yield from self._in_batches(others, BATCH)

    def _in_batches(self, chosen, size):
        for start in range(0, len(chosen), size):
            batch = chosen[start : start + size]
            self._judge(batch)
            self._classify(
                [sample for sample in batch if sample.verdict is not Verdict.NOT_EXPORTED]
            )
            yield from batch

    def _judge(self, batch):
        for sample in batch:
            sample.verdict = Verdict.NOT_EXPORTED
        for exported, program in _exports(batch, self.decomposed):
            for sample, nodes in _calls(exported, program):
                sample.operators = frozenset(node.target for node in nodes)
                sample.is_direct = all(map(imports_as_it_is, nodes))
                sample.is_core = all(map(_is_core, nodes))
            try:
                self._compare(exported, program)
            except Exception as error:
                self._blame(exported, error)

    def _compare(self, batch, program):
        def compiled(verify):
            with (
                quietly(),
                mock.patch("tinsmith.frontends.refusals._MOST_PLACES", 100 * BATCH),
            ):
                return tinsmith.compile(program, target=self.target, verify=verify)

        try:
            built, alarm = compiled(verify=True), None
        except tinsmith.MismatchError as error:
            built, alarm = compiled(verify=False), error
        for sample in batch:
            sample.verdict = Verdict.RIGHT
        for place, call in ((self.target, built), ("interpreter", built.reference)):
            for sample, result in zip(batch, call(_inputs(batch)), strict=True):
                try:
                    assert_same(result, sample.expected, TOLERANCE)
                except AssertionError as error:
                    sample.verdict = Verdict.WRONG
                    sample.detail += f"on {place}: {error} "
        if alarm and all(sample.verdict is Verdict.RIGHT for sample in batch):
            raise alarm

    def _blame(self, batch, error):
        """A refusal names its samples. Other failures are split until the culprits stand alone."""
        is_refusal = isinstance(error, tinsmith.UnsupportedError)
        reasons = {0: f"{type(error).__name__}: {error}"} if len(batch) == 1 else {}
        for paragraph in re.split(r"\n(?=\S)", str(error)) if is_refusal else ():
            found = re.findall(r"\b(?:cases|output)\.(\d+)", paragraph)
            reasons |= dict.fromkeys(map(int, found), paragraph.splitlines()[0])
        for index, reason in reasons.items():
            batch[index].verdict = Verdict.REFUSED if is_refusal else Verdict.CRASHED
            batch[index].detail = reason
        rest = [sample for index, sample in enumerate(batch) if index not in reasons]
        for part in [rest] if reasons else _halves(batch):
            self._judge(part)

    def _classify(self, batch):
        """Marks those that PyTorch decomposes into static, deterministic Core ATen.

        One sample answers for all of its group with the same operators and the same outcome.
        """

        def key(sample):
            return sample.group, sample.operators, sample.verdict, sample.detail

        unsure = [sample for sample in batch if not sample.is_core]
        new = {key(sample): sample for sample in unsure if key(sample) not in self._is_core}
        self._is_core |= dict.fromkeys(new, False)
        for exported in _exports(list(new.values()), decomposed=True):
            for sample, nodes in _calls(*exported):
                self._is_core[key(sample)] = all(map(_is_core, nodes))
        for sample in unsure:
            sample.is_core = self._is_core[key(sample)]


def _read(journal):
    lines = journal.read_text().splitlines() if journal and journal.exists() else []
    return {record["name"]: record for record in map(json.loads, lines)}


def _summarize(records):
    counts = Counter((record["core"], record["verdict"]) for record in records)
    reasons = Counter(
        (record["name"].split()[0], record["detail"])
        for record in records
        if record["core"] and record["verdict"] == Verdict.REFUSED
    )
    for (name, reason), count in sorted(reasons.items()):
        print(f"refused {count} of {name}: {reason}")
    for core, title in ((True, "Static, deterministic Core ATen"), (False, "Others")):
        print(
            f"{title}: " + ", ".join(f"{counts[core, v]} {v}" for v in Verdict if counts[core, v])
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="host")
    parser.add_argument("--decomposed", action="store_true", help="compile the Core ATen form")
    parser.add_argument("--per-operator", type=int, help="samples for each operator and dtype")
    parser.add_argument("--share", type=float, default=1.0, help="of the operators, from 0 to 1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=(), help="operators, by op_db's names")
    parser.add_argument("--journal", type=Path, help="keeps verdicts, so that a run can resume")
    parser.add_argument("--again", nargs="*", default=FAULTS, help="the journal's to run again")
    options = parser.parse_args()
    records = _read(options.journal)
    settled = {name for name, record in records.items() if record["verdict"] not in options.again}
    chosen = samples(options.per_operator, options.seed, options.only, options.share)
    chosen = [sample for sample in chosen if sample.name not in settled]
    print(f"{len(chosen)} samples to judge", flush=True)
    # Source lines and the collector's walks over every sample would take a third of the time.
    torch.fx.config.do_not_emit_stack_traces = True
    gc.freeze()
    gc.set_threshold(50_000)
    for sample in Judge(options.target, options.decomposed).run(chosen):
        detail = " ".join(sample.detail.split())[:300]
        record = {"name": sample.name, "core": sample.is_core, "verdict": sample.verdict}
        records[sample.name] = record = record | {"detail": detail}
        if options.journal:
            with options.journal.open("a") as journal:
                print(json.dumps(record), file=journal)
        if sample.verdict in FAULTS:
            print(f"{sample.verdict}: {sample.name}: {detail}\n  {sample.description}", flush=True)
    _summarize(records.values())
    return any(record["verdict"] in FAULTS for record in records.values())


if __name__ == "__main__":
    raise SystemExit(main())
