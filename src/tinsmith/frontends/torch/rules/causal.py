"""Defines and imports the operator that stands for a decoder's attention while it is traced."""

import numpy as np
import torch
from torch import Tensor

from tinsmith.frontends.torch.rule import Site, imports
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.causal import CausalAttention


@torch.library.custom_op("tinsmith::causal_attention", mutates_args=())
def causal_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None, cap: float | None
) -> Tensor:
    """Attends within one sequence, on `[heads, tokens, depth]`."""
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.mT * scale
    scores = (scores / cap).tanh() * cap if cap else scores
    ages = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    hidden = (ages < 0) | (ages >= (window or q.shape[1]))
    return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v


@causal_attention.register_fake
def _result(
    q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None, cap: float | None
) -> Tensor:
    return q.new_empty((*q.shape[:2], v.shape[2]))


@imports("tinsmith.causal_attention")
def _import(
    b: Site, q: Value, k: Value, v: Value, scale: float, window: int | None, cap: float | None
) -> Value:
    positions = constant(np.arange(q.shape[1]), DType.INT32)
    return b.add(CausalAttention(scale, window, cap), q, c.move_axis(b, k, 1, 2), v, positions)
