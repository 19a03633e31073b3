"""Imports the operators that make a tensor from numbers, or from another's shape alone."""

from typing import Any

import numpy as np
import torch

from tinsmith.frontends.torch.rule import Operand, Site, aten
from tinsmith.frontends.torch.tensors import to_array
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c


@aten("zeros zeros_like new_zeros zero")
@aten("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
def zeros(b: Site, *_: object) -> Value:
    return b.full(b.result.shape, 0)


@aten("ones ones_like new_ones")
def ones(b: Site, *_: object) -> Value:
    return b.full(b.result.shape, 1)


@aten("full full_like new_full fill scalar_tensor")
def full(b: Site, *arguments: Operand) -> Value:
    return b.full(b.result.shape, arguments[-1])


@aten("arange eye linspace.default logspace.default tril_indices triu_indices")
@aten("bartlett_window blackman_window hamming_window hann_window kaiser_window")
def computed(b: Site, *arguments: Any, **_: object) -> Value:
    """Has PyTorch compute an operator that takes only numbers, so that its rounding is kept."""
    keywords = {**b.node.kwargs, "device": torch.device("cpu")}
    return constant(to_array(b.target(*arguments, **keywords)))


@aten("linspace")
def linspace_of_tensors(b: Site, start: Operand, end: Operand, steps: int) -> Value:
    """Imports `linspace` between tensors. As in eager mode, integer ends are truncated first."""
    ends = [c.with_rank(b, b.typed(x), 1) for x in (start, end)]
    first, last = (b.wide(x) if x.dtype.is_float else b.typed(x, DType.FLOAT64) for x in ends)
    places = np.arange(steps)
    is_early = places < max(steps // 2, 1)
    distances = constant(np.where(is_early, places, places + 1 - steps), first.dtype)
    step = c.div(b, c.sub(b, last, first), max(steps - 1, 1))
    return c.add(b, c.select(b, constant(is_early), first, last), c.mul(b, step, distances))
