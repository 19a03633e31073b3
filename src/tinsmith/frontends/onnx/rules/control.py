"""Imports `If`, `Loop` and `Scan`.

A branch whose condition is known at import is inlined. A loop stays a loop if all its turns have
the same shapes. Otherwise, as when it appends to a sequence, it is unrolled.
"""

import contextlib
from collections.abc import Sequence

import numpy as np

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.layers.movement import flip, stack
from tinsmith.frontends.onnx.failures import NodeError, RefusedNodesError
from tinsmith.frontends.onnx.rule import Body, NodeSite, axis_of, onnx
from tinsmith.frontends.onnx.tensors import Item, require_size
from tinsmith.ir import DType, Value, constant
from tinsmith.ops import compose as c
from tinsmith.ops import control
from tinsmith.ops.control.operators import MOST_INTERPRETED_TURNS
from tinsmith.ops.elementwise import BinaryFunction, Comparison

MOST_UNROLLED_TURNS = 1024

Values = Sequence[Value]
_FAILURES = (UnsupportedError, RefusedNodesError, NodeError)


def _tensors(b: NodeSite, items: Sequence[Item]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    if len(tensors) < len(items):
        raise b.refusal("on sequences, when its course depends on the data")
    return tensors


@onnx("If")
def branch(b: NodeSite, condition: Value, *, then_branch: Body, else_branch: Body) -> list[Item]:
    """Imports `If`. Should only one branch suit the shapes, a small input may settle it."""
    known = b.known.array(condition)
    if known is None:
        try:
            return list(
                control.conditional(
                    b,
                    condition,
                    lambda inner: _tensors(b, then_branch(inner)),
                    lambda inner: _tensors(b, else_branch(inner)),
                )
            )
        except _FAILURES:
            if (known := b.known.steered(condition)) is None:
                raise
    return (then_branch if known.item() else else_branch)(b)


@onnx("Loop", any_item=True)
def loop(
    b: NodeSite, most: Value | None = None, go: Value | None = None, *initial: Item, body: Body
) -> list[Item]:
    """Imports `Loop`, which runs at most `most` turns, and for as long as `go` holds."""
    limit = None if go else b.known.array(most) if most else np.array(np.inf)
    if limit is not None and (limit > MOST_INTERPRETED_TURNS).any():
        raise b.refusal(f"with more than {MOST_INTERPRETED_TURNS:,} turns and no condition")
    try:
        return list(_rolled(b, most, go, _tensors(b, initial), body))
    except _FAILURES as error:
        with contextlib.suppress(_NotKnownError):
            return _unrolled(b, most, go, initial, body)
        raise error


class _NotKnownError(Exception):
    """The number of turns depends on the data, or is too large to unroll."""


def _rolled(
    b: NodeSite, most: Value | None, go: Value | None, initial: Values, body: Body
) -> Values:
    count, true = len(initial), constant(True)
    if b.output_count <= count:
        limit = c.reshape(b, most or constant(np.iinfo(np.int64).max, DType.INT64), ())

        def goes_on(inner: NodeSite, carried: Values) -> Value:
            within = c.compare(inner, Comparison.LESS, carried[0], limit)
            return c.binary(inner, BinaryFunction.AND, within, carried[1])

        def step(inner: NodeSite, carried: Values) -> Values:
            again, *following = _tensors(b, body(inner, carried[0], true, *carried[2:]))
            again = c.reshape(inner, again, ()) if go else true
            return c.add(inner, carried[0], 1), again, *following[:count]

        start = constant(0, DType.INT64), c.reshape(b, go or true, ()), *initial
        return control.while_loop(b, goes_on, step, start)[2:]

    # Its outputs have a row for each turn, so the number of turns must be known.
    def turn(inner: NodeSite, carried: Values, index: Values) -> tuple[Values, Values]:
        again, *results = _tensors(b, body(inner, index[0], true, *carried))
        if go and not b.steering(again).all():
            raise b.refusal("when it stops early")
        return results[:count], results[count:]

    if most is None:
        raise b.refusal("with an output for each turn, unless the number of turns is known")
    turns = max(b.integer(most), 0) if go is None or b.steering(go).all() else 0
    require_size([turns])
    finals, rows = control.scan(b, turn, initial, [constant(np.arange(turns), DType.INT64)])
    return [*(finals if turns else initial), *rows]


def _unrolled(
    b: NodeSite, most: Value | None, go: Value | None, carried: Sequence[Item], body: Body
) -> list[Item]:
    def settled(value: Value) -> int:
        if (array := b.known.steered(value)) is None:
            raise _NotKnownError
        return int(array.item())

    limit = MOST_UNROLLED_TURNS + 1 if most is None else settled(most)
    rows: list[list[Value]] = []
    while len(rows) < limit and (go is None or settled(go)):
        if len(rows) == MOST_UNROLLED_TURNS:
            raise _NotKnownError
        again, *results = body(b, constant(len(rows), DType.INT64), constant(True), *carried)
        go = go and _tensors(b, [again])[0]
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(_tensors(b, row))
    return [*carried, *(stack(b, column, 0) for column in zip(*rows, strict=True))]


@onnx("Scan")
def scan(
    b: NodeSite,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    if b.opset < 9:
        raise b.refusal("in opset 8", "Bring the model to opset 11 with onnx.version_converter.")
    count = len(inputs) - num_scan_inputs

    def turn(inner: NodeSite, carried: Values, slices: Values) -> tuple[Values, Values]:
        results = _tensors(b, body(inner, *carried, *slices))
        return results[:count], results[count:]

    sequences = []
    for index, x in enumerate(inputs[count:]):
        x = c.move_axis(b, x, axis_of(scan_input_axes[index] if scan_input_axes else 0, x.rank), 0)
        sequences.append(flip(b, x, 0) if any(scan_input_directions[index:][:1]) else x)
    finals, stacked = control.scan(b, turn, inputs[:count], sequences)
    outputs = list(finals)
    for index, y in enumerate(stacked):
        y = flip(b, y, 0) if any(scan_output_directions[index:][:1]) else y
        axis = axis_of(scan_output_axes[index] if scan_output_axes else 0, y.rank)
        outputs.append(c.move_axis(b, y, 0, axis))
    return outputs
