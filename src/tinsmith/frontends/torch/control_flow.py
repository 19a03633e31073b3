"""Imports PyTorch's structured control flow: `cond`, `while_loop`, `scan` and their relatives.

Each of these operators holds its bodies as graph modules, which take the carried values, then a
slice of each sequence, then whatever else they read.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import fx
from torch._ops import HigherOrderOperator

from tinsmith.ir import Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops import control
from tinsmith.ops.bounded import BoundedBuilder
from tinsmith.ops.control import Values

Run: TypeAlias = Callable[[BoundedBuilder, fx.GraphModule, Sequence[Any]], list[Value]]
"""Imports a body into a builder, on these operands, and returns its results."""


def as_value(x: Value | bool | int | float) -> Value:
    """Returns a carried value, which may be a Python number, as a tensor."""
    return x if isinstance(x, Value) else constant(x)


def _cond(
    b: BoundedBuilder,
    run: Run,
    condition: Value | bool,
    then: fx.GraphModule,
    otherwise: fx.GraphModule,
    operands: Sequence[Any],
) -> Values:
    return control.conditional(
        b,
        as_value(condition),
        lambda inner: run(inner, then, operands),
        lambda inner: run(inner, otherwise, operands),
    )


def _while_loop(
    b: BoundedBuilder,
    run: Run,
    condition: fx.GraphModule,
    step: fx.GraphModule,
    initial: Sequence[Any],
    others: Sequence[Any],
) -> Values:
    return control.while_loop(
        b,
        lambda inner, carried: run(inner, condition, [*carried, *others])[0],
        lambda inner, carried: run(inner, step, [*carried, *others]),
        list(map(as_value, initial)),
    )


def _scan(
    b: BoundedBuilder,
    run: Run,
    body: fx.GraphModule,
    initial: Values,
    sequences: Values,
    others: Sequence[Any],
) -> Values:
    def step(inner: BoundedBuilder, carried: Values, slices: Values) -> tuple[Values, Values]:
        results = run(inner, body, [*carried, *slices, *others])
        return results[: len(carried)], results[len(carried) :]

    finals, stacks = control.scan(b, step, initial, sequences)
    return *finals, *stacks


def _map(
    b: BoundedBuilder, run: Run, body: fx.GraphModule, sequences: Values, others: Sequence[Any]
) -> Values:
    return _scan(b, run, body, [], sequences, others)


def _associative_scan(
    b: BoundedBuilder, run: Run, join: fx.GraphModule, sequences: Values, others: Sequence[Any]
) -> Values:
    """Imports it as a plain scan that starts from the first slices, since a CPU gains nothing
    from the parallel form."""

    def step(inner: BoundedBuilder, carried: Values, slices: Values) -> tuple[Values, Values]:
        joined = run(inner, join, [*carried, *slices, *others])
        return joined, joined

    heads = [c.narrow(b, x, 0, 0, 1) for x in sequences]
    tails = [c.narrow(b, x, 0, 1, x.shape[0] - 1) for x in sequences]
    _, stacks = control.scan(b, step, [c.reshape(b, x, x.shape[1:]) for x in heads], tails)
    return [c.concat(b, parts, 0) for parts in zip(heads, stacks, strict=True)]


RULES: dict[str, Callable[..., Values]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "associative_scan": _associative_scan,
}


def find_rule(target: object) -> Callable[..., Values] | None:
    return RULES.get(target.__name__) if isinstance(target, HigherOrderOperator) else None
