"""Converts a graph to weights with scales by groups: dynamic-int4, and a language model's int8.

Linear layers and embeddings are rounded, and everything between them stays float. In dynamic-int4
each weight starts at 4 bits. Further bits then go, one tensor at a time, to where they remove the
most noise for their size, until the average reaches `MEAN_BITS`.
"""

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType, Graph, Node, Op, TensorType, Value, constant
from tinsmith.ops.contraction import Linear
from tinsmith.ops.indexing import Take
from tinsmith.ops.movement import Pad, Slice
from tinsmith.ops.quantized.grouped import GROUP_MULTIPLE, GroupedEmbedding, GroupedLinear
from tinsmith.quantize.conversion import WIDENED, Conversion, Widened
from tinsmith.quantize.forms import has_parameters, is_lookup, refusal
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.rounding import InputMoments, compensated

MEAN_BITS = 5.0
"""What the codes of dynamic-int4 may average. The scales add half a bit to that."""

_FLOAT = TensorType(DType.FLOAT32, ())
_WIDTHS = (4, 5, 6, 8)
_LEAST_TABLE_BITS = 6
_LEAST_TABLE_SIZE = 1 << 12
_WEIGHTS_AT_ONCE = 1 << 17
_STRETCHES = (0.0, 0.4, 0.8, -0.5)
"""The search for a scale puts a group's largest weight so many steps past the least code."""


@dataclass(frozen=True)
class _RoundedGroups:
    codes: Value
    scales: Value
    correction: Array


class GroupedScheme:
    """Rounds the weights of linear layers and embeddings, and says why any stays float.

    `importance` gives, by module path, the loss that a unit of noise energy in a layer's output
    causes. Without it, every layer's noise counts in proportion to its own signal.
    """

    def __init__(
        self,
        graph: Graph,
        precision: Precision,
        moments: Mapping[Value, InputMoments],
        importance: Mapping[str, float] | None = None,
    ) -> None:
        self._precision, self._moments = precision, moments
        self._rounded: dict[Value, _RoundedGroups] = {}
        self._reasons = {node: self._refusal(node) for node in graph.nodes if has_parameters(node)}
        layers = [node for node, reason in self._reasons.items() if not reason]
        self._tables = {_weight(node) for node in layers if is_lookup(node)}
        self._bits = dict.fromkeys(map(_weight, layers), 8)
        if precision is Precision.DYNAMIC_INT4:
            noises = dict.fromkeys(self._bits, 0.0)
            for node in layers:
                if isinstance(node.op, Linear):
                    noises[_weight(node)] += self._noise(node, importance)
            self._bits = _shared_out(noises, self._tables)

    def _refusal(self, node: Node[Op]) -> str | None:
        is_embedding = isinstance(node.op, Take) and node.op.axis == 0
        if not (isinstance(node.op, Linear) or is_embedding) or not node.output.dtype.is_float:
            return f"{self._precision.value} is for linear layers and embeddings"
        if reason := refusal(node):
            return reason
        weight = _weight(node)
        if is_embedding and (weight.rank != 2 or weight.type.size < _LEAST_TABLE_SIZE):
            return "the table is too small to gain from it"
        if weight.shape[1] < GROUP_MULTIPLE // 2:
            return "its rows are too short for a group"
        return None if np.isfinite(_data(weight)).all() else "its weights are not finite"

    def _noise(self, node: Node[Op], importance: Mapping[str, float] | None) -> float:
        """Estimates the loss from a layer's rounding, up to a factor that its width decides."""
        weight = _weight(node)
        rows = _data(weight)[:: max(weight.type.size // _WEIGHTS_AT_ONCE, 1)].astype(np.float64)
        variances = remaining = self._variances(weight)
        if weight in self._moments and weight not in self._tables:
            # Compensation leaves only the part of an input that the others do not predict.
            blocks = map(self._moments[weight].covariance, range(len(self._moments[weight].blocks)))
            remaining = np.concatenate([np.linalg.cholesky(c[0]).diagonal() ** 2 for c in blocks])
        peaks = np.abs(_in_groups(rows)).max(2)
        noise = np.square(peaks).mean(0) @ _in_groups(remaining[None])[0].sum(1)
        if importance:
            typical = float(np.median(list(importance.values())))
            return float(noise * weight.shape[0] * importance.get(node.origin.module, typical))
        return float(noise / max(np.square(rows).mean(0) @ variances, 1e-300))

    def _variances(self, weight: Value) -> Array:
        if (moments := self._moments.get(weight)) is None:
            return np.ones(weight.shape[1])
        blocks = map(moments.covariance, range(len(moments.blocks)))
        return np.concatenate([covariance[0].diagonal() for covariance in blocks])

    def _round(self, weight: Value) -> _RoundedGroups:
        bits, depth, moments = self._bits[weight], weight.shape[1], self._moments.get(weight)
        limits = (-127, 127) if bits == 8 else (-(1 << bits - 1), (1 << bits - 1) - 1)
        groups = _in_groups(_data(weight).astype(np.float32, copy=False))
        variances = self._variances(weight)
        emphasis = _in_groups((variances / variances.max())[None])[0].astype(np.float32)
        parts = np.array_split(groups, -(-groups.size // _WEIGHTS_AT_ONCE))
        scales = _storable(np.concatenate([_scales(part, limits, emphasis) for part in parts]))
        codes = np.rint(groups / scales[..., None]).clip(*limits).astype(np.int8)
        codes, correction = codes.reshape(len(codes), -1), np.zeros(len(codes))
        if moments:
            ideal, steps = _data(weight), np.repeat(scales, GROUP_MULTIPLE, 1)[:, :depth]
            # A table is also read row by row, where one error cannot make up for another.
            for index, block in enumerate(moments.blocks if weight not in self._tables else ()):
                wanted, covariance = ideal[None, :, block], moments.covariance(index)
                codes[:, block] = compensated(wanted, covariance, limits, steps[None, :, block])[0]
            correction = (ideal - codes[:, :depth] * steps) @ moments.mean()[0].astype(np.float32)
        return _RoundedGroups(constant(codes), constant(scales), correction)

    def convert_node(self, b: Conversion, node: Node[Op], widened: Widened) -> None:
        note = self._reasons.get(node) or (WIDENED if node in widened else "")
        if note or node not in self._reasons:
            b.record(node, b.unchanged(node), Precision.FLOAT32, note)
            return
        weight = _weight(node)
        if weight not in self._rounded:
            self._rounded[weight] = self._round(weight)
        rounded, shape = self._rounded[weight], node.output.shape
        padding = rounded.codes.shape[1] - weight.shape[1]
        if isinstance(node.op, Take):
            indices = b.stored(node.inputs[1])
            y = b.add(GroupedEmbedding(node.op.wrap), indices, rounded.codes, rounded.scales)
            y = b.add(Slice((0,) * y.rank, shape, (1,) * y.rank), y) if padding else y
        else:
            x = b.operand(node.inputs[0], _FLOAT)
            if padding:
                x = b.add(Pad((*((0, 0),) * (x.rank - 1), (0, padding))), x)
            bias = constant(_data(node.inputs[2]) + rounded.correction, DType.FLOAT32)
            y = b.add(GroupedLinear(), x, rounded.codes, rounded.scales, bias)
        is_wider = self._precision is Precision.DYNAMIC_INT4 and self._bits[weight] > 4
        b.record(node, (y,), self._precision, f"{self._bits[weight]}-bit weights" * is_wider)


def _weight(node: Node[Op]) -> Value:
    return node.inputs[0 if isinstance(node.op, Take) else 1]


def _data(value: Value) -> Array:
    assert value.data is not None
    return value.data


def _in_groups(rows: Array) -> Array:
    """Returns `[rows, groups, GROUP_MULTIPLE]`, with zeros to fill the last group."""
    if missing := -rows.shape[1] % GROUP_MULTIPLE:
        rows = np.pad(rows, [(0, 0), (0, missing)])
    return rows.reshape(len(rows), -1, GROUP_MULTIPLE)


def _shared_out(noises: Mapping[Value, float], tables: set[Value]) -> dict[Value, int]:
    """Returns each weight's width. A further bit leaves a quarter of its noise."""
    bits = {weight: _LEAST_TABLE_BITS if weight in tables else 4 for weight in noises}
    room = sum((MEAN_BITS - width) * weight.type.size for weight, width in bits.items())

    def upgrades(weight: Value) -> Sequence[tuple[float, Value, int, int]]:
        return [
            (
                noises[weight] * (4.0**-new - 4.0**-old) / (new - old) / weight.type.size,
                weight,
                old,
                new,
            )
            for old, new in itertools.pairwise(_WIDTHS)
        ]

    for gain, weight, old, new in heapq.merge(*map(upgrades, bits), key=lambda offer: offer[0]):
        if gain and bits[weight] == old and (cost := (new - old) * weight.type.size) <= room:
            bits[weight], room = new, room - cost
    return bits


def _scales(groups: Array, limits: tuple[int, int], emphasis: Array) -> Array:
    """Returns a scale for each group, with the least error as weighed by each input's emphasis.

    A narrow code has one more value below zero. The scale's sign gives that to the largest weight.
    """
    places = np.abs(groups).argmax(2, keepdims=True)
    peaks = np.take_along_axis(groups, places, 2)
    peaks = np.where(np.abs(peaks) < 1e-30, np.float32(1e-30), peaks)
    if limits[0] == -limits[1]:
        return np.asarray(np.abs(peaks[..., 0]) / limits[1])
    shares, reaches = groups / peaks, limits[0] - np.array(_STRETCHES, np.float32)
    errors = []
    for reach in reaches:
        steps = shares * reach
        steps -= np.rint(steps).clip(*limits)
        errors.append(np.einsum("rgi,gi->rg", np.square(steps, steps), emphasis) / reach**2)
    return np.asarray(peaks[..., 0] / reaches[np.argmin(errors, 0)])


def _storable(scales: Array) -> Array:
    """Rounds scales to float16, which halves their size, unless that type lacks their range."""
    half, sizes = np.finfo(np.float16), np.abs(scales)
    if sizes.max() > half.max or np.median(sizes) < 128 * float(half.smallest_subnormal):
        return scales
    kept = np.copysign(np.maximum(sizes, half.smallest_subnormal), scales)
    return np.asarray(kept.astype(np.float16).astype(np.float32))
