"""Kinds of model that edge compilers have got wrong. Each gives `(module, inputs)` cases."""

import itertools
import math
import random

import torch
import torch.nn.functional as F
from torch import nn, rand, randint, randn, tensor

from tests.support import pooling_grid
from tests.support.eager import Function

LAST = torch.channels_last


def case(function, *inputs, **members):
    module = function.eval() if isinstance(function, nn.Module) else Function(function, **members)
    return module, inputs


def trained(norm):
    """A norm whose parameters and statistics all matter."""
    for value in norm.state_dict().values():
        if value.is_floating_point():
            value.uniform_(0.3, 2.5)
    return norm


def pooling_geometry():
    chance = random.Random(0)
    for pool, settings in chance.sample(list(pooling_grid.pools()), 40):
        image = pooling_grid.image(chance.choice(pooling_grid.SIZES))
        yield case(lambda x, pool=pool, settings=settings: pool(x, *settings), image)
    yield case(nn.MaxPool2d(2, 4, ceil_mode=True), randn(1, 1, 7, 7))
    yield case(
        nn.AvgPool2d((1, 2), ceil_mode=True, divisor_override=2), torch.arange(1.0, 6)[None, None]
    )


def pooling_in_other_ranks():
    yield case(nn.AvgPool1d(3, 2, 1, ceil_mode=True), rand(2, 3, 8) + 1)
    yield case(nn.AvgPool3d(3, 2, (1, 0, 1), ceil_mode=True), rand(2, 4, 6, 5) + 1)
    yield case(nn.MaxPool1d(3, 2, 1, dilation=2, ceil_mode=True), -rand(3, 10))
    yield case(nn.MaxPool3d(2, 2, 1), -rand(1, 2, 3, 4, 5))
    yield case(nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True), -rand(2, 2, 6, 7))
    for size in (1, (2, 4), (4, 3), (9, None)):
        yield case(nn.AdaptiveAvgPool2d(size), randn(1, 3, 6, 8))
        yield case(nn.AdaptiveMaxPool2d(size, return_indices=True), randn(1, 3, 6, 8))


def transposed_convolutions():
    settings = itertools.product((1, 3), (1, 2), (0, 2), (1, 2))
    for stride, dilation, padding, groups in settings:
        restored = max(stride, dilation) - 1
        conv = nn.ConvTranspose2d(4, 6, (3, 2), stride, padding, restored, groups, True, dilation)
        yield case(conv, randn(4, 5, 6))
    yield case(nn.ConvTranspose1d(3, 2, 4, 3, 3, 2, bias=False), randn(2, 3, 5))
    yield case(nn.ConvTranspose3d(2, 2, 2, (2, 1, 3), (0, 1, 1)), randn(1, 2, 3, 4, 3))


def convolution_padding():
    for size, dilation in itertools.product((2, 3, 4), (1, 3)):
        yield case(nn.Conv1d(2, 3, size, padding="same", dilation=dilation), randn(2, 11))
    for mode in ("reflect", "replicate", "circular"):
        yield case(nn.Conv2d(2, 3, (2, 3), padding="same", padding_mode=mode), randn(1, 2, 4, 5))
    yield case(nn.Conv3d(2, 4, 2, padding="valid", groups=2), randn(1, 2, 3, 4, 3))
    for amounts, channels in (((0, 2, 1, 0, 1, 2), 7), ((-1, 2, 0, -1, -1, 0), 3), ((1, 0), 4)):
        for fill in (0.0, 1.5):
            layers = nn.Conv2d(2, 4, 1), nn.ConstantPad1d(amounts, fill), nn.Conv2d(channels, 2, 2)
            yield case(nn.Sequential(*layers), randn(1, 2, 5, 4))


def norms_after_weights():
    layers = [
        (nn.ConvTranspose2d(4, 6, 3, 2, groups=2), nn.BatchNorm2d(6), (1, 4, 3, 3)),
        (nn.ConvTranspose1d(4, 4, 2, groups=4, bias=False), nn.BatchNorm1d(4), (2, 4, 3)),
        (nn.Conv2d(4, 8, 3, groups=4), nn.BatchNorm2d(8, affine=False), (1, 4, 4, 4)),
        (nn.Linear(4, 4), nn.BatchNorm1d(4), (2, 4, 4)),
        (nn.Linear(4, 3), nn.BatchNorm1d(3), (2, 4)),
        (nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4, track_running_stats=False), (2, 2, 3, 3)),
        (nn.Conv2d(2, 4, 1), nn.InstanceNorm2d(4, affine=True), (2, 2, 3, 3)),
        (nn.Conv1d(2, 4, 1), nn.InstanceNorm1d(4, track_running_stats=True), (2, 2, 5)),
        (nn.Conv2d(2, 6, 1), nn.GroupNorm(2, 6), (2, 2, 3, 3)),
        (nn.Linear(2, 4), nn.LayerNorm((3, 4)), (2, 3, 2)),
        (nn.Linear(2, 4), nn.RMSNorm(4), (3, 2)),
    ]
    for layer, norm, shape in layers:
        yield case(nn.Sequential(layer, trained(norm)), randn(shape))
    yield case(
        nn.Sequential(trained(nn.BatchNorm2d(2)), nn.Conv2d(2, 2, 3, 1, 1)), randn(1, 2, 4, 4)
    )


def resizing():
    modes = [("nearest", None), ("nearest-exact", None)]
    modes += itertools.product(("bilinear", "bicubic"), (False, True))
    for (mode, corners), scale in itertools.product(modes, ((1.6, 0.7), (1.1, 2.2), 2)):
        yield case(nn.Upsample(None, scale, mode, corners), randn(1, 2, 6, 4))
    yield case(nn.Upsample(None, (1.1, 2.01)), randn(1, 1, 6, 70))
    yield case(nn.Upsample(None, 1.1), randn(1, 2, 6))
    yield case(nn.Upsample(None, 2.6, "linear", recompute_scale_factor=True), randn(1, 2, 4))
    yield case(nn.Upsample((2, 5, 1), None, "trilinear"), randn(1, 1, 3, 3, 4))
    yield case(
        lambda x: F.interpolate(x, (3, 9), mode="bilinear", antialias=True), randn(1, 1, 8, 7)
    )


def grid_sampling():
    settings = itertools.product(
        ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    )
    for index, setting in enumerate(settings):
        x, grid, corners = randn(2, 3, 4, 5), 1.5 * randn(2, 3, 2, 2), index % 2 == 0
        yield case(lambda x, grid, s=(*setting, corners): F.grid_sample(x, grid, *s), x, grid)


def scaled_operands():
    x, y = randn(3, 4), randn(4)
    yield case(
        lambda x, y: (x.add(y, alpha=0.25), x.sub(y, alpha=-2), torch.rsub(x, y, alpha=3)), x, y
    )
    yield case(lambda n: (n.add(2, alpha=3), torch.rsub(n, 1, alpha=2)), randint(9, (4,)))
    yield case(lambda x, y: (x.addcmul(x, y, value=-2), x.addcdiv(y, x.exp(), value=3)), x, y)
    yield case(lambda x, y: torch.addmm(y, x.T, x, beta=0.5, alpha=-2), x, y)
    yield case(lambda x, y: torch.addmm(y * math.nan, x.T, x, beta=0), x, y)


def division_signs():
    def divide(a, b):
        rounded = [a.div(b, rounding_mode=mode) for mode in (None, "floor", "trunc")]
        return *rounded, a % b, a.fmod(b), a % -4, 9 % b

    a, b = tensor([9.5, -9.5, 8.0, -8.0, 0.0, 1.0])[:, None], tensor([4.0, -4.0, 1.0, -1.0])
    for dtype in (torch.float32, torch.int64, torch.int32, torch.int8):
        yield case(divide, a.to(dtype), b.to(dtype))


def rounding_and_casts():
    for dtype in (torch.int64, torch.float32):
        yield case(lambda x, dtype=dtype: torch.linspace(x, -3, 50, dtype=dtype), tensor(4.3))
    ties = tensor([-2.5, -1.5, -0.5, 0.49999997, 0.5, 2.5, 3.5, 2.0**23 + 3, -(2.0**22) - 0.5])
    yield case(lambda x: (x.round(), x.floor(), x.ceil(), x.trunc(), x.frac()), ties)
    yield case(lambda x: x.round(decimals=1), tensor([0.25, 0.35, -1.26]))
    x = tensor([-2.7, -0.6, 0.0, 0.2, 1.9, 100.0])
    for middle, last in itertools.permutations((torch.int32, torch.bool, torch.float16), 2):
        yield case(lambda x, m=middle, d=last: (x.to(m).to(d), x.to(m).float()), x)
    yield case(
        lambda n: (n.to(torch.int8), n.to(torch.uint8).long(), n.bool()), tensor([256, -129, 2**40])
    )


def promotion():
    def mixed(x, y):
        return (
            x + y,
            x * y,
            x / 2,
            x * 1.5,
            x < y,
            x == 1,
            torch.where(x > 0, x, y),
            torch.cat([x, y]),
        )

    dtypes = (torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.float32)
    for first, second in zip(dtypes, (*dtypes[2:], *dtypes[:2]), strict=True):
        yield case(mixed, randint(200, (5,)).to(first), randint(200, (5,)).to(second))
    yield case(lambda x, s: (x * s, x * 1e5 * 1e-5), rand(4).half() / 8, tensor(2.5).double())
    yield case(lambda n: (n + 1, n * 3, n.sum(), n.cumsum(0)), tensor([2**53 + 1, -(2**40)]))
    yield case(lambda m: (m + m, m.sum(), m.cumsum(0), ~m, m.max()), tensor([True, False, True]))


def indexing():
    x = randn(4, 5, 3)
    for axis in range(3):
        index = randint(3, (2, 3, 2))
        yield case(lambda x, i, a=axis: (x.gather(a, i), x.scatter_add(a, i, x)), x, index)
    rows, columns = tensor([[-1], [2]]), tensor([0, -3, 2])
    yield case(lambda x, r, c: (x[r], x[r, c], x[r, :, c], x[:, r, c]), x, rows, columns)
    yield case(lambda x, r, c: x.index_put((r, c), x[0, 0], accumulate=True), x, rows, columns)
    yield case(lambda x, n: (x[n], x[:, n - 1]), x, tensor(-1))


def slice_bounds():
    def rewrite(x, part):
        y = x.clone()
        y[:, part] = -x[:, part]
        return x[:, part], y

    bounds = [(-99, 99, 1), (-4, 99, 2), (2, -99, 1), (99, None, 1), (None, -1, 3), (-2, None, 1)]
    for part in itertools.starmap(slice, bounds):
        yield case(lambda x, part=part: rewrite(x, part), randn(2, 6))


def reductions():
    x = randn(3, 2, 4)
    for dims, keep in itertools.product((None, (), 1, (-1, 0)), (False, True)):
        yield case(lambda x, d=dims, k=keep: (x.sum(d, k), x.mean(d, k), x.amin(d or (), k)), x)
    for correction in (0, 1, 3):
        yield case(lambda x, n=correction: torch.std_mean(x, (0, -1), correction=n), x)
    yield case(lambda x: (x.var(), x.var(1, True), x.var(1, False, True), (x + 300).var(2)), x)
    yield case(lambda x: (x.argmax(), x.argmin(1), x.max(0), x.prod(), (x > 0).all(), x.norm()), x)


def attention_masks():
    attend = F.scaled_dot_product_attention
    q, k, v = randn(2, 4, 3, 8), randn(2, 4, 5, 8), randn(2, 4, 5, 6)
    keep = rand(2, 1, 3, 5) < 0.6
    keep[:, :, 1] = False
    yield case(attend, q, k, v, keep)
    yield case(attend, q, k, v, randn(3, 5).masked_fill(~keep[0, 0], -math.inf))
    yield case(attend, q, k, v, torch.zeros(3, 5).masked_fill(~keep[0, 0], torch.finfo().min))
    yield case(lambda s, q, k, v: attend(q, k, v, s.keep), q, k, v, keep=keep)
    yield case(lambda q, k, v: attend(q, k, v, is_causal=True, scale=0.7), q, k, v)
    yield case(lambda q, k, v: attend(q, k[:, :2], v[:, :2], enable_gqa=True), q, k, v)
    yield case(lambda q, k, v: attend(q[0, 0], k[0, 0], v[0, 0]), q, k, v)
    yield case(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), q[0])


def memory_formats():
    def copies(x):
        doubled = x.to(torch.float64, memory_format=LAST)
        inner = (x.clone(memory_format=LAST) + 1).flatten(1), x.contiguous().view(-1)
        return (
            *inner,
            x.clone(memory_format=LAST),
            x.to(memory_format=LAST),
            doubled,
            doubled.to(torch.int32),
            x.contiguous(memory_format=LAST),
        )

    x = 9 * randn(2, 3, 4, 5)
    strided = 9 * randn(2, 5, 8, 3).transpose(1, 3)[:, :, ::2]
    for given in (x, x.contiguous(memory_format=LAST), strided, x[:1].expand(2, 3, 4, 5)):
        yield case(copies, given)
        yield case(nn.Sequential(nn.Conv2d(3, 2, 2), nn.Flatten(), nn.Linear(24, 3)), given)
    yield case(nn.Conv3d(2, 3, 2), randn(1, 2, 3, 4, 3).to(memory_format=torch.channels_last_3d))


def unusual_outputs():
    table = randn(3, 1)
    yield case(lambda s, x: (s.table, s.table.exp().expand(2, 3, 4), x), randn(2), table=table)
    yield case(
        lambda x: (x, x, x.view(-1), torch.zeros_like(x), torch.arange(3), None, 7), randn(2, 2)
    )
    yield case(lambda x, _unused: [y := x.relu(), {"again": y, "part": y[1:]}], randn(3), randn(2))


def rank_zero_and_empty():
    yield case(
        lambda x, s: (x.sum() * s, s.exp(), s.sum(0), s.softmax(0), s[None]), randn(3), tensor(0.5)
    )
    yield case(lambda n: (n + 1, n > 2, torch.stack([n, n]), n.argmax()), tensor(3))
    nothing, x = randn(0, 3), randn(2, 3)
    yield case(lambda e, x: (torch.cat([e, x]), e.sum(0), e.prod(), e + 1, e.T @ e), nothing, x)
    yield case(lambda x: (x[2:], x[:, 3:].mean(1), F.pad(x[:0], (0, 0, 1, 1), value=2.0)), x)


def recurrent_layers():
    def biased(layer):
        for name, parameter in layer.named_parameters():
            nn.init.normal_(parameter, std=1.5 if "bias" in name else 0.5)
        return layer

    x = randn(4, 2, 3)
    yield case(biased(nn.GRU(3, 5)), x, randn(1, 2, 5))
    yield case(biased(nn.GRU(3, 2, 2, batch_first=True, bidirectional=True)), x)
    yield case(biased(nn.LSTM(3, 5, 2, bidirectional=True)), x, (randn(4, 2, 5), randn(4, 2, 5)))
    yield case(biased(nn.LSTM(3, 5, proj_size=2)), x, (randn(1, 2, 2), randn(1, 2, 5)))
    yield case(biased(nn.LSTM(3, 4, bias=False)), x[:, 0])
    yield case(biased(nn.RNN(3, 4, nonlinearity="relu")), x)
    yield case(biased(nn.RNN(3, 4, bidirectional=True)), x)
    yield case(biased(nn.GRUCell(3, 4)), x[0], randn(2, 4))
    yield case(biased(nn.LSTMCell(3, 4)), x[0])


def wide_concatenations():
    yield case(lambda n: torch.cat([n] * 256, 1), randint(2**40, (2, 3)))
    yield case(lambda *parts: torch.cat(parts, 1), *(randn(2, 1 + i % 3) for i in range(100)))
    yield case(lambda x: torch.cat([x * i for i in range(100)]), randn(2, 3))


def best_queries():
    def choose(scores, features):
        best = scores.topk(5, dim=1)
        return best, features.gather(1, best.indices.unsqueeze(-1).repeat(1, 1, 256))

    yield case(choose, randn(2, 20), randn(2, 20, 256))
    yield case(lambda x: (x.topk(2, 0, largest=False), x.sort(descending=True)), randn(4, 5))
    yield case(lambda n: n.sort(stable=True), randint(3, (12,)))


def spectra_and_branches():
    def spectrogram(s, x):
        return torch.stft(x, 16, 4, window=s.window, return_complex=True).abs() ** 2

    def rotate(s, x):
        return torch.view_as_real(torch.view_as_complex(x) * s.turns).flatten(1)

    yield case(spectrogram, rand(1, 40) - 0.5, window=torch.hann_window(16))
    yield case(rotate, randn(2, 4, 2), turns=torch.polar(torch.ones(4), randn(4)))
    yield case(lambda x: torch.fft.irfft2(torch.fft.rfft2(x) * 0.5j, x.shape), randn(4, 5))
    for x in (rand(3), -rand(3)):
        yield case(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.exp, (x,)), x)


def vision_blocks():
    def shifted_windows(s, x):
        windows = x.roll((-1, -1), (1, 2)).view(1, 2, 2, 3, 2, 4).transpose(2, 3).reshape(6, 4, 4)
        scores = torch.einsum("wqd,wkd->wqk", F.normalize(windows, dim=-1), windows)
        return (scores + s.bias[s.offsets]).softmax(-1) @ windows

    def standardized(s, x):
        weight = F.batch_norm(s.weight.view(1, 4, -1), None, None, training=True, momentum=0.0)
        return F.conv2d(x, weight.view_as(s.weight), padding=1)

    def blurred(s, x):
        return F.conv2d(
            F.pad(x, (1, 1, 1, 1), "reflect"), s.taps.expand(4, 1, 3, 3), None, 2, groups=4
        )

    def in_full_precision(x):
        with torch.autocast("cpu", enabled=False), torch.no_grad():
            return x.float().mT @ x

    x = randn(1, 4, 6, 4)
    yield case(shifted_windows, x, bias=randn(9), offsets=randint(9, (4, 4)))
    yield case(standardized, x, weight=randn(4, 4, 3, 3))
    yield case(blurred, x, taps=rand(1, 1, 3, 3))
    yield case(lambda x: F.fold(F.unfold(x, 3, 1, 1, 2).tanh(), (6, 4), 3, 1, 1, 2), x)
    yield case(lambda x: F.pad(x, (1, 1, 1, 1)).unfold(2, 4, 2).unfold(3, 4, 2).flatten(-2), x)
    yield case(in_full_precision, x)


def beyond_core_aten():
    def ordered(x):
        return x.cummax(1), x.cummin(1), x.median(1), x.kthvalue(2), x.logcumsumexp(1)

    def searched(edges, x):
        return torch.bucketize(x, edges), torch.searchsorted(edges, x, right=True)

    def paired(x, y):
        return x.fmax(y), x.fmin(y), x.hypot(y), x.logaddexp(y), (1 / y.copysign(x.nan_to_num()))

    special = tensor([-math.inf, -1e30, -0.0, 0.0, 2.0, 1e30, math.inf, math.nan])
    yield case(ordered, tensor([[1, 5, -2, 0.5, 7], [-math.inf, 3, math.nan, 4, -1]]))
    yield case(lambda n: (n.cummax(0), n.cummin(0)), tensor([2, 2, 1, 3, 3, 1, 1]))
    yield case(searched, tensor([-1.0, 0, 0, 2, 5]), special)
    yield case(paired, special[:, None], special)
    yield case(lambda n: F.one_hot(n, 5), randint(5, (2, 3)))
    yield case(nn.Bilinear(3, 4, 2), randn(5, 3), randn(5, 4))


def known_ahead_of_time():
    def masked(s, x):
        y = x.clone()
        y[:, s.keep] = 2 * x[:, s.keep].flip(1)
        chosen = x[:, s.keep.logical_not()].relu()
        return y, chosen.reshape(-1, 2).double(), chosen / chosen.shape[1]

    x, keep = randn(2, 3, 4), tensor([[1, 0, 0, 1], [0, 1, 1, 1], [0, 0, 1, 0]]).bool()
    yield case(masked, x, keep=keep)
    yield case(lambda s, x: x.repeat_interleave(s.counts, 1), x, counts=tensor([2, 0, 3]))
    yield case(lambda s, x: x @ s.basis.inverse().lgamma(), x, basis=rand(4, 4) + 3 * torch.eye(4))
    yield case(
        lambda s, x: x[..., : s.count.item()] * s.gain.float(),
        x,
        count=tensor(3),
        gain=rand(3).bfloat16(),
    )


FLOAT = [
    *(pooling_geometry, pooling_in_other_ranks, transposed_convolutions, convolution_padding),
    *(norms_after_weights, resizing, grid_sampling, scaled_operands, division_signs),
    *(rounding_and_casts, promotion, indexing, slice_bounds, reductions, attention_masks),
    *(memory_formats, unusual_outputs, rank_zero_and_empty, recurrent_layers),
    *(wide_concatenations, best_queries, spectra_and_branches, vision_blocks, beyond_core_aten),
    known_ahead_of_time,
]
