"""Imports the grouped products of mixture-of-experts layers, and the histogram that groups rows."""

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.layers.products import linear
from tinsmith.frontends.torch.rule import Site, aten, imports
from tinsmith.ir import DType, Value
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import iota
from tinsmith.ops.elementwise import Clamp, Comparison
from tinsmith.ops.indexing import Combine, Put


@aten("histc")
def histogram(b: Site, x: Value, bins: int, low: float, high: float) -> Value:
    if low >= high:
        raise UnsupportedError("aten.histc is not supported without a range.\nPass min and max.")
    x = c.reshape(b, b.wide(x), [x.type.size])
    is_inside = c.compare(b, Comparison.EQUAL, x, b.add(Clamp(float(low), float(high)), x))
    places = c.div(b, c.mul(b, c.sub(b, c.select(b, is_inside, x, low), low), bins), high - low)
    places = b.add(Clamp(0, bins - 1), c.cast(b, places, DType.INT32))
    counts = b.full([bins], 0, DType.INT32)
    return b.add(Put(0, combine=Combine.ADD), counts, places, c.cast(b, is_inside, DType.INT32))


@imports("aten._grouped_mm", "transformers.grouped_mm_fallback")
def grouped_product(b: Site, x: Value, weights: Value, ends: Value | None, *rest: object) -> Value:
    """Multiplies each run of rows, up to its end in `ends`, by its own matrix.

    Every matrix meets every row, as an ordinary linear layer that can be packed and quantized.
    """
    if ends is None or (x.rank, weights.rank) != (2, 3) or any(isinstance(v, Value) for v in rest):
        raise UnsupportedError(
            "a grouped product is supported only of rows and a stack of matrices, with no bias.\n"
            "Use a linear layer for each expert."
        )
    result, rows = b.full(b.result.shape, 0), iota(x.shape[0], 0, 2)
    for group in reversed(range(weights.shape[0])):
        matrix = c.reshape(b, c.narrow(b, weights, 0, group, 1), weights.shape[1:])
        product = b.typed(linear(b, x, c.move_axis(b, matrix, 0, 1)))
        end = c.cast(b, c.narrow(b, ends, 0, group, 1), DType.INT32)
        result = c.select(b, c.compare(b, Comparison.LESS, rows, end), product, result)
    return result
