"""The target `pto`."""

import itertools
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tinsmith
from tests.support import pto_recorder
from tests.support.tile_cases import DecoderBlock
from tinsmith.backends.pto.accelerator import Pto
from tinsmith.backends.pto.schedule import schedule
from tinsmith.ir import Builder, DType, Interpreter, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison, UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad, Slice
from tinsmith.ops.normalization import Attention, LayerNorm, RmsNorm, Softmax
from tinsmith.ops.reduction import Reduction
from tinsmith.targets.cpu import PORTABLE
from tinsmith.tile.harness import SCALES


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(16, 512), (16, 1024), (13, 300), (1, 7), (3, 70001)])
def test_rms_norm_in_float16_matches_pytorch_at_every_scale(shape):
    model = nn.RMSNorm(shape[1], eps=1e-6).half().eval().requires_grad_(False)
    model.weight.copy_(1 + seeded(shape[1]) / 4)
    x = seeded(*shape)
    program = tinsmith.compile(model, (x.half(),), target="pto", precision="float16", strict=True)
    assert "tile simulator" in program.report.checked_on
    x[1:2] = 0
    for scale in SCALES:
        scaled = (x * scale).half()
        torch.testing.assert_close(program(scaled), model(scaled), atol=3e-3, rtol=3e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 1e-2)])
def test_a_decoder_block_runs_wholly_on_pto(precision, tolerance):
    model, x = DecoderBlock().eval(), seeded(2, 70, 64)
    program = tinsmith.compile(model, (x,), target="pto", precision=precision)
    assert [part.target for part in program.report.partitions] == ["pto"]
    expected = model(x.flip(1)).detach()
    torch.testing.assert_close(program(x.flip(1)), expected, atol=tolerance, rtol=tolerance)
    assert program.profile(x).instructions > 0


def test_the_export_of_a_decoder_block_builds_and_has_no_race(tmp_path):
    x = seeded(1, 9, 64)
    program = tinsmith.compile(DecoderBlock().eval(), (x,), target="pto", verify=False)
    program.export(tmp_path, name="block")
    binary = pto_recorder.build(tmp_path, {"input.bin": x.numpy().tobytes()}, "block_region0.cpp")
    done = subprocess.run([binary, tmp_path], capture_output=True, text=True, check=True)
    assert "PIPE_M " in done.stdout and not list(pto_recorder.faults(done.stdout.splitlines()))
    assert (tmp_path / "output.bin").stat().st_size == x.numpy().nbytes


class Mixed(nn.Module):
    def forward(self, x):
        return functional.gelu(x).sort().values.softmax(-1)


def test_what_has_no_kernel_runs_as_c_with_its_reason():
    x = seeded(3, 10)
    program = tinsmith.compile(Mixed(), (x,), target="pto")
    assert [part.target for part in program.report.partitions] == ["pto", "portable", "pto"]
    assert program.report.partitions[1].reason
    torch.testing.assert_close(program(x), Mixed()(x))


def test_int8_is_refused():
    x = seeded(3, 10)
    with pytest.raises(tinsmith.UnsupportedError, match="Use float16 or float32"):
        tinsmith.compile(nn.Linear(10, 2).eval(), (x,), "pto", "int8", calibration=[x])


@pytest.mark.parametrize(("shape", "tile"), [((64, 512), (16, 1024)), ((64, 2000), (1, 16384))])
def test_the_tiling_is_the_one_that_counts_least(shape, tile):
    b, x = Builder(), Value(TensorType(DType.FLOAT16, shape))
    y = b.add(RmsNorm(1e-6), x, constant(np.ones(shape[1], np.float16)))
    assert schedule(b.finish([x], [y])).steps[0].launch.tile == tile


def every_selection(b, x, flags, random):
    def weights(*shape):
        return constant(random.standard_normal(shape).astype(x.dtype.numpy))

    yield from (c.transpose(b, x, order) for order in list(itertools.permutations(range(4)))[1:])
    yield c.transpose(b, flags, (3, 1, 0, 2))
    yield b.add(Slice((1, 0, 1, 1), (1, 3, 2, 3), (1, 1, 2, 2)), x)
    yield from (c.concat(b, [x, c.narrow(b, x, axis, 1, 1), x], axis) for axis in range(4))
    yield from (
        c.reduce(b, how, x, axes)
        for how in (Reduction.MEAN, Reduction.MAX)
        for axes in ([0], [1, 2], [3])
    )
    for single in itertools.product((False, True), repeat=4):
        other = weights(*(1 if repeats else n for repeats, n in zip(single, x.shape, strict=True)))
        yield c.sub(b, other, x)
    yield c.broadcast(b, c.narrow(b, x, 3, 0, 1), x.shape)
    yield c.select(b, flags, x, -1.0)
    signs = [c.compare(b, comparison, x, weights(5, 1)) for comparison in Comparison]
    yield from (c.unary(b, UnaryFunction.NOT, sign) for sign in signs)
    yield from (c.binary(b, BinaryFunction(name), flags, signs[2]) for name in ("and", "or", "xor"))
    yield b.add(Pad(((0, 0), (1, 0), (0, 2), (3, 1)), 0.5), x)
    yield b.add(Clamp(-0.5, 0.25), x)
    yield b.add(Softmax(3, log=True), x)
    yield b.add(LayerNorm(1e-5), x, weights(7), weights(7))
    yield b.add(MatMul(), x, weights(1, 3, 7, 2))
    yield b.add(Take(0), x, constant(np.int32([[1, 0], [1, 1]])))
    for mask in [], [weights(2, 1, 1, 4)], [weights(1, 3, 5, 4)]:
        yield b.add(Attention(0.3), x, weights(2, 1, 4, 7), weights(2, 1, 4, 7), *mask)
    yield c.reshape(b, x, (6, 35))


@pytest.mark.parametrize(("dtype", "tolerance"), [(DType.FLOAT32, 1e-5), (DType.FLOAT16, 2e-3)])
def test_each_selection_matches_the_interpreter(dtype, tolerance):
    random, shape, b = np.random.default_rng(0), (2, 3, 5, 7), Builder()
    x, flags = Value(TensorType(dtype, shape)), Value(TensorType(DType.BOOL, shape))
    graph = b.finish([x, flags], list(every_selection(b, x, flags, random)))
    inputs = [random.standard_normal(shape).astype(dtype.numpy), random.random(shape) < 0.5]
    outputs = Pto("pto", PORTABLE).compile(graph).run(inputs)
    for value, got, want in zip(
        graph.outputs, outputs, Interpreter(graph).run(inputs), strict=True
    ):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=str(value.producer.op))
