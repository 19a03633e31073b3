"""Selections, loops, detection and solves match PyTorch on inputs other than the example."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import scan, while_loop

import tinsmith
from tests.cases import product_kinds as kinds
from tests.support import vision
from tests.support.eager import Function, assert_matches, assert_same, interpreted
from tests.support.tools import require_module

BUILT_AS_C = kinds.reductions, kinds.suppression, kinds.branches
"""The others only run on the interpreter, since they need no further kernels."""


@pytest.fixture(autouse=True)
def torchvision(monkeypatch):
    vision.stand_in_for_torchvision(monkeypatch)


def module_of(function):
    torch.manual_seed(0)
    return Function(lambda m, x, level: list(function(m, x, level)), **kinds.members())


def inputs(levels="some"):
    return torch.randn(8, 6), torch.empty(8).uniform_(*kinds.LEVELS[levels])


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("kind", kinds.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.sampled(6)
def test_a_kind_matches_pytorch_whatever_is_selected(kind):
    model = module_of(kind)
    program = (tinsmith.compile if kind in BUILT_AS_C else interpreted)(model, inputs())
    for levels in "some", "all", "none":
        given = inputs(levels)
        with torch.no_grad():
            expected = model(*given)
        assert_same(program(*given), expected, 1e-4)


def mixed(m, x, level):
    y = m.layer(x)
    states = scan(lambda s, row: (s * m.decay + row, s.tanh()), torch.zeros(6), y)[1]
    settled = while_loop(lambda n, _: n < 3, lambda n, z: (n + 1, z.cos()), (torch.tensor(0), y))[1]
    chosen = torch.cond(level.sum() > 0, lambda: m.experts[0](states), lambda: states * 2, ())
    yield (
        m.experts[1](chosen + settled),
        y[level > 0.5].sum(0),
        torch.linalg.inv(y[:2, :2] / 9 + torch.eye(2)),
    )


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ("cortex-m4", "int8"),
        ("ethos-u55-128", "int8"),
        ("host", "float16"),
    ],
)
def test_loops_and_selections_work_in_quantized_models(target, precision, tmp_path):
    model, data = module_of(mixed), [inputs() for _ in range(16)]
    data = [(x, (level > 0.5).float()) for x, level in data]
    program = tinsmith.compile(model, data[0], target, precision, data)
    assert program.report.sqnr_db > 25
    program.save(tmp_path / "model.tin")
    loaded = tinsmith.load(tmp_path / "model.tin", "host", verify=False)
    assert_same(loaded.reference(*data[1]), program.reference(*data[1]), 0)
    if target.startswith("ethos"):
        assert any(part.target == target for part in program.report.partitions)


@pytest.mark.parametrize(
    "function", [torch.max, lambda y: y.topk(2).values, lambda y: y[1], lambda y: y + torch.ones(3)]
)
def test_too_small_a_selection_is_an_error_as_in_pytorch(function):
    call = interpreted(Function(lambda x: function(x[x > 0])), (torch.ones(3),))
    with pytest.raises(tinsmith.InputError, match="out of range"):
        call(-torch.ones(3))


def test_python_may_branch_on_constants():
    def normalize(m, x):
        deviation = torch.as_tensor([0.5, 2.0])
        if (deviation == 0).any() or torch.equal(m.mean, deviation):
            raise ValueError
        return [(x - m.mean) / deviation for _ in range(int(m.mean.sum()))]

    assert_matches(Function(normalize, mean=torch.tensor([0.5, 1.5])), (torch.randn(3, 2),))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_the_stock_encoder_gives_what_its_fast_path_gives_at_padded_positions():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(4))
    model = Function(lambda m, x, mask: m.encoder(x, None, mask), encoder=encoder)
    x, last = torch.randn(2, 4, 4), torch.arange(4) >= torch.tensor([[3], [1]])
    call = interpreted(model, (x, last))
    for mask in last, last.flip(1):
        with torch.no_grad():
            assert_same(call(x, mask), model(x, mask))


def test_bfloat16_goes_in_and_comes_out(tmp_path):
    def run(m, tokens, x):
        y = m.norm(m.layer(m.table(tokens) * x))
        with torch.autocast("cpu"):
            return y, m.head(y.float()), y.float().softmax(-1)

    torch.manual_seed(0)
    layers = {"table": nn.Embedding(9, 8), "layer": nn.Linear(8, 8), "norm": nn.LayerNorm(8)}
    model = Function(run, **{k: v.bfloat16() for k, v in layers.items()}, head=nn.Linear(8, 2))
    given = torch.tensor([1, 7, 4]), torch.randn(3, 8).bfloat16()
    program = tinsmith.compile(model, given)
    program.save(tmp_path / "model.tin")
    with torch.no_grad():
        assert_same(tinsmith.load(tmp_path / "model.tin")(*given), model(*given), 2e-2)
    assert 35 < program.report.sqnr_db < 70


def test_a_mixture_of_experts_from_transformers():
    require_module("transformers")
    from transformers import MixtralConfig, MixtralModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_local_experts": 3}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    config = MixtralConfig(num_hidden_layers=1, initializer_range=0.5, **sizes, **heads)
    model = Function(lambda m, x: m.block(x), block=MixtralModel(config).layers[0].mlp)
    call, x = interpreted(model, (torch.zeros(1, 5, 8),)), torch.randn(1, 5, 8)
    with torch.no_grad():
        assert_same(call(x), model(x))
