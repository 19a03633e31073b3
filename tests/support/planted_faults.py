"""Plants seeded faults in the passes, the quantizer and the kernels, and sees what `compile` says.

Whether a fault matters is decided apart from the checker, on inputs that the compile never sees.
CI runs a sample. `python -m tests.support.planted_faults 100` runs as many for each stage.
"""

import dataclasses
import functools
import random
import sys
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import tinsmith
from tests.support.programs import spoiled
from tinsmith import api
from tinsmith.backends import c
from tinsmith.backends.c.executable import CExecutable
from tinsmith.frontends.dispatch import import_entry_points
from tinsmith.ir import Interpreter, InvalidGraphError, Value
from tinsmith.ir.runs import run_steps
from tinsmith.ops import compose
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.verify import locate

STAGES = ("pass", "quantizer", "kernel")
NOTICEABLE_DB, NEGLIGIBLE_DB = 10, 48
"""A fault in the quantizer changes a result if it adds 10 dB of error, and leaves under 48 dB."""


class Vision(nn.Module):
    shape = (1, 3, 8, 8)

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1, bias=False)
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False)
        self.head = nn.Linear(32, 12)

    def forward(self, x):
        y = F.max_pool2d(self.stem(x).relu(), 2)
        y = y + F.hardswish(self.depthwise(y))
        return self.head(F.avg_pool2d(y, 2).flatten(1))


class Attending(nn.Module):
    shape = (6, 8)

    def __init__(self):
        super().__init__()
        self.norm, self.mix, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x):
        q, k, v = self.mix(self.norm(x)).chunk(3, 1)
        return x * self.out((q @ k.T).softmax(1) @ v).sigmoid()


class Streaming(nn.Module):
    shape = (2, 6)

    def __init__(self):
        super().__init__()
        self.feed, self.recall = nn.Linear(6, 10, bias=False), nn.Linear(10, 10, bias=False)
        self.register_buffer("state", torch.zeros(2, 10))

    def forward(self, x):
        self.state.copy_((self.feed(x) - self.recall(self.state)).tanh())
        return self.state * 2


@functools.cache
def subject(kind):
    """Returns an imported model, its calibration data, and other calls with PyTorch's outputs."""
    torch.manual_seed(0)
    model, data = kind().eval().requires_grad_(False), torch.randn(32, *kind.shape)
    (imported,) = import_entry_points(model, {"forward": ((data[0],), None)}).values()
    unseen = [[x.numpy()] for x in data[16:]]
    return imported, list(data[:16]), unseen, run_steps(imported.graph, imported.oracle, unseen)


def spoil_a_constant(rng, b, node, inputs):
    index = rng.choice([i for i, value in enumerate(inputs) if value.data is not None])
    data = np.atleast_1d(inputs[index].data).copy()
    how = rng.choice(["shift", "shrink", "clear a row"])
    if how == "clear a row":
        data[rng.randrange(len(data))] = 0
    data = {"shift": np.roll(data, 1), "shrink": data * 0.8}.get(how, data).astype(data.dtype)
    inputs[index] = Value(inputs[index].type, data.reshape(inputs[index].shape))
    return b.add_multiple(node.op, *inputs)


def swap_operands(rng, b, node, inputs):
    return b.add_multiple(node.op, inputs[1], inputs[0], *inputs[2:])


def skip_the_operator(rng, b, node, inputs):
    return inputs[:1]


def change_the_gain(rng, b, node, inputs):
    gain = rng.choice([0.5, 0.9, 0.98])
    rescale = vars(node.op).get("rescale", node.op)
    if not isinstance(rescale, Rescale):
        return [compose.mul(b, b.add(node.op, *inputs), gain)]
    multipliers = tuple(int(multiplier * gain) for multiplier in rescale.multipliers)
    wrong = dataclasses.replace(rescale, multipliers=multipliers)
    op = wrong if rescale is node.op else dataclasses.replace(node.op, rescale=wrong)
    return b.add_multiple(op, *inputs)


def with_a_fault(graph, seed):
    """Returns a valid graph in which one node is wrong, and a description of the fault."""
    rng = random.Random(seed)
    while True:
        victim = rng.choice(graph.nodes)
        fault = rng.choice([spoil_a_constant, swap_operands, skip_the_operator, change_the_gain])

        def spoil(b, node, inputs, victim=victim, fault=fault):
            if node is not victim:
                return None
            results = fault(rng, b, node, inputs)
            if [value.type for value in results] != [value.type for value in node.outputs]:
                raise InvalidGraphError("the fault changes a type")
            return results

        try:
            return spoiled(graph, spoil), f"{fault.__name__} of {victim}"
        except (InvalidGraphError, IndexError):
            continue


def error_of(graph, unseen, expected):
    """Returns the graph's RMS error on the unseen calls, relative to PyTorch's outputs."""
    outputs = run_steps(graph, Interpreter(graph), unseen)
    real = np.array([graph.outputs[0].type.decode(step[0]) for step in outputs])
    return np.linalg.norm(real - np.array(expected)[:, 0]) / np.linalg.norm(expected)


def trial(stage, seed, zeros):
    """Compiles with one fault. Returns whether it matters, what `compile` did, and the fault."""
    rng = random.Random(f"{stage} {seed}")
    imported, data, unseen, expected = subject(rng.choice([Vision, Attending, Streaming]))
    choices = ["int8", "int8", "a16w8", "dynamic-int8"] if stage == "quantizer" else ["int8"]
    precision = rng.choice(choices + ["float32"] * (stage != "quantizer"))
    example = [np.zeros_like(x) if zeros else x for x in imported.example]
    planted = {}

    def plant(sound, wrong=None, description="ranges from data that is too quiet"):
        if wrong is None:
            wrong, description = with_a_fault(sound, rng.random())
        before, after = (error_of(graph, unseen, expected) for graph in (sound, wrong))
        if stage == "quantizer":
            allowed = max(before * 10 ** (NOTICEABLE_DB / 20), 10 ** (-NEGLIGIBLE_DB / 20))
            planted["matters"] = not after < allowed
        else:
            results = (run_steps(g, Interpreter(g), unseen) for g in (sound, wrong))
            planted["matters"] = not np.allclose(*results, rtol=1e-3, atol=1e-5)
        planted["fault"] = f"{precision}: {description}"
        return wrong

    def quantize(graph, precision, calibration, *rest, sound=api.quantize, **options):
        calls, wrong = list(calibration), None
        result = sound(graph, precision, calls, *rest, **options)
        if rng.random() < 0.1:
            quiet = [[x * np.float32(0.4) for x in call] for call in calls]
            wrong = sound(graph, precision, quiet, *rest, **options).graph
        return dataclasses.replace(result, graph=plant(result.graph, wrong))

    owner, name, faulty = {
        "pass": (api, "simplify", lambda graph, sound=api.simplify: plant(sound(graph))),
        "quantizer": (api, "quantize", quantize),
        "kernel": (c, "compile_graph", lambda g, *r, sound=c.compile_graph: sound(plant(g), *r)),
    }[stage]
    entry_points = {"forward": dataclasses.replace(imported, example=example)}
    with (
        mock.patch.object(owner, name, faulty),
        mock.patch.object(api, "import_entry_points", return_value=entry_points),
        # Only a kernel's fault needs C to be built, and no fault needs to be located here.
        mock.patch.object(c, "_executable", c._executable if stage == "kernel" else CExecutable),
        mock.patch.object(locate, "in_stage", return_value=None),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            warning = tinsmith.compile(None, (), "portable", precision, data).report.warning
            outcome = "warned" if warning else "passed"
        except tinsmith.MismatchError:
            outcome = "refused"
    return planted["matters"], outcome, planted["fault"]


if __name__ == "__main__":
    missed = 0
    for stage in sys.argv[2:] or STAGES:
        counts = Counter()
        for seed in range(int(sys.argv[1])):
            for zeros in (False, True):
                matters, outcome, fault = trial(stage, seed, zeros)
                counts[f"{'change a result' if matters else 'are harmless'}, {outcome}"] += 1
                if matters and outcome == "passed":
                    missed += 1
                    print(f"missed: {stage}, seed {seed}, zeros={zeros}, {fault}")
        print(stage, dict(sorted(counts.items())))
    sys.exit(bool(missed))
