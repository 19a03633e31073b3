"""Does the stages of an int8 epilogue with the instruction set's functions on rows of codes.

Those functions are `add_codes`, `multiply_codes` and `look_up_codes`. They are much faster than
the scalar expression that computes the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tinsmith.kernels.code import Index, offset, total
from tinsmith.kernels.epilogue import AddCodes, Clip, EpilogueStage, LookUpCodes, MultiplyCodes
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.view import Array, View

_LARGEST_ADD_SHIFT = 22
"""Up to this shift, the result's zero point can join the sum before it."""


@dataclass(frozen=True)
class CombineRows:
    """Calls a function of two rows of codes, which also clamps its results."""

    function: str
    other: View | None
    """It has dense rows, which may repeat. If it is None, the codes stand in for it."""
    terms: tuple[int, int, int, int]
    low: int = -128
    high: int = 127

    def write(self, k: KernelBuilder, y: Index, x: Index, pixel: Index, count: int) -> None:
        terms = k.constant(np.array([count, *self.terms, self.low, self.high], np.int32), "terms")
        other = x
        if self.other:
            other = total(k.reads(self.other, "other"), row_start(self.other, pixel))
        k.line(f"{self.function}({y}, {x}, {other}, {terms});")


@dataclass(frozen=True, eq=False)
class LookUpRow:
    """Replaces each code of a row by entry `code + 128` of a table."""

    table: Array
    other = None

    def write(self, k: KernelBuilder, y: Index, x: Index, pixel: Index, count: int) -> None:
        table = k.constant(np.roll(self.table, 128), "table")
        k.line(f"look_up_codes({y}, {x}, {table}, {count});")


RowStep: TypeAlias = CombineRows | LookUpRow
_UNCHANGED = CombineRows("add_codes", None, (1, 0, 0, 0))


def row_steps(stages: Sequence[EpilogueStage]) -> list[RowStep] | None:
    """Returns the steps that do these stages on int8 codes, or None if any stage has none."""
    steps: list[RowStep] = []
    for stage in stages:
        if isinstance(stage, Clip):
            last = steps.pop() if steps and isinstance(steps[-1], CombineRows) else _UNCHANGED
            assert isinstance(last, CombineRows)
            limits = np.clip([last.low, last.high], stage.low, stage.high)
            steps.append(replace(last, low=int(limits[0]), high=int(limits[1])))
        elif step := _step(stage):
            steps.append(step)
        else:
            return None
    return steps


def _step(stage: EpilogueStage) -> RowStep | None:
    match stage:
        case LookUpCodes():
            return LookUpRow(stage.table)
        case AddCodes() if stage.other.has_dense_rows and stage.shift <= _LARGEST_ADD_SHIFT:
            rounding = (2 * stage.zero_point + 1) << (stage.shift - 1)
            offset_ = rounding - int(np.dot(stage.zero_points, stage.multipliers))
            return CombineRows("add_codes", stage.other, (*stage.multipliers, offset_, stage.shift))
        case MultiplyCodes() if stage.other.has_dense_rows:
            multipliers = stage.requantize.high_multipliers()
            if multipliers is not None and multipliers.size == 1:
                terms = (*stage.zero_points, multipliers.item(), stage.requantize.zero_point)
                return CombineRows("multiply_codes", stage.other, terms)
    return None


def row_start(view: View, pixel: Index) -> Index:
    """Returns the offset of a pixel's first channel, with pixels numbered in row-major order."""
    return offset(pixel, view.axes[:-1])
