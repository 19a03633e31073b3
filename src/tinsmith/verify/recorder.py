"""Keeps calibration calls as the quantizer reads them, and notices data that cannot calibrate.

The calibration may be a generator, so it is read only once. What is kept here is run again through
the finished program.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tinsmith.ir import Array
from tinsmith.ir.probes import is_placeholder

_LEAST_VALUES = 256
"""A single sample sets usable ranges only if it is as rich as a small image."""


class CallRecorder:
    """Keeps at most `capacity` calls: the first if `in_order`, and otherwise an even choice."""

    def __init__(self, capacity: int, in_order: bool) -> None:
        self.count = 0
        self.always_zero: set[int] = set()
        """These are the positions of the inputs that held only zeros in every call."""
        self._capacity, self._in_order, self._stride = capacity, in_order, 1
        self._calls: list[list[Array]] = []
        self._all_alike = self._all_placeholders = True

    def recorded(self, calls: Iterable[Sequence[Array]]) -> Iterator[Sequence[Array]]:
        """Passes the calls on unchanged."""
        for call in calls:
            self._add(call)
            yield call

    def kept(self, most: int | None = None) -> Sequence[Sequence[Array]]:
        """Returns the calls that were kept or, chosen in the same way, `most` of them."""
        calls = self._calls
        if self._in_order or most is None or len(calls) <= most:
            return calls[:most]
        return [calls[index * len(calls) // most] for index in range(most)]

    @property
    def flaw(self) -> str | None:
        """Says why the calls as a whole tell nothing of real inputs, or is None if they do."""
        if not self.count or not self._calls[0]:
            return None
        if self._all_placeholders:
            return "Each calibration sample holds one value throughout"
        if self._all_alike and self.count > 1:
            return f"All {self.count:,} calibration samples are the same"
        if self._all_alike and sum(array.size for array in self._calls[0]) < _LEAST_VALUES:
            return "The calibration is one small sample"
        return None

    def _add(self, call: Sequence[Array]) -> None:
        if self.count % self._stride == 0 and not (self._in_order and self.count >= self._capacity):
            self._calls.append([np.array(array) for array in call])
        if len(self._calls) > self._capacity:
            self._calls, self._stride = self._calls[::2], 2 * self._stride
        candidates = self.always_zero if self.count else range(len(call))
        self.always_zero = {i for i in candidates if call[i].size and not call[i].any()}
        self._all_alike = self._all_alike and all(map(np.array_equal, call, self._calls[0]))
        self._all_placeholders = self._all_placeholders and is_placeholder(call)
        self.count += 1
