"""The ESP32's kernels and the calls of nnlib give the interpreter's bits."""

import re
import struct

import numpy as np
import pytest

from tests.backends.c import test_mcu as mcu
from tests.backends.c.test_mcu_formats import FLOAT32, INT8, INT16, common_layers, integer_layer
from tests.backends.c.test_simulated import CLASSIFIER
from tests.support.boards import assert_same_bits, built, each_of, random_inputs
from tests.support.c_programs import STRICT, Cases, write
from tests.support.random_graphs import CODES, layer, traced, window
from tests.toolchain.test_simulators import image_of, run_with
from tinsmith.backends.c import plan_graph
from tinsmith.errors import ToolchainError
from tinsmith.ir import Builder, DType, Origin, Quantization, constant
from tinsmith.kernels.isa.nnlib.geometry import Windows
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, sum_type
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.targets import cpu
from tinsmith.toolchain import process, simulators

each_target = each_of(cpu.ESP32, *cpu.HIFI)


def graph_of(*families):
    b, cases = Builder(), [case for family in families for case in family()]
    inputs = [mcu.codes(*shape) for shape, _ in cases]
    return b.finish(inputs, [build(b, x) for x, (_, build) in zip(inputs, cases, strict=True)])


def library_edges():
    """Adds of several pieces, batches that keep or lose alignment, and one row or one column."""
    yield (2, 9, 9, 8), lambda b, x: b.add(Clamp(-9, 99), mcu.add(b, mcu.conv(b, x, 8), x, -1))
    yield (2, 3, 3, 5), mcu.depthwise
    yield (1, 3, 3, 5), mcu.depthwise
    yield (1, 7, 7, 8), lambda b, x: mcu.depthwise(b, x, window(2, 2, stride=3))
    yield (1, 9, 1, 5), lambda b, x: mcu.conv(b, x, 3, window(3, 1, stride=2))
    yield (2, 40, 3), lambda b, x: mcu.conv(b, x, 7, window(5, stride=3, padding=2))
    yield (2, 40, 3), lambda b, x: b.add(Clamp(0, 9), b.add(MaxPool(window(3, padding=1)), x))


@pytest.mark.parametrize(
    ("target", "families"),
    [
        (cpu.ESP32, (mcu.tile_edges, mcu.windows, mcu.epilogues, mcu.views, mcu.extremes)),
        (cpu.XTENSA_HIFI4, (library_edges, mcu.windows, mcu.epilogues, mcu.extremes)),
        (cpu.XTENSA_HIFI5, (library_edges, mcu.pools, mcu.views)),
    ],
    ids=["esp32", "hifi4", "hifi5"],
)
def test_int8_layers_give_the_interpreters_bits(target, families):
    graph = graph_of(*families)
    executable = built(graph, target)
    assert_same_bits(executable, graph, random_inputs(graph))
    assert_same_bits(executable, graph, [np.full(x.shape, -128, np.int8) for x in graph.inputs])


def test_other_formats_and_every_step_of_a_requantization_on_the_esp32():
    cases = Cases()
    common_layers(cases, FLOAT32, [None, (0, 1.3)])
    b, x = cases.b, cases.input(INT16.with_shape((2, 516)), np.repeat([[-32768], [32767]], 516, 1))
    weights = np.outer([127, -127, 1], np.ones(516))
    cases.expect("sums of 32 bits", integer_layer(b, Linear(), x, weights, 2**-20))
    # Each filter's 256 sums lie side by side, around a step near the low, middle or high codes.
    x = cases.input(INT8.with_shape((256, 1)), np.arange(-128, 128)[:, None])
    for scale in (2**-16, 1.37e-4, 0.0123, 0.4999):
        biases = np.round((np.array([-131, -126, -8, 0, 1, 33, 129, 130]) - 0.5) / scale)
        y = mcu.weighted(b, Linear(), x, np.ones((8, 1)), biases, scale)
        cases.expect(scale, y, b.add(Clamp(-11, 31), y))
    cases.check(cpu.ESP32)


def test_the_stack_bound_is_reached_when_every_window_is_spilled():
    """The last function turns through all 32 registers, as an interrupt does to save them."""
    spill = "and a12, a12, a12; rotw 3; " * 2 + "and a4, a4, a4; rotw 2"
    calls = f'__attribute__((noinline)) int f0(int n) {{ if (n) __asm__("{spill}"); return n; }}'
    for depth in range(1, 12):
        calls += f"""
            __attribute__((noinline)) int f{depth}(int n) {{
                volatile int kept[{3 * depth}];
                kept[n] = n + {depth};
                return f{depth - 1}(n) + kept[n] + n;
            }}"""
    image = image_of(cpu.ESP32, "words[1] = f11(words[0])", calls)
    lazy, spilled = run_with(image, 0), run_with(image, 1)
    assert struct.unpack_from("<ii", spilled.arena) == (1, 1 + 66 + 22)
    assert lazy.stack_bytes < spilled.stack_bytes == image.stack_bytes


@each_target
def test_an_export_passes_its_self_test_within_its_stack_bound(target):
    executable, inputs = built(CLASSIFIER, target), random_inputs(CLASSIFIER)
    measured = executable.measure(inputs)
    assert 0 < measured.stack_bytes <= executable.footprint.stack_bytes
    assert (measured.instructions is None) == ("never run on a DSP" in executable.runs_on)
    files = dict(executable.export("net", inputs))
    assert (b"never run on a DSP" in files["README.md"]) == (target in cpu.HIFI)
    files["net_self_test.c"] = b"#define NET_SELF_TEST\n" + files["net_self_test.c"]
    del files["zephyr/module.yml"]
    image = simulators.build(files, target, "net_init", "net_self_test")
    assert simulators.run(image, executable.footprint.arena_bytes, []).status == 0


def test_gcc_takes_the_esp32s_code_and_others_name_the_right_target(tmp_path):
    """ESP-IDF builds with GCC. Debian's is for another core, so it cannot assemble the result."""
    write(built(CLASSIFIER, cpu.ESP32).export("net"), tmp_path)
    for level in ("-O0", "-Os", "-O2"):
        process.run(["xtensa-lx106-elf-gcc", *STRICT, level, "-S", "net.c"], folder=tmp_path)
    with pytest.raises(ToolchainError, match=r"#error.*riscv32"):
        process.run(["cc", "-E", "net.c"], folder=tmp_path)


def test_the_report_says_which_layers_call_nnlib():
    def rescaled(b, x, weights, multiplier, shift):
        weight = constant(np.full((4, 8), weights), DType.INT8, Quantization((1.0,)))
        sums = sum_type(x.type, weight.type, (4,))
        total = b.add(Linear(), x, weight, constant([0] * 4, DType.INT32, sums.quantization))
        return b.add(Rescale((multiplier,), (shift,), DType.INT8, CODES), total)

    layers = {
        "dense": lambda b, x: mcu.conv(b, x, 4),
        "depthwise": mcu.depthwise,
        "pool": lambda b, x: b.add(MaxPool(mcu.PADDED), x),
        "linear": lambda b, x: rescaled(b, x, 100, 2**20 + 1, 31),
        "ties": lambda b, x: rescaled(b, x, 100, 2**20, 31),
        "shifted": lambda b, x: rescaled(b, x, 100, 2**30 + 1, 40),
        "lopsided": lambda b, x: rescaled(b, x, -128, 2**20 + 1, 31),
        "dilated": lambda b, x: layer(b, Conv(window(2, 2, dilation=2)), x, 4),
    }

    b, x, outputs = Builder(), mcu.codes(1, 4, 4, 8), []
    for name, build in layers.items():
        b.origin = Origin(name)
        outputs.append(build(b, x))
    plan = plan_graph(b.finish([x], outputs), cpu.XTENSA_HIFI4)
    calling, own, warning = plan.footprint(None, None).notes
    assert layers.keys() & set(re.findall(r"\w+", calling)) == set(list(layers)[:4])
    assert layers.keys() & set(re.findall(r"\w+", own)) == set(list(layers)[4:])
    assert "never run on a DSP" in warning


def test_a_run_fails_if_nnlib_asks_for_more_scratch_than_it_has(monkeypatch):
    monkeypatch.setattr(Windows, "depthwise_scratch", lambda *_: 64)
    graph = traced(lambda b, x: c.reshape(b, mcu.depthwise(b, x), (128,)), mcu.codes(1, 4, 4, 8))
    with pytest.raises(ToolchainError, match="nnlib"):
        built(graph, cpu.XTENSA_HIFI5).run(random_inputs(graph))


def test_the_stand_ins_refuse_what_nnlib_forbids():
    right = {"y": "m + 64", "w": "m", "x": "m + 32", "stride": 1, "x_offset": 128}
    right |= {"multiplier": 2**20 + 1, "shift": 0, "bias": 0, "scratch": "m + 128"}
    wrong = [
        *[{"y": "m + 32"}, {"y": "m + 128"}, {"x": "m + 33"}, {"w": "m + 4"}, {"w": "m + 16"}],
        *[{"scratch": "m + 136"}, {"stride": 2}, {"x_offset": -128}, {"shift": -32}],
        {"multiplier": 2**30, "bias": 1},  # A tie, which some routines send down.
        {"multiplier": 2**30 + 1, "shift": -2, "bias": 3},  # Rounded twice, 3 / 8 gives 1.
    ]
    call = """words[{index}] = xa_nn_conv2d_depthwise_per_chan_sym8sxasym8s(
        {y}, {w}, {x}, (int[]){{{bias}, 0}}, 2, 2, 2, 1, 1, 1, {stride}, 1, 0, 0, 1, 1, {x_offset},
        (int[]){{{multiplier}, 1}}, (int[]){{{shift}, 0}}, 0, 0, 0, {scratch});"""
    calls = [call.format(index=i, **right | change) for i, change in enumerate([{}, *wrong])]
    preamble = '\n#include "xa_nnlib_api.h"\nstatic _Alignas(16) WORD8 m[1024] = {[16] = -128};'
    outcome = run_with(image_of(cpu.XTENSA_HIFI5, "".join(calls), preamble), 0)
    assert struct.unpack_from(f"<{len(calls)}i", outcome.arena) == (0, *[-1] * len(wrong))
