import numpy as np
import torch

import tinsmith
from tests.support.eager import Function
from tests.support.random_graphs import tensor, traced
from tinsmith.ir import DType, Interpreter, Quantization, constant
from tinsmith.ops import compose as c
from tinsmith.ops.quantized.primitives import Table
from tinsmith.ops.reduction import Reduce, Reduction
from tinsmith.verify.judge import first_difference


def test_rows_that_a_tie_reorders_are_noted_and_do_not_lower_the_sqnr():
    torch.manual_seed(0)
    model = Function(lambda scores, rows: rows[scores.topk(40).indices].exp())
    program = tinsmith.compile(model, (torch.ones(64), torch.randn(64, 3)))
    assert program.report.sqnr_db > 100
    assert "near tie" in program.report.notes[0]


def test_ties_between_copies_of_one_number_are_all_excused():
    torch.manual_seed(0)
    model = Function(lambda x: torch.nn.functional.pad(x, (1, 2), "circular").topk(2).indices)
    x = torch.randn(8, 1000, 2)
    program = tinsmith.compile(model, (x,))
    assert not torch.equal(program(x), model(x))
    assert program.verify(inputs=[torch.randn_like(x)])


def test_two_roundings_that_can_cancel_in_a_sum_are_excused():
    edges = np.tile(np.float32([20, np.nextafter(np.float32(20), np.float32(0))]), (200, 1))
    graph = traced(
        lambda b, x: b.add(Reduce(Reduction.SUM, (1,)), c.cast(b, x, DType.INT32)), tensor(200, 2)
    )
    (exact,) = Interpreter(graph).run([edges])
    assert first_difference(graph, [[edges]], [[exact]], [[exact + 1]]) is None
    assert first_difference(graph, [[edges - 0.5]], [[exact]], [[exact + 1]])


def test_a_targets_own_rounding_is_excused_at_the_jump_of_a_table_and_not_on_a_slope():
    codes = tensor(64, dtype=DType.INT8, quantization=Quantization((1.0,)))
    ramp, steps = np.arange(-128, 128), [[np.zeros(64, np.int8)]]
    for entries, is_excused in ((np.where(ramp < 0, -100, 100), True), (ramp, False)):
        table = constant(entries, DType.INT8, codes.type.quantization)
        graph = traced(lambda b, x, table=table: b.add(Table(), x, table), codes)
        expected, given = Interpreter(graph).run(steps[0]), [np.full(64, -100, np.int8)]
        assert (first_difference(graph, steps, [expected], [given], 25) is None) == is_excused
