"""Defines intervals of integers, with which passes and kernels prove that nothing overflows."""

from dataclasses import dataclass
from typing import Protocol


class IntegerType(Protocol):
    @property
    def limits(self) -> tuple[int, int]: ...


@dataclass(frozen=True)
class Interval:
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @staticmethod
    def of_type(dtype: IntegerType) -> "Interval":
        return Interval(*dtype.limits)

    @staticmethod
    def around(*numbers: int) -> "Interval":
        return Interval(min(numbers), max(numbers))

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def __or__(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __contains__(self, number: int) -> bool:
        return self.low <= number <= self.high

    def within(self, other: "Interval") -> bool:
        return self.low in other and self.high in other
