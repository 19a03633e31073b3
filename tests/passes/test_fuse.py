from tests.support.random_graphs import CODES, assert_same, layer, tensor, traced, window
from tinsmith.ir import DType
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.nested import Fused
from tinsmith.ops.quantized.binary import QuantizedAdd
from tinsmith.passes.fuse import fuse


def groups(graph, kind=lambda node: 0):
    fused = fuse(graph, lambda node: isinstance(node.op, Conv), kind)
    assert_same(graph, fused)
    bodies = [n.op.body.nodes if isinstance(n.op, Fused) else [n] for n in fused.nodes]
    return [" ".join(node.op.name for node in body) for body in bodies]


def convolved(b, x):
    return layer(b, Conv(window(1, 1)), x, 4)


def test_a_residual_and_an_activation_join_their_convolution():
    graph = traced(lambda b, x: b.add(Clamp(0.0), c.add(b, convolved(b, x), x)), tensor(1, 3, 3, 4))
    assert groups(graph) == ["Conv Binary Clamp"]


def test_each_branch_of_a_shortcut_keeps_its_own_rescale():
    def model(b, x):
        add = QuantizedAdd((9000, 7000), 14, DType.INT8, CODES)
        return b.add(add, convolved(b, x), convolved(b, x))

    graph = traced(model, tensor(1, 3, 3, 4, dtype=DType.INT8, quantization=CODES))
    assert groups(graph) == ["Conv Rescale", "Conv Rescale QuantizedAdd"]


def test_a_value_that_is_needed_elsewhere_is_computed_once():
    def model(b, x):
        y = convolved(b, x)
        return y, c.mul(b, y, c.unary(b, UnaryFunction.TANH, y))

    assert groups(traced(model, tensor(1, 3, 3, 4))) == ["Conv", "Unary Binary"]


def test_a_broadcast_operand_is_not_computed_for_each_element():
    def model(b, x, gate):
        return c.mul(b, x, c.unary(b, UnaryFunction.SIGMOID, gate))

    assert groups(traced(model, tensor(5, 4), tensor(1, 4))) == ["Unary", "Binary"]


def test_kinds_stay_apart():
    graph = traced(lambda b, x: b.add(Clamp(0.0), c.add(b, convolved(b, x), x)), tensor(1, 3, 3, 4))
    assert groups(graph, lambda node: isinstance(node.op, Clamp)) == ["Conv Binary", "Clamp"]


def test_a_kernel_takes_only_a_few_operands():
    def model(b, first, *others):
        for other in others:
            first = c.add(b, first, other)
        return first

    graph = traced(model, *(tensor(3) for _ in range(40)))
    fused = fuse(graph, lambda node: False, lambda node: 0)
    assert_same(graph, fused)
    assert 2 < max(len(node.inputs) for node in fused.nodes) <= 6
