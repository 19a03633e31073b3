"""One program takes any size in range, and gives what PyTorch gives at that size."""

import ctypes
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import tinsmith
from tinsmith.program.program import model_of

MOST = 37


class Calls(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, x):
        return self.function(x, **self.layers)


def along_time(x):
    yield from (x.mean(1), x.amax(1), x.softmax(1), x.flip(1), x[:, -1], x[:, 0], x.var(1, False))
    yield from (x.cumsum(1), torch.cat([x, x * 2], 1), x.roll(2, 1), x.argmax(1), x / x.shape[1])
    yield x.transpose(1, 2) @ x
    yield (x @ x.transpose(1, 2)).softmax(-1) @ x
    yield x.transpose(1, 2).flatten(1)


def windows(x, same, strided, depthwise, up, norm):
    x = x.transpose(1, 2)
    y = same(same(x).relu()) + x
    yield from (y, strided(y), depthwise(F.pad(y, (4, 0))), up(y), norm(y))
    yield from (F.max_pool1d(y, 3, 2, 1), F.avg_pool1d(y, 3, 2, 1), F.adaptive_avg_pool1d(y, 1))
    yield from (F.avg_pool1d(y, 3, 2, 1, count_include_pad=False), F.pad(y, (2, 1), "reflect"))
    yield from (F.interpolate(y, scale_factor=2), F.interpolate(y, scale_factor=2, mode="linear"))


def recurrences(x, gru, lstm):
    history, (hidden, memory) = lstm(x)
    return *gru(x), history, hidden, memory


def attends(x, encoder, head):
    y = encoder(x)
    heads = y.unflatten(2, (2, 4)).transpose(1, 2)
    return head(y), y.mean(1), F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)


def models():
    torch.manual_seed(0)
    return {
        "along_time": (Calls(lambda x: tuple(along_time(x))), 1),
        "windows": (
            Calls(
                lambda x, **layers: tuple(windows(x, **layers)),
                same=nn.Conv1d(8, 8, 3, padding=1),
                strided=nn.Conv1d(8, 20, 5, 2, 2),
                depthwise=nn.Conv1d(8, 8, 5, groups=8),
                up=nn.ConvTranspose1d(8, 4, 4, 2, 1),
                norm=nn.GroupNorm(2, 8),
            ),
            4,
        ),
        "recurrent": (
            Calls(
                recurrences,
                gru=nn.GRU(8, 6, 2, batch_first=True, bidirectional=True),
                lstm=nn.LSTM(8, 5, batch_first=True, bidirectional=True),
            ),
            1,
        ),
        "transformer": (
            Calls(
                attends,
                encoder=nn.TransformerEncoderLayer(8, 2, 40, batch_first=True),
                head=nn.Linear(8, 3),
            ),
            1,
        ),
    }


def assert_matches(program, model, *inputs):
    with torch.no_grad():
        torch.testing.assert_close(program(*inputs), model(*inputs), atol=2e-5, rtol=1e-4)


def poison(program):
    """Fills the arena with NaN, which shows any read of an element that no kernel computed."""
    for caller in program._instance.callers.values():
        caller.runner.library._memory[4096:] = 0xFF


@pytest.mark.parametrize("name", models())
def test_every_length_matches_pytorch(name):
    model, least = models()[name]
    shapes = {"x": {1: Dim("time", min=least, max=MOST)}}
    program = tinsmith.compile(model.eval(), (torch.randn(1, 10, 8),), dynamic_shapes=shapes)
    assert program.report.warning is None
    (caller,) = program._instance.callers.values()
    for kernel in (step.kernel for step in caller.runner.plan.steps):
        if kernel.kind in ("linear", "attention", "gru", "lstm"):
            assert "size" in [argument.name for argument in kernel.arguments], "it cannot skip rows"
    for length in range(least, MOST + 1):
        poison(program)
        assert_matches(program, model, torch.randn(1, length, 8))


def test_the_batch_and_the_length_vary_together_on_two_threads():
    model = models()["transformer"][0].eval()
    shapes = ({0: Dim("batch", max=3), 1: Dim.DYNAMIC(max=20)},)
    program = tinsmith.compile(model, (torch.randn(2, 5, 8),), dynamic_shapes=shapes, threads=2)
    for batch, length in (1, 1), (3, 20), (2, 7), (1, 19), (3, 2):
        poison(program)
        assert_matches(program, model, torch.randn(batch, length, 8))


def test_an_image_varies_in_height_and_width():
    layers = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Conv2d(16, 16, 3, padding=1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4)
    model = nn.Sequential(*layers, *head).eval()
    shapes = ({2: Dim("height", min=4, max=24), 3: 2 * Dim("half", min=2, max=10)},)
    example = torch.randn(1, 3, 9, 12).contiguous(memory_format=torch.channels_last)
    program = tinsmith.compile(model, (example,), dynamic_shapes=shapes)
    for height, width in (4, 20), (23, 4), (11, 14):
        poison(program)
        assert_matches(program, model, torch.randn(1, 3, height, width))
    with pytest.raises(tinsmith.InputError, match=r"axis 3 has 7.*from 4 to 20 in steps of 2"):
        program(torch.randn(1, 3, 8, 7))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv1d(4, 16, 3, padding=1), nn.Linear(16, 3)

    def forward(self, x, weights):
        y = self.head(self.conv(x.transpose(1, 2)).relu().transpose(1, 2))
        return y, (y * weights[..., None]).mean(1)


def tagger_call(length):
    return torch.randn(1, length, 4), torch.rand(1, length)


TIME = Dim("time", min=2, max=MOST)
TAGGER_SHAPES = {"x": {1: TIME}, "weights": {1: TIME}}


@pytest.fixture(scope="module")
def tagger():
    model = Tagger().eval()
    return model, tinsmith.compile(model, tagger_call(6), dynamic_shapes=TAGGER_SHAPES)


def test_a_size_out_of_range_names_the_axis_and_its_bounds(tagger):
    _, program = tagger
    for length in 1, MOST + 1:
        with pytest.raises(tinsmith.InputError, match=rf"x: axis 1 has {length}.*time.*2 to 37"):
            program(*tagger_call(length))
    with pytest.raises(tinsmith.InputError, match="both follow the size time"):
        program(tagger_call(5)[0], tagger_call(6)[1])
    with pytest.raises(tinsmith.InputError, match=r"shape \(1, 5, 4\)"):
        program(torch.randn(1, 5, 3), tagger_call(5)[1])


def test_a_saved_program_keeps_its_sizes_and_verifies(tagger, tmp_path):
    model, program = tagger
    program.save(tmp_path / "tagger.tin")
    loaded = tinsmith.load(tmp_path / "tagger.tin")
    assert_matches(loaded, model, *tagger_call(13))
    assert_matches(loaded.reference, model, *tagger_call(3))
    result = loaded.verify(model)
    assert all(check.fault is None for check in result.checks)
    assert {"time=2", "time=15", "time=37"} <= {check.inputs for check in result.checks}
    with pytest.raises(tinsmith.UnsupportedError, match="fixed shapes"):
        tinsmith.load(tmp_path / "tagger.tin", target="ethos-u55-128")


def test_exported_c_has_setters_and_getters(tagger, tmp_path):
    model, program = tagger
    program.export(tmp_path, "net")
    flags = "-std=c11 -O1 -Wall -Wextra -Werror -shared -fPIC net.c net_weights.c -lm -o net.so"
    subprocess.run(["cc", *flags.split()], cwd=tmp_path, check=True)
    net = ctypes.CDLL(str(tmp_path / "net.so"))
    memory = np.full(program.report.arena_bytes + 64, 0xFF, np.uint8)
    arena = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 64)

    def view(name, kind, *shape):
        getattr(net, name).restype = ctypes.POINTER(kind)
        return np.ctypeslib.as_array(getattr(net, name)(arena), shape)

    net.net_init(arena)
    assert net.net_set_time(arena, MOST + 1) == net.net_run(arena) == 1
    assert net.net_set_time(arena, 9) == 0
    for _ in range(2):
        x, weights = tagger_call(9)
        view("net_input_0", ctypes.c_float, MOST, 4)[:9] = x[0].numpy()
        view("net_input_1", ctypes.c_float, MOST)[:9] = weights[0].numpy()
        assert net.net_run(arena) == 0
        assert view("net_output_0_sizes", ctypes.c_int32, 3).tolist() == [1, 9, 3]
        assert view("net_output_1_sizes", ctypes.c_int32, 2).tolist() == [1, 3]
        tags, mean = (y.detach() for y in model(x, weights))
        np.testing.assert_allclose(view("net_output_0", ctypes.c_float, 1, 9, 3), tags, atol=1e-5)
        np.testing.assert_allclose(view("net_output_1", ctypes.c_float, 1, 3), mean, atol=1e-5)


@pytest.mark.parametrize(("precision", "target"), [("dynamic-int8", "host"), ("int8", "cortex-m4")])
def test_quantized_programs_calibrate_on_any_lengths(precision, target):
    model, calibration = Tagger().eval(), [tagger_call(n) for n in range(2, MOST, 2)]
    program = tinsmith.compile(
        model, tagger_call(6), target, precision, calibration, dynamic_shapes=TAGGER_SHAPES
    )
    call = tagger_call(11)
    tags, expected = program(*call)[0], model(*call)[0].detach()
    assert (tags - expected).norm() < 0.05 * expected.norm()
    torch.testing.assert_close(tags, program.reference(*call)[0])


def test_what_export_cannot_prove_is_tried_at_every_size():
    model = Calls(lambda x: x * 2 if (x.shape[1] ** 2 + x.shape[1]) % 2 == 0 else x)
    program = tinsmith.compile(model, (torch.randn(1, 6),), dynamic_shapes=({1: "n:1..9"},))
    assert_matches(program, model, torch.randn(1, 7))


def test_an_exported_program_keeps_its_dynamic_axes():
    model = Tagger().eval()
    exported = torch.export.export(model, tagger_call(6), dynamic_shapes=TAGGER_SHAPES)
    program = tinsmith.compile(exported, dynamic_shapes=TAGGER_SHAPES)
    assert not any("fixed" in note for note in program.report.notes)
    assert_matches(program, model, *tagger_call(21))


def test_entry_points_have_their_own_sizes():
    model = Tagger().eval()
    program = tinsmith.compile(
        model,
        entry_points={"any": tagger_call(6), "one": tagger_call(1)},
        dynamic_shapes={"any": TAGGER_SHAPES},
    )
    assert not model_of(program["one"]).signature.sizes
    for length in 1, 8:
        assert_matches(program, model, *tagger_call(length))


@pytest.mark.parametrize(
    ("function", "size", "options", "message"),
    [
        (torch.relu, Dim("n"), {}, "axis 1 of x needs a maximum"),
        (torch.relu, Dim("n", max=4), {}, "has 6 on axis 1, and should have from 2 to 4"),
        (torch.relu, "many", {}, "should be a torch.export.Dim"),
        (torch.relu, Dim("n", max=9), {"target": "ethos-u55-128"}, "fixed shapes"),
        (lambda x: x.reshape(6, 4), Dim("n", max=9), {}, "does not hold for every size"),
        (lambda x: x * (2 if x.shape[1] == 7 else 3), "n:1..99", {}, "does not hold for every"),
        (lambda x: x * (2 if x.shape[1] > 98 else 3), "n:1..99", {}, "does not hold for every"),
        (lambda x: x.unfold(1, 2, 1), Dim("n", min=3, max=9), {}, "aten.unfold is not supported"),
        (lambda x: x.squeeze(1), Dim("n", max=9), {}, "treats this size apart"),
    ],
)
def test_what_cannot_vary_is_refused(function, size, options, message):
    example = (torch.randn(1, 6, 4),)
    with pytest.raises(tinsmith.Error, match=message):
        tinsmith.compile(Calls(function), example, dynamic_shapes=({1: size},), **options)
