"""Models whose ranges trip quantizers up. Each output keeps what eight bits can give."""

import pytest
import torch
from torch import nn, rand, randn

import tinsmith
from tests.cases.kinds import case
from tests.support.eager import Function, Together, assert_same


def uneven_concatenations():
    for gains in ((0.02, 5), (5, 0.02), (0.02, 0.3, 5)):
        parts = (gain * randn(2, 6, 4) for gain in gains)
        yield case(lambda *parts: torch.cat([part.mT for part in parts], 1), *parts)


def biases_beyond_int32():
    for layer, x in ((nn.Linear(5, 8), randn(9, 5)), (nn.Conv2d(2, 8, 2), randn(2, 2, 4, 4))):
        layer.weight.data *= 1e-9
        layer.bias.data = 4 * randn(8)
        yield case(layer, x)


def padding_far_from_code_zero():
    padded = (nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(2, 2, 3, padding=2, groups=2))
    for layer in (*padded, nn.AvgPool2d(3, 1, 1), nn.ZeroPad2d(1), nn.MaxPool2d(3, 1, 1)):
        for sign in (1, -1):
            yield case(layer, sign * (3 + 2 * rand(2, 2, 4, 4)))


def uneven_same_padding():
    for size, dilation in ((2, 1), (4, 1), (2, 3)):
        same = nn.Conv1d(6, 4, size, padding="same", dilation=dilation)
        yield case(nn.Sequential(nn.Conv1d(3, 6, 1), nn.ReLU(), same), randn(2, 3, 8))


def square_transposed_weights():
    for groups in (1, 2):
        layer = nn.ConvTranspose2d(4, 4, 3, 2, groups=groups)
        layer.weight.data *= torch.logspace(-1, 0.7, 4 // groups)[:, None, None]
        yield case(layer, randn(2, 4, 3, 3))


KINDS = (
    *(uneven_concatenations, biases_beyond_int32, padding_far_from_code_zero),
    *(uneven_same_padding, square_transposed_weights),
)


def test_int8_keeps_each_output_and_c_gives_the_interpreters_bits():
    torch.manual_seed(0)
    named = [(kind.__name__, one) for kind in KINDS for one in kind()]
    model = Together([one for _, one in named])
    program = tinsmith.compile(model, model.inputs, precision="int8", calibration=[model.inputs])
    outputs = program(*model.inputs)
    assert_same(outputs, program.reference(*model.inputs), 0)
    with torch.no_grad():
        expected = model(*model.inputs)
    for (name, _), ours, theirs in zip(named, outputs, expected, strict=True):
        assert 20 * torch.log10(theirs.norm() / (ours - theirs).norm()) > 30, name


@pytest.mark.parametrize("huge", [1e4, 1e9, torch.finfo().max])
def test_a_huge_number_that_stands_for_infinity_does_not_swamp_its_neighbours(huge):
    torch.manual_seed(0)
    mask, anchors = (x.index_fill(0, torch.tensor(5), huge) for x in (torch.zeros(8), randn(8)))
    model = Function(lambda x: ((x.tanh() - mask).amax(1), (x.tanh() + anchors).sigmoid()))
    x = randn(16, 8)
    program = tinsmith.compile(model, (x,), precision="int8", calibration=[x])
    for ours, theirs in zip(program(x), model(x), strict=True):
        assert 20 * torch.log10(theirs.norm() / (ours - theirs).norm()) > 35
