"""Keeps the support rules true: QNN computes rightly what they take, and fails what they refuse."""

import contextlib

import numpy as np
import pytest

from tests.support import qnn_trials as trials
from tests.support.qnn_trials import Element
from tinsmith.backends.accelerator import RegionRefusedError
from tinsmith.backends.qnn import Qnn, support
from tinsmith.ir import Builder, DType, Interpreter, InvalidGraphError, Value, constant
from tinsmith.ops.elementwise import Binary, BinaryFunction, Cast, Clamp, Unary, UnaryFunction
from tinsmith.ops.quantized.primitives import Reinterpret, Rescale, scale_of
from tinsmith.ops.reduction import ArgReduce, Reduce, Reduction, Scan
from tinsmith.passes.lower import lower
from tinsmith.passes.ranges import IntegerRanges
from tinsmith.targets import cpu, find, qnn
from tinsmith.verify.comparison import sqnr_db

pytestmark = pytest.mark.usefixtures("qnn_simulator")

LEAST_TAKEN = {
    Element.FLOAT16: 99,
    Element.LARGE_INT32: 25,
    Element.SMALL_INT32: 40,
    Element.BOOL: 15,
    Element.INT8: 90,
    Element.A16W8: 70,
}


def is_taken(graph):
    return graph.nodes and not any(support.refusal(node, IntegerRanges()) for node in graph.nodes)


def lowered(graph):
    return lower(graph, lambda node: not support.refusal(node, IntegerRanges()))


def is_bounded_or_split(graph):
    """Whether shared rules bring it to QNN with no more error than QNN's own operators have."""
    ops = [node.op for node in graph.nodes]
    functions = {op.function.value for op in ops if isinstance(op, Unary)}
    is_meant = functions & {"exp", "tanh", "sigmoid", "silu", "sin", "cos", "rsqrt"}
    is_meant = is_meant or {op.name for op in ops} & {"Compare", "AveragePool", "Take", "Linear"}
    return is_meant and is_taken(lowered(graph))


def simulated(graph, inputs, target="qnn-sm8650"):
    return Qnn(target, cpu.PORTABLE, find(target)).compile(graph).run(inputs)


def is_right(value, expected, actual, wide_db):
    """Integers are exact, and 8-bit codes within a step."""
    if value.dtype is DType.INT8:
        return np.abs(expected.astype(int) - actual).max() <= 1
    if value.dtype.is_float or value.type.quantization:
        return sqnr_db(expected, actual) >= wide_db
    return np.array_equal(expected, actual)


def wrong(cases, target="qnn-sm8650", lowers=False):
    """The names of the cases that the simulator gets wrong, as they are or once lowered."""
    graph, inputs = trials.joined(cases.values())
    names = [name for name, (part, _) in cases.items() for _ in part.outputs]
    actual = simulated(lowered(graph) if lowers else graph, inputs, target)
    pairs = zip(Interpreter(graph).run(inputs), actual, strict=True)
    return [
        name
        for name, value, (expected, actual) in zip(names, graph.outputs, pairs, strict=True)
        # QNN multiplies two 16-bit matrices with one of them in 8 bits.
        if not is_right(value, expected, actual, 40 if "matmul" in name else 55)
    ]


@pytest.mark.parametrize("element", Element)
def test_what_the_rules_take_is_computed_rightly(element):
    cases = {}
    for name in trials.TRIALS:
        with contextlib.suppress(InvalidGraphError):
            cases[name] = trials.build(name, element)
    taken = {
        name: case
        for name, case in cases.items()
        if is_taken(case[0]) or is_bounded_or_split(case[0])
    }
    assert len(taken) >= LEAST_TAKEN[element]
    assert wrong(taken, lowers=True) == []


def followed(case, make_op):
    graph, inputs = case
    b = Builder()
    (y,) = b.inline(graph, *graph.inputs)
    return b.finish(graph.inputs, [b.add(make_op(y.type), y)]), inputs


def rescale_to(dtype, gain=1.0):
    def make_op(x):
        scale = scale_of(x) * 256.0 ** (x.dtype.itemsize - dtype.itemsize)
        return Rescale.by([gain * scale_of(x) / scale], trials.codes(dtype, scale))

    return make_op


def ending_in(case, dtype):
    """A layer whose result has another width than its operands."""
    graph, inputs = case
    b, (*body, last) = Builder(), graph.nodes
    b.nodes += body
    finer = 256.0 ** (dtype.itemsize - last.output.dtype.itemsize)
    factors = np.ldexp(last.op.multipliers, np.negative(last.op.shifts)) * finer
    result = trials.codes(dtype, scale_of(last.output.type) / finer)
    rescale = Rescale.by(factors.tolist(), result, last.inputs[0].dtype)
    return b.finish(graph.inputs, [b.add(rescale, *last.inputs)]), inputs


def test_operators_that_qnn_fuses_or_that_change_the_width():
    half, narrow, wide = (
        trials.build("conv", element) for element in (Element.FLOAT16, Element.INT8, Element.A16W8)
    )
    cases = {
        "float relu": followed(half, lambda _: Clamp(0.0)),
        "float relu6": followed(half, lambda _: Clamp(0.0, 6.0)),
        "narrow relu": followed(narrow, lambda x: Clamp(x.zero_point, 127)),
        "wide relu": followed(wide, lambda _: Clamp(0, 32767)),
        "wide clamp": followed(wide, lambda _: Clamp(-5000, 9000)),
        "new scale": followed(
            wide, lambda _: Reinterpret(trials.codes(DType.INT16, 3.0).quantization)
        ),
        "gain": followed(wide, rescale_to(DType.INT16, 0.7)),
        "widened": followed(trials.build("reshape", Element.INT8), rescale_to(DType.INT16)),
        "narrowed": followed(wide, rescale_to(DType.INT8)),
        "narrow to wide": ending_in(narrow, DType.INT16),
        "wide to narrow": ending_in(wide, DType.INT8),
    }
    assert all(is_taken(graph) for graph, _ in cases.values())
    assert wrong(cases) == []


@pytest.mark.parametrize("element", [Element.FLOAT16, Element.INT8, Element.A16W8])
def test_an_output_may_be_read_inside_its_region_and_have_a_twin(element):
    def case(name):
        graph, inputs = trials.build(name, element)
        b = Builder()
        (y,) = b.inline(graph, *graph.inputs)
        unchanged = [b.add(Clamp(), x) for x in (y, graph.inputs[0])]
        return b.finish(graph.inputs, [y, b.add(Clamp(0), y), *unchanged]), inputs

    assert wrong({name: case(name) for name in ("conv", "add", "reshape", "softmax")}) == []


def one_node(op, *arrays):
    b, ports = Builder(), [Value(constant(array).type) for array in arrays]
    return b.finish(ports, b.add_multiple(op, *ports)), list(arrays)


def test_what_the_rules_call_wrong_is_wrong():
    large = np.array([2**30, 2**30 + 2, 2**30 + 1, 5], np.int32)
    zeros, tail = np.zeros(4, np.float16), np.linspace(-4, -2.5, 32, dtype=np.float16)
    cases = {
        "overflow": one_node(Binary(BinaryFunction.ADD), large, large),
        "argmax": one_node(ArgReduce(0, True, DType.INT32), large),
        "sum": one_node(Reduce(Reduction.SUM, (0,)), large[1::2]),
        "beyond float16": one_node(Cast(DType.FLOAT16), large),
        "to bool": one_node(Cast(DType.BOOL), -large),
        "power": one_node(Binary(BinaryFunction.POW), zeros, zeros),
        "gelu": one_node(Unary(UnaryFunction.GELU), tail),
        "running sum": one_node(Scan(Reduction.SUM, 0), np.full(5000, 0.8, np.float16)),
    }
    assert not any(is_taken(graph) for graph, _ in cases.values())
    assert wrong(cases) == list(cases)


@pytest.mark.parametrize(
    ("name", "element"),
    [
        ("transpose of rank 5", Element.LARGE_INT32),
        ("deconv dilated", Element.FLOAT16),
        ("max pool dilated", Element.INT8),
        ("max pool 3-d", Element.FLOAT16),
        ("neg", Element.LARGE_INT32),
        ("select", Element.BOOL),
    ],
)
def test_what_the_rules_call_missing_is_refused(name, element):
    graph, inputs = trials.build(name, element)
    assert not is_taken(graph)
    with pytest.raises(RegionRefusedError, match="QNN refuses this"):
        simulated(graph, inputs)


@pytest.mark.parametrize("target", qnn.TARGETS, ids=lambda target: target.name)
@pytest.mark.sampled(5)
def test_each_soc_computes_in_each_of_its_precisions(target):
    cases = {
        f"{name} in {precision}": trials.build(name, Element(precision))
        for name in ("conv", "add", "softmax")
        for precision in target.precisions
    }
    assert wrong(cases, target.name) == []
