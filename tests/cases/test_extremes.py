"""Values far from the ordinary give PyTorch's results: tiny probabilities, huge pixels, masks."""

import pytest
import torch
from torch import nn

import tinsmith
from tests.support.eager import Function
from tinsmith.verify.comparison import sqnr_db


def test_tiny_probabilities_reach_zero_where_they_do_in_pytorch():
    def logarithms(x):
        p = x.softmax(-1)
        return p.log(), -(p * p.log()).sum(-1), x.T.softmax(0).log(), x.sigmoid().log()

    x = torch.zeros(6, 19)
    x[:, 11] = torch.tensor([-80, -86.5, -88.5, -90, -93, -120])
    program = tinsmith.compile(Function(logarithms), (torch.randn(6, 19),))
    torch.testing.assert_close(program(x), logarithms(x), rtol=1e-3, atol=1e-5, equal_nan=True)


def test_without_winograd_a_huge_pixel_reaches_only_the_outputs_that_see_it(tmp_path):
    torch.manual_seed(0)
    layer, x = (
        nn.Conv2d(32, 32, 3, padding=1).eval().requires_grad_(False),
        torch.randn(1, 32, 24, 24),
    )
    x = x.to(memory_format=torch.channels_last)
    program = tinsmith.compile(layer, (x,), target_options={"winograd": "off"})
    program.save(tmp_path / "layer.tin")
    x[0, :, 9, 9] = 1e12
    blind = torch.ones(1, 32, 24, 24, dtype=torch.bool)
    blind[:, :, 8:11, 8:11] = False
    for each in (program, tinsmith.load(tmp_path / "layer.tin")):
        torch.testing.assert_close(each(x)[blind], layer(x)[blind], rtol=1e-4, atol=1e-4)
    with pytest.raises(tinsmith.InputError, match="on or off"):
        tinsmith.compile(layer, (x,), target_options={"winograd": "no"}, verify=False)


CAUSAL = torch.full((6, 6), -torch.inf).triu(1)
FUTURE = torch.ones(6, 6).triu(1)
MASKED = {
    "a masked score is the largest": lambda x: (
        (x + 400 * FUTURE).tanh() * (1 + 400 * FUTURE) + CAUSAL
    ),
    "real scores are as low as a mask": lambda x: (x.sin() - 8e3) + x,
    "two large terms cancel": lambda x: (x.sin() - 300) + (x.cos() + 300),
}


@pytest.mark.parametrize("name", MASKED)
def test_the_floor_under_a_mask_changes_no_real_score(name):
    torch.manual_seed(0)
    model, data = Function(lambda x: MASKED[name](x).softmax(-1)), torch.randn(16, 6, 6)
    program = tinsmith.compile(model, (data[0],), "host", "a16w8", list(data), min_sqnr_db=25)
    assert sqnr_db(model(data[1]).numpy(), program(data[1]).numpy()) > 20


@pytest.mark.filterwarnings("ignore:The example is a placeholder")
@pytest.mark.parametrize("example", [torch.zeros(6, 6), torch.randn(6, 6) / 100])
def test_float16_takes_no_floor_from_the_example(example):
    model, x = Function(lambda x: (x * 2 + CAUSAL).softmax(-1)), torch.eye(6) * 4 - 500
    program = tinsmith.compile(model, (example,), precision="float16")
    torch.testing.assert_close(program(x), model(x), atol=1e-2, rtol=0)
