"""Chooses the sizes at which a model with varying sizes is checked, besides the example's."""

from collections.abc import Iterator

import numpy as np

from tinsmith.ir import Array
from tinsmith.ir.sizes import NamedSize
from tinsmith.tin.model import Model


def calls_at_other_sizes(model: Model) -> Iterator[tuple[str, list[Array]]]:
    """Yields the example with every size at its least, at an odd value and at its greatest.

    The example's padding repeats its real elements, so it can be cut to any size. Each call comes
    with words that name its sizes.
    """
    sizes, tensors = model.signature.sizes, model.example[: len(model.signature.tensors)]
    choices = [(size.least, _odd(size, place), size.most) for place, size in enumerate(sizes)]
    for values in dict.fromkeys(zip(*choices, strict=True)):
        label = ", ".join(f"{size.name}={n}" for size, n in zip(sizes, values, strict=True))
        yield label, [*tensors, *(np.array(n, np.int32) for n in values)]


def _odd(size: NamedSize, place: int) -> int:
    """Returns an odd value in the lower part of the range, and another one for each place."""
    return min((size.least + 1 + (size.most - size.least) // (3 + place)) | 1, size.most)
