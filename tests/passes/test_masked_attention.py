"""Attention that a model masks by `masked_fill`, or several times, against PyTorch."""

import pytest
import torch

import tinsmith
from tests.support.eager import Function
from tinsmith.backends.c import plan_graph
from tinsmith.ir import Interpreter
from tinsmith.passes.masked_attention import fuse_masked_attention
from tinsmith.targets import cpu
from tinsmith.tin import archive

FUTURE = torch.ones(9, 9, dtype=torch.bool).triu(1)
BIAS = torch.linspace(-2, 2, 3 * 81).reshape(3, 9, 9)
SHIFT = torch.zeros(2, 1, 9, 9).masked_fill(FUTURE.T, -100)
FUSED = (
    lambda s, pad: (s / 4).masked_fill(FUTURE, -torch.inf),
    lambda s, pad: s.masked_fill(pad, -1e9) / 3,
    lambda s, pad: torch.where(~pad, s * 0.5 + BIAS, -50.0),
    lambda s, pad: s.masked_fill(pad, -1e4).masked_fill(FUTURE, -torch.inf),
    lambda s, pad: s.masked_fill(pad, -torch.inf) + BIAS,
    lambda s, pad: ((s + BIAS).view(2, 2, 3, 9, 9) + SHIFT).view(4, 3, 9, 9),
)
SPELLED_OUT = (
    lambda s, pad: s.masked_fill(pad, 0),
    lambda s, pad: (s + 5 * BIAS).masked_fill(pad, -4),
    lambda s, pad: s.masked_fill(pad, -6) + 5 * BIAS,
)


def _attend(q, k, v, pad):
    # Each form gets its own product, which it could otherwise not absorb.
    forms = enumerate((*FUSED, *SPELLED_OUT))
    return tuple(form((q + n) @ k.mT, pad).softmax(-1) @ v for n, form in forms)


@pytest.mark.parametrize("target", ["host", "portable"])
def test_a_fill_hides_any_score_and_a_blind_query_is_as_in_pytorch(target, tmp_path):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 4, 3, 9, 8).unbind()
    pad = (torch.arange(9) >= torch.tensor([9, 5, 0, 7])[:, None]).view(4, 1, 1, 9)
    program = tinsmith.compile(Function(_attend), (q, k, v, pad), target, verify=False)
    k = k.clone()
    k[1, :, 6], k[1, :, 8], k[3, 0, 2] = torch.nan, 1e30, torch.nan
    expected = _attend(q, k, v, pad)
    torch.testing.assert_close(program(q, k, v, pad), expected, atol=1e-4, rtol=0, equal_nan=True)

    program.save(tmp_path / "model.tin")
    graph = archive.read(tmp_path / "model.tin")[0].graph
    kinds = [step.kernel.kind for step in plan_graph(graph, cpu.PORTABLE).steps]
    assert (kinds.count("attention"), kinds.count("softmax")) == (len(FUSED), len(SPELLED_OUT))
    meant = Interpreter(fuse_masked_attention(graph)).run([x.numpy() for x in (q, k, v, pad)])
    meant = tuple(map(torch.tensor, meant))
    torch.testing.assert_close(meant, expected, atol=1e-4, rtol=0, equal_nan=True)
