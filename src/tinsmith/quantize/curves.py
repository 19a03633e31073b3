"""Finds the elementwise functions of one tensor in a graph, so that each becomes one table.

Sigmoid(x) -> Mul(x, .) -> Mul(., 2.0)   becomes   Curve(x)
"""

import math

import numpy as np

from tinsmith.ir import Array, Builder, Graph, Node, Op, Value, evaluate, rebuilt
from tinsmith.ops import compose as c
from tinsmith.ops.elementwise import (
    Binary,
    BinaryFunction,
    Cast,
    Clamp,
    Compare,
    Comparison,
    Select,
    Unary,
)
from tinsmith.quantize.forms import Curve, is_binary
from tinsmith.quantize.graphs import between

Interval = tuple[float, float]
EVERYTHING: Interval = (-math.inf, math.inf)


def gather_curves(graph: Graph) -> Graph:
    """Replaces each largest function of one float tensor by a `Curve`. Lone clamps stay."""
    roots, ends = _roots_and_ends(graph)
    new: dict[Value, Value] = {}

    def rebuild(b: Builder, node: Node[Op], inputs: list[Value]) -> tuple[Value, ...]:
        new.update(zip(node.inputs, inputs, strict=True))
        if node.outputs[0] in ends and node.output.dtype.is_float:
            root = roots[node.output]
            body = _body(root, node.output)
            if not all(isinstance(inner.op, Clamp) for inner in body.nodes):
                return b.add_multiple(Curve(body), new[root])
        return b.add_multiple(node.op, *inputs)

    return rebuilt(graph, rebuild)[0]


def _roots_and_ends(graph: Graph) -> tuple[dict[Value, Value], set[Value]]:
    """Returns the tensor that each value is a function of, and the values that others need.

    A needed value is the root of what follows it, which may break up a longer function.
    """
    ends: set[Value] = set()
    while True:
        roots: dict[Value, Value] = {}
        for node in graph.nodes:
            varying = [value for value in node.inputs if value.data is None]
            found = {v if v in ends else roots.get(v, v) for v in varying}
            if _is_pointwise(node) and len(found) == 1 and (root := found.pop()).dtype.is_float:
                roots[node.output] = root
        needed = {
            value
            for value in roots
            if value in graph.results
            or any(user.outputs[0] not in roots for user in graph.users[value])
        }
        if needed <= ends:
            return roots, ends & roots.keys()
        ends |= needed


def _is_pointwise(node: Node[Op]) -> bool:
    scalars = all(value.type.size == 1 for value in node.inputs if value.data is not None)
    return scalars and isinstance(node.op, Unary | Binary | Clamp | Compare | Select | Cast)


def _body(root: Value, end: Value) -> Graph:
    b, x = Builder(), Value(root.type)
    return b.finish([x], b.inline(between((root,), end), x))


def trace(curve: Curve, points: Array) -> Array:
    """Evaluates the function at a vector of points."""
    body = curve.body
    (x,) = body.inputs
    arrays = {x: points.astype(x.dtype.numpy)}
    for node in body.nodes:
        operands = [arrays[v] if v.data is None else v.data.reshape(1) for v in node.inputs]
        values = [
            Value(v.type.with_shape(a.shape)) for v, a in zip(node.inputs, operands, strict=True)
        ]
        (arrays[node.output],) = evaluate(Node(node.op, values, node.origin), operands)
    return arrays[body.outputs[0]].astype(np.float64)


def gain(curve: Curve) -> float | None:
    """Returns the factor of a curve that only multiplies by a positive number, or else None."""
    for node in curve.body.nodes:
        constants = [value.data is not None for value in node.inputs]
        if not (is_binary(node, BinaryFunction.MUL) and any(constants)):
            return None
    factor = float(trace(curve, np.ones(1))[0])
    return factor if 0 < factor < math.inf else None


def shift(curve: Curve) -> float:
    """Returns what a curve adds, if it only subtracts a constant, and NaN otherwise."""
    first, *others = curve.body.nodes
    only_subtracts = is_binary(first, BinaryFunction.SUB) and first.inputs[1].data is not None
    return float(trace(curve, np.zeros(1))[0]) if only_subtracts and not others else math.nan


def _ratios(curve: Curve) -> Array:
    """Returns `f(x) / x` from near 0 to far out, with a row for each sign of `x`."""
    points = np.outer([-1, 1], np.geomspace(1e-4, 1e4, 129))
    return np.asarray(trace(curve, points.ravel()).reshape(points.shape) / points)


def is_homogeneous(curve: Curve) -> bool:
    """Tells whether positive factors pass through the function, as they do a leaky ReLU."""
    ratios = _ratios(curve)
    is_straight = np.isfinite(ratios).all() and np.allclose(ratios, ratios[:, :1], 1e-5, 0)
    return bool(is_straight and trace(curve, np.zeros(1))[0] == 0)


def gate(curve: Curve) -> Curve | None:
    """Returns `f(x) / x` for a function that is a smooth ReLU, such as SiLU, and else None."""
    ratios = _ratios(curve)
    slope, at_zero = ratios[1, -1], float(ratios[:, 0].mean())
    if not (np.isfinite(ratios).all() and slope > 0 and np.abs(ratios).max() <= 2 * slope):
        return None
    is_settled = np.allclose(ratios[:, -1], ratios[:, -17], 0, 0.01 * slope)
    if not is_settled or trace(curve, np.zeros(1))[0] != 0:
        return None
    b, x = Builder(curve.body.nodes[-1].origin), Value(curve.body.inputs[0].type)
    ratio = c.div(b, b.inline(curve.body, x)[0], x)
    return Curve(
        b.finish([x], [c.select(b, c.compare(b, Comparison.EQUAL, x, 0.0), at_zero, ratio)])
    )


def active_interval(curve: Curve, observed: Interval, tolerance: float) -> Interval:
    """Returns the interval outside which the function is flat.

    It counts as flat where it moves by less than `tolerance` times its range over `observed`.
    """
    low, high = observed
    points = np.linspace(2 * min(low, 0), 2 * max(high, 0), 2049)
    values = trace(curve, points)
    seen = values[(points >= low) & (points <= high)]
    if not (seen.size and np.isfinite(values).all() and np.ptp(seen) > 0):
        return EVERYTHING
    slack = tolerance * np.ptp(seen)
    start = int(np.argmax(np.abs(values - values[0]) > slack)) - 1
    stop = len(points) - int(np.argmax(np.abs(values[::-1] - values[-1]) > slack))
    return (
        float(points[start]) if points[start] > low else -math.inf,
        float(points[stop]) if points[stop] < high else math.inf,
    )
