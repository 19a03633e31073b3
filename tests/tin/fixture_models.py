"""The models behind the saved files in `fixtures/`, and the command that writes one.

    python -m tests.tin.fixture_models NAME...

It saves each program, and its results on a few consecutive calls, under the format's version. It
uses only the public interface, so that a released commit can run it, with `PYTHONPATH` on that
commit's `src`. The files of a released version are never written again.
"""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import tinsmith
from tinsmith.frontends.torch.rules.causal import causal_attention

FIXTURES = Path(__file__).parent / "fixtures"
CALLS = 3
MODELS = {}


class Net(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            (self.register_buffer if torch.is_tensor(member) else self.add_module)(name, member)

    def forward(self, x):
        return self.function(self, x)


def fixture(*precisions, **options):
    """Registers a function that gives a module, and its input's shape for each entry point."""

    def register(make):
        for precision in precisions:
            MODELS[f"{make.__name__}-{precision}"] = make, {"precision": precision, **options}
        return make

    return register


@fixture("float32")
def elementwise():
    def run(m, x):
        names = "neg abs sign floor ceil round trunc exp expm1 sin cos tan atan sinh cosh tanh"
        anywhere = [getattr(x, name)() for name in f"{names} asinh erf sigmoid".split()]
        above_one, inside_one = x.abs() + 1.5, x.tanh() * 0.9
        names = "sqrt rsqrt reciprocal log log1p log2 log10 acosh"
        bounded = [getattr(above_one, name)() for name in names.split()]
        bounded += [inside_one.asin(), inside_one.acos(), inside_one.atanh()]
        gates = [F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.hardswish(x)]
        gates += [F.hardsigmoid(x), x.clamp(-0.5, 1), torch.where(x < 0.2, x, above_one)]
        names = "add sub mul div floor_divide fmod remainder atan2 maximum minimum"
        pairs = [getattr(x, name)(above_one) for name in names.split()] + [above_one**x]
        i, j = (x * 40).int(), above_one.int()
        integers = [i & j, i | j, i ^ j, i << j, i >> j, i // j, i % j]
        truths = [i == j, i != j, i <= j, ~(x > 0)]
        floats = torch.stack(anywhere + bounded + gates + pairs)
        return floats, torch.stack(integers), torch.stack(truths)

    return Net(run), {"forward": (6,)}


@fixture("float32", "int8")
def indexing():
    def run(m, x):
        x = m.layer(x)
        best, index = x.topk(2)
        rows = x[:, 0].argsort()[:2]
        moved = [F.pad(x.T[::2], (1, 2), value=0.5), x[:1].expand(3, 6), x[rows]]
        moved += [x.gather(1, index), x.scatter(1, index, -best), x.index_put((rows,), x[1:3])]
        moved += [x.scatter_reduce(1, index, best, how) for how in ("sum", "prod", "amax", "amin")]
        reduced = [x.sum(0), x.mean(1), x.prod(0), x.amax(1), x.amin(0), x.cumsum(1)]
        return *moved, *reduced, x.argmax(1), index

    return Net(run, layer=nn.Linear(6, 6)), {"forward": (4, 6)}


@fixture("float32", "float16", "int8", "a16w8")
def vision():
    def run(m, x):
        x = m.stem(x).relu()
        x = x + F.hardswish(m.depthwise(x))
        x = x * m.excite(x.mean((2, 3), keepdim=True)).sigmoid()
        x = torch.cat([F.max_pool2d(x, 2), F.avg_pool2d(x, 2)], 1)
        sizes = [F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
        y = m.up(x) - m.mix(sizes[0] + sizes[1])
        return y, m.head(x.flatten(1)).softmax(1)

    layers = {
        "stem": nn.Conv2d(3, 4, 3, padding=1),
        "depthwise": nn.Conv2d(4, 4, 3, padding=1, groups=4),
        "excite": nn.Conv2d(4, 4, 1),
        "up": nn.ConvTranspose2d(8, 2, 2, 2),
        "mix": nn.Conv2d(8, 2, 1),
        "head": nn.Linear(72, 5),
    }
    return Net(run, **layers), {"forward": (1, 3, 6, 6)}


@fixture("float32", "float16", "int8", "a16w8", "dynamic-int8")
def transformer():
    def run(m, x):
        q, k, v = m.project(m.first(x)).view(1, 5, 3, 2, 8).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        y = m.out(F.gelu(m.second(x)))
        return y @ y.mT

    layers = {"first": nn.LayerNorm(16), "second": nn.RMSNorm(16)}
    layers |= {"project": nn.Linear(16, 48), "out": nn.Linear(16, 8)}
    return Net(run, **layers), {"forward": (1, 5, 16)}


@fixture("float32")
def sequences_and_sampling():
    def run(m, x):
        image, grid = m.norm(x.view(1, 4, 3, 2)), x.view(1, 3, 4, 2)
        settings = ("nearest", "zeros"), ("bilinear", "border"), ("bicubic", "reflection")
        sampled = [F.grid_sample(image, grid, *setting, False) for setting in settings]
        return *(cell(x)[0] for cell in m.cells), *sampled, x.log_softmax(-1)

    cells = [nn.RNN(4, 3), nn.RNN(4, 3, nonlinearity="relu"), nn.GRU(4, 3), nn.LSTM(4, 3)]
    return Net(run, norm=nn.GroupNorm(2, 4), cells=nn.ModuleList(cells)), {"forward": (6, 1, 4)}


@fixture("int8")
def integer_cells():
    def run(m, x):
        return m.gru(m.lstm(x)[0])[0]

    return Net(run, lstm=nn.LSTM(4, 3, bidirectional=True), gru=nn.GRU(6, 5)), {
        "forward": (6, 2, 4)
    }


@fixture("float32", "int8")
def simulated_quantization():
    """The float32 file was written with the quantizer bypassed, so that it keeps FakeQuantize."""
    import torch.ao.quantization.fx._decomposed

    def snapped(x, scale):
        operators, codes = torch.ops.quantized_decomposed, (scale, 3, -100, 100, torch.int8)
        return operators.dequantize_per_tensor(operators.quantize_per_tensor(x, *codes), *codes)

    def run(m, x):
        return snapped(snapped(m.layer(snapped(x, 0.03)), 0.02).cumsum(1), 0.05) * 3

    return Net(run, layer=nn.Linear(8, 8)), {"forward": (2, 8)}


@fixture("float32", "int8")
def entry_points_with_state():
    class Stream(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)
            self.register_buffer("memory", torch.zeros(1, 4))
            self.register_buffer("count", torch.zeros((), dtype=torch.int64))

        def prime(self, x):
            self.memory.copy_(self.layer(x).mean(0, keepdim=True))
            return self.memory * 2

        def step(self, x):
            self.memory.copy_((self.layer(x) + self.memory).tanh())
            self.count.add_(1)
            return {"level": self.memory * 3, "count": self.count.clone()}

    return Stream(), {"prime": (3, 4), "step": (1, 4)}


@fixture("a8w4")
def scales_for_each_channel():
    """The two channels of its output differ so much in size that each has its own scale."""

    def run(m, x):
        return m.last(m.first(x).relu()) * m.unit

    layers = {"first": nn.Linear(4, 16), "last": nn.Linear(16, 2)}
    return Net(run, **layers, unit=torch.tensor([400, 0.02])), {"forward": (3, 4)}


@fixture("float32", "int8", stream_axis=-1)
def streamed_spectrogram():
    def run(m, x):
        spectrum = torch.stft(x, 40, 8, window=m.window, center=False, return_complex=True)
        signal = torch.fft.irfft(torch.fft.fft(spectrum[:, :20], dim=1), 40, 1)
        return m.head(m.conv(signal[:, :8]).relu().mean(2))

    layers = {"conv": nn.Conv1d(8, 8, 3), "head": nn.Linear(8, 2)}
    return Net(run, window=torch.hann_window(40), **layers), {"forward": (1, 104)}


@fixture("float32")
def loops_and_detection():
    from torch._higher_order_ops import scan, while_loop

    from tests.support import vision

    def run(m, x):
        boxes, image = torch.cat([x[:, :2], x[:, :2] + 3], 1), x.view(1, 1, 4, 6)
        kept = torch.ops.tinsmith.nms(boxes, x[:, 2], (x[:, 3] > 0).long(), 0.3)
        crops = vision.roi_align(image, F.pad(boxes, (1, 0)), 1.0, 2, 2, 0, True)
        offsets, settings = (
            x[:2].view(1, 8, 1, 1).expand(1, 8, 3, 5),
            (1, 1, 0, 0, 1, 1, 1, 1, False),
        )
        moved = vision.deform_conv2d(image, m.conv.weight, offsets, x, m.conv.bias, *settings)
        square = x.T @ x + torch.eye(4)
        sums = scan(lambda s, row: (m.layer(s).tanh() + row, s * 2), torch.zeros(4), x)
        halved = while_loop(lambda y: y.norm() > 1, lambda y: (y / 2,), (x * 1,))[0]
        either = torch.cond(x.sum() > 0, lambda: x[x > 0].mean(), lambda: x.amin(), ())
        solved = torch.linalg.inv(square), torch.linalg.cholesky(square)
        return F.pad(kept, (0, 6))[:6], crops, moved, *sums, halved, either, *solved

    sys.modules.setdefault("torchvision.ops", vision)
    return Net(run, layer=nn.Linear(4, 4), conv=nn.Conv2d(1, 2, 2)), {"forward": (6, 4)}


@fixture("bfloat16")
def products():
    def run(m, x):
        return m.layer(m.conv(x).relu().flatten(1))

    return Net(run, conv=nn.Conv2d(2, 4, 2), layer=nn.Linear(16, 3)), {"forward": (1, 2, 3, 3)}


@fixture("dynamic-int4")
def decoder():
    def run(m, x):
        x = m.layer(x + m.table(x.argmax(1))).view(1, 6, 32)
        return causal_attention(x, x.flip(2), x, 0.2, 4, 5.0)

    return Net(run, table=nn.Embedding(128, 32), layer=nn.Linear(32, 32)), {"forward": (6, 32)}


@fixture("float32", dynamic_shapes={"forward": ({0: "rows:1..9"},)})
def any_length():
    def run(m, x):
        return m.layer(x).flip(0), x.softmax(0).mean(0)

    return Net(run, layer=nn.Linear(4, 3)), {"forward": (6, 4)}


def arrays_in(result):
    return [np.asarray(leaf) for leaf in torch.utils._pytree.tree_leaves(result)]


def write(name):
    """The keys of the results are `call.entry point.input` and `call.entry point.output number`."""
    torch.manual_seed(0)
    make, options = MODELS[name]
    module, shapes = make()
    data = {entry: torch.randn(24, *shape) for entry, shape in shapes.items()}
    if options["precision"] not in ("float32", "float16", "bfloat16", "dynamic-int8"):
        options = {**options, "calibration": {entry: list(data[entry]) for entry in data}}
    examples = {entry: (data[entry][0],) for entry in data}
    program = tinsmith.compile(module.eval(), entry_points=examples, target="portable", **options)
    results, frames = {}, program.report.inputs[0].shape[-1] if "stream_axis" in options else None
    for call in range(CALLS):
        for entry in data:
            x = results[f"{call}.{entry}.input"] = data[entry][call + 1].numpy()[..., :frames]
            for index, array in enumerate(arrays_in(program[entry](x))):
                results[f"{call}.{entry}.{index}"] = array
    with tempfile.TemporaryDirectory() as scratch:
        program.save(draft := Path(scratch, "draft.tin"))
        with zipfile.ZipFile(draft) as archive:
            folder = FIXTURES / f"version{json.loads(archive.read('model.json'))['version']}"
    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / f"{name}.tin")
    np.savez_compressed(folder / f"{name}.npz", **results)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        write(name)
