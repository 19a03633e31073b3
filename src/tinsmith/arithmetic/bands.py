"""Finds the band of nonzero weights in each row of a matrix, such as a mel filter bank."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_WEIGHTS = 512
_LEAST_SAVING = 8


def bands(matrix: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns each row's first nonzero column, and its width up to the last. Zeros have none."""
    used = matrix != 0
    starts = used.argmax(1)
    return starts, np.where(used.any(1), matrix.shape[1] - used[:, ::-1].argmax(1) - starts, 0)


def is_banded(matrix: NDArray[Any]) -> bool:
    """Tells whether the bands are so narrow that scalar code over them beats a dense product."""
    if matrix.size < _LEAST_WEIGHTS or _LEAST_SAVING * np.count_nonzero(matrix) > matrix.size:
        return False
    return bool(0 < _LEAST_SAVING * bands(matrix)[1].sum() <= matrix.size)
