"""Imports views and copies. The IR has no memory formats and no aliases, so most vanish."""

from collections.abc import Sequence

from tinsmith.frontends.layers import movement
from tinsmith.frontends.torch.rule import Site, along, aten
from tinsmith.ir import Value
from tinsmith.ops import compose as c
from tinsmith.ops.movement import replace_extent


@aten("alias alias_copy clone contiguous detach detach_copy lift_fresh lift_fresh_copy")
@aten("to _to_copy type_as resolve_conj resolve_neg positive")
@aten("view.default view_copy.default _unsafe_view view_as reshape reshape_as flatten unflatten")
@aten("squeeze squeeze_copy unsqueeze unsqueeze_copy ravel")
def same_elements(b: Site, x: Value, *_: object) -> Value:
    """Returns the operand, since the importer itself changes the dtype and the shape."""
    return x


@aten("copy")
def copy(b: Site, _destination: Value, source: Value, _non_blocking: bool) -> Value:
    return c.broadcast(b, b.typed(source), b.result.shape)


@aten("expand expand_copy expand_as broadcast_to")
def expand(b: Site, x: Value, *_: object, implicit: bool = False) -> Value:
    return c.broadcast(b, x, b.result.shape)


@aten("repeat")
def repeat(b: Site, x: Value, counts: Sequence[int]) -> Value:
    return movement.tile(b, c.with_rank(b, x, len(counts)), counts)


@aten("repeat_interleave.self_int")
def repeat_interleave(b: Site, x: Value, count: int, dim: int | None, **_: object) -> Value:
    x, axis = along(b, x, -1 if dim is None else dim)
    extent = x.shape[axis]
    spread = c.reshape(b, x, replace_extent(x.shape, axis, extent, 1))
    return c.broadcast(b, spread, replace_extent(x.shape, axis, extent, count))


@aten("permute permute_copy")
def permute(b: Site, x: Value, dims: Sequence[int]) -> Value:
    return c.transpose(b, x, [dim % x.rank for dim in dims])


@aten("transpose transpose_copy swapaxes swapdims t t_copy mT")
def transpose(b: Site, x: Value, first: int = -2, second: int = -1) -> Value:
    if x.rank < 2:
        return x
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return c.transpose(b, x, order)


@aten("flip")
def flip(b: Site, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = movement.flip(b, *along(b, x, dim))
    return x


@aten("roll")
def roll(b: Site, x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    if not dims:
        x, dims = c.reshape(b, x, [x.type.size]), [0]
    for shift, dim in zip(shifts, dims, strict=True):
        x, axis = along(b, x, dim)
        if tail := shift % x.shape[axis]:
            head = x.shape[axis] - tail
            x = c.concat(b, [c.narrow(b, x, axis, head, tail), c.narrow(b, x, axis, 0, head)], axis)
    return x


@aten("slice slice_copy")
def slice_(b: Site, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    kept = range(x.shape[dim])[start:end:step]
    return c.narrow(b, x, dim % x.rank, kept.start, len(kept), step)


@aten("narrow.default narrow_copy")
def narrow(b: Site, x: Value, dim: int, start: int, count: int) -> Value:
    return c.narrow(b, x, dim % x.rank, start % x.shape[dim], count)


@aten("split split_copy split_with_sizes split_with_sizes_copy unsafe_split")
@aten("unsafe_split_with_sizes chunk unsafe_chunk")
def split(b: Site, x: Value, _sizes: object, dim: int) -> list[Value]:
    return movement.split(b, x, dim % x.rank, [part.shape[dim] for part in b.results])


@aten("unbind unbind_copy")
def unbind(b: Site, x: Value, dim: int) -> list[Value]:
    return [c.narrow(b, x, dim % x.rank, index, 1) for index in range(x.shape[dim])]


@aten("cat concat concatenate")
def cat(b: Site, parts: Sequence[Value], dim: int) -> Value:
    return c.concat(b, [b.typed(part) for part in parts if part.type.size], dim % b.result.rank)


@aten("stack")
def stack(b: Site, parts: Sequence[Value], dim: int) -> Value:
    shape = replace_extent(b.result.shape, dim % b.result.rank, 1)
    return cat(b, [c.reshape(b, part, shape) for part in parts], dim)


@aten("pixel_shuffle")
def pixel_shuffle(b: Site, x: Value, factor: int) -> Value:
    height, width = x.shape[-2:]
    planes = x.type.size // (factor * factor * height * width)
    return c.transpose(b, c.reshape(b, x, (planes, factor, factor, height, width)), (0, 3, 1, 4, 2))


@aten("pixel_unshuffle")
def pixel_unshuffle(b: Site, x: Value, factor: int) -> Value:
    height, width = b.result.shape[-2:]
    planes = x.type.size // (factor * factor * height * width)
    return c.transpose(b, c.reshape(b, x, (planes, height, factor, width, factor)), (0, 2, 4, 1, 3))
