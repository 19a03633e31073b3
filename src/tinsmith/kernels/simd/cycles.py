"""Estimates the cycles of a loop, by which a cost model compares ways to compute a layer."""

from tinsmith.kernels.code import ceil_div
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.simd.tile import RegisterTile

LINE_BYTES = 64
FIRST_CACHE_BYTES = 32 << 10
LATENCY = 4
"""The cycles until the result of a multiply-add can be used."""
SCATTERED = 8
"""A missed line that no prefetcher expects costs as much as so many lines of a stream."""

_STREAMED_BYTES_PER_CYCLE = 5
_STORE_CYCLES = 1.4
_FILL_CYCLES = 0.55


def loop_cycles(
    lanes: Lanes, arithmetic: float, loads: float, stores: float = 0, missed_bytes: float = 0
) -> float:
    """Returns the cycles of so many vector instructions, which miss so much of the first cache.

    A core does two arithmetic instructions in a cycle, and meanwhile two loads. Some manage little
    more than one load of a whole cache line, and their stores take turns with their loads.
    """
    load = 0.85 if 4 * lanes.count >= LINE_BYTES else 0.5
    store = _STORE_CYCLES if 4 * lanes.count >= LINE_BYTES else 0.7
    memory = load * loads + store * stores + _FILL_CYCLES * missed_bytes / LINE_BYTES
    # The two overlap, but never perfectly.
    return max(arithmetic / 2, memory) + 0.15 * min(arithmetic / 2, memory)


def product_cycles(tile: RegisterTile, rows: int, columns: int) -> float:
    """Returns the cycles in which such tiles take one step over a whole matrix of sums."""
    dot, lanes, wide = tile.dot, tile.dot.lanes, len(tile.widths)
    vectors, cost = (
        ceil_div(columns, lanes.count),
        2 * lanes.count * dot.depth / dot.products_per_cycle,
    )
    return sum(
        down * across * max(loop_cycles(lanes, cost * height * width, height + width), LATENCY)
        for height, down in ((tile.rows, rows // tile.rows), (rows % tile.rows, 1))
        for width, across in ((wide, vectors // wide), (vectors % wide, 1))
        if height and width
    )


def streaming_cycles(machine: Machine, weight_bytes: int, passes: int) -> float:
    """Returns the cycles in which prefetched weights arrive. Small ones then stay in the cache."""
    stays = weight_bytes <= machine.target.cache_bytes // 2
    return weight_bytes * (1 if stays else passes) / _STREAMED_BYTES_PER_CYCLE
