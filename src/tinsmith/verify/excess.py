"""Tells the error that rounding explains from the error of a wrong quantization.

A quantized program always differs from its model, so a comparison cannot see a wrong multiplier or
a lost bias. But the program can show how much rounding costs it: it runs again with codes, weights
included, moved by one step at random. If its real error is far above what that predicts, something
other than rounding is at work. This needs no knowledge of how the graph was made.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, Builder, DType, Graph, Node, Op, Shape, Tensor, TensorType, Value
from tinsmith.ir.runs import Steps, is_real
from tinsmith.ops.contraction import Weighted
from tinsmith.ops.elementwise import TO_BFLOAT16, Clamp, Select
from tinsmith.ops.indexing import Gather, Put, Scatter, Take
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.dynamic import DynamicLinear
from tinsmith.ops.quantized.primitives import Reinterpret, Table
from tinsmith.quantize.forms import MOVEMENT
from tinsmith.quantize.scoring import LEAST_GOOD_SQNR_DB, decibels
from tinsmith.verify.conditioning import decides
from tinsmith.verify.source import interpreted, real_outputs

_EXACT = (*MOVEMENT, Reinterpret, Clamp, MaxPool, Take, Gather, Select, Put, Scatter)
_STEPS = {DType.INT8: 1, DType.UINT8: 1, DType.INT16: 4}
"""A 16-bit code moves by more than one, since the steps inside a softmax or a norm lose bits."""
_DITHER_POWER = 3
"""A step at one element in four has three times the power of rounding, which is a twelfth."""
_HIGHEST_DB = 50.0
"""An error below this level is not worth explaining."""
_SUSPICIOUS_DB = 6.0
_JUMP_MARGIN_DB = 6.0
"""The errors of a decision grow with the noise's amplitude, so the dither understates them."""


@dataclass(frozen=True)
class Excess:
    """Describes an output with an SQNR far below the one that rounding alone would leave."""

    output: int
    sqnr_db: float
    explained_db: float


@dataclass(frozen=True)
class _Dither(Op):
    """Moves a quarter of the elements by one step, up or down.

    The step of a float32 tensor is the one that dynamic quantization would give its row, unless
    it holds bfloat16.
    """

    seed: tuple[int, int]
    is_bfloat16: bool = False

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Tensor) -> Array:
        moves = _moves(self.seed, x.type.shape)
        if self.is_bfloat16:
            return np.asarray(x.data + moves * np.nan_to_num(np.spacing(x.data)) * 2**16)
        if x.type.dtype is DType.FLOAT16:
            return np.asarray(x.data + moves * np.nan_to_num(np.spacing(x.data)))
        if x.type.dtype.is_float:
            return np.asarray(x.data + moves * np.abs(x.data).max(-1, keepdims=True) / 127)
        moved = x.data + moves.astype(np.int32) * _STEPS[x.type.dtype]
        return np.asarray(moved.clip(*x.type.dtype.limits))


def is_worth_explaining(sqnr_db: float | None) -> bool:
    """Says whether to look for an excess. Below 20 dB there is a warning anyway."""
    return sqnr_db is not None and LEAST_GOOD_SQNR_DB <= sqnr_db < _HIGHEST_DB


def find_excess(graph: Graph, steps: Steps, expected: Steps, trials: int) -> Excess | None:
    """Returns the first output with an error that rounding does not explain, if there is one.

    Each energy is the median over the steps, because calibration clips rare outliers on purpose.
    """
    plain = interpreted(graph, steps)
    silence = [[np.zeros(value.shape) for value in graph.outputs]] * len(steps)
    signal = np.median(_distances(graph, expected, silence), 0)
    noise = np.median(_distances(graph, expected, plain), 0)
    runs = (interpreted(_dithered(graph, trial), steps) for trial in range(trials))
    moved = np.median(np.mean([_distances(graph, plain, run) for run in runs], 0), 0)
    after_jumps: set[Value] = set()
    for node in graph.nodes:
        is_jump = decides(node) and any(map(is_real, node.inputs))
        if is_jump or not after_jumps.isdisjoint(node.inputs):
            after_jumps.update(node.outputs)
    for index, value in enumerate(graph.outputs):
        figure = decibels(signal[index], noise[index])
        explained = decibels(signal[index], moved[index] / _DITHER_POWER)
        margin = _SUSPICIOUS_DB + _JUMP_MARGIN_DB * (value in after_jumps)
        is_visible = (
            is_real(value) and figure < _HIGHEST_DB and noise[index] > _one_step(value.type)
        )
        if is_visible and explained >= figure + margin:
            return Excess(index, figure, explained)
    return None


def _one_step(type_: TensorType) -> float:
    """Returns the energy of an error of one code throughout, which a constant output may have."""
    if type_.quantization is None:
        return 0.0
    return type_.size * float(np.square(type_.quantization.scales).mean())


def _distances(graph: Graph, first: Steps, second: Steps) -> Array:
    """Returns the energy of the difference, by step and by output, where `first` is finite."""

    def energy(x: Array, y: Array) -> float:
        with np.errstate(all="ignore"):
            error = np.where(np.isfinite(x), x.astype(np.float64) - y, 0)
            return float(np.nan_to_num(np.square(error).sum(), nan=math.inf))

    pairs = zip(first, second, strict=True)
    return np.array(
        [list(map(energy, real_outputs(graph, x), real_outputs(graph, y))) for x, y in pairs]
    )


def _moves(seed: tuple[int, int], shape: Shape) -> Array:
    drawn = np.random.default_rng(seed).integers(0, 8, shape, np.int8)
    return np.asarray((drawn == 0).astype(np.int8) - (drawn == 1))


def _bent(table: Value, seed: tuple[int, int]) -> Value:
    """Disturbs a 16-bit table where it bends, since straight lines join its entries."""
    assert table.data is not None
    bends = np.pad(np.abs(np.diff(table.data.astype(np.int32), 2)), 1, "edge")
    moved = (table.data + _moves(seed, table.shape) * bends).clip(*table.dtype.limits)
    return Value(table.type, moved.astype(table.data.dtype))


def _dithered(graph: Graph, seed: int) -> Graph:
    """Returns a copy of the graph that disturbs each value that was rounded."""
    b = Builder()

    def moved(value: Value, anyway: bool = False) -> Value:
        is_coded = value.type.quantization is not None and value.dtype in _STEPS
        if not (anyway or is_coded or value.dtype is DType.FLOAT16):
            return value
        return b.add(_Dither((seed, len(b.nodes))), value)

    def disturbed(b: Builder, node: Node[Op], operands: list[Value]) -> Sequence[Value]:
        op, first = node.op, node.inputs[0]
        if isinstance(op, Take) and first.data is not None:
            # Only the rows that are looked up matter. They may be plain bytes, with scales apart.
            rows = b.add(op, *operands)
            return [moved(rows, anyway=rows.dtype is DType.INT8)]
        if isinstance(op, Weighted) and first.producer and first.producer.op == TO_BFLOAT16:
            operands[:2] = (b.add(_Dither((seed, len(b.nodes)), True), x) for x in operands[:2])
        if isinstance(op, DynamicLinear):
            operands[0] = moved(operands[0], anyway=True)
        if not isinstance(op, Table):
            operands = [x if x.data is None else moved(x, x.dtype is DType.INT8) for x in operands]
        elif first.dtype is DType.INT16 and operands[1].data is not None:
            operands[1] = _bent(operands[1], (seed, len(b.nodes)))
        results = b.add_multiple(op, *operands)
        return results if isinstance(op, _EXACT) else list(map(moved, results))

    new = {value: moved(value) for value in graph.inputs}
    b.copy(graph.nodes, new, disturbed)
    return b.finish_like(graph, new)
