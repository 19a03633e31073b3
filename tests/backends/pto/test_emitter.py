"""The emitted C++. After a deliberate change, run with EXPECTTEST_ACCEPT=1 and review the diff."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import pto_recorder
from tinsmith import tile
from tinsmith.backends.pto.emitter import emit_kernel
from tinsmith.files import write_folder
from tinsmith.tile.definition import launch, programs
from tinsmith.tile.exchange import make_files
from tinsmith.tile.library import KERNELS

GOLDEN = Path(__file__).parent / "golden"


@pytest.mark.parametrize("file", [*(f"{name}.hpp" for name in KERNELS), "rms_norm.cpp"])
def test_the_text_is_the_golden_one(file):
    name = Path(file).stem
    text = emit_kernel(name, KERNELS[name])[file].decode()
    if os.environ.get("EXPECTTEST_ACCEPT"):
        (GOLDEN / file).write_text(text)
    assert text == (GOLDEN / file).read_text()


@tile.kernel(capacity=(8, 64))
def sometimes(rows, columns):
    """Its pipes meet differently as branches are skipped and loops take no turn."""
    x, y = tile.input("x", "float32", rows, columns), tile.output("y", "float32", rows, columns)
    for r in rows:
        for c in columns:
            values = x[r, c]
            with tile.when(c.start > r.start):
                values += x[r, c]
            for _ in tile.steps(c.start - 20):
                values *= 2
            y[r, c] = values


RECORDED = KERNELS | {"sometimes": sometimes}


def tilings(kernel):
    """Three turns of every loop, one turn of the last, and both sides of each capacity."""
    rank = len(kernel.axes)
    yield (7, 41, 35)[:rank], (3, 16, 16)[:rank]
    yield (*(7, 41)[: rank - 1], 9), (3, 16, 16)[:rank]
    for program in programs(kernel):
        for beyond in 0, 1:
            yield (*(2,) * (rank - 1), program.capacity[-1] + beyond), (-1, *(0,) * (rank - 1))


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    files, main = {}, ["#include <cstdlib>", "#include <cstring>"]
    cases = []
    for name, kernel in RECORDED.items():
        files |= emit_kernel(name, kernel)
        main.append(f'#include "{name}.hpp"')
        program = programs(kernel)[0]
        tensors = "nullptr, " * len((*program.inputs, *program.outputs))
        cases.append(f'if (!strcmp(argv[1], "{name}")) return !{name}_kernel({tensors}tiling);')
    main += ["using namespace tinsmith;", "int main(int argc, char **argv) {", "int64_t tiling[8];"]
    main += ["for (int i = 2; i < argc; ++i) tiling[i - 2] = atol(argv[i]);", *cases, "}"]
    files["all.cpp"] = "\n".join(main).encode()
    binary = pto_recorder.build(tmp_path_factory.mktemp("recorder"), files, "all.cpp")

    def run(name, shape, tiling):
        done = subprocess.run(
            [binary, name, *map(str, shape + tiling)], capture_output=True, text=True
        )
        return done.stdout.splitlines() if done.returncode == 0 else None

    return run


@pytest.mark.parametrize("name", RECORDED)
def test_no_run_races_and_each_loads_what_the_simulator_does(record, name):
    for shape, tiling in tilings(RECORDED[name]):
        lines = record(name, shape, tiling)
        assert not list(pto_recorder.faults(lines))
        settled = launch(RECORDED[name], shape, tiling)
        simulation = settled.simulate([np.zeros(t.shape, t.dtype.numpy) for t in settled.inputs])
        loaded = sum(int(line.split()[1]) for line in lines if line.startswith("loaded"))
        assert loaded == simulation.counts.bytes_loaded


@pytest.mark.parametrize("name", ["rms_norm", "matmul"])
def test_the_checker_misses_no_kind_of_wait_that_is_taken_out(record, name):
    lines = record(name, *next(tilings(KERNELS[name])))
    kinds = {line.split(" ", 1)[1] for line in lines if line.startswith("wait")}
    assert len(kinds) >= 4
    for kind in kinds:
        kept = [line for line in lines if line not in (f"set {kind}", f"wait {kind}")]
        assert any("races" in fault for fault in pto_recorder.faults(kept)), kind


@pytest.mark.parametrize(
    ("shape", "tiling"), [((4, 512), (17, 512)), ((4, 2048), (2, 2048)), ((0, 8), (1, 8))]
)
def test_the_kernel_refuses_a_tiling_beyond_its_capacity(record, shape, tiling):
    assert record("rms_norm", shape, tiling) is None


def test_the_driver_takes_its_shape_from_the_tiling_file(tmp_path):
    kernel = KERNELS["rms_norm"]
    binary = pto_recorder.build(tmp_path, emit_kernel("rms_norm", kernel), "rms_norm.cpp")
    write_folder(tmp_path, make_files(kernel, (13, 300), None, scale=1, seed=0))
    subprocess.run([binary, tmp_path], check=True, capture_output=True)
    assert (tmp_path / "output.bin").stat().st_size == 13 * 300 * 2

    (tmp_path / "input.bin").write_bytes(bytes(10))
    done = subprocess.run([binary, tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and "has 10 bytes, and should have 7800" in done.stderr


def test_a_source_line_cannot_swallow_the_code_after_its_comment():
    @tile.kernel(capacity=(16,))
    def copy(n):
        x, y = tile.input("x", "float32", n), tile.output("y", "float32", n)
        for span in n:
            y[span] = x[span]  # é??/ \

    text = emit_kernel("copy", copy)["copy.hpp"].decode("ascii")
    assert "y[span] = x[span]" in text and "\\" not in text and "??" not in text
