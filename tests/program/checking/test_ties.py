import torch

import tinsmith
from tests.support.eager import Function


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
