"""Gives values and bounds to the symbols in which `torch.export` writes data-dependent shapes.

An operator such as `nonzero` brings in a symbol, and later shapes are expressions in it, such as
`Min(10, u0)`. Each symbol is bound to a scalar of the graph and to a range. From those follow the
real size of any axis, and the bound for which its memory is planned.
"""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Builder, DType, Interpreter, Origin, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops.bounded.sizes import SizeTracker
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison

_FUNCTIONS = {
    "Add": BinaryFunction.ADD,
    "Mul": BinaryFunction.MUL,
    "Pow": BinaryFunction.POW,
    "Min": BinaryFunction.MIN,
    "Max": BinaryFunction.MAX,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), BinaryFunction.FLOOR_DIV),
    **dict.fromkeys(("Mod", "PythonMod"), BinaryFunction.REMAINDER),
}
_MOST_TRIED = 1 << 16
"""An expression's exact range is found by trying its symbols, if they have this few values."""
_LARGEST_BOUND = 1 << 31
_LEAST_BOUND = 2
"""An extent of 1 would be taken for one that broadcasts, or that a reshape may drop."""


@dataclass(frozen=True)
class Binding:
    """What a symbol stands for. `operator` and `origin` say where it came from, for refusals.

    A size always lies in its range. For another number the range is only the user's claim.
    """

    value: Value
    range: Any
    operator: object
    origin: Origin
    is_size: bool
    is_input: bool = False
    """Whether it is a size of the inputs. Export proves all that it assumes about those."""


def expression_of(extent: int | torch.SymInt) -> Any:
    """Returns an extent as a plain integer if it is one, and otherwise as a SymPy expression."""
    expression = extent if isinstance(extent, int) else extent.node.expr
    return expression if getattr(expression, "free_symbols", None) else int(expression)


class Symbols:
    """The symbols that are known in one graph: the model's own, or the body of a loop."""

    def __init__(self) -> None:
        self.bindings: dict[Any, Binding] = {}
        self.selections: dict[Value, list[Value]] = {}
        """The indices of each mask that has been used, so that its selections share one size."""
        self._sizes: dict[Any, Value] = {}

    def nested(self) -> "Symbols":
        """Returns a copy for an inner graph, whose own values the outer one must not see."""
        inner = Symbols()
        vars(inner).update({name: copy.copy(table) for name, table in vars(self).items()})
        return inner

    def bind_size(self, symbol: Any, size: Value, bound: int, operator: object, at: Origin) -> None:
        self.bindings[symbol] = Binding(size, ValueRanges(0, bound), operator, at, is_size=True)
        self._sizes[symbol] = size

    def bind_input(self, symbol: Any, size: Value, least: int, most: int) -> None:
        range_ = ValueRanges(least, most)
        self.bindings[symbol] = Binding(size, range_, None, Origin(), is_size=True, is_input=True)
        self._sizes[symbol] = size

    def follows_inputs(self, expression: Any) -> bool:
        """Returns whether an extent varies, and only with the sizes of the inputs."""
        symbols = getattr(expression, "free_symbols", ())
        return bool(symbols) and all(
            s in self.bindings and self.bindings[s].is_input for s in symbols
        )

    def bind_number(self, number: torch.SymInt, value: Value, operator: object, at: Origin) -> None:
        """Binds the symbol of `item()`, whose range is what `torch._check` has stated."""
        symbol = expression_of(number)
        if getattr(symbol, "is_Symbol", False) and symbol not in self.bindings:
            stated = number.node.shape_env.var_to_range[symbol]
            self.bindings[symbol] = Binding(value, stated, operator, at, is_size=False)

    def knows(self, expression: Any) -> bool:
        """Returns whether an extent can be computed from the symbols that are bound."""
        if isinstance(expression, int) or expression.is_Integer:
            return True
        if expression.is_Symbol:
            return expression in self.bindings
        return type(expression).__name__ in _FUNCTIONS and all(map(self.knows, expression.args))

    def has_bound(self, expression: Any) -> bool:
        return self.knows(expression) and self._range(expression)[1] < _LARGEST_BOUND

    def fixed_extent(self, expression: Any) -> int | None:
        """Returns the extent if it is the same for all values of its symbols."""
        low, high = self._range(expression) if self.knows(expression) else (0, 1)
        return int(low) if low == high else None

    def bound(self, expression: Any) -> int:
        """Returns the extent that a type has for this axis, or any extent if that is unknown."""
        if (fixed := self.fixed_extent(expression)) is not None:
            return fixed
        return max(
            int(self._range(expression)[1]) if self.has_bound(expression) else 0, _LEAST_BOUND
        )

    def value(self, b: Builder, expression: Any) -> Value:
        """Returns the expression as an int64 scalar."""
        return _computed(b, expression, lambda symbol: self.bindings[symbol].value)

    def size(self, b: SizeTracker, expression: Any) -> Value | None:
        """Returns the real size of an axis, or None if it is fixed. One out of range fails."""
        if self.fixed_extent(expression) is not None:
            return None
        if not self.has_bound(expression):
            raise UnsupportedError(
                "a size depends on the data and has no bound, and memory is planned ahead of time."
                "\nState its maximum, as with torch._check(count <= 100)."
            )
        if expression not in self._sizes:
            size = self.value(b, expression)
            are_sizes = all(self.bindings[symbol].is_size for symbol in expression.free_symbols)
            if not are_sizes or self._range(expression)[0] < 0:
                inside = b.add(Clamp(0, self.bound(expression)), size)
                size = b.checked(inside, c.compare(b, Comparison.EQUAL, inside, size))
            self._sizes[expression] = c.cast(b, size, DType.INT32)
        return self._sizes[expression]

    def _range(self, expression: Any) -> tuple[float, float]:
        if isinstance(expression, int):
            return expression, expression
        ranges = tuple((symbol, self.bindings[symbol].range) for symbol in expression.free_symbols)
        return _range(expression, ranges)


@functools.lru_cache(maxsize=1024)
def _range(expression: Any, ranges: tuple[tuple[Any, Any], ...]) -> tuple[float, float]:
    """Returns the least and the greatest value. Trying all values proves `n + Max(0, 8 - n) >= 8`,
    which interval arithmetic cannot."""
    ends = {symbol: (float(range_.lower), float(range_.upper)) for symbol, range_ in ranges}
    if math.prod(high - low + 1 for low, high in ends.values()) <= _MOST_TRIED:
        grids = np.meshgrid(*(np.arange(low, high + 1) for low, high in ends.values()))
        values: Mapping[Any, Value] = {
            symbol: constant(grid, DType.INT64) for symbol, grid in zip(ends, grids, strict=True)
        }
        b = Builder()
        graph = b.finish([], [_computed(b, expression, values.__getitem__)])
        with contextlib.suppress(InputError):  # A divisor may be zero for some of the values.
            (results,) = Interpreter(graph).run([])
            return float(results.min()), float(results.max())
    found = bound_sympy(expression, dict(ranges))
    return float(found.lower), float(found.upper)


def _computed(b: Builder, expression: Any, look_up: Callable[[Any], Value]) -> Value:
    if isinstance(expression, int) or expression.is_Integer:
        return constant(int(expression), DType.INT64)
    if expression.is_Symbol:
        return c.cast(b, look_up(expression), DType.INT64)
    apply = functools.partial(c.binary, b, _FUNCTIONS[type(expression).__name__])
    return functools.reduce(apply, (_computed(b, part, look_up) for part in expression.args))
