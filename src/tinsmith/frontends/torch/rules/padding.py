"""Imports padding. Amounts come in pairs from the last axis backwards, and a negative one crops."""

from collections.abc import Sequence

from tinsmith.frontends.torch.rule import Number, Site, aten
from tinsmith.ir import Builder, Value
from tinsmith.ops import compose as c
from tinsmith.ops.movement import Pad, replace_extent


def _pairs(amounts: Sequence[int], rank: int) -> list[tuple[int, int]]:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]


def _cropped(b: Builder, x: Value, pairs: Sequence[tuple[int, int]]) -> Value:
    for axis, (before, after) in enumerate(pairs):
        x = c.narrow(b, x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    return x


@aten("constant_pad_nd")
def constant_pad(b: Site, x: Value, amounts: Sequence[int], fill: Number) -> Value:
    if not x.type.size:
        return b.full(b.result.shape, fill)
    pairs = _pairs(amounts, x.rank)
    added = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    if any(map(any, added)):
        stored = b.typed(fill).data
        assert stored is not None
        x = b.add(Pad(added, float(stored) if x.dtype.is_float else int(stored)), x)
    return _cropped(b, x, pairs)


def _border(b: Builder, x: Value, axis: int, count: int, mode: str, at_end: bool) -> Value:
    extent = x.shape[axis]
    if mode == "reflect":
        return c.narrow(b, x, axis, extent - 2 if at_end else count, count, -1)
    if mode == "circular":
        return c.narrow(b, x, axis, 0 if at_end else extent - count, count)
    edge = c.narrow(b, x, axis, extent - 1 if at_end else 0, 1)
    return c.broadcast(b, edge, replace_extent(x.shape, axis, count))


def _bordered(b: Builder, x: Value, pairs: Sequence[tuple[int, int]], mode: str) -> Value:
    for axis, (before, after) in enumerate(pairs):
        head = [_border(b, x, axis, before, mode, at_end=False)] if before > 0 else []
        tail = [_border(b, x, axis, after, mode, at_end=True)] if after > 0 else []
        x = c.concat(b, [*head, x, *tail], axis)
    return x


@aten("pad")
def pad(b: Site, x: Value, amounts: Sequence[int], mode: str, fill: Number | None) -> Value:
    if mode == "constant":
        return constant_pad(b, x, amounts, fill or 0)
    pairs = _pairs(amounts, x.rank)
    if mode == "circular":
        return _bordered(b, _cropped(b, x, pairs), pairs, mode)
    return _cropped(b, _bordered(b, x, pairs, mode), pairs)


@aten("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(b: Site, x: Value, amounts: Sequence[int]) -> Value:
    return pad(b, x, amounts, "reflect", None)


@aten("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(b: Site, x: Value, amounts: Sequence[int]) -> Value:
    return pad(b, x, amounts, "replicate", None)
