import re

import pytest
import torch
from torch import nn, randn

from tests.support.eager import Function
from tinsmith import InputError, UnsupportedError
from tinsmith.frontends.torch import import_model


class Filter(nn.Module):
    def forward(self, scores):
        keep = scores.gt(0.5).nonzero()
        return keep.float().digamma()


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
        "  Use topk with a fixed k, or return the mask."
    ) in message
    reasons = [line.split()[0] for line in message.splitlines() if not line.startswith(" ")]
    assert reasons == ["aten.lgamma", "aten.rand_like", "aten.nonzero", "aten.digamma"]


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
    assert "model.float()" in refusal(nn.Linear(2, 2).bfloat16(), randn(2).bfloat16())
    assert "model.float()" in refusal(Function(lambda x: x.bfloat16().exp().float()), randn(2))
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
    assert "aten.linalg_inv_ex is not" in refusal(Function(torch.linalg.inv), randn(2, 2))


def test_weights_in_a_dtype_that_is_not_carried():
    message = refusal(nn.Embedding(3, 2).bfloat16(), torch.tensor([1]))
    assert "in the tensor weight\n  Call model.float()" in message


def test_a_mask_that_is_a_state_depends_on_the_data():
    def toggle(s, x):
        return x[s.mask.logical_not_()].sum()

    assert "depends on the data" in refusal(Function(toggle, mask=randn(4) > 0), randn(4))


def test_the_overload_is_named_where_others_are_supported():
    assert "aten.view.dtype is not" in refusal(Function(lambda x: x.view(torch.int32)), randn(2))
