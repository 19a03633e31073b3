"""Compares a compiled language model with PyTorch, on a text that did not calibrate it.

The float graph must equal the user's model. The target then reads that text in chunks and in single
steps, through its cache, and may lose little more than the interpreter does with the same weights.
"""

import math
from collections.abc import Mapping

import numpy as np

from tinsmith.backends.interface import Executable
from tinsmith.errors import MismatchError
from tinsmith.ir import Array
from tinsmith.language.model import READ, pieces
from tinsmith.quantize.measure import Energies

FLOAT_SQNR_DB = 60.0
_HALF_CACHE_SQNR_DB = 40.0
_MARGIN_DB = 10.0
_LAST_STEPS = 4


def sqnr_db(expected: Array, actual: Array) -> float:
    """Scores logits without their means, on which no probability depends."""
    energies = Energies()
    energies.add(*(logits - logits.mean(-1, keepdims=True) for logits in (expected, actual)))
    return -math.inf if energies.sqnr_db is None else energies.sqnr_db


def divergence(expected: Array, actual: Array) -> float:
    """Returns the mean Kullback-Leibler divergence of rows of logits, in nats."""

    def logarithms(logits: Array) -> Array:
        below = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        return np.asarray(below - np.log(np.exp(below).sum(-1, keepdims=True)))

    p, q = logarithms(expected), logarithms(actual)
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def check_trace(name: str, expected: Array, traced: Array) -> None:
    if not (figure := sqnr_db(expected, traced)) >= FLOAT_SQNR_DB:
        raise MismatchError(
            f"As a decoder with causal attention, {name} agrees with PyTorch to only"
            f" {figure:.1f} dB.\n  It may mix tokens in another way, or give NaN."
        )


def check_target(
    executables: Mapping[str, Executable],
    chunk: int,
    text: Array,
    expected: Array,
    interpreted: Array,
    is_float: bool,
) -> float:
    """Returns the target's SQNR against PyTorch, or raises `MismatchError`."""
    rows, results = list[int](), list[Array]()
    length = text.shape[1]
    split = max(length - _LAST_STEPS, 0)
    calls = list(pieces(text[:, :split], 0, chunk))
    calls += [
        call for at in range(split, length) for call in pieces(text[:, at : at + 1], at, chunk)
    ]
    for name, inputs in calls:
        rows.append(int(inputs[1][0] + inputs[2][0]) - 1)
        results.append(executables[name].run(inputs)[0][0])
    executables[READ].reset()
    figure = sqnr_db(expected[rows], np.stack(results))
    least = sqnr_db(expected[rows], interpreted[rows]) - _MARGIN_DB
    if not figure >= (least := FLOAT_SQNR_DB if is_float else min(least, _HALF_CACHE_SQNR_DB)):
        advice = "" if is_float else "Either keys or values overflow the float16 cache, or "
        raise MismatchError(
            f"The compiled model agrees with PyTorch to {figure:.1f} dB, and should reach"
            f" {least:.1f} dB.\n  {f'{advice}this is a bug in '.capitalize()}Tinsmith."
        )
    return figure
