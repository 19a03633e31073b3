"""The `vgf` target. CI converts to it, but has no Vulkan driver that could run the result."""

import sys

import numpy as np
import pytest

from tests.support.random_graphs import tensor, traced
from tests.support.tools import require
from tests.support.tosa_cases import assert_runs_as_interpreted, compiled, graphs, joined
from tinsmith.backends.tosa import vgf
from tinsmith.errors import ToolchainError
from tinsmith.ir import DType
from tinsmith.ops import compose as c
from tinsmith.toolchain import tools
from tinsmith.toolchain.vgf import converter_tools

HAS_CONVERTER = tools.all_present(converter_tools())
DOUBLING = traced(lambda b, x: c.add(b, x, x), tensor(3))


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8, DType.INT16])
def test_every_operator_runs_on_the_emulation_layer(dtype):
    if not (HAS_CONVERTER and vgf.driver().is_present):
        pytest.skip("needs the vgf extra and a Vulkan driver; see docs/arm.md")
    cases = graphs(dtype)
    graph = joined(cases.values())
    executable = compiled(graph, "vgf", strict=True)
    assert "emulation layer" in executable.runs_on
    assert_runs_as_interpreted(executable, graph, names=cases, tolerance=1e-4)


def test_without_a_driver_it_exports_and_does_not_run(monkeypatch):
    require(HAS_CONVERTER, "Arm's model converter")
    monkeypatch.setattr(vgf, "driver", lambda: tools.Tool("a Vulkan driver", False, "install it"))
    executable = compiled(DOUBLING, "vgf")
    assert executable.runs_on is None
    assert b"VGF1" in executable.export("net")["net_region0.vgf"][:8]
    with pytest.raises(ToolchainError, match=r"needs .*a Vulkan driver"):
        executable.run([np.ones(3, np.float32)])


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "model_converter", None)
    with pytest.raises(ToolchainError, match=r"pip install 'tinsmith\[vgf\]'"):
        compiled(DOUBLING, "vgf")
