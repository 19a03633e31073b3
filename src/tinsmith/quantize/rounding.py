"""Rounds weights so that their errors cancel on inputs like the calibration's.

Weights are rounded one input at a time, and those still to come make up for the error so far as
the inputs' covariance allows (the method of GPTQ). The bias takes the mean error.
"""

import math
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType, Node, Op, Quantization, Value, constant
from tinsmith.ops.contraction import Conv

# Inputs are decorrelated in blocks of this many at the most, which bounds time and memory.
_LARGEST_BLOCK = 1152
_ROWS_PER_SAMPLE = 256
_ROWS_PER_UPDATE = 512
_COLUMNS_PER_UPDATE = 64
_DAMPING = 0.01
_SHRINKAGE = 0.5
_CLIPPINGS = np.geomspace(1, 0.35, 12)
_WEIGHTS_PER_SEARCH = 1 << 18


class InputMoments:
    """Gathers the mean and the covariance of what one `Conv`'s or `Linear`'s weights multiply.

    A row is `[groups, inputs]`, its inputs by channel and then by tap.
    """

    def __init__(self, groups: int, depth: int, redundancy: int = 1) -> None:
        """`redundancy` is how many rows tell as much as one independent row does."""
        self._redundancy = redundancy
        size = math.ceil(depth / math.ceil(depth / _LARGEST_BLOCK))
        self.groups = groups
        self.blocks = [slice(start, min(start + size, depth)) for start in range(0, depth, size)]
        self._count = 0
        self._sum = np.zeros((groups, depth))
        self._products = [np.zeros((groups, n, n), np.float32) for n in self._sizes()]
        self._pending: list[Array] = []
        self._random = np.random.default_rng(0)

    def _sizes(self) -> list[int]:
        return [block.stop - block.start for block in self.blocks]

    def add(self, node: Node[Op], x: Array) -> None:
        views = (
            node.op.window.taps(x, node.inputs[0].type) if isinstance(node.op, Conv) else [x[None]]
        )
        places = views[0].shape[:-1]
        total = math.prod(places)
        chosen = self._random.choice(total, min(total, _ROWS_PER_SAMPLE), replace=False)
        index = np.unravel_index(chosen, places)
        rows = np.stack([view[index] for view in views], -1).astype(np.float32)
        self._pending.append(rows.reshape(len(rows), self.groups, -1))
        if sum(map(len, self._pending)) >= _ROWS_PER_UPDATE:
            self._update()

    def _update(self) -> None:
        if not self._pending:
            return
        rows = np.concatenate(self._pending).transpose(1, 0, 2)
        self._pending.clear()
        self._count += rows.shape[1]
        self._sum += rows.sum(1, np.float64)
        with np.errstate(all="ignore"):
            for block, products in zip(self.blocks, self._products, strict=True):
                part = np.ascontiguousarray(rows[..., block])
                products += part.transpose(0, 2, 1) @ part

    def mean(self) -> Array:
        """Returns the mean input, drawn towards 0 where there are few rows."""
        self._update()
        return self._sum / (self._count + 1)

    def variances(self) -> Array:
        """Returns the variance of each input, as `[groups, inputs]`."""
        mean = self.mean()
        squares = np.concatenate([block.diagonal(0, 1, 2) for block in self._products], -1)
        return np.asarray(np.maximum(squares / (self._count + 1) - mean**2, 0))

    def covariance(self, index: int) -> Array:
        """Returns one block's covariance, drawn towards its diagonal where rows are few."""
        mean = self.mean()[:, self.blocks[index]]
        covariance = self._products[index] / (self._count + 1) - mean[..., None] * mean[:, None]
        size = mean.shape[1]
        if not np.isfinite(covariance).all():
            return np.broadcast_to(np.eye(size), covariance.shape)
        variances = np.maximum(covariance.diagonal(0, 1, 2), 0)
        typical = (variances + 0.01 * mean**2).mean(1, keepdims=True)
        doubt = _SHRINKAGE * size * self._redundancy / self._count * (variances + typical) / 2
        covariance[:, range(size), range(size)] += doubt + _DAMPING * typical + (typical == 0)
        return np.asarray(covariance)


@dataclass(frozen=True)
class RoundedWeight:
    """Holds symmetric int8 codes with a scale for each output, and what to add to the bias."""

    codes: Value
    correction: Array


def full_scales(weight: Array) -> Array:
    """Returns the scales that give each output channel's largest weight the largest code."""
    peaks = np.abs(weight.reshape(len(weight), -1)).max(1)
    return np.asarray(peaks.astype(np.float64) / code_limits(8)[1])


def code_limits(bits: int) -> tuple[int, int]:
    """Returns the least and the greatest code of a weight. Only 4 bits need their extra code."""
    return (-8, 7) if bits == 4 else (-127, 127)


def best_scales(weight: Array, bits: int) -> Array:
    """Returns a scale for each output channel. With 4 bits, clipping the largest weights pays."""
    low, high = code_limits(bits)
    scales = full_scales(weight) * (code_limits(8)[1] / high)
    rows = weight.reshape(len(weight), -1)
    count = max(_WEIGHTS_PER_SEARCH // rows.shape[1], 1)
    for start in range(0, len(rows), count) if bits == 4 else ():
        block = slice(start, start + count)
        steps = rows[block] / np.maximum(scales[block, None], 1e-30).astype(np.float32)
        errors = [
            np.square(np.clip(np.rint(steps / share), low, high) * share - steps).sum(1)
            for share in _CLIPPINGS.tolist()
        ]
        scales[block] *= _CLIPPINGS[np.argmin(errors, 0)]
    return scales


def round_weight(
    weight: Array, scales: Array, moments: InputMoments | None, bits: int = 8
) -> RoundedWeight:
    """Rounds a weight to codes of these scales. Without moments, each goes to the nearest."""
    scales = np.maximum(scales, np.finfo(np.float32).tiny).astype(np.float32)
    steps = weight.astype(np.float32) / scales.reshape(-1, *(1,) * (weight.ndim - 1))
    if moments is None:
        codes, correction = np.clip(np.rint(steps), *code_limits(bits)), np.zeros(len(weight))
    else:
        by_channel = np.moveaxis(steps, -1, 1)
        ideal = by_channel.reshape(moments.groups, len(weight) // moments.groups, -1)
        parts = [
            compensated(ideal[..., block], moments.covariance(index), code_limits(bits))
            for index, block in enumerate(moments.blocks)
        ]
        rounded = np.concatenate(parts, -1)
        correction = ((ideal - rounded) @ moments.mean()[..., None]).ravel() * scales
        codes = np.moveaxis(rounded.reshape(by_channel.shape), 1, -1)
    quantization = Quantization(tuple(scales.tolist()), 0, 0)
    stored = constant(np.ascontiguousarray(codes, np.int8), DType.INT8, quantization)
    return RoundedWeight(stored, correction)


def compensated(
    ideal: Array, covariance: Array, limits: tuple[int, int], scales: Array | None = None
) -> Array:
    """Finds integers near `[groups, outputs, inputs]` with a small `error @ covariance @ error`.

    With `covariance = L @ L.T` that is the length of `error @ L`. Going from the last input to the
    first, each choice of a code settles one element of that. The liveliest inputs go last in `L`.
    With `scales`, one for each weight, it is the integers times those that are near.
    """
    order = np.argsort(covariance.diagonal(0, 1, 2).sum(0), kind="stable")
    factor = np.linalg.cholesky(covariance[:, order][:, :, order])
    feedback = (factor / factor.diagonal(0, 1, 2)[:, None]).transpose(0, 2, 1)
    feedback = np.ascontiguousarray(feedback, np.float32)
    wanted = np.ascontiguousarray(ideal.transpose(0, 2, 1)[:, order])
    steps = None if scales is None else np.ascontiguousarray(scales.transpose(0, 2, 1)[:, order])
    codes, errors = np.empty_like(wanted), np.zeros_like(wanted)
    for stop in range(len(order), 0, -_COLUMNS_PER_UPDATE):
        start = max(stop - _COLUMNS_PER_UPDATE, 0)
        targets = wanted[:, start:stop] + feedback[:, start:stop, stop:] @ errors[:, stop:]
        for j in reversed(range(start, stop)):
            recent = feedback[:, j, None, j + 1 : stop] @ errors[:, j + 1 : stop]
            target = targets[:, j - start] + recent[:, 0]
            step = 1 if steps is None else steps[:, j]
            codes[:, j] = np.rint(target / step).clip(*limits)
            errors[:, j] = wanted[:, j] - codes[:, j] * step
    return codes[:, np.argsort(order)].transpose(0, 2, 1)
