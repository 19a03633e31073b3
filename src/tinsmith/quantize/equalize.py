"""Evens out the ranges of an activation's channels, which all share one scale.

A channel can be multiplied by a positive gain in the weights that make it, and divided again in
those that read it. The float results stay the same. That moves error from the activation to the
readers' weights, so each stream of channels gets the gains for which both together are least.
`streams.py` finds the streams, and says how gains get past a norm or a hard-swish.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tinsmith.ir import Array, Builder, Graph, Node, Op, Value, rebuilt
from tinsmith.ops.contraction import Weighted
from tinsmith.ops.elementwise import Binary
from tinsmith.quantize.channels import ChannelProfile, grouped_weight, profile
from tinsmith.quantize.forms import carried
from tinsmith.quantize.rounding import code_limits
from tinsmith.quantize.samples import Sample, multiply_adds
from tinsmith.quantize.streams import Stream, find_streams, with_gains

_STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
_CAUTION = 0.25
"""A channel counts as at least this share of the typical one, as few samples may have missed it."""
_MARGIN = 2.0
_WEIGHT_NOISE = 0.5
"""Compensated rounding leaves about this share of the weights' error."""
_WIDENED_NORM_NOISE = 1 / 32
_LEAST_NOISE, _LEAST_GAIN = 2e-4, 3.0
"""Gains that cost an operator must cut a reader's noise, of at least this size, by this factor."""
_LIGHT_LAYER_DEPTH, _LIGHT_LAYER_FACTOR = 256, 8

_Profiles = Mapping[Value, ChannelProfile]


def equalize(
    graph: Graph, samples: Sequence[Sample], weight_bits: int = 8, may_widen: bool = False
) -> tuple[Graph, dict[Value, Array]]:
    """Returns an equivalent graph, and the gains of the channels of its values.

    If a budget `may_widen` layers, a norm's noise counts less, as 16 bits remove it cheaply.
    """
    norm_share = _WIDENED_NORM_NOISE if may_widen else 1.0
    streams = list(find_streams(graph))
    channels = profile(graph, (value for stream in streams for value in stream.values), samples)
    gains: dict[Value, Array] = {}
    with np.errstate(all="ignore"):
        for stream in streams:
            if (best := _best_gains(stream, channels, weight_bits, norm_share)) is not None:
                gains.update(dict.fromkeys(stream.values, best))

    def rebuild(b: Builder, node: Node[Op], inputs: list[Value]) -> Sequence[Value] | None:
        return with_gains(b, node, inputs, gains)

    equalized, new = rebuilt(graph, rebuild)
    return equalized, {new[value]: gain for value, gain in gains.items()}


def _best_gains(
    stream: Stream, channels: _Profiles, weight_bits: int, norm_share: float
) -> Array | None:
    peaks = {value: _likely_peaks(value, channels) for value in stream.stored}
    known = np.array([peak for value, peak in peaks.items() if channels[value].has_enough_rows])
    if not known.size or not stream.readers:
        return None
    candidates = _candidates(known, stream.adds_work)
    # The variance that rounding a tensor adds to each channel, for each candidate.
    roundings = {
        value: ((candidates * peak).max(1, keepdims=True) / 255 / candidates) ** 2
        * (channels[value].active / channels[value].rows / 12)
        for value, peak in peaks.items()
    }
    total = np.sum(list(roundings.values()), 0)
    noise = np.zeros(len(candidates))
    for node in stream.readers:
        x = node.inputs[0]
        if isinstance(node.op, Weighted):
            noise += _layer_noise(node, channels[x], total, candidates, weight_bits)
        else:
            reach = np.square(np.asarray(node.inputs[1].data))
            summands = x.producer.inputs if x.made_by(Binary) and x.producer else ()
            own = np.sum([roundings[value] for value in (x, *summands) if value in roundings], 0)
            noise += norm_share * own @ reach / (channels[x].variance @ reach)
    best = int(np.argmin(noise)) if np.isfinite(noise).all() else 0
    least_noise = sum(map(_least_noise, stream.readers))
    is_worth_it = noise[0] > max(least_noise, _LEAST_GAIN * noise[best])
    return candidates[best] if best and (is_worth_it or not stream.adds_work) else None


def _least_noise(reader: Node[Op]) -> float:
    """Added operators weigh more before a layer that does little with each element it reads."""
    is_light = 0 < multiply_adds(reader) < _LIGHT_LAYER_DEPTH * reader.inputs[0].type.size
    return _LEAST_NOISE * (_LIGHT_LAYER_FACTOR if is_light else 1)


def _candidates(peaks: Array, has_outliers: bool) -> Array:
    """Returns rows of gains to try, from each tensor's peaks. The first changes nothing."""
    shares = peaks / peaks.max(1, keepdims=True)
    widths, caution = [shares.max(0)], _CAUTION
    if has_outliers:
        # One even tensor, such as a small branch of a residual sum, must not hide the outliers.
        widths, caution = [*widths, shares.mean(0), peaks.max(0) / peaks.max()], _CAUTION / 16
    widths = [np.maximum(width, caution * np.median(width[width > 0])) for width in widths]
    return np.array([width**-strength for width in widths for strength in _STRENGTHS])


def _likely_peaks(value: Value, channels: _Profiles) -> Array:
    """A ReLU's channel that rarely fired may yet go as far as its spread before the ReLU allows."""
    before = value
    while before.producer and carried(before.producer) and before.producer.inputs[0] in channels:
        before = before.producer.inputs[0]
    return np.asarray(channels[value].peak + _MARGIN * np.sqrt(channels[before].variance))


def _layer_noise(
    node: Node[Op], x: ChannelProfile, rounding: Array, candidates: Array, weight_bits: int
) -> Array:
    """Returns, for each candidate, the noise in a reader's results over their variance."""
    weight = grouped_weight(node).astype(np.float32, copy=False)
    groups, _, taps, depth = weight.shape
    reach, peaks = np.einsum("goti,goti->gi", weight, weight).ravel(), np.abs(weight).max(2)
    gains = candidates.reshape(-1, groups, depth)
    largest = [(peaks / gain[:, None].astype(np.float32)).max(2) for gain in gains]
    steps = np.array(largest) / code_limits(weight_bits)[1]
    inputs = (x.variance.reshape(groups, depth) * gains**2).sum(2) * taps
    from_weights = ((steps**2 / 12).sum(2) * inputs).sum(1)
    return np.asarray((rounding @ reach + _WEIGHT_NOISE * from_weights) / (x.variance @ reach))
