"""Lets `torch.export` trace recurrent layers and `MaxPool1d` without fixing their length.

PyTorch finds the shapes of a recurrent layer by unrolling it. While a model with varying sizes is
traced, one custom operator stands in for the layer, and states its shapes directly. The oracle runs
PyTorch's own code, and so checks these substitutes.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_CELLS = ("gru", "lstm", "rnn_tanh", "rnn_relu")


@torch.library.custom_op("tinsmith::recurrent", mutates_args=())
def recurrent(
    x: Tensor,
    states: list[Tensor],
    parameters: list[Tensor],
    biased: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    cell: str,
) -> list[Tensor]:
    """Is `torch.gru` or one of its relatives, which `cell` names."""
    first = states if cell == "lstm" else states[0]
    settings = biased, layers, dropout, train, bidirectional, batch_first
    return list(getattr(torch, cell)(x, first, parameters, *settings))


@recurrent.register_fake
def _shapes(x: Tensor, states: list[Tensor], *others: Any) -> list[Tensor]:
    *_, bidirectional, _, _ = others
    width = states[0].shape[2] * (1 + bidirectional)
    return [x.new_empty(*x.shape[:2], width), *(x.new_empty(state.shape) for state in states)]


def _call(cell: str, x: Tensor, first: Any, *others: Any) -> Any:
    is_packed = x.ndim != 3
    if is_packed or all(isinstance(extent, int) for extent in x.shape):
        return getattr(torch, cell)(x, first, *others)
    states = list(first) if cell == "lstm" else [first]
    return tuple(torch.ops.tinsmith.recurrent(x, states, *others, cell))


def _max_pool(
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Is `torch.max_pool1d`, as a pool over an image of one row."""
    settings = (1, size), (1, stride or size), (0, padding), (1, dilation)
    pairs = ([across, along if isinstance(along, int) else along[0]] for across, along in settings)
    return torch.max_pool2d(x.unsqueeze(-2), *pairs, ceil_mode=ceil_mode).squeeze(-2)  # type: ignore[misc, arg-type]


@contextlib.contextmanager
def any_length() -> Iterator[None]:
    """Puts the substitutes in the places where `torch.nn` looks for its functions."""
    functions, max_pool = vars(torch._VF), torch.max_pool1d
    vars(torch).update(max_pool1d=_max_pool)
    functions.update({cell: functools.partial(_call, cell) for cell in _CELLS})
    try:
        yield
    finally:
        vars(torch).update(max_pool1d=max_pool)
        for cell in _CELLS:
            del functions[cell]
