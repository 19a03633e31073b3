import itertools
import random

import numpy as np
import pytest

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import (
    Builder,
    DType,
    Interpreter,
    Origin,
    Quantization,
    State,
    TensorType,
    Value,
    constant,
)
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import Clamp, Unary, UnaryFunction
from tinsmith.passes.partition import CpuModules, partition

ROW = TensorType(DType.FLOAT32, (1, 8))


def refusal(node):
    return "it has no sine" if node.op == Unary(UnaryFunction.SIN) else None


def linear(b, x, module=""):
    b.origin = Origin(module)
    weight = np.random.default_rng(len(b.nodes)).normal(0, 0.3, (8, 8))
    return b.add(Linear(), x, constant(weight, DType.FLOAT32), constant(np.ones(8, np.float32)))


def sine(b, x):
    b.origin = Origin("wave", "model.py", 7, "x.sin()")
    return c.unary(b, UnaryFunction.SIN, x)


def build(function):
    b, x = Builder(), Value(ROW)
    outputs = function(b, x)
    return b.finish([x], outputs if isinstance(outputs, list) else [outputs])


def split(function, **options):
    plan = partition(build(function), refusal, "npu", "cpu", **options)
    return [
        (node.op.target, [inner.op.name for inner in node.op.body.nodes]) for node in plan.nodes
    ]


def random_graph(seed):
    pick = random.Random(seed)
    b, x, memory = Builder(), Value(ROW), Value(ROW)
    values = [x, memory]
    for _ in range(25):
        operand = c.add(b, pick.choice(values[-4:]), pick.choice(values))
        values.append(pick.choice([linear, linear, sine])(b, operand))
    state = State("memory", np.ones((1, 8), np.float32), memory, pick.choice(values))
    return b.finish([x], [values[-1], x, constant(2.0), *pick.choices(values, k=3)], [state])


def fewest_regions(graph):
    """The most times that any one path returns to a layer on the accelerator."""
    count = {}
    for node in graph.nodes:
        taken = refusal(node) is None
        count[node] = max(
            count.get(v.producer, 0) + (taken and (not v.producer or bool(refusal(v.producer))))
            for v in node.inputs
        )
    return max(count.values())


@pytest.mark.parametrize("seed", range(20))
def test_regions_alternate_are_as_few_as_possible_and_keep_the_meaning(seed):
    graph = random_graph(seed)
    plan = partition(graph, refusal, "npu", "cpu")
    targets = [node.op.target for node in plan.nodes]
    assert all(first != second for first, second in itertools.pairwise(targets))
    assert targets.count("npu") <= fewest_regions(graph)
    for node in plan.nodes:
        names = {inner.op.name for inner in node.op.body.nodes}
        assert ("Unary" if node.op.target == "npu" else "Linear") not in names
        assert bool(node.op.reason) == (node.op.target == "cpu")
    whole, parts = Interpreter(graph), Interpreter(plan)
    for step in range(2):
        x = np.full((1, 8), step, np.float32)
        for expected, actual in zip(whole.run([x]), parts.run([x]), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_a_skip_connection_around_the_cpu_makes_no_cycle():
    def model(b, x):
        first = linear(b, x)
        return linear(b, c.add(b, first, sine(b, first)))

    assert split(model) == [("npu", ["Linear"]), ("cpu", ["Unary"]), ("npu", ["Binary", "Linear"])]


def test_a_side_branch_joins_the_region_that_it_feeds():
    def model(b, x):
        early = sine(b, x)
        return [early, sine(b, linear(b, x))]

    assert split(model) == [("npu", ["Linear"]), ("cpu", ["Unary", "Unary"])]


def test_a_region_too_small_to_pay_stays_on_the_cpu():
    def model(b, x):
        return sine(b, b.add(Clamp(0.0), sine(b, x)))

    assert split(model) == [("cpu", ["Unary", "Clamp", "Unary"])]
    (region,) = partition(build(model), refusal, "npu", "cpu").nodes
    assert region.op.reason.startswith("it has no sine (Unary in wave (model.py:7): x.sin())")
    assert "too little work" in region.op.reason


def test_a_quantized_sum_stays_with_its_reader():
    codes = Quantization((0.5,))
    b, x = Builder(), Value(TensorType(DType.INT8, (1, 8), codes))
    weight = constant(np.ones((8, 8)), DType.INT8, codes)
    total = b.add(Linear(), x, weight, constant(np.zeros(8), DType.INT32, codes))
    graph = b.finish([x], [b.add(Clamp(0), total)])
    plan = partition(graph, lambda node: "no" if node.op.name == "Clamp" else None, "npu", "cpu")
    assert [node.op.target for node in plan.nodes] == ["cpu"]


def test_strict_names_the_first_fallback():
    with pytest.raises(UnsupportedError, match=r"npu does not take Unary: it has no sine.\n.*wave"):
        split(lambda b, x: sine(b, linear(b, x)), strict=True)


def test_cpu_modules_take_whole_paths_and_are_no_fallback():
    def model(b, x):
        return linear(b, linear(b, linear(b, x, "head.0"), "head"), "header")

    regions = split(model, strict=True, cpu_modules=CpuModules(("head",)))
    assert regions == [("cpu", ["Linear", "Linear"]), ("npu", ["Linear"])]
    with pytest.raises(InputError, match=r"'hed'.*\n.*head.0, head, header"):
        CpuModules(("hed",)).check(build(model))
