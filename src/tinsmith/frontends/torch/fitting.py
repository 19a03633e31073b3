"""Fits what an import rule gives to the shape that PyTorch states, where a size varies.

A rule works out its results' real sizes for itself, and PyTorch states them as expressions. The two
are reconciled here. A new symbol is bound to the rule's size. Where PyTorch takes a size to be a
fixed number or another symbol, as it does for `topk` of a selection, that is checked at run time.
"""

import math
from typing import Any

import torch

from tinsmith.frontends.torch import refusals
from tinsmith.frontends.torch.rule import Site
from tinsmith.frontends.torch.symbols import expression_of
from tinsmith.frontends.torch.tensors import tensors_in
from tinsmith.ir import Value
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import reshaped
from tinsmith.ops.elementwise import Comparison


def fit_sizes(b: Site, x: Value, example: torch.Tensor) -> Value:
    """Returns `x` with the bounds and the sizes of PyTorch's example of it."""
    extents = list(map(expression_of, example.shape))
    if not _has_axes_of(b, x, extents):
        return with_shape_of(b, x, example)
    for axis, extent in enumerate(extents):
        x = _fit_axis(b, x, axis, extent)
    return x


def with_shape_of(b: Site, x: Value, example: torch.Tensor) -> Value:
    """Returns the real elements of `x` in the example's shape. Their count must be the same."""
    extents = list(map(expression_of, example.shape))
    if not all(map(b.symbols.knows, extents)):
        raise refusals.data_dependent_shape(b.target)
    sizes = tuple(b.symbols.size(b, extent) for extent in extents)
    result = reshaped(b, x, tuple(map(b.symbols.bound, extents)), sizes)
    if b.is_bounded(x) and not any(sizes):
        count = b.count(x, range(x.rank))
        return b.checked(result, c.compare(b, Comparison.EQUAL, count, math.prod(result.shape)))
    return result


def fit_operand(b: Site, x: Value, example: torch.Tensor) -> Value:
    """Returns an operand that broadcasts to the example, with its bounded axes bounded alike.

    Two sizes can be equal at run time though their bounds differ, as in `out[:n] = selected`.
    """
    for axis, size in enumerate(b.sizes(x)):
        if size and x.rank <= example.ndim:
            x = _fit_axis(b, x, axis, expression_of(example.shape[axis - x.rank]), is_claim=True)
    return x


def _has_axes_of(b: Site, x: Value, extents: list[Any]) -> bool:
    """Returns whether each axis of `x` is that of the example, and no reshape is needed."""
    axes = zip(b.sizes(x), x.shape, extents, strict=False)
    return x.rank == len(extents) and all(
        size or not b.symbols.has_bound(extent) or own == b.symbols.bound(extent)
        for size, own, extent in axes
    )


def _is_proven(b: Site, extent: Any) -> bool:
    """Returns whether no size that depends on the data has a part in this call's extent."""
    operands = tensors_in([node.meta.get("val") for node in b.node.all_input_nodes])
    extents = [extent, *(expression_of(n) for operand in operands for n in operand.shape)]
    varying = [n for n in extents if not isinstance(n, int)]
    return not isinstance(extent, int) and all(map(b.symbols.follows_inputs, varying))


def _fit_axis(b: Site, x: Value, axis: int, extent: Any, is_claim: bool = False) -> Value:
    symbols, own = b.symbols, b.size(x, axis)
    is_symbol = getattr(extent, "is_Symbol", False)
    is_number = is_symbol and extent in symbols.bindings
    if is_symbol and not symbols.has_bound(extent) and (b.sizes(x)[axis] or not is_number):
        if is_number:
            stated = symbols.value(b, extent)
            x = b.checked(x, c.compare(b, Comparison.EQUAL, c.cast(b, own, stated.dtype), stated))
        symbols.bind_size(extent, own, x.shape[axis], b.target, b.origin)
    if not symbols.knows(extent):
        raise refusals.data_dependent_shape(b.target)
    bound, size = symbols.bound(extent), symbols.size(b, extent)
    is_claim = is_claim or is_symbol or isinstance(extent, int)
    if is_claim and b.sizes(x)[axis] and own is not size and not _is_proven(b, extent):
        x = b.checked(x, c.compare(b, Comparison.EQUAL, own, size or bound))
    return b.with_size(b.with_bound(x, axis, bound), axis, size)
