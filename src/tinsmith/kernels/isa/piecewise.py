"""Writes GELU as sixteen short polynomials, for a vector unit that picks any of sixteen lanes.

That needs no division, as `erf` does, and is as accurate.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function

_PIECES = 16
_DEGREE = 4
_PIECES_PER_UNIT = 2.6875


def _tail(piece: int) -> list[float]:
    """Fits the normal distribution's mass above a point, lowest power first. The last is zero."""
    if piece == _PIECES - 1:
        return [0.0] * (_DEGREE + 1)
    ends = np.array([max(piece - 0.5, 0), piece + 0.5]) / _PIECES_PER_UNIT
    mass = np.vectorize(lambda x: math.erfc(x / math.sqrt(2)) / 2)
    fit = Chebyshev.interpolate(mass, _DEGREE, ends).convert(kind=Polynomial)
    return [float(coefficient) for coefficient in fit.coef]


def gelu(pick: str) -> Helper:
    """Returns `v_gelu`. The C in `pick` takes lanes of its `{}` by the low 4 bits of `piece`."""
    by_power = zip(*map(_tail, range(_PIECES)), strict=True)
    tables = [f"(vf){{{', '.join(map(Element.FLOAT32.literal, row))}}}" for row in by_power]
    limit = Element.FLOAT32.literal((_PIECES - 1) / _PIECES_PER_UNIT)
    lines = [
        *(f"const vf power_{power} = {table};" for power, table in enumerate(tables)),
        f"const vf size = v_min(v_splat({limit}), v_abs(x));",
        f"const vi piece = (vi)v_fma(size, v_splat({_PIECES_PER_UNIT}f), v_splat(0x1.8p23f));",
        f"vf tail = {pick.format(f'power_{_DEGREE}')};",
        *(f"tail = v_fma(tail, size, {pick.format(f'power_{n}')});" for n in range(_DEGREE)[::-1]),
        "return v_mul(x, v_select(x < 0.0f, tail, v_sub(v_splat(1.0f), tail)));",
    ]
    return function("vf v_gelu(vf x)", "\n".join(lines))
