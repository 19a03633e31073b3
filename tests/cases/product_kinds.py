"""The operators that products use, as functions of the same inputs, grouped by kind.

Each takes a module that holds some layers, rows `x` of shape (8, 6), and a `level` for each row.
A mask of `level > 0.5` selects a different number of rows for each entry of `LEVELS`.
"""

import torch
import torch.nn.functional as F
from torch import linalg, nn
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch._higher_order_ops import map as map_rows

from tests.support import vision

LEVELS = {"some": (0, 1), "all": (0.6, 1), "none": (0, 0.4)}


def members():
    layers = {"layer": nn.Linear(6, 6), "conv": nn.Conv2d(1, 2, 2), "norm": nn.LayerNorm(6)}
    layers["experts"] = nn.ModuleList(nn.Linear(6, 6) for _ in range(3))
    return {**layers, "filters": torch.randn(4, 2, 2, 3), "decay": torch.rand(6)}


def fixed(x, count=10, value=-7):
    """Pads or crops the first axis, so that the result shows each element and their number."""
    return F.pad(x, (0, 0) * (x.ndim - 1) + (0, count), value=value)[:count]


def reductions(m, x, level):
    rows, flat = m.layer(x)[level > 0.5], x[x > level[:, None]]
    yield rows.mean(0), rows.sum(), rows.prod(0), rows.var(0), flat.std(), flat.median()
    yield (rows > 0).any(0), (rows > 0).all(), rows.norm(), rows.sum(0) / rows.shape[0]
    yield rows.T @ rows.log(), rows.softmax(0).T @ rows, x[:, x[0] > 0].mean(1)
    yield fixed(rows.log_softmax(0)), fixed(rows.cumsum(0)), fixed(m.norm(rows).max(1).indices)
    yield (fixed((rows * 9).long() // (level[level > 0.5, None] * 3).long()),)
    keys = torch.cat([x[:2], rows])[None]
    yield (F.scaled_dot_product_attention(x[None], keys, keys),)
    yield (fixed(m.conv(rows.view(-1, 1, 2, 3)).relu().mean((2, 3))),)


def extremes(m, x, level):
    """Two rows are always selected, since PyTorch has no extreme of nothing."""
    mask = (level > 0.5) | (torch.arange(8) > 5)
    rows, flat = x[mask] - 9, level[mask]
    yield rows.amax(0), rows.min(0).indices, rows.argmax(), rows.T.argmin(), rows.logsumexp(0)
    yield *flat.topk(2), *rows.topk(2, 0, largest=False), rows[0], rows[-1], flat.kthvalue(2).values
    yield rows[-2, torch.tensor([1, -1])], rows.median(0).indices, rows[flat.argmax(), 2]


def orders(m, x, level):
    rows, flat = x[level > 0.5], level[level > 0.5]
    yield *map(fixed, flat.sort()), fixed(rows[flat.argsort(descending=True)]), fixed(rows.flip(0))
    yield *map(fixed, flat.topk(min(3, flat.shape[0]))), fixed(rows[1::2]), fixed(rows[-3:-1])
    classes = (rows[:, :2] * 2).long()
    yield (*map(fixed, classes[:, 0].unique(return_inverse=True, return_counts=True)),)
    yield fixed(classes.unique_consecutive()), fixed(rows.T.flatten(), 48), fixed(rows.repeat(2, 1))


def selections(m, x, level):
    mask, rows = x > 2 * level[:, None], x[level > 0.5]
    count = rows.shape[0]
    yield fixed(mask.nonzero()), fixed(x.masked_select(level[:, None] > 0.5)), fixed(rows[rows > 0])
    yield *map(fixed, torch.where(rows > 0)), torch.nonzero_static(mask, size=60, fill_value=-2)
    yield fixed(torch.cat([rows, x[:1], x[level < 0.2]]), 17), F.pad(rows, (1, 0, 0, 8 - count))
    yield torch.cat([rows, x.new_ones(8 - count, 6)]), fixed(torch.arange(count) * 2 + count)
    yield F.pad(rows, (0, 0, 0, max(0, 5 - count)))[:5], x[: level.argmax()].sum(0)
    yield fixed(rows[rows[:, 0] > 0][:, 1:3]), fixed(torch.stack([rows, -rows], 1))


def assignments(m, x, level):
    mask, (y, z, w, out) = level > 0.5, (x.clone(), x.clone(), x.clone(), torch.zeros(5, 6))
    y[mask] = m.layer(x[mask])
    z[x > 0] *= 2
    z[mask, 1] = level[mask]
    w[:, x[0] > 0] = -x[:, x[0] > 0]
    best = x[mask][:5]
    out[: best.shape[0]] = best
    rows = mask.nonzero()[:, 0]
    yield y, z, w, out, x.index_copy(0, rows, -x[rows]), level.scatter(0, rows, 3.0)
    yield x.masked_scatter(mask[:, None], x[mask].exp()), F.one_hot(rows, 8).sum(0)


def experts(m, x, level):
    weight, choice = (x[:, :3] + 9 * level[:, None] * torch.arange(3)).softmax(-1).topk(2)
    y, z = torch.zeros_like(x), torch.zeros_like(x)
    for number, expert in enumerate(m.experts):
        token, slot = torch.where(choice == number)
        y.index_add_(0, token, expert(x[token]) * weight[token, slot, None])
        mine = choice[:, 1] == number
        z[mine] += expert(x[mine]).tanh()
    order = choice[:, 0].argsort(stable=True)
    groups = x[order].split(F.one_hot(choice[:, 0], 3).sum(0).tolist())
    yield (fixed(choice[level > 0.5, 0].bincount(minlength=3), 3),)
    yield (x.histc(5, -1, 1),)
    yield y, z, fixed(torch.cat([f(rows) for f, rows in zip(m.experts, groups, strict=True)]), 8)


def _boxes(x):
    return torch.cat([x[:, :2], x[:, :2] + 1 + x[:, 2:4].abs()], 1) * 2


def suppression(m, x, level):
    boxes, labels, mask = _boxes(x), (x[:, 4] > 0).long(), level > 0.5
    yield fixed(vision.nms(boxes, level, 0.1)), fixed(vision.batched_nms(boxes, level, labels, 0.1))
    kept = vision.batched_nms(boxes[mask], level[mask], labels[mask], 0.05)
    yield fixed(boxes[mask][kept[:3]], 3), fixed(kept[:1]), boxes[vision.nms(boxes, level, 0.5)[0]]
    yield (fixed(vision.nms(boxes[mask], level[mask], 0.2)[:2], 2),)


def sampling(m, x, level):
    image = m.layer(x).view(2, 1, 4, 6) * m.decay[:4].view(4, 1, 1)
    rois = torch.cat([(level[:, None] > 0.5).float(), _boxes(x)], 1)
    for settings in (1.0, 2, 3, -1, False), (0.5, 3, 1, 2, True), (1.5, 2, 2, 0, True):
        yield (vision.roi_align(image, rois, *settings),)
    yield (fixed(vision.roi_align(image, rois[level > 0.5], 1.0, 2, 2, 1, False)),)
    offsets = (x.flatten()[:, None] * level[:7]).repeat(1, 6)[:, :12].reshape(2, 24, 4, 3) * 2
    for has_mask in False, True:
        geometry = 1, 2, 1, 1, 2, 1, 2, 2, has_mask
        mask = offsets[:, :12].sigmoid()
        yield (vision.deform_conv2d(image, m.filters, offsets, mask, m.decay[:4], *geometry),)


def solves(m, x, level):
    general = x[:6].view(4, 3, 3) / 4 + torch.eye(3).flip(0) * 2
    covariance = x.T @ x / 8 + torch.eye(6)
    factor, right = linalg.cholesky(covariance), x.T
    yield linalg.inv(general), torch.inverse(covariance), *linalg.inv_ex(general.double())
    yield linalg.solve(covariance, right), linalg.solve(general, level[:3]), linalg.det(general)
    yield linalg.solve(covariance, x, left=False), *linalg.slogdet(general), covariance.logdet()
    yield factor, linalg.cholesky(covariance, upper=True), torch.cholesky_solve(right, factor)
    yield (
        torch.cholesky_inverse(factor),
        linalg.det(x[[0, 0]][:, :2] * 0),
        linalg.matrix_power(general, -2),
    )
    yield (linalg.solve_triangular(covariance, right, upper=True, unitriangular=True),)
    yield (linalg.cholesky_ex(covariance - 9 * torch.eye(6).cumsum(0)[3].flip(0).diag()).info,)


def scans(m, x, level):
    def step(state, row):
        state = (m.layer(state) * m.decay + row).tanh()
        return state, state.sum()

    def nested(total, row):
        inner, sums = scan(lambda s, item: (s * 0.5 + item, s + level[0]), total[0].clone(), row)
        return total + inner, sums

    def pairs(carried, items):
        (count, best), (row, score) = carried, items
        return (count + (score > 0.5), best.maximum(row)), (count * 2, row * score)

    yield *scan(step, torch.zeros(6), x), *scan(step, x[0].clone(), x.T, dim=1, reverse=True)
    yield *scan(nested, torch.zeros(6), x), scan(pairs, (torch.tensor(0), x[1] * 1), (x, level))
    yield (map_rows(lambda row: row.flip(0) * level[:6], x),)
    yield (associative_scan(lambda a, b: a + b, x, 0, combine_mode="generic"),)


def branches(m, x, level):
    def shrink(turns, y):
        return turns + 1, y * 0.7 * m.layer(y).cos()

    def grow(turns, y):
        return turns + 1, torch.cond(y.sum() > 0, lambda y: y - level[0], lambda y: y + 1, (y,))

    start, place = (torch.tensor(0), x * 1), (level > 0.5).sum()
    yield while_loop(lambda _, y: y.abs().max() > level.mean() / 4, shrink, start)
    yield while_loop(lambda turns, _: turns < place, grow, start)
    # The branch that is not taken would read outside the tensor.
    yield (torch.cond(place < 8, lambda: x[place[None]] * 2, lambda: m.layer(x[:1]), ()),)
    yield (torch.cond(place > 0, lambda: x[level > 0.5].amax(0), lambda: x.mean(0), ()),)


def resized_bytes(m, x, level):
    frame = (
        ((x.flatten()[:, None] * level).sin() * 200 + 128).clamp(0, 255).byte().view(1, 2, 12, 16)
    )
    yield (
        F.interpolate(frame, (5, 19), mode="bilinear"),
        F.interpolate(frame, (12, 21), mode="bicubic"),
    )
    yield (F.interpolate(frame, (9, 16), mode="bicubic", antialias=True),)
    yield (F.interpolate(frame, (17, 7), mode="bilinear", align_corners=True),)
    yield (F.interpolate(frame, scale_factor=0.7, mode="bilinear", antialias=True),)


KINDS = (
    *(reductions, extremes, orders, selections, assignments, experts),
    *(suppression, sampling, solves, scans, branches, resized_bytes),
)
