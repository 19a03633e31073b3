"""RISC-V V under QEMU: one build, on vectors of three lengths."""

import numpy as np

from tests.backends.c.test_simulated import CLASSIFIER
from tests.kernels.test_neon import check_on, raw_sums
from tests.kernels.test_simd import FLOAT32, INT8, INT16, Layers
from tests.support.boards import random_inputs, require_tools
from tests.support.c_programs import STRICT, write
from tests.support.random_graphs import layer, window
from tests.support.tools import require_program
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.executable import CExecutable
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import Clamp
from tinsmith.ops.pooling import MaxPool
from tinsmith.targets.cpu import RISCV64_V
from tinsmith.toolchain import process, riscv_assembly
from tinsmith.toolchain.user_mode import USER_MODE

CPUS = [USER_MODE[RISCV64_V].cpu.replace("vlen=128", f"vlen={bits}") for bits in (128, 256, 1024)]


def test_every_length_gives_the_same_results_and_a_longer_one_takes_fewer_steps(monkeypatch):
    cases = Layers()
    for kind in (FLOAT32, INT8):
        for op, shape, outputs in (
            (Linear(), (13, 67), 150),  # Two panels, and a short last call.
            (Conv(window(2, 3, dilation=2, padding=1)), (2, 4, 5, 7), 17),
            (Conv(window(3, 3, stride=2, padding=1), 70), (2, 7, 9, 70), 70),
        ):
            x = cases.tensor(kind, *shape)
            cases.finish((op, x), layer(cases.b, op, x, outputs))
        y = layer(cases.b, Linear(), cases.input(kind.with_shape((30, 64))), 128)
        cases.expect(("clamp", kind), cases.b.add(Clamp(-1, 6), y))
    holes = np.where(cases.random.random((3, 5)) < 0.1, np.nan, 1.0)
    y = layer(cases.b, Linear(), cases.input(FLOAT32.with_shape((3, 5)), holes), 3)
    cases.expect("NaN passes a clamp", cases.b.add(Clamp(0, 6), y))
    cases.finish("int16", layer(cases.b, Linear(), cases.tensor(INT16, 5, 9), 19))
    pool = MaxPool(window(3, 3, padding=1))
    cases.expect(pool, cases.b.add(pool, cases.tensor(INT8, 1, 4, 5, 33)))
    raw_sums(cases, Linear(), (2, 9), cases.random.integers(-8, 8, (130, 9)))
    raw_sums(cases, Linear(), (2, 8), np.full((4, 8), -128), np.full((2, 8), -128))
    short, middle, long = check_on(CPUS, cases, RISCV64_V, monkeypatch)
    assert long < 0.85 * middle and middle < 0.8 * short


MAIN = """
#include "net.h"
static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];

static void backwards(void *context, net_task *task, void *arena_, int parts) {
    (void)context;
    for (int part = parts; part--;) task(arena_, part, parts);
}

static unsigned checksum(bool in_parts) {
    unsigned sum = 0;
    for (int i = 0; i < NET_INPUT_0_BYTES; ++i) net_input_0(arena)[i] = (int8_t)(i * i);
    in_parts ? net_run_parallel(arena, backwards, 0) : net_run(arena);
    for (int i = 0; i < NET_OUTPUT_0_BYTES; ++i) sum = 31 * sum + (uint8_t)net_output_0(arena)[i];
    return sum;
}

int main(void) {
    if (!net_cpu_is_supported()) return net_run(arena);
    return net_self_test(arena) || checksum(true) != checksum(false);
}
"""


def test_an_export_builds_with_cmake_splits_its_work_and_checks_the_cpu(monkeypatch, tmp_path):
    require_tools(RISCV64_V)
    require_program("cmake")
    monkeypatch.setattr("tinsmith.backends.c.plan._LEAST_PARALLEL_COST", 0)
    plan = plan_graph(CLASSIFIER, RISCV64_V, threads=3)
    assert all(plan.is_parallel(step.kernel) for step in plan.steps[:3])
    write(CExecutable(plan).export("net", random_inputs(CLASSIFIER)), tmp_path)
    (tmp_path / "main.c").write_text(MAIN)
    compiler = ["clang-22", "--target=riscv64-linux-gnu", *STRICT]
    settings = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_C_COMPILER=clang-22", "-DNET_SELF_TEST=ON"]
    for command in (
        ["cmake", "-B", "build", *settings, f"-DCMAKE_C_FLAGS={' '.join(compiler[1:])}"],
        ["cmake", "--build", "build"],
        [*compiler, "-static", "main.c", "build/libnet.a", "-o", "main"],
        ["qemu-riscv64", "-cpu", CPUS[1], "main"],
    ):
        process.run(command, folder=tmp_path)
    without_vectors = ["qemu-riscv64", "-cpu", "rv64,v=false", "main"]
    assert process.run(without_vectors, folder=tmp_path, check=False).status == 4


def test_vectors_in_a_frame_count_at_their_longest():
    def frame(*lines):
        spelled = ("\t" + line.replace(" ", "\t", 1) for line in lines)
        return riscv_assembly.vector_bytes("\n".join(spelled))

    start, end = "csrr a0, vlenb", "sub sp, sp, a0"
    assert frame(start, "li a1, 20", "mul a0, a0, a1", end) == 20 * 128
    assert frame(start, "slli a1, a0, 3", "add a0, a1, a0", end) == 9 * 128
    assert frame(start, "ld a0, 8(sp)", end) is None
