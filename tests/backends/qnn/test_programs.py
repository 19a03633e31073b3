"""Whole models for a Qualcomm target, through the public interface."""

import functools
import platform
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.cases.test_quantized import KINDS
from tests.support.eager import Function, Together
from tests.support.programs import classifier, pictures
from tinsmith.backends.qnn import support
from tinsmith.toolchain import qnn, tools
from tinsmith.verify.comparison import sqnr_db

TARGET = "qnn-sm8650"
on_simulator = pytest.mark.usefixtures("qnn_simulator")


def in_half(model, *inputs, **options):
    return tinsmith.compile(model, inputs, TARGET, "float16", **options)


def npu_ops(program):
    """The operators of the one region on the NPU."""
    (region,) = (part for part in program.report.partitions if part.target == TARGET)
    return set(region.ops)


def scores(seed, *shape):
    """Distinct, and exact in float16."""
    order = torch.randperm(np.prod(shape), generator=torch.Generator().manual_seed(seed))
    return order.reshape(shape) / 8


def best_rows(m, x, features):
    values, indices = m.pick(x * 2)
    rows = features.gather(1, indices.unsqueeze(-1).repeat(1, 1, 16))
    return values, indices, rows * 2, x.argmax(1), *x.max(0)


@on_simulator
@pytest.mark.parametrize("cpu_modules", [(), ("pick",)])
def test_indices_cross_the_boundary_and_reach_the_user_as_int64(cpu_modules):
    model = Function(best_rows, pick=Function(lambda x: x.topk(5)))
    program = in_half(model, scores(0, 2, 30), scores(1, 2, 30, 16), cpu_modules=cpu_modules)
    ops = {op for part in program.report.partitions if part.target == TARGET for op in part.ops}
    assert ("TopK" in ops) is (not cpu_modules)
    assert ops & {"Gather", "Take"}
    assert "ArgReduce" in ops
    inputs = scores(2, 2, 30), scores(3, 2, 30, 16)
    for ours, theirs in zip(program(*inputs), model(*inputs), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@on_simulator
def test_embedding_ids_are_checked_on_entry():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 8)).eval().requires_grad_(False)
    program = in_half(model, torch.tensor([[3, 49, 0]]), strict=True)
    assert {"Take", "Linear"} <= npu_ops(program)
    ids = torch.tensor([[7, 7, 21]])
    assert sqnr_db(model(ids), program(ids)) > 55
    for bad in (50, -1, 2**32 + 3):
        with pytest.raises(tinsmith.InputError, match="out of range"):
            program(torch.tensor([[0, bad, 0]]))


@on_simulator
def test_integers_that_may_not_fit_stay_on_the_cpu():
    model = Function(lambda x, wide, narrow: (x.tanh(), wide + wide, narrow * narrow))
    inputs = torch.ones(8), torch.tensor([2**33]), torch.tensor([2**20 + 1], dtype=torch.int32)
    program = in_half(model, *inputs)
    _, wide, narrow = program(*inputs)
    assert (wide.item(), narrow.item()) == (2**34, 2**21 + 1)
    reasons = " ".join(part.reason for part in program.report.partitions)
    assert "int64" in reasons
    assert "saturates" in reasons


@on_simulator
def test_a_masked_transformer_layer_is_one_region_and_a_blind_query_gives_zeros():
    def block(m, x, keep):
        heads = m.norm(x).reshape(1, 6, 2, 8).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads, keep)
        return nn.functional.gelu(m.out(mixed.transpose(1, 2).flatten(2))), mixed

    torch.manual_seed(0)
    model = Function(block, norm=nn.LayerNorm(16), out=nn.Linear(16, 16)).requires_grad_(False)
    inputs = torch.randn(1, 6, 16), torch.ones(6, 6, dtype=torch.bool).tril(-1)
    program = in_half(model, *inputs)
    assert {"LayerNorm", "Softmax", "Linear"} <= npu_ops(program)
    output, mixed = program(*inputs)
    assert sqnr_db(model(*inputs)[0], output) > 50
    assert not mixed[:, :, 0].any()


@on_simulator
@pytest.mark.parametrize(("precision", "least_db"), [("float16", 52), ("a16w8", 38)])
def test_functions_stay_on_the_npu_and_accurate_after_a_layer(precision, least_db):
    """QNN fuses some into the layer, and then computes them coarsely."""
    functions = [nn.Tanh(), nn.Sigmoid(), nn.SiLU(), nn.GELU(), nn.Mish(), nn.ELU(), torch.erf]
    functions += [nn.Softplus(), nn.Hardswish(), lambda x: x.abs().add(0.1).log10()]

    def after_layers(m, x):
        return [f(layer(x)) for f, layer in zip(functions * 2, m.layers, strict=True)]

    torch.manual_seed(0)
    layers = [nn.Linear(16, 16) for _ in functions] + [nn.Conv1d(8, 8, 3) for _ in functions]
    model, x = Function(after_layers, layers=nn.ModuleList(layers)), torch.randn(2, 8, 16) / 4
    calibration = [x] if precision == "a16w8" else None
    program = tinsmith.compile(model.eval(), (x,), TARGET, precision, calibration, strict=True)
    assert program.report.sqnr_db > least_db


@on_simulator
@pytest.mark.parametrize(("precision", "least_db"), [("int8", 28), ("a16w8", 35)])
def test_models_that_trip_quantizers_up(precision, least_db):
    torch.manual_seed(0)
    model = Together([one for kind in KINDS for one in kind()])
    program = tinsmith.compile(model, model.inputs, TARGET, precision, [model.inputs])
    assert [part.target for part in program.report.partitions] == [TARGET]
    assert "HTP simulator of the SM8650" in program.report.checked_on
    assert program.report.sqnr_db >= least_db


@on_simulator
@pytest.mark.parametrize("precision", ["int8", "a16w8"])
def test_a_linear_layer_of_one_element_does_not_hang_the_compiler(precision, monkeypatch):
    monkeypatch.setattr("tinsmith.toolchain.qnn._SECONDS", 60)
    torch.manual_seed(0)
    data = torch.linspace(-1, 1, 9)[:, None]
    model = nn.Linear(1, 33).eval()
    program = tinsmith.compile(model, (data[:1],), TARGET, precision, data, strict=True)
    assert program.report.sqnr_db > 30


@on_simulator
@pytest.mark.parametrize("precision", ["float16", "a16w8"])
def test_what_qnn_takes_and_then_gets_wrong_comes_out_right(precision):
    def traps(m, x, ids):
        return (
            m.conv(x).mean((0, 3), keepdim=True),
            nn.functional.avg_pool3d(x[None], 3, 1, 1),
            x[0][ids],
            x @ x.mT.flip(-1),
        )

    torch.manual_seed(0)
    model = Function(traps, conv=nn.Conv2d(9, 9, 1)).eval()
    inputs = (torch.randn(1, 9, 3, 9), torch.randint(9, (4, 7, 5)))
    program = tinsmith.compile(model, inputs, TARGET, precision, [inputs])
    for ours, exact in zip(program(*inputs), program.reference(*inputs), strict=True):
        assert (ours - exact).norm() < 2e-3 * exact.norm()


@on_simulator
def test_a_refusal_that_the_rules_miss_is_narrowed_down_to_its_node(monkeypatch):
    monkeypatch.setattr(support, "_geometry_refusal", lambda node: None)
    monkeypatch.setattr("tinsmith.passes.lower.RULES", ())
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2, dilation=2), nn.Conv2d(8, 8, 1))
    with pytest.raises(tinsmith.UnsupportedError, match=r"QNN refuses this .*\n  in 1"):
        in_half(model.eval(), pictures(1), strict=True)
    before, refused, after = in_half(model, pictures(1)).report.partitions
    assert (before.target, refused.ops, after.target) == (TARGET, ("MaxPool",), TARGET)
    assert "QNN refuses this" in refused.reason


class Tally(nn.Module):
    """Needs C before the NPU, and has state."""

    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(20, 8), nn.Linear(8, 8)
        self.register_buffer("total", torch.ones(3, 8))

    def forward(self, ids):
        self.total.add_(self.mix(self.embed(ids)))
        return self.total.tanh(), self.total.argmax(1)


def run_export(program, folder, *inputs):
    """What the exported runner gives in a process of its own, built as it says."""
    program.export(folder, name="net")
    if sources := [path.name for path in folder.glob("*.[cS]")]:
        command = [*tools.native_compiler(), "-O2", "-shared", "-fPIC", *sources, "-lm"]
        subprocess.run([*command, "-o", "libnet.so"], cwd=folder, check=True)
    paths = [folder / f"{index}.npy" for index in range(len(inputs))]
    for path, x in zip(paths, inputs, strict=True):
        np.save(path, x)
    command = [sys.executable, folder / "net_run.py", *paths, "-o", folder / "out.npz"]
    subprocess.run(command, check=True)
    return list(np.load(folder / "out.npz").values())


@on_simulator
def test_an_export_with_c_regions_gives_the_same_outputs_in_a_new_process(tmp_path):
    torch.manual_seed(0)
    program, ids = in_half(Tally().eval(), torch.tensor([1, 2, 3])), np.array([19, 0, 4])
    for theirs, ours in zip(run_export(program, tmp_path, ids), program(ids), strict=True):
        np.testing.assert_array_equal(theirs, ours, strict=True)


@on_simulator
def test_a_program_saved_on_the_host_moves_to_the_npu_and_is_exported(tmp_path):
    host = tinsmith.compile(classifier(), (pictures(1),), "host", "int8", pictures(16))
    host.save(tmp_path / "net.tin")
    program, x = tinsmith.load(tmp_path / "net.tin", "qnn-sm8750"), pictures(1, seed=2).numpy()
    assert sqnr_db(host(x), program(x)) > 25
    (logits,) = run_export(program, tmp_path / "net", x)
    assert (tmp_path / "net" / "net_region0_qnn.bin").stat().st_size == program.report.weight_bytes
    np.testing.assert_array_equal(logits, program(x), strict=True)


@on_simulator
def test_a_crash_of_the_simulator_is_a_toolchain_error(monkeypatch):
    program = in_half(nn.Tanh().eval(), torch.ones(4), verify=False)
    monkeypatch.setattr(qnn, "partial", lambda *_: functools.partial(signal.raise_signal, 11))
    with pytest.raises(tinsmith.ToolchainError, match="QNN's simulator crashed"):
        program(torch.ones(4))


@on_simulator
def test_a_library_that_does_not_load_is_no_refusal(tmp_path, monkeypatch):
    absent = str(tmp_path / "libQnnHtp.so")
    (tmp_path / "sitecustomize.py").write_text(
        f"import onnxruntime_qnn\nonnxruntime_qnn.get_qnn_htp_path = lambda: {absent!r}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tinsmith.ToolchainError, match="Unable to load backend"):
        in_half(nn.Sigmoid().eval(), torch.ones(5))


@pytest.mark.parametrize(
    ("target", "precision", "message"),
    [
        (TARGET, "float32", 'half precision.\n  Ask for precision="float16"'),
        (TARGET, "dynamic-int8", "has no dynamic-int8"),
        ("qnn-sm8350", "float16", 'has no float16.\n  Ask for precision="int8"'),
    ],
)
def test_a_precision_that_the_soc_lacks_is_refused_with_advice(target, precision, message):
    with pytest.raises(tinsmith.UnsupportedError, match=message):
        tinsmith.compile(nn.Linear(4, 4).eval(), (torch.ones(1, 4),), target, precision)


def test_an_unknown_soc_lists_the_known_ones():
    with pytest.raises(tinsmith.InputError, match=r"qnn-sm8650, qnn-sm8750"):
        tinsmith.compile(nn.Tanh().eval(), (torch.ones(4),), "qnn-sm9999", "float16")


def test_a_missing_extra_and_another_platform_say_so(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    for machine, message in (("x86_64", r"tinsmith\[qnn\]"), ("aarch64", "needs x86-64 Linux")):
        monkeypatch.setattr(platform, "machine", lambda name=machine: name)
        with pytest.raises(tinsmith.ToolchainError, match=message):
            in_half(nn.Tanh().eval(), torch.ones(4))
