"""Recovers a convolution's weights from the compressed streams that the NPU's cores read.

A stream holds weights in the order in which the multipliers use them: block by block of channels,
and padded with zeros to whole steps of the hardware. That order differs between the families.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinsmith.backends.tosa.stream.commands import ensure
from tinsmith.ir import Array, Shape
from tinsmith.kernels.code import round_up

_SUBKERNEL = 8
"""A window is cut into parts that span at most this many pixels a side."""
_U85_RUN = 4
"""The cores of a U85 take turns with runs of this many output channels."""
_FAST_HEADER_BYTES = 32


@dataclass(frozen=True)
class WeightLayout:
    """All that the order of a convolution's weights depends on."""

    shape: Shape
    """Output channels, height, width and input channels, which are 1 if it is depthwise."""
    stride: tuple[int, int]
    dilation: tuple[int, int]
    is_depthwise: bool
    is_kernel_first: bool
    """Whether the NPU walks the window before the input channels, as it does for few of those."""
    has_wide_inputs: bool
    block_depth: int
    """The output channels in one block of work."""
    step_depth: int
    """The output channels that the multipliers cover at once."""
    macs: int
    cores: int
    is_u85: bool = False
    is_fast: bool = False
    is_sparse: bool = False


@functools.lru_cache(maxsize=64)
def decode_weights(streams: tuple[bytes, ...], layout: WeightLayout) -> Array:
    """Returns the weights in `layout.shape`. The stripes of a layer ask for the same ones."""
    numbers = [(_decode_fast if layout.is_fast else _decode_standard)(s) for s in streams]
    if layout.is_u85:
        return _arrange_for_u85(numbers, layout)
    weights = np.zeros(layout.shape, np.int16)
    for core, stream in enumerate(numbers):
        block_depth = len(range(core, layout.block_depth, layout.cores))
        _arrange_for_u55(weights[core :: layout.cores], _WeightReader(stream), layout, block_depth)
    return weights


def _decode_standard(stream: bytes) -> Array:
    from ethosu import mlw_codec

    return np.array(mlw_codec.decode(bytearray(stream)) if stream else [], np.int16)


def _decode_fast(stream: bytes) -> Array:
    """Decodes the U85's fixed-width format: plain bytes, or 2-bit or 4-bit indices of a palette."""
    header = int.from_bytes(stream[:_FAST_HEADER_BYTES], "little")
    body = np.frombuffer(stream[_FAST_HEADER_BYTES:], np.uint8)
    if header & 1:
        return body.view(np.int8).astype(np.int16) - np.uint8(header >> 104 & 0xFF).view(np.int8)
    entries = np.array([header >> 112 + 9 * index & 0x1FF for index in range(16)], np.int16)
    palette = np.where(entries & 1, -(entries >> 1), entries >> 1)
    width = 2 if header & 2 else 4
    return np.ravel(palette[body[:, None] >> np.arange(0, 8, width) & (1 << width) - 1])


class _WeightReader:
    def __init__(self, numbers: Array) -> None:
        self._rest = numbers

    def take(self, *shape: int) -> Array:
        count = math.prod(shape)
        ensure(count <= len(self._rest), "a layer's weights end too soon")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken.reshape(shape)


def _parts(extent: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, extent, size)]


def _steps(extent: int, size: int) -> int:
    return -(-extent // size)


def _arrange_for_u55(
    weights: Array, reader: _WeightReader, layout: WeightLayout, block: int
) -> None:
    """Fills one core's share of the weights."""
    outputs, height, width, inputs = weights.shape
    is_by_taps = layout.is_depthwise or layout.is_kernel_first
    input_block = 16 if is_by_taps or layout.has_wide_inputs else 32
    input_step = 1 if layout.is_depthwise else 8
    tap_multiple = 2 if layout.has_wide_inputs and not layout.is_depthwise else 4
    tall, wide = (_SUBKERNEL // dilation for dilation in layout.dilation)
    parts = (
        weights[o, y, x, i]
        for o in _parts(outputs, block)
        for i in _parts(inputs, input_block)
        for y in _parts(height, tall)
        for x in _parts(width, wide)
    )
    for part in parts:
        depth, rows, columns, channels = part.shape
        taps = round_up(rows * columns, tap_multiple if is_by_taps else 1)
        outer, inner = (_steps(channels, input_step), 1) if is_by_taps else (1, input_block // 8)
        steps = _steps(depth, layout.step_depth)
        stored = reader.take(outer, steps, taps, inner, layout.step_depth, input_step)
        padded = stored.transpose(1, 4, 2, 0, 3, 5).reshape(steps * layout.step_depth, taps, -1)
        part[...] = padded[:depth, : rows * columns, :channels].reshape(part.shape)


def _arrange_for_u85(streams: list[Array], layout: WeightLayout) -> Array:
    input_block, input_step, tap_multiple = _u85_steps(layout)
    cores, depth_step = layout.cores, layout.step_depth
    if layout.is_fast:
        # The one stream holds a step of each core's in turn.
        size = depth_step * input_step * tap_multiple // cores
        turns = _WeightReader(streams[0]).take(len(streams[0]) // (cores * size), cores, size)
        streams = [turns[:, core].ravel() for core in range(cores)]
    readers = [_WeightReader(stream) for stream in streams]
    run = 1 if layout.is_depthwise else 16 if layout.is_sparse else 8
    weights = np.zeros(layout.shape, np.int16)
    for part in _u85_parts(weights, layout, input_block):
        depth, rows, columns, channels = part.shape
        slots = _u85_tap_order(rows, columns, layout, tap_multiple)
        outer, steps = _steps(channels, input_step), _steps(depth, depth_step)
        shape = (outer, steps, len(slots), input_step // run, depth_step // _U85_RUN // cores)
        stored = np.stack([reader.take(*shape, _U85_RUN, run) for reader in readers], 5)
        padded = stored.transpose(1, 4, 5, 6, 2, 0, 3, 7).reshape(
            steps * depth_step, len(slots), -1
        )
        taps = [slots.index(tap) for tap in range(rows * columns)]
        part[...] = padded[:depth, taps, :channels].reshape(part.shape)
    return weights


def _u85_steps(layout: WeightLayout) -> tuple[int, int, int]:
    """Returns the input channels in a block and in a step, and what taps are padded up to."""
    is_wide, is_sparse = layout.has_wide_inputs, layout.is_sparse
    if layout.is_depthwise:
        return 1, 1, 10
    if layout.is_kernel_first:
        return 16, 8 if is_wide and not is_sparse else 16, 10 if is_wide or is_sparse else 5
    if layout.macs <= 256 and layout.step_depth == 16 and not is_sparse:
        return 32, 32, 1
    block = 128 if is_sparse and not is_wide else 64
    return block, block, 1


def _u85_parts(weights: Array, layout: WeightLayout, input_block: int) -> Iterator[Array]:
    """Yields views of the weights in order. Every second block walks its inputs backwards."""
    outputs, height, width, inputs = weights.shape
    tall, wide = (_SUBKERNEL // dilation for dilation in layout.dilation)
    for number, o in enumerate(_parts(outputs, layout.block_depth)):
        for i in _parts(inputs, input_block)[:: -1 if number % 2 else 1]:
            for x in _parts(width, wide):
                yield from (weights[o, y, x, i] for y in _parts(height, tall))


def _u85_tap_order(rows: int, columns: int, layout: WeightLayout, multiple: int) -> list[int]:
    """Returns the flat index of the tap in each slot of the stream, or -1 for padding.

    The taps snake through the window, one phase of the stride after another.
    """
    down, across = layout.stride if layout.is_depthwise or layout.is_kernel_first else (1, 1)
    taps = [
        y * columns + x
        for top in range(down)
        for left in range(across)
        for line, y in enumerate(range(top, rows, down))
        for x in range(left, columns, across)[:: -1 if line % 2 else 1]
    ]
    gap = 0
    if layout.is_depthwise and (layout.has_wide_inputs or layout.macs > 256):
        gap = 2 if layout.macs <= 512 else 6
    groups = (taps[part] for part in _parts(len(taps), multiple))
    return [tap for group in groups for tap in group + [-1] * (multiple - len(group) + gap)]
