import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn, randn, tensor

from tests.support import pooling_grid
from tests.support.eager import Function, Together, assert_matches
from tinsmith.frontends.torch import import_model
from tinsmith.frontends.torch.operators import import_call
from tinsmith.frontends.torch.rule import RULES
from tinsmith.frontends.torch.symbols import Symbols
from tinsmith.frontends.torch.tensors import type_of
from tinsmith.ir import Interpreter, Value
from tinsmith.ops.bounded import BoundedBuilder

aten = torch.ops.aten


def kinds_of(model, *inputs):
    return [node.op.name for node in import_model(model, inputs).graph.nodes]


def test_every_pooling_geometry():
    """The calls go straight to their rules, since exporting thousands of them takes a minute."""
    for size, (target, settings) in itertools.product(pooling_grid.SIZES, pooling_grid.pools()):
        x, b = pooling_grid.image(size), BoundedBuilder()
        source = Value(type_of(x))
        node = fx.Graph().call_function(target)
        node.meta["val"] = expected = target(x, *settings)
        graph = b.finish([source], [import_call(b, Symbols(), node, (source, *settings), {})])
        (actual,) = Interpreter(graph).run([x.numpy()])
        assert np.allclose(actual, expected.numpy(), rtol=1e-5), (size, target, settings)


def test_every_aten_rule_names_an_operator():
    for name in RULES:
        if name.startswith("aten."):
            _, operator, *overload = name.split(".")
            assert set(overload) <= set(getattr(aten, operator).overloads())


def test_activations_at_the_extremes():
    layers = [
        *(nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(), nn.ELU(0.7), nn.SELU(), nn.CELU(2)),
        *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Softplus(2, 5), nn.LogSigmoid()),
        *(nn.Hardswish(), nn.Hardsigmoid(), nn.Hardtanh(-2, 1), nn.Sigmoid(), nn.Tanh(), nn.GLU()),
    ]
    x = tensor([-1e4, -90, -3, -0.5, 0, 0.5, 3, 90, 1e4, math.nan])
    assert_matches(Together([(layer, (x,)) for layer in layers]), (((x,),) * len(layers),))


def test_a_clamp_whose_bounds_cross_or_do_not_fit():
    def clamps(x, n):
        return x.clamp(1, -1), x.clamp(math.nan), x.clamp(x.flip(0)), n.clamp(0.5), n.clamp(max=1)

    assert_matches(Function(clamps), (tensor([-2.0, 0, 2, math.nan]), tensor([-3, 0, 3])))


@pytest.mark.parametrize("transposed", [False, True])
def test_the_gradients_of_a_convolution(transposed):
    settings = ([2, 1], [1, 0], [1, 2], transposed, [0, 0], 2)
    x, weight = randn(2, 4, 6, 7), randn(4, 3, 3, 2) if transposed else randn(6, 2, 3, 2)
    gradient = torch.randn_like(aten.convolution(x, weight, None, *settings))
    model = Function(
        lambda *tensors: aten.convolution_backward(*tensors, [6], *settings, [True] * 3)
    )
    assert_matches(model, (gradient, x, weight), tolerance=1e-4)


def test_the_gradients_of_pooling():
    def gradients(g, x):
        window = [3, 3], [2, 2], [1, 1]
        _, indices = F.max_pool2d(x, *window, return_indices=True)
        return (
            aten.max_pool2d_with_indices_backward(g, x, *window, [1, 1], False, indices),
            aten.avg_pool2d_backward(g, x, *window, False, False, None),
            aten._adaptive_avg_pool2d_backward(g, x),
        )

    assert_matches(Function(gradients), (randn(1, 2, 3, 4), randn(1, 2, 5, 7)))


def test_numbers_that_are_known_only_at_run_time():
    model = Function(lambda x, n: (x * (n.item() + 1), x[n.item()], x + x.max().item()))
    assert_matches(model, (randn(3, 2), tensor(-2)))


def test_large_operators_stay_whole_whether_or_not_the_model_is_decomposed():
    layers = {
        "encoder": nn.TransformerEncoderLayer(8, 2, 8, activation="gelu"),
        "lstm": nn.LSTM(8, 4),
    }
    for extra in (torch.neg, torch.nan_to_num):
        model = Function(lambda s, x, f=extra: s.lstm(s.encoder(f(x)))[0].softmax(-1), **layers)
        kinds = kinds_of(model, randn(5, 1, 8))
        assert {"Attention", "LayerNorm", "Linear", "Recurrent", "Softmax"} <= set(kinds)
        assert not {"Reduce", "MatMul"} & set(kinds)


def test_copies_vanish_and_repeat_is_a_broadcast():
    def function(x):
        return x.clone(memory_format=torch.channels_last).contiguous().repeat(9, 1, 1, 1)

    assert kinds_of(Function(function), randn(1, 2, 3, 4)) == ["Broadcast"]


def test_a_change_in_place_reaches_every_alias():
    def through_view(x):
        y = x * 2
        y.view(-1)[1:3].neg_()
        return y

    def after_view(x):
        y = x - 1
        view = y.flatten()
        y.mul_(3)
        return view + 1

    def in_a_chain(x):
        return (x + 1).relu_().mul_(2).clamp_(max=3)

    for function in (through_view, after_view, in_a_chain):
        assert_matches(Function(function), (randn(2, 3),))
