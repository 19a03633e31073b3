"""Calls an instruction set's own function for a step of an integer LSTM or GRU.

Such a function is `cell(hidden, memory, given, fed, terms)`. It updates one row of the states in
place, and a GRU's ignores `memory`. `terms` holds the words of `CellTerms`, and then tanh's table.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.kernels.code import times, total
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.mcu import moves
from tinsmith.kernels.routine import CellTerms
from tinsmith.kernels.view import Array, View


def call_cell(
    function: str,
    shares: Sequence[View],
    states: Sequence[View],
    results: Sequence[View],
    terms: CellTerms,
    table: Array,
) -> Kernel:
    """Returns the kernel that calls `function` for each row. All views are dense."""
    k = KernelBuilder(function)
    rows = [k.writes(result, "next") for result in results]
    for pointer, result, state in zip(rows, results, states, strict=True):
        source = k.reads(state, "state")
        k.line(f"if ({pointer} != {source})")
        k.line(f"    {moves.copy(pointer, source, state.size, state.element)}")
        k.may_overlap(result, state)
    words = np.concatenate([np.array(terms, "<i4"), np.pad(table, (0, 1)).view("<i4")])
    with k.loop("row", states[0].shape[0]) as row:
        pointers = [total(at, times(row, terms.width)) for at in (rows[0], rows[-1])]
        pointers += [total(k.reads(x, "share"), times(row, x.shape[1])) for x in shares]
        k.line(f"{function}({', '.join(map(str, pointers))}, {k.constant(words, 'terms')});")
    return k.finish(cost=32 * states[0].size)
