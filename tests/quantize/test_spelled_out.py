"""PReLU and L2 normalization, however they are spelled, get integer forms that an NPU takes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tinsmith
from tests.support.eager import Function
from tests.support.random_graphs import assert_same, kinds, tensor, traced
from tests.support.tools import require_module
from tinsmith.ir import rewrite
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.reduction import Reduction
from tinsmith.quantize.spelled_out import RULES

SPELLINGS = [
    lambda m, y: m.shared(y),
    lambda m, y: m.each(y),
    lambda m, y: F.normalize(y),
    lambda m, y: F.normalize(y, dim=-1),
    lambda m, y: F.normalize(m.each(y).flatten(1)),
    lambda m, y: y / y.norm(),
    lambda m, y: 20 * y / (y.pow(2).sum((2, 3), keepdim=True).sqrt() + 1e-10),
    lambda m, y: y * torch.rsqrt((y * y).sum(2).unsqueeze(2) + 1e-3),
    lambda m, y: F.cosine_similarity(y[:, :4], y[:, 4:]),
]


def every_spelling():
    torch.manual_seed(0)
    each = nn.PReLU(8)
    each.weight.data = torch.linspace(-0.5, 2, 8)
    layers = {"conv": nn.Conv2d(3, 8, 3), "shared": nn.PReLU(), "each": each}
    model = Function(lambda m, x: [spelled(m, m.conv(x)) for spelled in SPELLINGS], **layers)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("target", "precision"), [("ethos-u55-128", "int8"), ("ethos-u85-256", "a16w8")]
)
def test_they_stay_on_an_ethos_u_with_the_integers_of_c(target, precision, tmp_path):
    require_module("tosa_tools", "ethosu")
    model, data = every_spelling(), torch.randn(17, 3, 6, 6)
    on_host = tinsmith.compile(model, (data[:1],), "host", precision, data[1:], verify=False)
    assert on_host.report.sqnr_db > 28
    on_host.save(tmp_path / "m.tin")
    on_npu = tinsmith.load(tmp_path / "m.tin", target, verify=False)
    assert [part.target for part in on_npu.report.partitions] == [target]
    assert all(map(torch.equal, on_npu(data[:1]), on_host(data[:1])))


def norms(b, x, axis=1, floor=1e-12):
    total = c.reduce(b, Reduction.SUM, c.mul(b, x, x), [axis])
    return b.add(Clamp(floor), c.unary(b, UnaryFunction.SQRT, total))


@pytest.mark.parametrize(
    ("model", "is_a_norm"),
    [
        (lambda b, x, y: c.div(b, x, norms(b, x, axis=0)), True),
        (lambda b, x, y: c.div(b, x, norms(b, y)), False),
        (lambda b, x, y: c.div(b, x, norms(b, x, floor=2.0)), False),
        (lambda b, x, y: c.div(b, x, c.transpose(b, norms(b, x), (1, 0))), False),
        (lambda b, x, y: c.div(b, c.transpose(b, x, (1, 0)), norms(b, x)), False),
    ],
    ids=["own columns", "another's", "a real floor", "turned norms", "turned rows"],
)
def test_only_a_row_over_its_own_length_is_a_norm(model, is_a_norm):
    graph = traced(model, tensor(4, 4), tensor(4, 4))
    result = rewrite(graph, RULES)
    assert ("RmsNorm" in kinds(result)) == is_a_norm
    assert_same(graph, result)
