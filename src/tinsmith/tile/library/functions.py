"""Defines elementwise functions of float32 tiles, each beside its meaning in NumPy."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinsmith import tile
from tinsmith.ir import Array
from tinsmith.tile import Tile

# Abramowitz and Stegun 7.1.26, highest power first: erfc to within 1.5e-7.
_ERFC_SLOPE = 0.3275911
_ERFC = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_TANH_SERIES = (-17 / 315, 2 / 15, -1 / 3, 1.0)
_TANH_SERIES_END = 0.2


def _polynomial(x: Tile, coefficients: tuple[float, ...]) -> Tile:
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result


def sigmoid(x: Tile) -> Tile:
    return 1 / ((-x).exp() + 1)


def silu(x: Tile) -> Tile:
    return x / ((-x).exp() + 1)


def tanh(x: Tile) -> Tile:
    """Computes tanh. Near 0, where the exponential form cancels, it uses the series."""
    near = x * _polynomial(x * x, _TANH_SERIES)
    return tile.where(abs(x) < _TANH_SERIES_END, near, sigmoid(x * 2) * 2 - 1)


def swiglu(gate: Tile, up: Tile) -> Tile:
    return silu(gate) * up


def gelu(x: Tile) -> Tile:
    t = 1 / (abs(x) * (_ERFC_SLOPE * math.sqrt(0.5)) + 1)
    tail = _polynomial(t, _ERFC) * t * (x * x * -0.5).exp() * 0.5
    return x * tile.where(x < 0, tail, 1 - tail)


def gelu_tanh(x: Tile) -> Tile:
    return x * sigmoid((x * x * 0.044715 + 1) * x * math.sqrt(8 / math.pi))


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu(x: Array) -> Array:
    return np.asarray(x / 2 * np.vectorize(math.erfc)(-x * math.sqrt(0.5)))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


@dataclass(frozen=True)
class TileFunction:
    arity: int
    on_tiles: Callable[..., Tile]
    on_arrays: Callable[..., Array]


def _shared(arity: int, function: Callable[..., Any]) -> TileFunction:
    return TileFunction(arity, function, function)


def _comparison(compare: Callable[[Any, Any], Any]) -> TileFunction:
    """Gives 1 or 0."""

    def on_tiles(a: Tile, b: Tile) -> Tile:
        return tile.where(compare(a, b), tile.full(1, np.float32, 1, 1), 0)

    return TileFunction(2, on_tiles, compare)


FUNCTIONS = {
    "copy": _shared(1, lambda x: x),
    "neg": _shared(1, operator.neg),
    "abs": _shared(1, abs),
    "reciprocal": _shared(1, lambda x: 1 / x),
    "exp": TileFunction(1, Tile.exp, np.exp),
    "log": TileFunction(1, Tile.log, np.log),
    "sqrt": TileFunction(1, Tile.sqrt, np.sqrt),
    "rsqrt": TileFunction(1, Tile.rsqrt, lambda x: 1 / np.sqrt(x)),
    "tanh": TileFunction(1, tanh, np.tanh),
    "sigmoid": TileFunction(1, sigmoid, _logistic),
    "silu": TileFunction(1, silu, lambda x: x * _logistic(x)),
    "gelu": TileFunction(1, gelu, _gelu),
    "gelu_tanh": TileFunction(1, gelu_tanh, _gelu_tanh),
    "add": _shared(2, operator.add),
    "sub": _shared(2, operator.sub),
    "mul": _shared(2, operator.mul),
    "div": _shared(2, operator.truediv),
    "max": TileFunction(2, tile.maximum, np.maximum),
    "min": TileFunction(2, tile.minimum, np.minimum),
    "equal": _comparison(operator.eq),
    "not_equal": _comparison(operator.ne),
    "less": _comparison(operator.lt),
    "less_equal": _comparison(operator.le),
    "swiglu": TileFunction(2, swiglu, lambda gate, up: gate * _logistic(gate) * up),
    "select": TileFunction(3, lambda on, a, b: tile.where(on != 0, a, b), np.where),
}
