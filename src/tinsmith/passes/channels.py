"""Picks some output channels of a layer, with the scales and multipliers that belong to them.

Passes that split or prune a layer need this, since quantization parameters run along the channels.
"""

from dataclasses import replace

from tinsmith.ir import Array, Quantization, Value, constant
from tinsmith.ops.quantized.primitives import Rescale


def scales_of_channels(parameter: Value, channels: Array) -> Quantization | None:
    quantization = parameter.type.quantization
    if quantization is None or quantization.axis is None:
        return quantization
    return replace(quantization, scales=tuple(quantization.scales[index] for index in channels))


def parameter_of_channels(parameter: Value, channels: Array) -> Value:
    """Returns these rows of a constant weight or bias."""
    assert parameter.data is not None
    return constant(parameter.data[channels], None, scales_of_channels(parameter, channels))


def rescale_of_channels(rescale: Rescale, channels: Array) -> Rescale:
    if len(rescale.multipliers) == 1:
        return rescale
    multipliers = tuple(rescale.multipliers[index] for index in channels)
    return replace(
        rescale, multipliers=multipliers, shifts=tuple(rescale.shifts[i] for i in channels)
    )
