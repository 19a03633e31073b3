"""Compares a kernel's outputs with golden ones."""

from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array

_TOLERANCES = {"float16": 1e-3, "float32": 2e-5}


@dataclass(frozen=True)
class Errors:
    """How far one output is from its golden values.

    An element passes within `tolerance * (|golden| + the golden tensor's RMS)`, so the absolute
    part scales with the data. Integers, and floats at a tolerance of 0, must be exact.
    """

    output: str
    absolute: float
    relative: float
    ulps: float
    """In units of the output dtype's last place."""
    mse: float
    worst: tuple[int, ...]
    """The element that uses most of what it is allowed."""
    actual: float
    golden: float
    allowance_used: float

    @property
    def passed(self) -> bool:
        return self.allowance_used <= 1

    def __str__(self) -> str:
        return (
            f"  {self.output}: largest error {self.absolute:.3g} absolute, {self.relative:.3g} "
            f"relative, {self.ulps:.3g} ULP; MSE {self.mse:.3g}\n"
            f"  worst element: {self.output}{list(self.worst)} is {self.actual:.7g} and should be "
            f"{self.golden:.7g}, which uses {self.allowance_used:.3g} of its tolerance"
        )


def measure(name: str, actual: Array, golden: Array, tolerance: float | None = None) -> Errors:
    got, wanted = actual.astype(np.float64), golden.astype(np.float64)
    magnitude = np.where(np.isfinite(wanted), np.abs(wanted), 0)
    with np.errstate(all="ignore"):
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        if actual.dtype.kind == "f":
            limits = np.finfo(actual.dtype)
            greatest, tiny = float(limits.max), float(limits.tiny)
            same |= (np.abs(wanted) > greatest) & (got == wanted * np.inf)
            magnitude = np.minimum(magnitude, greatest)
            place = 2.0 ** np.floor(np.log2(np.maximum(magnitude, tiny))) * float(limits.eps)
            share = _TOLERANCES[actual.dtype.name] if tolerance is None else tolerance
            allowed = share * (magnitude + np.sqrt(np.mean(magnitude**2)))
            allowed = np.maximum(allowed, place if share else place / 4)
        else:
            place, allowed = np.ones(()), np.full((), 0.5)
        error = np.where(same, 0, np.abs(got - wanted))
        error[np.isnan(error)] = np.inf
        used = error / allowed
        worst = np.unravel_index(np.argmax(used), used.shape)
        return Errors(
            name,
            absolute=float(error.max()),
            relative=float((error / np.maximum(magnitude, place)).max()),
            ulps=float((error / place).max()),
            mse=float(np.mean(error**2)),
            worst=tuple(map(int, worst)),
            actual=float(got[worst]),
            golden=float(wanted[worst]),
            allowance_used=float(used[worst]),
        )
