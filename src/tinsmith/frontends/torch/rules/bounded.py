"""Says which rules may meet a size that depends on the data, and imports the rest in another way.

A `BoundedBuilder` hides padding from every node. That is enough for a rule that only builds nodes.
A rule that also computes with an extent in Python, as `flip` and `var` do, would take the bound for
the size. So only the operators that are listed here, or that have a rule here, take such tensors.
"""

import functools
from collections.abc import Sequence
from typing import Any

from torch import Tag

from tinsmith.frontends.layers.padding import Border
from tinsmith.frontends.layers.sequences import bordered_along, reversed_along
from tinsmith.frontends.torch import refusals, rule
from tinsmith.frontends.torch.fitting import with_shape_of
from tinsmith.frontends.torch.rule import ImportRule, Operand, Site, along
from tinsmith.frontends.torch.rules import indexing, movement, padding, scattering
from tinsmith.frontends.torch.rules.reduction import Dims, reduced_axes
from tinsmith.frontends.torch.symbols import expression_of
from tinsmith.ir import DType, Value
from tinsmith.ops import bounded
from tinsmith.ops import compose as c
from tinsmith.ops.bounded.shaping import slice_end
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison, UnaryFunction
from tinsmith.ops.indexing import Put, Take
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.reduction import ArgReduce, Reduction, TopK

Position = int | Value

_ELEMENTWISE = """copy where masked_fill prelu leaky_relu elu softplus gelu relu6 hardtanh hardswish
    hardsigmoid silu clip square rsub floor_divide and or xor lshift rshift"""
_ALONG_ANY_AXIS = f"""{_ELEMENTWISE} alias alias_copy clone contiguous detach detach_copy to to_copy
    type_as lift_fresh lift_fresh_copy positive dropout glu expand expand_copy expand_as
    broadcast_to repeat_interleave permute permute_copy transpose transpose_copy swapaxes swapdims t
    t_copy mT unbind unbind_copy split chunk cat concat concatenate stack tril triu zeros zeros_like
    new_zeros zero empty empty_like new_empty empty_strided empty_permuted ones ones_like new_ones
    full full_like new_full fill scalar_tensor sum mean prod amax amin max min any all argmax argmin
    linalg_vector_norm cumsum cumprod sort argsort softmax log_softmax layer_norm native_layer_norm
    rms_norm linear matmul mm bmm mv dot addmm baddbmm addmv cdist cdist_forward dist
    scaled_dot_product_attention embedding index_select take gather index unsafe_index index_put
    unsafe_index_put scatter scatter_add scatter_reduce index_reduce index_copy index_add one_hot
    nonzero nonzero_static masked_select unique2 unique_consecutive bincount nms roi_align
    ps_roi_align recurrent conv1d conv2d conv3d convolution conv_transpose1d conv_transpose2d
    conv_transpose3d max_pool1d max_pool2d max_pool3d batch_norm group_norm instance_norm
    native_batch_norm_legit_no_training"""
_ALONG_THE_BATCH = """max_pool2d_with_indices upsample_nearest2d upsample_bilinear2d grid_sampler
    grid_sampler_2d pixel_shuffle deform_conv2d linalg_inv linalg_solve linalg_det
    linalg_cholesky"""

_RULES: dict[str, ImportRule] = {}
own_aten = functools.partial(rule.aten, table=_RULES)


def own_rule(target: object) -> ImportRule | None:
    """Returns the rule for a call with a size, or a position, that is known only at run time."""
    return rule.find_rule(target, _RULES)


def is_elementwise(b: Site) -> bool:
    return Tag.pointwise in b.target.tags or b.operator in _ELEMENTWISE.split()


def keeps_its_rule(b: Site, operands: Sequence[Value]) -> bool:
    """Returns whether the operator's usual rule is right for these bounded operands."""
    if b.operator in _ALONG_THE_BATCH.split():
        is_batch = b.is_bounded(operands[0])
        return is_batch and not any(size for x in operands for size in b.sizes(x)[1:])
    return is_elementwise(b) or b.operator in _ALONG_ANY_AXIS.split()


def _index(b: Site, x: Position) -> Value:
    return b.typed(x, DType.INT64)


@own_aten(
    "view.default view_copy.default _unsafe_view view_as reshape reshape_as flatten unflatten"
)
@own_aten("squeeze squeeze_copy unsqueeze unsqueeze_copy ravel")
def view(b: Site, x: Value, *_: object) -> Value:
    return with_shape_of(b, x, b.node.meta["val"])


@own_aten("slice slice_copy")
def slice_(
    b: Site, x: Value, dim: int, start: Position | None, end: Position | None, step: int
) -> Value:
    if isinstance(start, Value) or isinstance(end, Value) or b.sizes(x)[dim]:
        return bounded.sliced(b, x, dim % x.rank, start, end, step)
    return movement.slice_(b, x, dim, start, end, step)


@own_aten("narrow.default narrow_copy")
def narrow(b: Site, x: Value, dim: int, start: Position, count: Position) -> Value:
    first = _index(b, slice_end(b, x, dim % x.rank, start))
    return bounded.sliced(b, x, dim % x.rank, first, c.add(b, first, _index(b, count)))


@own_aten("split_with_sizes split_with_sizes_copy")
def split(b: Site, x: Value, counts: Sequence[Position], dim: int) -> list[Value]:
    parts: list[Value] = []
    start: Position = 0
    for count in counts:
        if isinstance(start, int) and isinstance(count, int):
            end: Position = start + count
        else:
            end = c.add(b, _index(b, start), _index(b, count))
        parts.append(slice_(b, x, dim, start, end, 1))
        start = end
    return parts


@own_aten("select select_copy")
def select(b: Site, x: Value, dim: int, index: Position) -> Value:
    return indexing.select(b, x, dim, _index(b, index) if b.sizes(x)[dim] else index)


@own_aten("select_scatter")
def select_scatter(b: Site, x: Value, values: Value, dim: int, index: Position) -> Value:
    return b.add(Put(dim % x.rank, wrap=True), x, _index(b, index), b.typed(values))


def _placed(b: Site, x: Value, axis: int, places: Value, around: Operand) -> Value:
    """Returns the slices of `x` at these places along an axis, and `around` where it has none."""
    inside = c.binary(
        b,
        BinaryFunction.AND,
        c.compare(b, Comparison.LESS_EQUAL, 0, places),
        c.compare(b, Comparison.LESS, places, c.cast(b, b.size(x, axis), places.dtype)),
    )
    taken = b.add(
        Take(axis), b.with_size(x, axis, None), b.add(Clamp(0, x.shape[axis] - 1), places)
    )
    upright = c.reshape(b, inside, (*places.shape, *(1,) * (x.rank - axis - 1)))
    return c.select(b, upright, taken, around)


@own_aten("slice_scatter")
def slice_scatter(
    b: Site, x: Value, values: Value, dim: int, start: Position | None, _end: object, step: int
) -> Value:
    axis = dim % x.rank
    offsets = c.sub(b, bounded.iota(x.shape[axis]), slice_end(b, x, axis, start or 0))
    is_skipped = c.cast(b, c.binary(b, BinaryFunction.FMOD, offsets, step), DType.BOOL)
    places = c.select(b, is_skipped, -1, c.div(b, offsets, step)) if step > 1 else offsets
    return _placed(b, b.typed(values), axis, places, x)


@own_aten("constant_pad_nd")
def constant_pad(b: Site, x: Value, amounts: Sequence[Position], fill: Operand) -> Value:
    """Gives each padded axis its result's bound, and leaves its size for the importer to set."""
    fixed = [amount for amount in amounts if isinstance(amount, int) and amount >= 0]
    if len(fixed) == len(amounts) and not isinstance(fill, Value):
        return padding.constant_pad(b, x, fixed, fill)
    for axis, before, after in zip(range(x.rank)[::-1], amounts[::2], amounts[1::2], strict=False):
        if before or after:
            places = c.sub(b, _index(b, bounded.iota(b.result.shape[axis])), _index(b, before))
            x = _placed(b, x, axis, places, b.typed(fill))
    return x


@own_aten("pad")
def pad(b: Site, x: Value, amounts: Sequence[Any], mode: str, fill: Any) -> Value:
    if mode == "constant":
        return constant_pad(b, x, amounts, fill or 0)
    if any(isinstance(amount, Value) for amount in amounts):
        raise refusals.run_time_number(b.target)
    border = {"circular": Border.WRAP, "reflect": Border.REFLECT}.get(mode, Border.EDGE)
    for axis, before, after in zip(range(x.rank)[::-1], amounts[::2], amounts[1::2], strict=False):
        if not b.sizes(x)[axis]:
            x = padding.pad(b, x, [0, 0] * (x.rank - 1 - axis) + [before, after], mode, fill)
        elif before or after:
            x = bordered_along(b, x, axis, (before, after), border)
    return x


@own_aten("reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d")
def border_pad(b: Site, x: Value, amounts: Sequence[Any]) -> Value:
    return pad(b, x, amounts, "reflect" if b.operator.startswith("reflect") else "replicate", None)


@own_aten("flip")
def flip(b: Site, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = reversed_along(b, x, dim % x.rank)
    return x


@own_aten("repeat")
def repeat(b: Site, x: Value, counts: Sequence[Position]) -> Value:
    x = c.with_rank(b, x, len(counts))
    for axis, count in enumerate(counts):
        if isinstance(count, int):
            x = c.concat(b, [x] * count, axis)
        elif x.shape[axis] == 1:
            x = c.broadcast(b, x, replace_extent(x.shape, axis, b.result.shape[axis]))
        else:
            raise refusals.run_time_number(b.target)
    return x


@own_aten("arange")
def arange(b: Site, *numbers: Operand) -> Value:
    start, step = (numbers[0] if len(numbers) > 1 else 0), (*numbers, 1, 1)[2]
    steps = c.mul(b, b.wide(bounded.iota(b.result.shape[0])), b.wide(step))
    return c.add(b, steps, b.wide(start))


@own_aten("topk")
def topk(b: Site, x: Value, k: Position, dim: int, largest: bool, _sorted: bool) -> list[Value]:
    axis = dim % x.rank
    is_limited = b.symbols.has_bound(expression_of(b.node.meta["val"][0].shape[axis]))
    bound = b.result.shape[axis] if is_limited else x.shape[axis]
    results = b.add_multiple(TopK(min(bound, x.shape[axis]), axis, largest), x)
    count = b.typed(k, DType.INT32)
    has_enough = c.compare(b, Comparison.LESS_EQUAL, count, b.size(x, axis))
    size = count if isinstance(k, Value) else None
    kept = (b.with_size(b.with_bound(y, axis, bound), axis, size) for y in results)
    return [b.checked(result, has_enough) for result in kept]


@own_aten("kthvalue")
def kth_value(b: Site, x: Value, k: Position, dim: int, _keepdim: bool = False) -> list[Value]:
    axis, place = dim % x.rank, c.sub(b, _index(b, k), 1)
    ordered = b.add_multiple(TopK(x.shape[axis], axis, largest=False), x)
    return [b.add(Take(axis), part, c.with_rank(b, place, 1)) for part in ordered]


@own_aten("median.dim")
def median(b: Site, x: Value, dim: int, _keepdim: bool = False) -> list[Value]:
    """Gives the lower of the two middle values, or the first NaN if there is one."""
    axis = dim % x.rank
    middle = kth_value(b, x, c.div(b, c.add(b, b.size(x, axis), 1), 2), axis)
    greatest = c.reduce(b, Reduction.MAX, x, [axis]), b.add(ArgReduce(axis), x)
    has_nan = c.compare(b, Comparison.NOT_EQUAL, greatest[0], greatest[0])
    return [c.select(b, has_nan, *pair) for pair in zip(greatest, middle, strict=True)]


@own_aten("median.default")
def median_of_all(b: Site, x: Value) -> Value:
    """Gives NaN for an empty selection, by taking that for a selection of one NaN."""
    flat = bounded.flattened(b, x)
    if x.dtype.is_float:
        size = b.add(Clamp(1), b.size(flat, 0))
        flat = b.with_size(b.filled(flat, float("nan")), 0, size)
    return median(b, flat, 0)[0]


@own_aten("var.correction std.correction var_mean.correction std_mean.correction")
def variance_or_deviation(
    b: Site, x: Value, dims: Dims, *, correction: float | None = None, keepdim: bool = False
) -> list[Value]:
    x, _ = along(b, b.wide(x), 0)
    axes = reduced_axes(x, dims)
    mean = c.reduce(b, Reduction.MEAN, x, axes)
    deviation = c.sub(b, x, mean)
    squares = c.reduce(b, Reduction.SUM, c.mul(b, deviation, deviation), axes)
    freedom = c.sub(b, b.wide(b.count(x, axes)), 1 if correction is None else correction)
    variance = c.div(b, squares, b.add(Clamp(0.0), freedom))
    if b.operator.startswith("std"):
        variance = c.unary(b, UnaryFunction.SQRT, variance)
    return [variance, mean][: len(b.results)]


@own_aten("masked_scatter")
def masked_scatter(b: Site, x: Value, mask: Value, values: Value) -> Value:
    """Reads from the padded values, since an unselected place reads the first even of none."""
    flat = bounded.flattened(b, values)
    result = scattering.masked_scatter(b, x, mask, b.padded(flat))
    needed = c.cast(b, c.broadcast(b, mask, x.shape), DType.INT32)
    needed = c.reshape(b, c.reduce(b, Reduction.SUM, needed, range(x.rank)), ())
    return b.checked(result, c.compare(b, Comparison.LESS_EQUAL, needed, b.size(flat, 0)))
