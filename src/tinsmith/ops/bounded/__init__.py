"""Builds graphs over tensors whose sizes are known only at run time, but have a bound.

The IR itself stays static. A bounded tensor's type has the bound as its extent, so memory is
planned for that. Its real size along the axis is an int32 scalar of the graph. The real elements
come first, and the rest is *padding*, which may hold anything.

A front end adds nodes to a `BoundedBuilder`, which knows the sizes, and rewrites each operator so
that no result depends on padding. A mean, for one, becomes a masked sum over the real count:

    Reduce(MEAN)(x)   ->   Reduce(SUM)(Select(iota < size, x, 0)) / size

An operator that has no such rule is refused. Later passes and back ends see only ordinary nodes.
"""

from tinsmith.ops.bounded.builder import BoundedBuilder
from tinsmith.ops.bounded.shaping import compress, flattened, nonzero, reshaped, sliced
from tinsmith.ops.bounded.sizes import Sizes, iota

__all__ = [
    "BoundedBuilder",
    "Sizes",
    "compress",
    "flattened",
    "iota",
    "nonzero",
    "reshaped",
    "sliced",
]
