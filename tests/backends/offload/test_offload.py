"""What all accelerators share, on one that is the interpreter."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest

from tests.support.random_graphs import layer, tensor, traced
from tests.support.tosa_cases import activation, assert_runs_as_interpreted
from tinsmith.backends.accelerator import Accelerator, AcceleratorOptions, RegionRefusedError
from tinsmith.backends.interface import Footprint, Measurement
from tinsmith.backends.offload.executable import executables_of
from tinsmith.backends.offload.planning import make_plans
from tinsmith.backends.offload.separate import SeparateRegions
from tinsmith.errors import BudgetError, InputError
from tinsmith.ir import Builder, DType, Graph, Interpreter, Origin, State, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.reduction import ArgReduce, TopK
from tinsmith.targets.cpu import PORTABLE


@dataclass
class Interpreted:
    region: Graph
    footprint = Footprint(1000, 10, estimated_cycles=7)
    runs_on = "a toy"

    def run(self, inputs):
        return Interpreter(self.region).run(inputs)

    def measure(self, inputs):
        return Measurement()

    def export(self, name):
        return {f"{name}.toy": b""}


@dataclass(frozen=True)
class Toy(Accelerator):
    """Its rules refuse top-k, and only its compiler knows that it cannot give five channels."""

    attempts: list = field(default_factory=list)

    def refusal(self, node):
        return "no top-k" if isinstance(node.op, TopK) else None

    def compile(self, region):
        self.attempts.append(region)
        assert not any(value.dtype is DType.INT64 for value in (*region.inputs, *region.outputs))
        if any(
            node.outputs[0].shape[-1] == 5 for node in region.nodes if node.op.name == "Rescale"
        ):
            raise RegionRefusedError("five is odd")
        return Interpreted(region)


def packaged(graph, toy=None, **settings):
    toy = toy or Toy("toy", PORTABLE)
    return SeparateRegions(make_plans([graph], toy, AcceleratorOptions(**settings)), toy, 1)


def offloaded(graph, toy=None, **settings):
    return executables_of(packaged(graph, toy, **settings))[0]


def remembering():
    b, x, memory = Builder(Origin("cell")), tensor(2, 6), tensor(2, 6)
    total = c.unary(b, UnaryFunction.TANH, layer(b, Linear(), c.add(b, x, memory), 6))
    best, indices = b.add_multiple(TopK(3, 1), total)
    outputs = [layer(b, Linear(), best, 4), indices, memory, constant([1, 2], DType.INT32), x]
    return b.finish([x], outputs, [State("memory", np.ones((2, 6), np.float32), memory, total)])


def test_state_lasts_between_runs_and_outlives_a_measurement():
    graph, x = remembering(), np.linspace(-1, 1, 12, dtype=np.float32).reshape(2, 6)
    executable, interpreter = offloaded(graph), Interpreter(graph)
    for step in range(4):
        if step == 2:
            executable.reset()
            interpreter.reset()
        measured = executable.measure([x])
        for actual, expected in zip(executable.run([x]), interpreter.run([x]), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    assert measured.seconds is None
    assert any(cost.seconds is not None for cost in measured.layers)
    assert executable.runs_on.startswith("a toy, and ")


def test_the_footprint_is_the_sum_and_is_held_to_the_budget():
    packaging = packaged(remembering())
    footprint = executables_of(packaging)[0].footprint
    assert footprint.estimated_cycles == 14
    assert footprint.arena_bytes >= 2000 + 48 + 48
    assert packaging.within(footprint.arena_bytes) is packaging
    with pytest.raises(BudgetError, match="The peak is in cell"):
        packaging.within(footprint.arena_bytes - 1)


def test_the_export_says_how_its_regions_connect():
    files = offloaded(remembering()).export("net")
    plan = json.loads(files["net_plan.json"])
    assert [region["target"] for region in plan["regions"]] == ["toy", "portable", "toy"]
    assert {"net_region0.toy", "net_region1.c", "net_region1.h", "net_region2.toy"} <= files.keys()
    assert all(region["name"].encode() in files["README.md"] for region in plan["regions"])
    stored = {n: files[t["file"]] for n, t in enumerate(plan["tensors"]) if "file" in t}
    (state,) = plan["states"]
    assert stored[state["tensor"]] == np.ones(12, np.float32).tobytes()
    known = {*plan["inputs"], *stored}
    for region in plan["regions"]:
        assert known.issuperset(region["inputs"])
        known.update(region["outputs"])
    assert known.issuperset([*plan["outputs"], state["update"]])


def test_a_compilers_refusal_is_narrowed_down_to_one_layer_in_few_attempts():
    def model(b, x):
        for index in range(32):
            b.origin = Origin(f"layer{index}")
            x = layer(b, Linear(), x, 5 if index == 19 else 8)
        return x

    graph, toy = traced(model, activation(DType.INT8, 2, 8)), Toy("toy", PORTABLE)
    executable = offloaded(graph, toy)
    _, on_cpu, _ = executable.partitions
    assert on_cpu.ops == ("Linear", "Rescale")
    assert on_cpu.reason == "five is odd (Linear in layer19)"
    assert len(toy.attempts) <= 1 + 5 + 2
    assert_runs_as_interpreted(executable, graph)


def test_integers_are_converted_and_checked_at_the_boundary_even_when_strict():
    def model(b, ids):
        rows = b.add(Take(0), constant(np.eye(6, dtype=np.float32)), ids)
        return b.add(ArgReduce(1), rows)

    executable = offloaded(traced(model, tensor(3, dtype=DType.INT64)), strict=True)
    assert [partition.target for partition in executable.partitions] == ["toy"]
    (found,) = executable.run([np.array([5, 0, 2])])
    assert (found.dtype, found.tolist()) == (np.int64, [[5], [0], [2]])
    with pytest.raises(InputError, match="out of range"):
        executable.run([np.array([2**32, 0, 0])])


def test_a_model_that_computes_nothing():
    x = tensor(2)
    executable = offloaded(Builder().finish([x], [x]))
    assert executable.run([np.ones(2, np.float32)])[0].tolist() == [1, 1]
    assert (executable.partitions, executable.footprint.arena_bytes) == ((), 0)
