"""From PyTorch to Arm's reference model."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn

import tinsmith
from tests.support import pooling_grid
from tests.support.eager import Function
from tests.support.tosa_cases import compiled
from tinsmith.frontends.torch.operators import import_call
from tinsmith.frontends.torch.symbols import Symbols
from tinsmith.frontends.torch.tensors import type_of
from tinsmith.ir import Interpreter, Value
from tinsmith.ops.bounded import BoundedBuilder
from tinsmith.passes.simplify import simplify
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision
from tinsmith.verify.comparison import sqnr_db


@pytest.fixture(scope="module", params=pooling_grid.SIZES, ids=str)
def sweep(request):
    """One graph of every setting, its input, and PyTorch's results. Export would take minutes."""
    torch.manual_seed(0)
    x, b = pooling_grid.image(request.param), BoundedBuilder()
    source, outputs, expected = Value(type_of(x)), [], []
    for target, settings in pooling_grid.pools():
        node = fx.Graph().call_function(target)
        node.meta["val"] = target(x, *settings)
        outputs.append(import_call(b, Symbols(), node, (source, *settings), {}))
        expected.append(node.meta["val"].numpy())
    return simplify(b.finish([source], outputs)), x.numpy(), expected


@pytest.mark.parametrize(("precision", "least_db"), [("float32", 120), ("int8", 38), ("a16w8", 75)])
@pytest.mark.sampled(9)
def test_every_pooling_setting_lowers_whole(sweep, precision, least_db):
    graph, x, expected = sweep
    graph = quantize(graph, Precision(precision), [(x,)]).graph
    results = compiled(graph, strict=True).run([x])
    for result, value, wanted in zip(results, graph.outputs, expected, strict=True):
        assert result.shape == wanted.shape
        assert sqnr_db(wanted, value.type.decode(result)) > least_db
    if precision != "float32":
        interpreted = Interpreter(graph).run([graph.inputs[0].type.encode(x)])
        assert all(map(np.array_equal, results, interpreted))


def test_a_dropped_window_and_a_divisor_override():
    def pools(x):
        return (
            F.max_pool2d(x, (1, 2), 4, ceil_mode=True),
            F.avg_pool2d(x[..., :5], (1, 2), (1, 2), ceil_mode=True, divisor_override=2),
        )

    x = torch.arange(1.0, 8.0).view(1, 1, 1, 7)
    largest, mean = tinsmith.compile(Function(pools).eval(), (x,), "tosa", strict=True)(x)
    assert (largest.flatten().tolist(), mean.flatten().tolist()) == ([2, 6], [1.5, 3.5, 2.5])


class SqueezeAndExcite(nn.Module):
    """With a gate of `bias`, the sigmoid's outputs all lie in a narrow range."""

    def __init__(self, bias):
        super().__init__()
        self.squeeze, self.excite = nn.Conv2d(16, 4, 1), nn.Conv2d(4, 16, 1)
        nn.init.constant_(self.excite.bias, bias)

    def forward(self, x):
        gate = torch.sigmoid(self.excite(F.silu(self.squeeze(x.mean((2, 3), keepdim=True)))))
        return x * gate, gate


@pytest.mark.parametrize(("target", "bias"), [("tosa", 0), ("tosa", -9), ("ethos-u55-128", -4)])
def test_squeeze_and_excite_in_16_bits(target, bias):
    torch.manual_seed(0)
    model, x = SqueezeAndExcite(bias).eval(), torch.randn(4, 16, 6, 6)
    program = tinsmith.compile(model, (x,), target, "a16w8", [x], strict=True)
    (partition,) = program.report.partitions
    assert partition.ops.count("Table") == 2
    for result, reference, wanted in zip(program(x), program.reference(x), model(x), strict=True):
        assert torch.equal(result, reference)
        assert sqnr_db(wanted.detach().numpy(), result.numpy()) > 45


class Shortlist(nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.head = nn.Linear(12, 12), nn.Linear(3, 8)
        self.score.weight.data, self.score.bias.data = torch.eye(12).flip(0), torch.zeros(12)

    def forward(self, x):
        values, indices = self.score(x).topk(3)
        return self.head(values), indices


@pytest.mark.parametrize(
    ("target", "precision", "cpu"),
    [("tosa", "float32", "portable"), ("ethos-u55-128", "int8", "cortex-m55")],
)
def test_topk_in_the_middle_runs_on_the_cpu(target, precision, cpu):
    torch.manual_seed(0)
    model, x = Shortlist().eval(), torch.stack([torch.randperm(12) for _ in range(2)]).float()
    program = tinsmith.compile(model, (x,), target, precision, [x])
    assert [partition.target for partition in program.report.partitions] == [target, cpu, target]
    assert "TopK" in program.report.partitions[1].reason
    assert "topk(3)" in program.report.partitions[1].reason
    assert torch.equal(program(x)[1], model(x)[1])
