from dataclasses import replace

import numpy as np
import pytest

from tests.support.random_graphs import kinds, tensor, traced
from tinsmith.errors import InputError
from tinsmith.ir import (
    Builder,
    DType,
    Interpreter,
    InvalidGraphError,
    Origin,
    Quantization,
    State,
    TensorType,
    rewrite,
    rule,
    to_text,
    verify,
)
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Unary, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Reshape


def negated(b, x, times):
    for _ in range(times):
        x = c.unary(b, UnaryFunction.NEG, x)
    return x


def test_a_type_rule_runs_as_a_node_is_made():
    with pytest.raises(InvalidGraphError, match="cannot become"):
        Builder().add(Reshape((5,)), tensor(2, 3))


def test_the_verifier_finds_a_use_before_its_definition():
    graph = traced(lambda b, x: negated(b, x, 2), tensor(3))
    verify(graph)
    with pytest.raises(InvalidGraphError, match="before it is defined"):
        verify(replace(graph, nodes=graph.nodes[::-1]))


def test_rules_run_to_a_fixed_point_on_a_deep_graph():
    @rule(Unary)
    def cancel(b, node):
        inner = node.inputs[0].made_by(Unary)
        return inner.inputs[0] if inner else None

    graph = traced(lambda b, x: negated(b, x, 5001), tensor(3))
    assert kinds(rewrite(graph, [cancel])) == {"Unary": 1}


def test_a_rule_that_changes_a_type_is_named():
    @rule(Unary)
    def flatten(b, node):
        return c.reshape(b, node.inputs[0], (6,))

    with pytest.raises(InvalidGraphError, match="the rule flatten"):
        rewrite(traced(lambda b, x: negated(b, x, 1), tensor(2, 3)), [flatten])


def test_states_are_written_back_as_if_at_once():
    first, second = tensor(1), tensor(1)
    states = [
        State("a", np.float32([1]), first, second),
        State("b", np.float32([2]), second, first),
    ]
    interpreter = Interpreter(Builder().finish([], [first], states))
    assert [interpreter.run([])[0].item() for _ in range(3)] == [1, 2, 1]
    interpreter.reset()
    assert interpreter.run([])[0].item() == 1


def test_an_error_at_run_time_names_its_source():
    b, table, ids = Builder(Origin("embed", "net.py", 7)), tensor(4), tensor(1, dtype=DType.INT64)
    graph = b.finish([table, ids], [b.add(Take(0), table, ids)])
    with pytest.raises(InputError, match=r"index 4 is out of range.*\n  in embed \(net.py:7\)"):
        Interpreter(graph).run([np.zeros(4, np.float32), np.array([4])])


def test_encoding_rounds_ties_to_even_and_saturates():
    codes = TensorType(DType.INT8, (6,), Quantization((0.5,), 10))
    reals = np.float32([0.25, 0.75, -0.25, 1e9, -np.inf, np.nan])
    assert codes.encode(reals).tolist() == [10, 12, 10, 127, -128, -128]


def test_the_text_form():
    b, x = Builder(Origin("head")), tensor(2)
    assert to_text(b.finish([x], [c.mul(b, x, 3)])).splitlines() == [
        "input %0: float32[2]",
        "%1: float32[2] = Binary(%0, 3.0, function=mul)  # head",
        "return %1",
    ]
