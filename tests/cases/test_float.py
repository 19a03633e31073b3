import sys

import pytest
import torch
import torch.nn.functional as F

import tinsmith
from tests.cases import kinds
from tests.support.c_programs import agree, run_sanitized
from tests.support.eager import Function, Together, assert_same
from tinsmith.frontends.torch import import_model
from tinsmith.ir import Interpreter
from tinsmith.passes.simplify import simplify
from tinsmith.targets import cpu


@pytest.mark.parametrize("kind", kinds.FLOAT, ids=lambda kind: kind.__name__)
@pytest.mark.sampled(13)
def test_c_and_the_interpreter_match_pytorch(kind):
    torch.manual_seed(0)
    model = Together(list(kind()))
    program = tinsmith.compile(model, model.inputs)
    with torch.no_grad():
        expected = model(*model.inputs)
    assert_same(program.reference(*model.inputs), expected, 1e-4)
    assert_same(program(*model.inputs), expected, 1e-4)


def test_the_sanitizers_find_nothing():
    torch.manual_seed(0)
    chosen = (kinds.indexing, kinds.best_queries, kinds.division_signs, kinds.rounding_and_casts)
    model = Together([case for kind in chosen for case in kind()])
    imported = import_model(model, model.inputs)
    graph = simplify(imported.graph)
    found = run_sanitized(graph, cpu.PORTABLE, imported.example)
    assert all(map(agree, Interpreter(graph).run(imported.example), found))


def test_the_stack_does_not_grow_with_the_parts_of_a_concatenation():
    def stack_bytes(count):
        parts = tuple(torch.randint(9, (2, 3)) for _ in range(count))
        model = Function(lambda *parts: torch.cat(parts * 2, 1))
        return tinsmith.compile(model, parts).report.stack_bytes

    assert stack_bytes(128) <= stack_bytes(8) + 64


def test_code_does_not_grow_with_the_sequence():
    def code_bytes(steps):
        layers = {"lstm": torch.nn.LSTM(8, 16), "gru": torch.nn.GRU(16, 8)}
        model = Function(lambda s, x: s.gru(s.lstm(x)[0])[0], **layers)
        return tinsmith.compile(model, (torch.randn(steps, 1, 8),), verify=False).report.code_bytes

    assert code_bytes(48) <= 1.25 * code_bytes(24)


def test_an_index_outside_its_own_axis_and_a_zero_divisor_are_errors():
    x, zero, one = torch.randn(3, 4), torch.tensor([0]), torch.tensor([1])
    model = Function(lambda x, row, column, n: (x[row, column], 7 // n))
    program = tinsmith.compile(model, (x, zero, zero, one))
    for call in (program, program.reference):
        for row, column, n in ((3, 0, 1), (0, 4, 1), (1, -5, 1), (2**32, 0, 1), (0, 0, 0)):
            with pytest.raises(tinsmith.InputError):
                call(x, *torch.tensor([[row], [column], [n]]))
        assert_same(call(x, -3 * one, -4 * one, one), (x[0, :1], 7 * one))


def test_a_class_that_is_out_of_range_is_an_error():
    program = tinsmith.compile(Function(lambda n: F.one_hot(n, 3)), (torch.tensor([2]),))
    for wrong in (-1, 3):
        with pytest.raises(tinsmith.InputError, match="out of range"):
            program(torch.tensor([wrong]))


def test_any_order_of_ties_passes_the_check():
    x = torch.randint(12, (200, 30), generator=torch.Generator().manual_seed(0))
    best = tinsmith.compile(Function(lambda x: x.topk(20)), (x,))(x)
    assert_same((best.values, x.gather(1, best.indices)), (x.topk(20).values,) * 2)


def test_a_model_with_no_inputs_gives_tensors():
    assert_same(tinsmith.compile(Function(lambda: torch.eye(2)), ())(), torch.eye(2))


def test_without_a_c_compiler_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(tinsmith.ToolchainError, match=r"(?i)install"):
        tinsmith.compile(torch.nn.Softsign(), (torch.randn(7),))


def test_views_that_depend_on_where_the_example_lies():
    def views(turned, part):
        return turned.T.view(-1), turned.as_strided((3,), (2,)), part.as_strided((2,), (3,), 6)

    model, inputs = Function(views), (torch.randn(3, 4).T, torch.randn(20)[5:15])
    assert_same(tinsmith.compile(model, inputs)(*inputs), model(*inputs))
    with pytest.raises(tinsmith.UnsupportedError, match="outside its input"):
        tinsmith.compile(Function(lambda x: x.as_strided((2,), (1,), 0)), inputs[1:])
