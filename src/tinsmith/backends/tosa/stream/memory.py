"""The memory that a command stream sees, and how a feature map lies in it.

An address is an offset into one of a few regions. A feature map has a height, a width and a depth.
It may be cut into four tiles with addresses of their own, which is how a rolling buffer wraps.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinsmith.backends.tosa.stream.commands import NpuCommand, Register, ensure
from tinsmith.ir import Array, Shape

WEIGHTS, SCRATCH, FAST_SCRATCH = 0, 1, 2
TABLES = -1
"""The NPU's own RAM, which holds its look-up tables."""

_BRICK = 16
"""In the blocked layout, this many channels of a pixel lie together."""


class NpuMemory:
    """The bytes of each region. Any access outside them, or write to the weights, is an error."""

    def __init__(self, contents: Mapping[int, Array]) -> None:
        self._contents = contents

    def bytes_at(self, region: int, address: int, length: int) -> Array:
        """Returns a view, which cannot be written if it is of the weights."""
        content = self._contents.get(region, np.empty(0, np.uint8))
        is_inside = 0 <= address <= address + length <= len(content)
        ensure(is_inside, f"it reaches outside the {len(content):,} bytes of region {region}")
        return content[address : address + length]

    def store_bytes(self, region: int, address: int, data: Array) -> None:
        ensure(region != WEIGHTS, "it writes to the weights")
        self.bytes_at(region, address, data.nbytes)[:] = np.ravel(data).view(np.uint8)

    def load(self, region: int, addresses: Array, dtype: np.dtype[Any]) -> Array:
        elements, indices = self._elements(region, addresses, dtype)
        return np.asarray(elements[indices], np.int64)

    def store(self, region: int, addresses: Array, dtype: np.dtype[Any], values: Array) -> None:
        ensure(region != WEIGHTS, "it writes to the weights")
        elements, indices = self._elements(region, addresses, dtype)
        elements[indices] = values.astype(dtype)

    def _elements(self, region: int, addresses: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        first, last = int(addresses.min()), int(addresses.max())
        ensure(not np.any(addresses & dtype.itemsize - 1), "it uses a misaligned address")
        elements = self.bytes_at(region, first, last - first + dtype.itemsize).view(dtype)
        return elements, addresses - first >> dtype.itemsize.bit_length() - 1


@dataclass(frozen=True)
class FeatureMap:
    """One of an operation's three tensors. Their registers differ only by these offsets."""

    precision: Register
    size_bit: int
    """Where the element's size is in the precision register."""
    short_registers: int
    address_registers: int

    def dtype(self, command: NpuCommand) -> np.dtype[Any]:
        kind = "i" if command.bits(self.precision, 0, 1) else "u"
        return np.dtype(f"<{kind}{1 << command.bits(self.precision, self.size_bit, 2)}")

    def zero_point(self, command: NpuCommand) -> int:
        read = command.signed if self.dtype(command).kind == "i" else command.bits
        return read(self.short_registers + (0x8 if self is OFM else 0x9))

    def region(self, command: NpuCommand) -> int:
        return command.bits(self.short_registers + 0xF, 0, 3)

    def addresses(self, command: NpuCommand, shape: Shape) -> Array:
        """Returns the address of each element."""
        y, x, channel = np.ogrid[: shape[0], : shape[1], : shape[2]]
        left_width, left_height, right_height = (
            command.extent(self.short_registers + n) for n in (0xA, 0xB, 0xC)
        )
        *bases, x_stride, y_stride, brick_stride = (
            command.address(self.address_registers + n) for n in range(7)
        )
        is_right = x >= left_width
        top_height = np.where(is_right, right_height, left_height)
        is_lower = y >= top_height
        size = self.dtype(command).itemsize
        if command.bits(self.precision, 6, 2):
            x_stride = _BRICK * size
            within = channel // _BRICK * brick_stride + channel % _BRICK * size
        else:
            within = channel * size
        rows, columns = y - is_lower * top_height, x - is_right * left_width
        pixels = np.array(bases)[2 * is_lower + is_right] + rows * y_stride + columns * x_stride
        return np.asarray(pixels + within)


IFM = FeatureMap(Register.IFM_PRECISION, 2, 0x100, 0x4000)
IFM2 = FeatureMap(Register.IFM2_PRECISION, 2, 0x180, 0x4080)
OFM = FeatureMap(Register.OFM_PRECISION, 1, 0x110, 0x4010)
