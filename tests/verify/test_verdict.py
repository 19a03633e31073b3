"""What a compile says of its own accuracy is true of the program that it returns."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.support.eager import Function
from tinsmith.verify.comparison import sqnr_db
from tinsmith.verify.findings import Stage
from tinsmith.verify.recorder import CallRecorder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def layer(inputs=8, outputs=8):
    torch.manual_seed(0)
    return nn.Linear(inputs, outputs).eval().requires_grad_(False)


def int8(model, data, precision="int8", **options):
    return tinsmith.compile(model, (data[0],), "portable", precision, iter(data), **options)


def in_order(run, data):
    return np.stack([run(x).numpy() for x in data])


class Average(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate
        self.register_buffer("mean", torch.zeros(1, 5))
        self.eval()

    def forward(self, x):
        return self.mean.add_(self.rate * (x - self.mean)) * 2


@pytest.mark.parametrize(
    ("rate", "precision", "options"),
    [(0.003, "int8", {}), (1e-4, "a16w8", {"verify": False})],
)
def test_the_sqnr_is_that_of_the_program_with_its_state_carried(rate, precision, options):
    torch.manual_seed(0)
    data = list(torch.randn(300, 1, 5) + 1)
    program = int8(Average(rate), data, precision, **options)
    real = sqnr_db(in_order(Average(rate), data), in_order(program, data))
    assert program.report.sqnr_db == pytest.approx(real, abs=0.1)


def test_min_sqnr_db_holds_with_the_state_carried():
    torch.manual_seed(0)
    data = list(torch.randn(300, 1, 5) + 1)
    program = int8(Average(0.003), data, min_sqnr_db=42)
    assert sqnr_db(in_order(Average(0.003), data), in_order(program, data)) >= 42
    assert program.report.warning is None


def near_ties(count):
    """One step of int8 is far larger than the gaps that decide the winner."""
    torch.manual_seed(0)
    return list(torch.randn(count, 1, 1) + torch.randn(count, 1, 6) / 1000)


@pytest.mark.parametrize("decide", [lambda x: x.argmax(1), lambda x: x[:, 1:] > x[:, :1]])
def test_decisions_get_a_rate_of_agreement(decide, tmp_path):
    model, data = Function(lambda x: decide(x.tanh())), near_ties(48)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        program = int8(model, data)
    real = np.mean(in_order(program, data) == in_order(model, data))
    assert program.report.agreement == pytest.approx(real)
    assert real < 0.9
    assert f"agrees with PyTorch in only {real:.1%}" in str(said[-1].message)
    assert f"{real:.1%}" in str(program.report)
    program.save(tmp_path / "saved.tin")
    assert tinsmith.load(tmp_path / "saved.tin").report.warning == program.report.warning
    for result in (program.verify(model), program.verify(model, data[:20])):
        assert result.fault.stage is Stage.QUANTIZATION


def test_clear_decisions_get_no_warning():
    program = int8(Function(lambda x: x.tanh().argmax(1)), list(torch.eye(12)[:, None]))
    assert (program.report.agreement, program.report.warning) == (1, None)


def test_an_output_is_reported_by_its_worst_part():
    def detect(x):
        # The scores lose more inside the model, where no scale for the output can help.
        return torch.cat([x[:, :4] * 300, (x[:, 4:] + x[:, :1] * 9).sin().abs()], 1)

    torch.manual_seed(0)
    data = list(torch.rand(12, 1, 6, 10))
    program = int8(Function(detect), data)
    expected, actual = in_order(detect, data), in_order(program, data)
    parts = [sqnr_db(expected[:, :, part], actual[:, :, part]) for part in np.s_[:4, 4:]]
    assert program.report.sqnr_db == pytest.approx(min(parts), abs=0.1)
    assert min(parts) < sqnr_db(expected, actual) - 1
    assert program.report.worst_part == "output, indices 4-5 of axis 1"


@pytest.mark.parametrize(
    ("precision", "data", "words"),
    [
        ("int8", [torch.zeros(1, 8)] * 4, "one value throughout"),
        ("a16w8", [torch.full((1, 8), k + 1.0) for k in range(4)], "one value throughout"),
        ("dynamic-int8", [torch.arange(8.0)[None]] * 4, "samples are the same"),
        ("int8", [torch.arange(8.0)[None]], "one small sample"),
    ],
)
def test_calibration_that_shows_nothing_is_warned_of(precision, data, words):
    assert words in int8(layer(), data, precision).report.warning


def test_an_input_that_calibration_leaves_at_zero_is_named():
    data = [(x, torch.zeros(1, 4)) for x in torch.randn(8, 1, 4)]
    program = tinsmith.compile(nn.RNNCell(4, 4).eval(), data[0], "portable", "int8", data)
    assert "The input hx is all zeros" in program.report.warning


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_a_placeholder_example_is_noted_and_warned_of_only_if_it_is_all_there_is(precision):
    data = torch.randn(8, 1, 8) if precision == "int8" else None
    report = tinsmith.compile(layer(), (torch.zeros(1, 8),), "portable", precision, data).report
    assert "the example is a placeholder" in report.notes[0]
    assert (report.warning is not None) == (precision == "float16")


def test_made_up_inputs_keep_to_what_the_model_takes():
    table = torch.randn(2, 3)
    model = Function(lambda x, row: x.sqrt() + table[row])
    report = tinsmith.compile(model, (torch.zeros(40, 3), torch.zeros(40).long())).report
    assert report.warning is None
    assert 100 < report.sqnr_db < np.inf


@pytest.mark.parametrize("first", [lambda x: x, lambda x: x.cumsum(1).flip(1).cumprod(1)])
def test_nan_is_refused_where_it_would_become_a_code(first):
    head = layer()
    program = int8(Function(lambda x: head(first(x))), list(torch.rand(8, 1, 8)))
    x = torch.tensor([[0.5] * 7 + [torch.nan]])
    for call in (program, program.reference):
        with pytest.raises(tinsmith.InputError, match="NaN"):
            call(x)


def test_nan_stays_nan_in_dynamic_int8():
    program = tinsmith.compile(layer(40), (torch.randn(2, 40),), precision="dynamic-int8")
    for place in (0, 17, 39):
        x = torch.randn(2, 40)
        x[1, place] = torch.nan
        assert program(x).isnan().all(1).tolist() == [False, True]


@pytest.mark.parametrize(("precision", "scale"), [("float32", 1e-25), ("float16", 1e-3)])
def test_verify_fails_a_device_that_gives_zeros_for_a_faint_part(precision, scale):
    model = Function(lambda x: x * torch.tensor([[1], [1], [scale]]))
    x = torch.rand(3, 16) / 10
    program = tinsmith.compile(model, (x,), "portable", precision)
    outputs = program(x)
    assert program.verify(inputs=x, outputs=outputs)
    outputs[2] = 0
    assert not program.verify(inputs=x, outputs=outputs)


def test_the_recorder_keeps_an_even_choice_or_else_the_first_calls():
    for in_order, expected in ((False, [0, 16, 32, 48, 64, 80, 96]), (True, list(range(8)))):
        recorder = CallRecorder(8, in_order)
        assert len(list(recorder.recorded([np.array(k)] for k in range(100)))) == 100
        assert [call[0] for call in recorder.kept()] == expected
