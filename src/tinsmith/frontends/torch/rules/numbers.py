"""Imports Python numbers that are only known at run time, such as the result of `item()`."""

from tinsmith.frontends.torch.rule import Site, aten
from tinsmith.frontends.torch.rules import arithmetic, creation, indexing, logic, movement
from tinsmith.ir import Value

# The rules that accept a tensor of rank 0 wherever their schema has a number.
TAKES_RUN_TIME_NUMBERS = frozenset(
    {
        *(arithmetic.add, arithmetic.sub, arithmetic.rsub, arithmetic.div, arithmetic.binary),
        *(arithmetic.unary, arithmetic.power, arithmetic.clamp, creation.full),
        *(logic.compare, logic.where, logic.masked_fill, indexing.select, indexing.select_scatter),
        *(creation.zeros, creation.ones, movement.expand, movement.same_elements),
        logic.logical_not,
    }
)


@aten("item _local_scalar_dense")
def item(b: Site, x: Value) -> Value:
    return x
