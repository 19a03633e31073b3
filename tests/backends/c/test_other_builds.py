"""Exports under other people's compilers, flags and CPUs."""

import random
import re
from importlib import resources
from pathlib import Path

import pytest

from tests.support.boards import each_of, random_inputs
from tests.support.build_matrix import CASES, MAIN, Case, exported
from tests.support.c_programs import STRICT, write
from tests.support.random_graphs import layer, tensor, traced
from tests.support.tools import require, require_program
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.library import HOOKS
from tinsmith.errors import ToolchainError
from tinsmith.ops.contraction import Linear
from tinsmith.quantize.precision import Precision
from tinsmith.targets import cpu
from tinsmith.toolchain import process

INT8 = Precision.INT8
KNOWN_TRAPS = [
    Case(cpu.CORTEX_M4, INT8, "gcc", "hardened"),
    Case(cpu.CORTEX_M4, INT8, "gcc", "aligned"),
    Case(cpu.CORTEX_M55, INT8, "gcc", "hardened"),
    Case(cpu.CORTEX_M55, INT8, "clang-14", "O2"),
    Case(cpu.AARCH64, INT8, "gcc", "cortex-a76"),
    Case(cpu.AARCH64, INT8, "clang-22", "O2"),
]


@pytest.mark.parametrize("case", [*KNOWN_TRAPS, *random.Random(0).sample(CASES, 4)], ids=str)
def test_the_self_test_passes(case, tmp_path):
    require_program(*case.programs)
    case.run(tmp_path)


def test_the_trap_for_unaligned_accesses_is_really_on(tmp_path):
    case, files = Case(cpu.CORTEX_M4, INT8, "gcc", "aligned"), exported(cpu.CORTEX_M4, INT8)
    require_program(*case.programs)
    careless = files["net.c"].replace(b"#ifdef __ARM_FEATURE_UNALIGNED", b"#if 1")
    with pytest.raises(ToolchainError, match=r"status 10[36]"):
        case.run(tmp_path, {**files, "net.c": careless})


@pytest.mark.parametrize(
    ("target", "precision", "flags", "message"),
    [
        (cpu.CORTEX_M55, INT8, "-mcpu=cortex-m55 -mfloat-abi=soft", "-mfloat-abi=soft turns off"),
        (cpu.CORTEX_M4, INT8, "-mcpu=cortex-m3", "needs the DSP extension"),
        (cpu.CORTEX_M0, Precision.FLOAT32, "-mcpu=cortex-m0 -Ofast", "Add -fno-fast-math"),
        (cpu.CORTEX_M4, INT8, "-mcpu=cortex-m4 -mbig-endian", "little-endian"),
    ],
)
def test_a_flag_that_cannot_work_is_named(target, precision, flags, message, tmp_path):
    require_program("arm-none-eabi-gcc")
    write(exported(target, precision), tmp_path)
    with pytest.raises(ToolchainError, match=f"#error.*{message}"):
        process.run(["arm-none-eabi-gcc", *flags.split(), "-E", "net.c"], folder=tmp_path)


def linear(target, width):
    graph = traced(lambda b, x: layer(b, Linear(), x, width), tensor(2, width))
    return CExecutable(plan_graph(graph, target)).export("net", random_inputs(graph))


@pytest.mark.parametrize(
    ("target", "model", "status"),
    [(cpu.X86_AVX2, "max", 0), (cpu.X86_AVX2, "Nehalem", 4), (cpu.X86_AVX512, "Haswell", 4)],
)
def test_an_older_x86_gets_an_error_code(target, model, status, tmp_path):
    require_program("x86_64-linux-gnu-gcc", "qemu-x86_64")
    main = MAIN.replace("net_self_test(arena) ? 7 : 0", "net_init(arena), net_run(arena)")
    write({**linear(target, 8), "main.c": main.encode()}, tmp_path)
    build = ["x86_64-linux-gnu-gcc", "-static", "main.c", "net.c", "net_weights.c", "-lm"]
    process.run(build, folder=tmp_path)
    ran = process.run(["qemu-x86_64", "-cpu", model, "a.out"], folder=tmp_path, check=False)
    assert ran.status == status


@each_of(cpu.PORTABLE, cpu.CORTEX_M0)
@pytest.mark.parametrize("precision", [INT8, Precision.FLOAT32])
def test_plain_targets_need_no_extension_of_c(target, precision, tmp_path):
    """Whatever is not standard starts with two underscores, and is left out without `__GNUC__`."""
    files = {n: re.sub(rb"#include <.*", b"", x) for n, x in exported(target, precision).items()}
    write(files, tmp_path)
    command = ["cc", "-E", "-P", "-undef", "-nostdinc", "-DNET_SELF_TEST", *tmp_path.glob("*.c")]
    code = process.run(command).stdout
    assert "net_run" in code
    assert not re.findall(r"\b__\w+|#pragma|\basm\b|\btypeof\b", code)


@pytest.fixture(scope="module")
def large():
    """An export with more than 1 MB of weights."""
    return {**linear(cpu.PORTABLE, 520), "main.c": MAIN.encode()}


def test_a_compiler_that_is_not_gnu_builds_large_weights(large, tmp_path):
    require_program("tcc")
    write(large, tmp_path)
    process.run(["tcc", "-DNET_SELF_TEST", *tmp_path.glob("*.c"), "-lm"], folder=tmp_path)
    process.run(["./a.out"], folder=tmp_path)


@pytest.mark.parametrize("compiler", ["clang-14", "clang-22"])
def test_large_weights_run_as_webassembly(compiler, large, tmp_path):
    require_program(compiler, "node")
    write(large, tmp_path)
    sources = [path.name for path in tmp_path.glob("*.[cS]")]
    flags = ["--target=wasm32-wasi", "--sysroot=/usr", "-isystem", "/usr/include/wasm32-wasi"]
    flags += ["-Wno-deprecated", "-Wno-unused-command-line-argument", "-O2", "-DNET_SELF_TEST"]
    link = ["-nostdlib", "-L/usr/lib/wasm32-wasi", "-lc", "-Wl,--no-entry,--export=main"]
    process.run([compiler, *STRICT, *flags, *sources, *link, "-o", "net.wasm"], folder=tmp_path)
    script = """WebAssembly.instantiate(require("fs").readFileSync("net.wasm"))
        .then(({instance}) => console.log(instance.exports.main()))"""
    assert process.run(["node", "-e", script], folder=tmp_path).stdout == "0\n"


@pytest.mark.parametrize(
    "triple", ["aarch64-linux-android", "arm64-apple-ios", "x86_64-pc-windows-gnu"]
)
def test_large_weights_assemble_for_other_systems(triple, large, tmp_path):
    require_program("clang-14")
    write(large, tmp_path)
    process.run(["clang-14", f"--target={triple}", "-c", "net_weights.S"], folder=tmp_path)
    assert large["net_weights.bin"] in (tmp_path / "net_weights.o").read_bytes()


def test_large_weights_keep_a_programs_branch_protection(large, tmp_path):
    require_program("clang-14", "ld.lld-14")
    write(large, tmp_path)
    for triple, flag, report in (
        ("aarch64", "-mbranch-protection=standard", "bti-report=error"),
        ("x86_64", "-fcf-protection=full", "cet-report=error"),
    ):
        build = ["clang-14", f"--target={triple}-linux-gnu", flag, "-c", "net_weights.S"]
        process.run(build, folder=tmp_path)
        process.run(["ld.lld-14", "-shared", "-z", report, "net_weights.o"], folder=tmp_path)


def test_the_pool_and_the_runner_build_for_windows(tmp_path):
    """Their Windows halves meet <windows.h>, whose names the hooks must not take."""
    require_program("clang-22")
    headers = Path("/usr/x86_64-w64-mingw32/include")
    require((headers / "windows.h").exists(), "MinGW's headers")
    graph = traced(lambda b, x: layer(b, Linear(), x, 8), tensor(2, 8))
    files = CExecutable(plan_graph(graph, cpu.PORTABLE, threads=2)).export("model")
    runner = resources.files("tinsmith.backends.c").joinpath("runner.c").read_bytes()
    write({**files, "runner.c": runner, "hooks.h": HOOKS}, tmp_path)
    command = ["clang-22", "--target=x86_64-w64-mingw32", *STRICT, "-include", "hooks.h", "-c"]
    command += ["-idirafter", str(headers)]
    process.run([*command, "model.c", "model_pool.c", "runner.c"], folder=tmp_path)
    assert b"CreateThread" in (tmp_path / "model_pool.o").read_bytes()
    assert b"QueryPerformanceCounter" in (tmp_path / "runner.o").read_bytes()
