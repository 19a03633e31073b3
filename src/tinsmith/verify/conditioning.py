"""Estimates how far rounding alone can move a graph's outputs, on given inputs.

The graph runs several times with a little noise on every float, and with the ties of `TopK` in
another order. What moves then, such as the winner of a near tie or a difference of large numbers,
may move on a target too. Each noise is tried with both signs, so a near tie flips in one of them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import (
    Array,
    Builder,
    DType,
    Graph,
    Interpreter,
    Node,
    Op,
    Tensor,
    TensorType,
    Value,
    constant,
)
from tinsmith.ir.runs import Steps, has_codes, is_real, run_steps
from tinsmith.ops import compose as c
from tinsmith.ops.control import ControlFlow, all_nodes
from tinsmith.ops.detection import NonMaxSuppression
from tinsmith.ops.elementwise import Binary, BinaryFunction, Cast, Compare, Unary, UnaryFunction
from tinsmith.ops.normalization import Softmax
from tinsmith.ops.quantized.primitives import Table
from tinsmith.ops.recurrent import Recurrent
from tinsmith.ops.reduction import ArgReduce, TopK

_NOISES = 4
_NOISES_WITH_DECISIONS = 12
"""Two flips can cancel in a sum, and then hide each other in half of the trials."""
_ROUNDING = {DType.FLOAT16: 2.0**-10, DType.FLOAT32: 2.0**-18, DType.FLOAT64: 2.0**-40}
"""Well above one rounding in float32, since a sum of thousands of products rounds many times."""
_SIGMOID_OFFSET = 2.0**-5
"""The noise on a float32 of this size is 1.2e-7."""
_CANCELLING = {
    Unary(UnaryFunction(name)) for name in ("gelu", "gelu_tanh", "hardsigmoid", "hardswish")
}
"""These reach small results by a difference, whose error has the size of their operand."""
_JUMPING = {
    *(Unary(UnaryFunction(name)) for name in ("sign", "floor", "ceil", "round", "trunc")),
    *(Binary(BinaryFunction(name)) for name in ("floor_div", "fmod", "remainder")),
}


@dataclass(frozen=True)
class _RoundingNoise(Op):
    """Moves each float by up to `amount` of its size, plus that of `operand` if one is given."""

    amount: float
    seed: tuple[int, int]

    def infer(self, x: TensorType, operand: TensorType | None = None) -> TensorType:
        return x

    def evaluate(self, x: Tensor, operand: Tensor | None = None) -> Array:
        noise = np.random.default_rng(self.seed).uniform(-1, 1, x.type.shape)
        largest = np.finfo(x.data.dtype).max
        size = np.abs(x.wide.astype(np.float64))
        if operand is not None:
            size = size + np.minimum(np.abs(np.nan_to_num(operand.wide)), 1)
        if x.type.dtype is DType.FLOAT16:
            # Small halves are subnormal, and their steps no longer shrink with them.
            size = np.maximum(size, np.finfo(np.float16).tiny)
        moved = np.clip(x.data + self.amount * noise * size, -largest, largest)
        return np.where(np.isfinite(x.data), moved, x.data)


@dataclass(frozen=True)
class _AdditiveNoise(_RoundingNoise):
    """Adds noise of `amount` times the tensor's power, and of a code at least."""

    def evaluate(self, x: Tensor, operand: Tensor | None = None) -> Array:
        noise = np.random.default_rng(self.seed).standard_normal(x.type.shape)
        real = x.type.decode(x.data).astype(np.float64)
        level = abs(self.amount) * np.sqrt(np.square(real[np.isfinite(real)]).mean())
        if x.type.quantization:
            level = np.maximum(level, x.type.quantization.broadcast_scales(x.type.rank))
        return x.type.encode(real + np.copysign(level, self.amount) * noise)


@dataclass(frozen=True)
class _ShuffledTopK(Op):
    """Runs `TopK` with equal values in another order, which frameworks leave open."""

    op: TopK
    seed: int
    backwards: bool

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        return self.op.infer(x)

    def evaluate(self, x: Tensor) -> tuple[Array, Array]:
        if not self.seed:
            return self._neighbours(x)
        order = np.random.default_rng(self.seed).permutation(x.type.shape[self.op.axis])
        order = order[::-1] if self.backwards else order
        values, indices = self.op.evaluate(Tensor(x.data.take(order, self.op.axis), x.type))
        return values, order[indices]

    def _neighbours(self, x: Tensor) -> tuple[Array, Array]:
        """Gives each place the index of a tied neighbour, which a shuffle may miss by chance."""
        axis, extent = self.op.axis, x.type.shape[self.op.axis]
        values, indices = replace(self.op, k=extent).evaluate(x)
        places = np.arange(self.op.k)
        others = (places + (-1 if self.backwards else 1)).clip(0, extent - 1)
        own, other = values.take(places, axis), values.take(others, axis)
        tied = own == other
        if x.type.dtype.is_float:
            tied = np.isclose(own, other, 2 * _ROUNDING[x.type.dtype], 0, equal_nan=True)
        return own, np.where(tied, indices.take(others, axis), indices.take(places, axis))


def spreads(graph: Graph, steps: Steps, least_sqnr_db: float | None) -> Iterator[Steps]:
    """Yields, after each trial, how far each element of each step's outputs has moved so far.

    With `least_sqnr_db`, that much noise also goes into every decision between two numbers.
    """
    plain = _real_outputs(graph, steps)
    moved: Steps = [[np.zeros(array.shape) for array in outputs] for outputs in plain]
    spreads_to_all = least_sqnr_db is None and has_codes(graph)
    # Seed 0 has no noise, which would part the ties that it is there to swap.
    first = 0 if any(isinstance(node.op, TopK) for node in all_nodes(graph)) else 1
    last = _NOISES_WITH_DECISIONS if any(map(decides, all_nodes(graph))) else _NOISES
    for seed, sign in itertools.product(range(first, last + 1), (1, -1)):
        try:
            trial = _real_outputs(_noisy(graph, seed, sign, least_sqnr_db), steps)
        except InputError:  # The noise pushed a computed index off its axis.
            continue
        moved = [
            list(map(np.maximum, so_far, map(_distance, before, after)))
            for so_far, before, after in zip(moved, plain, trial, strict=True)
        ]
        yield (
            [list(map(_spread_to_all, x, graph.outputs)) for x in moved]
            if spreads_to_all
            else moved
        )


def _noisy(graph: Graph, seed: int, sign: int, least_sqnr_db: float | None) -> Graph:
    """Returns a copy of the graph with noise on its floats. Seed 0 only reorders ties."""
    b = Builder()
    new: dict[Value, Value] = {}

    def rounded(value: Value, *operand: Value) -> Value:
        if not (seed and value.dtype.is_float):
            return value
        return b.add(
            _RoundingNoise(sign * _ROUNDING[value.dtype], (seed, len(b.nodes))), value, *operand
        )

    def blurred(value: Value) -> Value:
        if least_sqnr_db is None or value.data is not None or not is_real(value):
            return value
        return b.add(
            _AdditiveNoise(sign * 10 ** (-least_sqnr_db / 20), (seed, len(b.nodes))), value
        )

    def disturbed(b: Builder, node: Node[Op], operands: list[Value]) -> list[Value]:
        op = node.op
        if seed and decides(node):
            operands = list(map(blurred, operands))
        if isinstance(op, TopK) and not operands[0].type.quantization:
            op = _ShuffledTopK(op, seed, sign < 0)
        if isinstance(op, ControlFlow):
            op = op.with_bodies(lambda body: _noisy(body, seed, sign, least_sqnr_db))
        results = b.add_multiple(op, *operands)
        if isinstance(op, Softmax) and op.log:
            return [rounded(results[0], constant(np.ones((), results[0].dtype.numpy)))]
        if isinstance(op, Unary) and op in _CANCELLING:
            return [rounded(results[0], operands[0])]
        return list(map(rounded, results))

    new.update((value, rounded(value)) for value in graph.sources)
    b.copy(graph.nodes, new, disturbed)
    return b.finish_like(graph, new)


def with_coarse_sigmoids(graph: Graph) -> Graph:
    """Returns the graph with each sigmoid computed as a difference, as ONNX Runtime computes it.

    The rounding of that difference does not shrink with the result.
    """

    def coarse(b: Builder, node: Node[Op], operands: list[Value]) -> Sequence[Value] | None:
        if isinstance(node.op, ControlFlow):
            return b.add_multiple(node.op.with_bodies(with_coarse_sigmoids), *operands)
        if node.op != Unary(UnaryFunction.SIGMOID) and not isinstance(node.op, Recurrent):
            return None
        results = b.add_multiple(node.op, *operands)
        return [c.sub(b, c.add(b, x, _SIGMOID_OFFSET), _SIGMOID_OFFSET) for x in results]

    b, new = Builder(), {value: value for value in graph.sources}
    b.copy(graph.nodes, new, coarse)
    return b.finish_like(graph, new)


def decides(node: Node[Op]) -> bool:
    """Says whether the node's result can jump as a real input moves, which no SQNR covers."""
    match node.op:
        case Cast(dtype):
            return not dtype.is_float
        case Unary() | Binary():
            return node.op in _JUMPING
        case Table() if (entries := node.inputs[1].data) is not None:
            levels = entries.astype(np.int32)
            return bool(np.abs(np.diff(levels)).max() > np.ptp(levels) / 2)
    return isinstance(node.op, TopK | ArgReduce | Compare | NonMaxSuppression)


def _real_outputs(graph: Graph, steps: Steps) -> list[list[Array]]:
    def real(outputs: Sequence[Array]) -> list[Array]:
        return [v.type.decode(array) for v, array in zip(graph.outputs, outputs, strict=True)]

    return [real(outputs) for outputs in run_steps(graph, Interpreter(graph), steps)]


def _distance(before: Array, after: Array) -> Array:
    """Returns how far each element moved: 1 for integers that differ, and infinity for a new
    NaN."""
    same = (before == after) | ((before != before) & (after != after))
    if before.dtype.kind != "f":
        return np.asarray(~same, np.float64)
    with np.errstate(all="ignore"):
        distance = np.abs(before.astype(np.float64) - after)
    return np.where(same, 0, np.where(np.isnan(distance), math.inf, distance))


def _spread_to_all(spread: Array, output: Value) -> Array:
    """Gives every real element the RMS spread, since a code may flip at any of them."""
    if not is_real(output) or not spread.any():
        return spread
    step = max(output.type.quantization.scales) if output.type.quantization else 0.0
    power = np.square(np.where(np.isfinite(spread), spread, 0)).mean()
    return np.maximum(spread, max(step, math.sqrt(power)))
