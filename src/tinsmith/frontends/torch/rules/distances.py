"""Imports distances between rows, and bags of embeddings."""

import numpy as np

from tinsmith.frontends.torch.rule import Site, aten
from tinsmith.frontends.torch.rules.reduction import vector_norm
from tinsmith.frontends.torch.rules.scattering import index_reduce
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import Comparison
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import replace_extent
from tinsmith.ops.reduction import Reduction


@aten("dist")
def dist(b: Site, x: Value, y: Value, order: float) -> Value:
    return vector_norm(b, c.sub(b, b.wide(x), b.wide(y)), order, None)


@aten("cdist _cdist_forward")
def cdist(b: Site, x: Value, y: Value, order: float, _mode: int | None) -> Value:
    rows = c.reshape(b, x, replace_extent(x.shape, x.rank - 1, 1, x.shape[-1]))
    columns = c.reshape(b, y, replace_extent(y.shape, y.rank - 2, 1, y.shape[-2]))
    return vector_norm(b, c.sub(b, rows, columns), order, -1)


@aten("_pdist_forward")
def pdist(b: Site, x: Value, order: float) -> Value:
    pairs = np.triu_indices(x.shape[0], 1)
    first, second = (b.add(Take(0), x, constant(rows, DType.INT32)) for rows in pairs)
    return vector_norm(b, c.sub(b, first, second), order, -1)


@aten("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    b: Site,
    weight: Value,
    indices: Value,
    offsets: Value,
    _scale_gradient: bool,
    mode: int,
    _sparse: bool,
    shares: Value | None,
    _has_last_offset: bool,
    ignored: int,
) -> list[Value]:
    """Imports `EmbeddingBag`. The results after the first are for training, and are zero here."""
    bags, width = b.result.shape
    rows = b.add(Take(0), weight, indices)
    if shares is not None:
        rows = c.mul(b, rows, c.reshape(b, shares, (*shares.shape, 1)))
    places = constant(np.arange(indices.type.size)[:, None], offsets.dtype)
    begun = c.cast(b, c.compare(b, Comparison.LESS_EQUAL, offsets, places), DType.INT64)
    owners = c.reshape(b, c.sub(b, c.reduce(b, Reduction.SUM, begun, [1]), 1), indices.shape)
    # Ignored rows, and those after a last offset, go to one more bag, which is dropped.
    owners = c.select(b, c.compare(b, Comparison.EQUAL, indices, ignored), bags, owners)
    how = ("sum", "mean", "amax")[mode]
    totals = index_reduce(b, b.full((bags + 1, width), 0), 0, owners, rows, how, include_self=False)
    others = [b.full(result.shape, 0) for result in b.results[1:]]
    return [c.narrow(b, totals, 0, 0, bags), *others]
