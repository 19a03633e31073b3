"""Products of bfloat16, with and without an instruction for them, against PyTorch's rounding."""

import copy
import functools

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.kernels.test_neon import check_on
from tests.support.c_programs import STRICT, Cases, agree, run_sanitized, shell, write
from tests.support.random_graphs import tensor, weights, window
from tests.support.tools import require_program
from tinsmith.arithmetic.bfloat16 import round_to_bfloat16
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.source import sources
from tinsmith.ir import Interpreter, constant
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import TO_BFLOAT16
from tinsmith.targets import cpu, host

TIES = [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, 1 + 2**-8 + 2**-23, 2**-126, 0, 3.4e38, np.nan]


def test_rounding_is_that_of_pytorch_but_for_subnormal_numbers():
    bits = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32)
    x = np.concatenate([bits.view(np.float32), np.float32([*TIES, np.inf, -np.inf])])
    expected = torch.from_numpy(x).bfloat16().float().numpy()
    np.testing.assert_array_equal(round_to_bfloat16(x), np.where(abs(x) < 2**-126, 0, expected))


def layers():
    cases = Cases()

    def add(op, shape, filters, data=None, same=None):
        x = cases.b.add(TO_BFLOAT16, cases.input(tensor(*shape).type, data))
        operands = constant(round_to_bfloat16(filters)), constant(np.zeros(len(filters), "f"))
        cases.expect((op, shape), cases.b.add(op, x, *operands), same=same)

    add(Linear(), (7, 38), weights(35, 38).data)
    add(Linear(), (2, 5), weights(3, 5).data)
    add(Conv(window(3, 3, padding=1, stride=2), 3), (2, 4, 3, 12), weights(12, 3, 3, 4).data)
    edges = np.pad(np.float32([*TIES, 1e-39, np.inf])[:, None], [(0, 0), (3, 14)])
    exactly = functools.partial(np.array_equal, equal_nan=True)
    add(Linear(), edges.shape, np.ones((1, 18), "f"), edges, exactly)
    return cases


def wrong(cases, found):
    results = zip(cases.checks, Interpreter(cases.graph).run(cases.arrays), found, strict=True)
    return [label for (label, own), *pair in results if not (own or agree)(*pair)]


def test_avx512_over_a_model_of_its_instruction_and_as_this_cpu_runs_it():
    cases, flag = layers(), "-DMODEL_CPU_HAS_EXTENSION=2"
    assert not wrong(
        cases, run_sanitized(cases.graph, cpu.X86_AVX512, cases.arrays, flag, modelled=True)
    )
    cases.check(cpu.X86_AVX512)


@pytest.mark.parametrize("compiler", ["gcc", "clang-14"])
def test_compilers_take_the_real_instructions(compiler, tmp_path):
    if not host.can_build(cpu.X86_AVX512):
        pytest.skip("this machine's compilers are not for x86")
    require_program(compiler)
    write(sources(plan_graph(layers().graph, cpu.X86_AVX512), "model"), tmp_path)
    shell([compiler, "-O1", *STRICT, "-c", "model.c"], tmp_path)
    listing = shell(["objdump", "-d", "model.o"], tmp_path)
    assert b"vdpbf16ps" in listing and b"vcvtneps2bf16" in listing


def test_aarch64_takes_fewer_instructions_with_bfdot(monkeypatch):
    widening, native = check_on(("cortex-a76", "max"), layers(), cpu.AARCH64, monkeypatch)
    assert native < 0.8 * widening


def test_a_model_gives_what_pytorch_does_with_rounded_operands():
    torch.manual_seed(0)
    depthwise = nn.Conv2d(6, 6, 3, groups=6)
    model = nn.Sequential(nn.Conv2d(2, 6, 1), depthwise, nn.Flatten(), nn.Linear(24, 5)).eval()
    rounded, x = copy.deepcopy(model), torch.randn(1, 2, 4, 4)
    for layer in (rounded[0], rounded[3]):
        layer.weight.data = layer.weight.data.bfloat16().float()
        layer.register_forward_pre_hook(lambda _, given: given[0].bfloat16().float())
    program = tinsmith.compile(model, (x,), "portable", "bfloat16")
    torch.testing.assert_close(program(x), rounded(x).detach())
    assert not torch.allclose(program(x), model(x), 1e-4, 1e-4)
    precisions = {layer.origin.module: layer.precision for layer in program.report.layers}
    assert precisions == {"0": "bfloat16", "1": "float32", "3": "bfloat16"}
    with pytest.raises(tinsmith.UnsupportedError, match="tosa has no bfloat16"):
        tinsmith.compile(model, (x,), "tosa", module_precision={"3": "bfloat16"})
