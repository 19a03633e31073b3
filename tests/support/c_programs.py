"""Builds exported C as a user would, runs it, and compares it with the interpreter."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.support.random_graphs import random_array
from tests.support.tools import require
from tinsmith import targets
from tinsmith.backends.c import compile_graph, plan_graph
from tinsmith.backends.c.source import sources, weight_files
from tinsmith.ir import Builder, Interpreter, Value
from tinsmith.targets import cpu, host

_CHOSEN = list(map(targets.find, os.environ.get("TINSMITH_TEST_TARGETS", "").split()))
"""Targets to run every kernel's tests on, in place of those that CI has time for."""
_USUAL = [cpu.PORTABLE, cpu.X86_AVX2, cpu.X86_AVX512, cpu.AARCH64]
SIMD_AND_PLAIN = pytest.mark.parametrize("target", _CHOSEN or _USUAL, ids=lambda t: t.name)
STRICT = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wvla", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
_CHECKS_AS_CALLS = [
    "--param=asan-instrumentation-with-call-threshold=0",
    "-Wno-unused-command-line-argument",
]
"""The same checks, in a form that GCC optimises in less time. Clang ignores it."""
_MODELS_AVX512 = "TINSMITH_TEST_AVX512_MODEL" in os.environ
"""Whether to use the model even on a CPU that has the instructions, to test the model."""

# The arena has its exact size, so the sanitizer sees any access past it. Parts run backwards.
_MAIN = """
#include "model.h"
#include <stdio.h>
#include <stdlib.h>

static void backwards(void *context, model_task *task, void *arena, int parts) {
    (void)context;
    for (int part = parts; part--;) task(arena, part, parts);
}

int main(void) {
    void *arena;
    if (posix_memalign(&arena, MODEL_ARENA_ALIGN, MODEL_ARENA_BYTES)) return 90;
    if (fread(arena, MODEL_ARENA_BYTES, 1, stdin) != 1) return 91;
    model_init(arena);
    const int status = model_run_parallel(arena, backwards, NULL);
    fwrite(arena, MODEL_ARENA_BYTES, 1, stdout);
    free(arena);
    return status;
}
"""


def write(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def shell(command, folder, stdin=b""):
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, (
        f"{command[0]} gave {done.returncode}: {done.stderr.decode()[:3000]}"
    )
    return done.stdout


def _without_avx512(code):
    """The same kernels over a model of each instruction, too large to inline or optimise."""
    code = code.replace("always_inline, ", "")
    code = code.replace("<immintrin.h>", '"avx512_model.h"')
    code = re.sub(r"#define MODEL_TUNED .*", "#define MODEL_TUNED unused", code)
    code = code.replace('__asm__("" : "+v"(x));', "")
    code = re.sub(r'__asm__\("(\w+) %1, %0" : "=v"\((\w+)\) : "v"\(x\)\);', r"\2 = \1(x);", code)
    assembly = r'__asm__\("(\w+) %2, %1, %0" : "\+v"\((\w+)\) : "v"\((\w+)\), "v"\((\w+)\)\);'
    return re.sub(assembly, r"\2 = \1(\2, \3, \4);", code)


def run_sanitized(graph, target, inputs, *defines, modelled=_MODELS_AVX512):
    """Builds at -O2 as users do, and runs under AddressSanitizer and UBSan.

    The arena starts dirty, and each kernel's work is split in three.
    """
    with mock.patch("tinsmith.backends.c.plan._LEAST_PARALLEL_COST", 0):
        plan = plan_graph(graph, target, threads=3)
        files = sources(plan, "model") | weight_files(plan, "model", as_array=False)
    files["main.c"] = _MAIN.encode()
    flags = ["-O2", *STRICT, *SANITIZERS, *_CHECKS_AS_CALLS, "-D_POSIX_C_SOURCE=200809L"]
    flags += defines
    if not host.can_run(target) or (target is cpu.X86_AVX512 and modelled):
        files["model.c"] = _without_avx512(files["model.c"].decode()).encode()
        files["avx512_model.h"] = Path(__file__).with_name("avx512_model.h").read_bytes()
        flags = [*flags, "-O0", "-Wno-psabi", "-Wno-pedantic", "-DMODEL_CPU_IS_SUPPORTED=1"]
        flags += [] if defines else ["-DMODEL_CPU_HAS_EXTENSION=1"]
    arena = np.full(plan.arena_bytes, 0xFF, np.uint8)
    for slot, array in zip(plan.inputs, inputs, strict=True):
        arena[slot.offset :][: array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        write(files, Path(folder))
        shell(["cc", *flags, "model.c", "model_weights.S", "main.c", "-lm", "-o", "run"], folder)
        after = shell(["./run"], folder, arena.tobytes())
    return [
        np.frombuffer(after, s.type.dtype.numpy, s.type.size, s.offset).reshape(s.type.shape)
        for s in plan.outputs
    ]


def run(graph, target, inputs):
    if host.can_run(target) or target is cpu.X86_AVX512:
        return run_sanitized(graph, target, inputs)
    executable = compile_graph(graph, target)
    if target is cpu.X86_AVX2 and not executable.runs_on:
        pytest.skip("this CPU has no AVX2")
    require(executable.runs_on, f"a simulator of {target.name}")
    return executable.run(inputs)


class Cases:
    """Many small computations in one graph, since a build is what takes the time."""

    def __init__(self, seed=0):
        self.b = Builder()
        self.random = np.random.default_rng(seed)
        self.inputs, self.arrays, self.outputs, self.checks = [], [], [], []

    def input(self, type_, array=None):
        self.inputs.append(Value(type_))
        data = random_array(self.random, type_) if array is None else array
        self.arrays.append(np.asarray(data, type_.dtype.numpy))
        return self.inputs[-1]

    def expect(self, label, *values, same=None):
        self.outputs += values
        self.checks += [(label, same)] * len(values)

    @property
    def graph(self):
        return self.b.finish(self.inputs, self.outputs)

    def check(self, target, same=None):
        graph = self.graph
        expected, found = Interpreter(graph).run(self.arrays), run(graph, target, self.arrays)
        results = zip(self.checks, expected, found, strict=True)
        wrong = [label for (label, own), *pair in results if not (own or same or agree)(*pair)]
        assert not wrong, "\n".join(map(str, wrong))


def agree(expected, found):
    """Integers, NaN and infinities are equal. Other floats are within rounding of the largest."""
    if expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = max(2e-5, 2 * float(np.finfo(expected.dtype).eps)) * largest
    return np.allclose(found.astype(float), expected.astype(float), 0, tolerance, equal_nan=True)
