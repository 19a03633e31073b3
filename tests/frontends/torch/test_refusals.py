import re

import pytest
import torch
from torch import nn, randn
from torch.ao import quantization

from tests.support.eager import Function
from tinsmith import InputError, UnsupportedError
from tinsmith.frontends.torch import import_model


class Filter(nn.Module):
    def forward(self, scores):
        keep = scores.gt(0.5).nonzero()
        return keep, keep.float().digamma()


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = Filter()

    def forward(self, x):
        x = torch.lgamma(x) + torch.rand_like(x)
        return self.filter(x)


class Branch(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x
        return -x


def refusal(model, *inputs):
    with pytest.raises(UnsupportedError) as caught:
        import_model(model, inputs)
    return re.sub(r"\.py:\d+", ".py:N", str(caught.value))


def test_everything_unsupported_is_listed_at_once():
    message = refusal(nn.Sequential(Head()), randn(4))
    assert (
        "aten.nonzero gives a shape that depends on the data, "
        "and memory is planned ahead of time.\n"
        "  in 0.filter (test_refusals.py:N): keep = scores.gt(0.5).nonzero()\n"
        "  Reduce it or pad it to a fixed size before the model returns it"
    ) in message
    reasons = [line.split()[0] for line in message.splitlines() if not line.startswith(" ")]
    assert reasons == [
        "aten.lgamma",
        "aten.rand_like",
        "aten.digamma",
        "aten.nonzero",
    ]


@pytest.mark.parametrize(
    "function",
    [lambda x: x[x > 0], torch.unique, lambda x: x[: x.argmax()], lambda x: x.sum().item()],
)
def test_other_results_that_depend_on_the_data(function):
    assert re.search("depends on the data|known at run time", refusal(Function(function), randn(4)))


def test_a_branch_on_the_data_names_its_line(capfd):
    message = refusal(nn.Sequential(Branch()), randn(4))
    assert "in 0 (test_refusals.py:N): if x.sum() > 0:" in message
    assert "torch.where" in message
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.Dropout(), nn.Dropout1d(), nn.AlphaDropout(), nn.BatchNorm1d(3), nn.RReLU()),
        nn.InstanceNorm1d(3, track_running_stats=True),
        nn.GRU(4, 4, 2, dropout=0.5),
        nn.TransformerEncoderLayer(4, 1, 4),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_training_mode_says_to_call_eval(layer):
    assert "model.eval()" in refusal(layer, randn(2, 3, 4))


def test_dtypes_that_are_not_carried_come_with_advice():
    assert "model.float()" in refusal(Function(torch.clone), randn(2).to(torch.float8_e5m2))
    assert "view_as_real" in refusal(Function(torch.fft.rfft), randn(4))
    assert "view_as_real" in refusal(Function(lambda x: torch.fft.fft(x).tan().abs()), randn(4))


def test_a_result_that_is_no_tensor():
    assert "only tensors" in refusal(Function(lambda x: (x, object())), randn(2))


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (torch.relu, (randn(2),), "expected a torch.nn.Module"),
        ("absent.pt2", None, "is not a file"),
        (__file__, None, "not a program saved by torch.export.save"),
        (nn.ReLU(), None, "no example inputs"),
        (nn.ReLU(), (randn(2), randn(2)), "do not fit ReLU.forward"),
        (nn.Linear(3, 2), (randn(4),), "PyTorch itself fails on the example inputs"),
        (nn.Linear(3, 2, device="meta"), (randn(3, device="meta"),), "meta tensor"),
    ],
)
def test_bad_arguments(model, inputs, message):
    with pytest.raises(InputError, match=message):
        import_model(model, inputs)


def test_an_operator_that_checks_its_own_result():
    assert "aten.linalg_lu_factor_ex is" in refusal(Function(torch.linalg.lu_factor), randn(2, 2))


def test_weights_in_a_dtype_that_is_not_carried():
    message = refusal(nn.Embedding(3, 2).to(torch.float8_e5m2), torch.tensor([1]))
    assert "in the tensor weight\n  Call model.float()" in message


def test_a_branch_on_a_state_depends_on_the_data():
    def toggle(s, x):
        return x + 1 if s.flags.logical_not_().all() else x

    message = refusal(Function(toggle, flags=torch.zeros(2, dtype=torch.bool)), randn(4))
    assert "depends on the data" in message
    assert "(test_refusals.py:N): return x + 1 if" in message


def test_a_rule_that_would_take_the_bound_for_the_size_is_refused():
    message = refusal(Function(lambda x: x[x > 0].logcumsumexp(0).sum()), randn(4))
    assert "is not supported on a shape that depends on the data" in message


def test_a_size_with_no_bound_asks_for_one():
    assert "torch._check" in refusal(
        Function(lambda n: torch.ones(n.item()).sum()), torch.tensor(3)
    )


def quantized_by_torch_ao(qconfig, prepare, finish):
    model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 4), quantization.DeQuantStub())
    model.qconfig = qconfig
    prepare(model, inplace=True)(randn(3, 4))
    return finish(model).eval()


def packed(m, x):
    return m.lstm(nn.utils.rnn.pack_padded_sequence(x[..., None], [3, 2, 2, 1]))[1]


CAUSES = {
    "TorchScript": lambda: nn.Sequential(
        nn.ReLU(), torch.jit.script(nn.Sequential(nn.Linear(4, 2)))
    ),
    "torch.ao": lambda: quantized_by_torch_ao(
        quantization.default_qconfig, quantization.prepare, quantization.convert
    ),
    "FakeQuantize": lambda: quantized_by_torch_ao(
        quantization.get_default_qat_qconfig(), quantization.prepare_qat, lambda model: model
    ),
    "PackedSequence": lambda: Function(packed, lstm=nn.LSTM(1, 2)),
    "a mask": lambda: Function(lambda x: x[torch.arange(3) > 0, torch.tensor([0, 3])]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cause", CAUSES)
def test_what_export_cannot_trace_is_named_in_the_users_terms(cause):
    message = refusal(CAUSES[cause](), randn(3, 4))
    assert cause in message
    assert "<string>" not in message


def test_the_overload_is_named_where_others_are_supported():
    assert "aten.view.dtype is not" in refusal(Function(lambda x: x.view(torch.int32)), randn(2))
