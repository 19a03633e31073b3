"""Imports padding. Amounts come in pairs from the last axis backwards, and a negative one crops."""

from collections.abc import Sequence

from tinsmith.frontends.layers.padding import Border, bordered, cropped, padded
from tinsmith.frontends.torch.rule import Number, Site, aten
from tinsmith.ir import Value


def _pairs(amounts: Sequence[int], rank: int) -> list[tuple[int, int]]:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]


@aten("constant_pad_nd")
def constant_pad(b: Site, x: Value, amounts: Sequence[int], fill: Number) -> Value:
    if not x.type.size:
        return b.full(b.result.shape, fill)
    stored = b.typed(fill).data
    assert stored is not None
    return padded(b, x, _pairs(amounts, x.rank), stored.item())


@aten("pad")
def pad(b: Site, x: Value, amounts: Sequence[int], mode: str, fill: Number | None) -> Value:
    if mode == "constant":
        return constant_pad(b, x, amounts, fill or 0)
    pairs = _pairs(amounts, x.rank)
    if mode == "circular":
        return bordered(b, cropped(b, x, pairs), pairs, Border.WRAP)
    border = Border.REFLECT if mode == "reflect" else Border.EDGE
    return cropped(b, bordered(b, x, pairs, border), pairs)


@aten("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(b: Site, x: Value, amounts: Sequence[int]) -> Value:
    return pad(b, x, amounts, "reflect", None)


@aten("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(b: Site, x: Value, amounts: Sequence[int]) -> Value:
    return pad(b, x, amounts, "replicate", None)
