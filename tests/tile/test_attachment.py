"""A tile kernel as the implementation of a `torch.library` operator."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import tinsmith
from tests.support.tools import require
from tinsmith import targets, tile
from tinsmith.toolchain import simulators, tools


@torch.library.custom_op("tile_test::gated_norm", mutates_args=())
def gated_norm(x: torch.Tensor, gate: torch.Tensor, epsilon: float = 0.25) -> torch.Tensor:
    return nn.functional.rms_norm(x, x.shape[-1:], eps=epsilon) * gate.sigmoid()


@gated_norm.register_fake
def _(x, gate, epsilon=0.25):
    return torch.empty_like(x)


@tile.kernel(capacity=(4, 64))
def gated_norm_kernel(rows, columns, *, dtype="float16", epsilon=1e-6):
    x, gate = tile.input("x", dtype, rows, columns), tile.input("gate", dtype, columns)
    y = tile.output("y", dtype, rows, columns)
    factors = 1 / ((-gate[columns.whole]).exp() + 1)
    for r in rows:
        values = x[r, columns.whole]
        scale = ((values * values).row_sum() / columns.extent + epsilon).rsqrt()
        y[r, columns.whole] = values * scale * factors


class Model(nn.Module):
    def __init__(self, width=20):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.gate = nn.Linear(6, width), nn.Parameter(torch.randn(width))

    def forward(self, x):
        return gated_norm(gated_norm(self.linear(x), self.gate), self.gate, epsilon=2.0).relu()


@pytest.fixture(autouse=True)
def attached():
    tile.attach("tile_test::gated_norm", gated_norm_kernel)


def example():
    return torch.randn(2, 5, 6, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("target", ["host", "cortex-m4", "pto", "linx"])
def test_a_model_that_uses_the_operator_compiles(target):
    if target == "cortex-m4":
        require(tools.all_present(simulators.tools_for(targets.find(target))), "the Arm toolchain")
    model = Model().eval()
    program = tinsmith.compile(model, (example(),), target=target)
    torch.testing.assert_close(program(example() * 2), model(example() * 2).detach())
    assert {part.target for part in program.report.partitions} <= {targets.find(target).name}


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_the_operator_keeps_its_dtype_in_a_narrower_model(precision):
    model, calibration = Model().eval(), [example()] if precision == "int8" else None
    program = tinsmith.compile(model, (example(),), precision=precision, calibration=calibration)
    torch.testing.assert_close(program(example()), model(example()).detach(), atol=0.03, rtol=0)


def test_saving_is_refused_since_a_kernel_is_code(tmp_path):
    program = tinsmith.compile(Model().eval(), (example(),), target="pto")
    with pytest.raises(tinsmith.UnsupportedError, match="tile_test::gated_norm"):
        program.save(tmp_path / "model.tin")
    assert not list(tmp_path.iterdir())


def test_a_kernel_that_differs_from_its_operator_is_caught():
    @tile.kernel(capacity=(4, 64))
    def forgets_epsilon(rows, columns, *, dtype="float16", epsilon=0):
        gated_norm_kernel.function(rows, columns, dtype=dtype, epsilon=0)

    tile.attach("tile_test::gated_norm", forgets_epsilon)
    with pytest.raises(tinsmith.MismatchError):
        tinsmith.compile(Model().eval(), (example(),), target="pto")


def test_a_kernel_that_does_not_fit_the_call_is_refused():
    with pytest.raises(tinsmith.UnsupportedError, match=r"(?s)1x65 does not fit.*columns\.whole"):
        tinsmith.compile(Model(width=65).eval(), (example(),), verify=False)


def test_the_examples_of_the_manual_run(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "tile.md").read_text()
    (tmp_path / "manual.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)))
    names = runpy.run_path(str(tmp_path / "manual.py"))
    x = torch.linspace(-1, 1, 3000).reshape(2, 5, 300)
    torch.testing.assert_close(names["program"](x), names["Model"]()(x))
