"""Imports the operators whose result has a size that depends on the data, up to a bound."""

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.torch.rule import Site, aten
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import bounded
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import BinaryFunction, Comparison
from tinsmith.ops.indexing import Combine, Put, Take
from tinsmith.ops.reduction import Reduction, Scan, TopK


def coordinates(b: Site, mask: Value) -> list[Value]:
    """Returns the indices of a mask's true elements, as a bounded vector for each axis."""
    if mask not in b.symbols.selections:
        b.symbols.selections[mask] = bounded.nonzero(b, mask)
    return b.symbols.selections[mask]


@aten("nonzero")
def nonzero(b: Site, x: Value) -> Value:
    if not x.rank:
        raise UnsupportedError("aten.nonzero is not supported on a scalar.\nGive it one axis.")
    return c.concat(b, [c.reshape(b, v, (x.type.size, 1)) for v in coordinates(b, x)], 1)


@aten("nonzero_static")
def nonzero_static(b: Site, x: Value, *, size: int, fill_value: int = -1) -> Value:
    if not x.type.size:
        return b.full(b.result.shape, fill_value)
    found = b.with_bound(c.cast(b, nonzero(b, x), DType.INT64), 0, max(size, x.type.size))
    return c.narrow(b, b.filled(found, fill_value), 0, 0, size)


@aten("masked_select")
def masked_select(b: Site, x: Value, mask: Value) -> Value:
    # A choice between equal values broadcasts both operands, sizes and all.
    x = c.select(b, mask, x, x)
    mask = b.with_sizes(c.broadcast(b, b.padded(mask), x.shape), b.sizes(x))
    return bounded.compress(b, bounded.flattened(b, x), bounded.flattened(b, mask), 0)


def _totals(b: Site, bins: Value, amounts: Value, count: int) -> Value:
    """Returns the sum of the amounts that fall in each of `count` bins."""
    amounts = c.broadcast(b, amounts, bins.shape)
    return b.add(Put(0, combine=Combine.ADD), b.full([count], 0, amounts.dtype), bins, amounts)


@aten("unique_consecutive")
def unique_consecutive(
    b: Site, x: Value, _inverse: bool = False, _counts: bool = False, dim: int | None = None
) -> list[Value]:
    """Gives the first element of each run, each element's run, and the length of each run."""
    if dim is not None and x.rank > 1:
        raise UnsupportedError("unique is not supported along one axis of several.\nFlatten it.")
    flat, count = bounded.flattened(b, c.with_rank(b, x, max(x.rank, 1))), x.type.size
    places = b.with_sizes(bounded.iota(count), b.sizes(flat))
    earlier = b.add(
        Take(0), b.padded(flat), c.binary(b, BinaryFunction.MAX, c.sub(b, places, 1), 0)
    )
    differs = c.compare(b, Comparison.NOT_EQUAL, flat, earlier)
    starts = c.binary(b, BinaryFunction.OR, differs, c.compare(b, Comparison.EQUAL, places, 0))
    values = bounded.compress(b, flat, starts, 0)
    runs = c.sub(b, b.add(Scan(Reduction.SUM, 0), c.cast(b, starts, DType.INT32)), 1)
    lengths = _totals(b, runs, constant(1, DType.INT32), count)
    return [values, runs, b.with_sizes(lengths, b.sizes(values))]


@aten("_unique2")
def unique(b: Site, x: Value, *_: bool) -> list[Value]:
    flat = bounded.flattened(b, c.with_rank(b, x, max(x.rank, 1)))
    ordered, order = b.add_multiple(TopK(x.type.size, 0, largest=False), flat)
    values, runs, lengths = unique_consecutive(b, ordered)
    return [values, b.add(Put(0), runs, order, runs), lengths]


@aten("bincount")
def bincount(b: Site, x: Value, weights: Value | None, least: int) -> Value:
    """Takes `minlength` for the length. A larger value stops the run, as an index out of range."""
    if not least:
        raise UnsupportedError(
            "aten.bincount gives a shape that depends on the data and has no bound.\n"
            "Pass a minlength that is larger than every value."
        )
    return _totals(b, c.cast(b, x, DType.INT64), b.typed(weights or 1), least)
