"""Holds the table of import rules, and the helpers that rules share.

A rule takes a `Site`, then the operator's arguments in the order of its schema, with a `Value` for
each tensor. It gives a value for each result. The importer casts and reshapes these to what PyTorch
gives, so a rule can ignore `keepdim` and `dtype`, and can stay in float32.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import fx
from torch._ops import OpOverload

from tinsmith.frontends.torch.origin import origin_of
from tinsmith.frontends.torch.symbols import Symbols
from tinsmith.ir import Builder, DType, TensorType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import BoundedBuilder
from tinsmith.ops.custom import ATTACHED

TILE_KERNEL = "attached tile kernel"
"""The key of the one rule that imports every custom operator with a tile kernel attached."""

Number: TypeAlias = bool | int | float
Operand: TypeAlias = Value | Number
ImportRule: TypeAlias = Callable[..., "Value | Complex | Sequence[Value]"]
RuleT = TypeVar("RuleT", bound=ImportRule)

RULES: dict[str, ImportRule] = {}


# What Python's operators mean on numbers that are only known at run time.
_NUMBER_OPERATORS: dict[object, OpOverload] = {
    operator.truediv: torch.ops.aten.true_divide.Tensor,
    operator.floordiv: torch.ops.aten.floor_divide.default,
    operator.mod: torch.ops.aten.remainder.Tensor,
    operator.pow: torch.ops.aten.pow.Tensor_Tensor,
    operator.neg: torch.ops.aten.neg.default,
    operator.and_: torch.ops.aten.bitwise_and.Tensor,
    operator.or_: torch.ops.aten.bitwise_or.Tensor,
    torch.sym_not: torch.ops.aten.logical_not.default,
    torch.sym_float: torch.ops.aten.alias.default,
    torch.sym_min: torch.ops.aten.minimum.default,
    torch.sym_max: torch.ops.aten.maximum.default,
    **{
        getattr(operator, name): getattr(torch.ops.aten, name).Tensor
        for name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge")
    },
}


@dataclass(frozen=True)
class Complex:
    """A complex tensor, held as two real ones."""

    real: Value
    imaginary: Value


def imports(*names: str, table: dict[str, ImportRule] = RULES) -> Callable[[RuleT], RuleT]:
    """Makes a function the rule for overloads, for operators or for whole namespaces."""

    def register(function: RuleT) -> RuleT:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def aten(names: str, table: dict[str, ImportRule] = RULES) -> Callable[[RuleT], RuleT]:
    """Makes a function the rule for ATen operators, whose names have spaces between them."""
    return imports(*(f"aten.{name}" for name in names.split()), table=table)


def operator_of(node: fx.Node) -> Any:
    return _NUMBER_OPERATORS.get(node.target, node.target)


def find_rule(target: object, table: Mapping[str, ImportRule] = RULES) -> ImportRule | None:
    """Returns the most specific rule. An in-place operator has the rule of its pure version."""
    if not isinstance(target, OpOverload) or any(a.is_out for a in target._schema.arguments):
        return None
    if table is RULES and target._schema.name in ATTACHED and not target._schema.is_mutable:
        return RULES[TILE_KERNEL]
    namespace, name, overload = str(target).split(".")
    if target._schema.is_mutable:
        name = name.removesuffix("_")
    keys = (f"{namespace}.{name}.{overload}", f"{namespace}.{name}", namespace)
    return next((table[key] for key in keys if key in table), None)


class Site(BoundedBuilder):
    """A builder for one call of a PyTorch operator, which knows the types that it must give.

    Where a size depends on the data, a type has its bound.
    """

    def __init__(
        self, node: fx.Node, results: Sequence[TensorType], outer: BoundedBuilder, symbols: Symbols
    ) -> None:
        super().__init__(origin_of(node), like=outer)
        self.symbols = symbols
        self.node = node
        self.target: OpOverload = operator_of(node)
        self.results = tuple(results)

    @property
    def result(self) -> TensorType:
        return self.results[0]

    @property
    def operator(self) -> str:
        """The operator's bare name, the same whether or not it works in place."""
        return str(self.target.overloadpacket.__name__).strip("_")

    @property
    def first_example(self) -> torch.Tensor:
        """PyTorch's stand-in for the first operand, which has its strides."""
        example: torch.Tensor = self.node.all_input_nodes[0].meta["val"]
        return example

    def typed(self, x: Operand, dtype: DType | None = None) -> Value:
        """Returns a tensor or a number in this dtype, or else in the result's. Integers wrap."""
        dtype = dtype or self.result.dtype
        if isinstance(x, Value):
            return c.cast(self, x, dtype)
        with np.errstate(all="ignore"):
            return constant(np.array(x).astype(dtype.numpy))

    def wide(self, x: Operand) -> Value:
        """Returns an operand in the dtype that PyTorch computes in: float32 for float16."""
        dtype = self.result.dtype
        return self.typed(x, DType.FLOAT32 if dtype is DType.FLOAT16 else dtype)

    def full(self, shape: Sequence[int], fill: Operand, dtype: DType | None = None) -> Value:
        return c.broadcast(self, self.typed(fill, dtype), shape)


def along(b: Builder, x: Value, dim: int) -> tuple[Value, int]:
    """Returns a tensor and a non-negative axis of it. PyTorch gives rank 0 an axis too."""
    x = c.with_rank(b, x, max(x.rank, 1))
    return x, dim % x.rank


def per_axis(setting: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Returns a setting for each axis, from one that may be given once for all."""
    values = (setting,) if isinstance(setting, int) else tuple(setting)
    return values * rank if len(values) == 1 else values
