"""The Ethos-U targets' limits and settings, against Vela."""

import sys

import pytest

from tests.support.random_graphs import layer, tensor, traced, window
from tests.support.tosa_cases import (
    activation,
    assert_runs_as_interpreted,
    compiled,
    graphs,
    joined,
)
from tinsmith import targets
from tinsmith.backends import offload
from tinsmith.backends.offload import planning
from tinsmith.backends.tosa import ethos_limits
from tinsmith.errors import BudgetError, InputError, ToolchainError, UnsupportedError
from tinsmith.ir import DType, Origin
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Comparison
from tinsmith.ops.quantized.primitives import Dequantize
from tinsmith.targets.arm import EthosTarget
from tinsmith.toolchain import vela

U55, U85 = "ethos-u55-128", "ethos-u85-256"
NEEDS_A_U85 = {"conv over three axes", "reverse the channels", "gather", "put", "argmin"}
NEEDS_A_U85_IN_16_BITS = {"matmul", "matmul with one matrix", "argmax"}


def hourglass():
    def model(b, x):
        for name, outputs in (("narrow", 8), ("wide", 64), ("wider", 96), ("back", 8)):
            b.origin = Origin(name)
            x = layer(b, Conv(window(3, 3, padding=1)), x, outputs)
        return x

    return traced(model, activation(DType.INT8, 1, 32, 32, 3))


def small():
    return traced(lambda b, x: layer(b, Linear(), x, 4), activation(DType.INT8, 1, 8))


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.sampled(2)
def test_vela_takes_all_that_the_limits_allow(target, dtype, monkeypatch):
    monkeypatch.setattr(planning, "_first_refused", lambda *found: pytest.fail(found[-1]))
    lacking = NEEDS_A_U85 | (NEEDS_A_U85_IN_16_BITS if dtype is DType.INT16 else set())
    cases = graphs(dtype)
    if target == U55:
        for name in lacking:
            with pytest.raises(UnsupportedError, match=r"Ethos-U55 has no|TOSA has no"):
                compiled(cases.pop(name), target, strict=True)
    elif dtype is DType.INT8:
        cases |= {f"plain {name}": graph for name, graph in graphs(DType.INT32, True).items()}
    graph = joined(cases.values())
    assert_runs_as_interpreted(compiled(graph, target, strict=True), graph, names=cases)


@pytest.mark.parametrize("target", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-2048"])
def test_each_family_compiles_and_says_where_it_ran(target):
    executable = compiled(small(), target)
    assert [partition.target for partition in executable.partitions] == [target]
    assert "no Ethos-U ran" in executable.runs_on


def test_the_targets_are_velas_own():
    from ethosu.vela.architecture_features import Accelerator

    names = {target.name for target in targets.ALL if isinstance(target, EthosTarget)}
    assert names == {accelerator.value for accelerator in Accelerator}


def test_what_vela_refuses_is_traced_to_its_layer(monkeypatch):
    def model(b, x, count):
        first = layer(b, Linear(), x, 8)
        b.origin = Origin("gate")
        is_open = c.compare(b, Comparison.LESS, count, 3)
        b.origin = Origin("head")
        return [layer(b, Linear(), first, 8), is_open]

    monkeypatch.setattr(ethos_limits, "check", lambda operator, family: None)
    graph = traced(model, activation(DType.INT8, 4, 8), tensor(4, dtype=DType.INT32))
    executable = compiled(graph, U55)
    (on_cpu,) = (partition for partition in executable.partitions if partition.target != U55)
    assert on_cpu.ops == ("Compare",)
    assert on_cpu.reason.startswith("Vela says") and "gate" in on_cpu.reason
    with pytest.raises(UnsupportedError, match=r"Vela says.*\n  in gate") as caught:
        compiled(graph, U55, strict=True)
    assert "Traceback" not in str(caught.value)


def test_float_is_refused_but_for_a_part_of_a_quantized_model():
    with pytest.raises(UnsupportedError, match="int8 or a16w8"):
        compiled(traced(lambda b, x: layer(b, Linear(), x, 4), tensor(1, 8)), U55)
    mixed = traced(
        lambda b, x: b.add(Dequantize(), layer(b, Linear(), x, 4)), activation(DType.INT8, 1, 8)
    )
    on_npu, on_cpu = compiled(mixed, U55).partitions
    assert (on_npu.target, on_cpu.target) == (U55, "cortex-m55")
    assert "no floats" in on_cpu.reason


def test_max_ram_bytes_trades_cycles_for_ram_or_names_the_peak():
    graph = hourglass()
    free = compiled(graph, U55).footprint
    limit = free.arena_bytes // 2
    fitted = compiled(graph, U55, max_ram_bytes=limit).footprint
    assert fitted.arena_bytes <= limit
    assert fitted.estimated_cycles > free.estimated_cycles
    with pytest.raises(BudgetError, match=r"max_ram_bytes is 2,000.\n  The peak is in wider"):
        compiled(graph, U55, max_ram_bytes=2000)


def test_settings_reach_vela(tmp_path):
    board = tmp_path / "board.ini"
    arms = vela.system(targets.find(U55), {}).configuration
    board.write_text(
        arms.replace("OffChipFlash_clock_scale=0.125", "OffChipFlash_clock_scale=0.01")
    )
    cycles = [
        compiled(hourglass(), U55, settings=settings).footprint.estimated_cycles
        for settings in ({"memory_mode": "Sram_Only"}, {}, {"config_file": str(board)})
    ]
    assert cycles[0] < cycles[1] < cycles[2]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"memory": "x"}, InputError, "no target option 'memory'.\n.*memory_mode"),
        ({"memory_mode": "Big"}, InputError, "no memory_mode 'Big'.\n.*Shared_Sram"),
        ({"cpu": "riscv32"}, InputError, "cannot be the CPU beside.*\n.*cortex-m33"),
        ({"system_config": "Big"}, InputError, "no system_config 'Big'"),
        ({"config_file": "absent.ini"}, InputError, "absent.ini cannot be read"),
        ({"config_file": __file__}, InputError, "cannot be read as a Vela configuration"),
        (
            {"memory_mode": "Dedicated_Sram"},
            ToolchainError,
            "Vela compiles nothing.*\n.*memory_mode",
        ),
    ],
)
def test_bad_settings_are_named(settings, error, message):
    with pytest.raises(error, match=message) as caught:
        compiled(small(), U55, settings=settings)
    assert "Traceback" not in str(caught.value)


@pytest.mark.parametrize(("module", "target"), [("tosa_tools", "tosa"), ("ethosu", U55)])
def test_a_missing_extra_says_how_to_install_it(module, target, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert [tool.name for tool in offload.missing_tools(targets.find(target))] == [module]
    with pytest.raises(ToolchainError, match=r"pip install 'tinsmith\[arm\]'"):
        compiled(small(), target)
