"""The Ethos-U export, on a simulated Cortex-M55 with a test double of Arm's driver."""

import re
import subprocess
import sys
import zlib
from pathlib import Path

import jinja2
import numpy as np
import pytest

from tests.support.random_graphs import layer, traced, window
from tests.support.tools import require_module, require_program
from tests.support.tosa_cases import activation, compiled, random_inputs
from tinsmith import targets
from tinsmith.ir import DType, Interpreter
from tinsmith.kernels.kernel import Failure
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.reduction import TopK
from tinsmith.toolchain import simulators

DOUBLE = jinja2.Template((Path(__file__).parent / "driver_double.c.jinja").read_text())
U55 = ("ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram")
U85 = ("ethos-u85-256", "Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_256KB")


@pytest.fixture(autouse=True)
def _tools():
    require_module("tosa_tools", "ethosu")
    require_program("arm-none-eabi-gcc", "qemu-system-arm")


def convolutions(b, x, y):
    first = layer(b, Conv(window(3, 3, padding=1)), c.concat(b, [x, y], 3), 16)
    return [layer(b, Conv(window(3, 3, stride=2)), first, 3), layer(b, Linear(), first, 2)]


def around_the_cpu(b, x, y):
    """`skip` and the indices outlive a region that does not read them, and `y` waits for one."""
    skip = layer(b, Linear(), x, 8)
    values, indices = b.add_multiple(TopK(3, 3), layer(b, Linear(), skip, 16))
    return [layer(b, Linear(), c.concat(b, [values, y], 3), 5), indices, skip]


def by_vela(flatbuffer, system, folder):
    """What Vela makes of an exported file, when the user runs it."""
    (folder / "region.tosa").write_bytes(flatbuffer)
    flags = zip(("--accelerator-config", "--system-config", "--memory-mode"), system, strict=True)
    command = [sys.executable, "-m", "ethosu.vela", "region.tosa", "--config", "Arm/vela.ini"]
    command += ["--output-format", "raw", *sum(flags, ())]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return np.load(folder / "output/region_vela.npz")


def expected_call(raw, inputs, outputs):
    weights = raw["weight_data"].tobytes()
    call = {"commands": raw["cmd_data"].tobytes(), "weights": weights}
    call["sizes"] = len(weights), raw["scratch_size"], raw["scratch_fast_size"]
    for side, arrays in (("input", inputs), ("output", outputs)):
        sizes = raw[f"{side}_shape"].prod(1) * raw[f"{side}_elem_size"]
        assert sizes.tolist() == [x.nbytes for x in arrays]
        places = raw[f"{side}_region"], raw[f"{side}_offset"], (x.tobytes() for x in arrays)
        call[f"{side}s"] = list(zip(*places, strict=True))
    return call


def status_on_the_double(model, system, folder, fails=False, core="cortex-m55"):
    graph = traced(model, *(activation(DType.INT8, 1, 5, 6, channels) for channels in (4, 2)))
    executable = compiled(graph, system[0], settings={"memory_mode": system[2], "cpu": core})
    files, inputs, arrays, calls = executable.export("net"), random_inputs(graph), {}, []
    plan = executable.plan.graph
    Interpreter(plan).run(inputs, arrays.__setitem__)
    for index, node in enumerate(plan.nodes):
        if node.op.target == system[0]:
            raw = by_vela(files[f"net_region{index}.tosa"], system, folder)
            operands = ([arrays[v] for v in values] for values in (node.inputs, node.outputs))
            calls.append(expected_call(raw, *operands))
            assert files[f"net_region{index}_commands.bin"] == calls[-1]["commands"]
            assert files[f"net_region{index}_weights.bin"] == calls[-1]["weights"]
    double = DOUBLE.render(
        calls=calls,
        inputs=[x.tobytes() for x in inputs],
        outputs=[y.tobytes() for y in Interpreter(graph).run(inputs)],
        adler32=zlib.adler32,
        fails=fails,
        steps=re.findall(r"(?s)   ```c\n(.*?)   ```", files["README.md"].decode()),
    )
    program = {name: content for name, content in files.items() if "/" not in name}
    program["double.c"] = double.encode()
    program["ethosu_driver.h"] = (Path(__file__).parent / "ethosu_driver.h").read_bytes()
    image = simulators.build(program, targets.find(core), "app_init", "app_run")
    return simulators.run(image, executable.footprint.arena_bytes, []).status, executable, calls


@pytest.mark.parametrize("system", [U55, U85])
def test_one_region_needs_no_ram_but_velas(system, tmp_path):
    status, executable, (call,) = status_on_the_double(convolutions, system, tmp_path)
    assert status == 0
    _, scratch, fast_scratch = call["sizes"]
    assert bool(fast_scratch) == (system is U85)
    footprint = executable.footprint
    assert 0 <= footprint.arena_bytes - scratch < 32
    assert any("Beside the arena" in note for note in footprint.notes) == bool(fast_scratch)
    readme = executable.export("net")["README.md"].decode()
    assert f"-DNPU_REGIONCFG_1={2 if fast_scratch else 0}" in readme
    assert min(footprint.stack_bytes, footprint.code_bytes, footprint.estimated_cycles) > 0


def test_regions_and_the_chosen_cpu_share_one_arena(tmp_path):
    core = "cortex-m33"
    status, executable, calls = status_on_the_double(around_the_cpu, U55, tmp_path, core=core)
    assert (status, len(calls)) == (0, 2)
    assert executable.partitions[1].target == core


def test_a_failure_of_the_driver_is_the_status_of_the_run(tmp_path):
    status, _, _ = status_on_the_double(convolutions, U55, tmp_path, fails=True)
    assert status == Failure.ACCELERATOR_FAILED.value
