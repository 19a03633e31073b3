"""Spells rearrangements of lanes, for which a C compiler finds the target's own instructions."""

from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.library import function


def pick(k: KernelBuilder, vector_type: str, a: str, b: str, lanes: Sequence[int]) -> str:
    """Returns a vector of the numbered lanes, which count through `a` and then through `b`.

    The function that does this is named after those numbers, with a digit in base 32 for each.
    """
    count = len(lanes)
    name = f"{vector_type}_pick_{''.join(np.base_repr(lane, 32) for lane in lanes).lower()}"
    picked = ", ".join(f"{'ab'[lane // count]}[{lane % count}]" for lane in lanes)
    signature = f"{vector_type} {name}({vector_type} a, {vector_type} b)"
    k.uses(function(signature, f"(void)a, (void)b;\nreturn ({vector_type}){{{picked}}};"))
    return f"{name}({a}, {b})"
