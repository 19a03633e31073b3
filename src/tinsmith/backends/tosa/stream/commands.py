"""Decodes the bytes of a command stream into operations, each with the registers that it sees.

A stream is a sequence of little-endian words. The low half of a word is a code, and the high half
is a parameter. A code with bit 14 set takes one more word. Most codes set a register, which keeps
its value until it is set again.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tinsmith.errors import ToolchainError

_MAGIC = b"COP1"
_DRIVER_CONFIGURATION, _DRIVER_COMMANDS = 1, 2
_FIRST_REGISTER = 0x100
_HAS_PAYLOAD = 0x4000


class StreamError(ToolchainError):
    """The stream does something that no correct one does. The message says what, on one line."""


def ensure(condition: object, otherwise: str) -> None:
    if not condition:
        raise StreamError(otherwise)


class NpuOpcode(IntEnum):
    STOP = 0x00
    CONVOLUTION = 0x02
    DEPTHWISE = 0x03
    POOL = 0x05
    ELEMENTWISE = 0x06
    RESIZE = 0x07
    DMA = 0x10
    DMA_WAIT = 0x11
    KERNEL_WAIT = 0x12


class Register(IntEnum):
    """The registers, by Arm's names. IFM and OFM are the input and the output feature map.

    A name that ends in `_M1` holds its value less one. `memory.py` has those that place a
    feature map in memory.
    """

    PAD_TOP = 0x100
    PAD_LEFT = 0x101
    PAD_RIGHT = 0x102
    PAD_BOTTOM = 0x103
    IFM_DEPTH_M1 = 0x104
    IFM_PRECISION = 0x105
    IFM_UPSCALE = 0x107
    IFM_BROADCAST = 0x108
    OFM_WIDTH_M1 = 0x111
    OFM_HEIGHT_M1 = 0x112
    OFM_DEPTH_M1 = 0x113
    OFM_PRECISION = 0x114
    OFM_BLOCK_DEPTH_M1 = 0x117
    KERNEL_WIDTH_M1 = 0x120
    KERNEL_HEIGHT_M1 = 0x121
    KERNEL_STRIDE = 0x122
    PARALLEL_MODE = 0x123
    ACCUMULATOR_FORMAT = 0x124
    ACTIVATION = 0x125
    ACTIVATION_MIN = 0x126
    ACTIVATION_MAX = 0x127
    WEIGHT_REGION = 0x128
    SCALE_REGION = 0x129
    RESIZE_X_SCALE_M1 = 0x12A
    RESIZE_Y_SCALE_M1 = 0x12B
    RESIZE_X_OFFSET = 0x12C
    RESIZE_Y_OFFSET = 0x12D
    WEIGHT_FORMAT = 0x12E
    DMA_SOURCE_REGION = 0x130
    DMA_TARGET_REGION = 0x131
    DMA_ROWS = 0x132
    DMA_PLANES = 0x133
    DMA_INDEX_REGION = 0x134
    IFM2_BROADCAST = 0x180
    IFM2_SCALAR = 0x181
    IFM2_PRECISION = 0x185
    WEIGHT_BASE = 0x4020
    SCALE_BASE = 0x4022
    OFM_SCALE = 0x4024
    FIRST_OPERAND_SCALE = 0x4025
    SECOND_OPERAND_SCALE = 0x4026
    SCALAR = 0x4027
    DMA_SOURCE = 0x4030
    DMA_TARGET = 0x4031
    DMA_LENGTH = 0x4032
    DMA_SOURCE_STRIDE = 0x4033
    DMA_TARGET_STRIDE = 0x4035
    DMA_INDEX = 0x4037
    DMA_INDEX_MAX = 0x4038
    WEIGHT1_BASE = 0x4090
    SCALE1_BASE = 0x4092
    RESIZE_X_STEP = 0x4096
    RESIZE_Y_STEP = 0x4097


@dataclass(frozen=True)
class NpuCommand:
    """One operation of the NPU."""

    opcode: NpuOpcode
    mode: int
    """Which pooling, elementwise function or resizing it is."""
    registers: Mapping[int, int]
    """Each register's parameter, with its payload above that, from bit 16 on."""

    def bits(self, register: int, first: int = 0, count: int = 16) -> int:
        ensure(register in self.registers, f"it reads register {register:#x} before setting it")
        return self.registers[register] >> first & (1 << count) - 1

    def signed(self, register: int, first: int = 0, count: int = 16) -> int:
        sign = 1 << count - 1
        return (self.bits(register, first, count) ^ sign) - sign

    def extent(self, register: int) -> int:
        """Returns the value of a register that stores it less one."""
        return self.bits(register) + 1

    def address(self, register: int) -> int:
        """Returns a signed address or stride, whose top 8 of 40 bits are in the parameter."""
        return self.signed(register, 0, 8) << 32 | self.bits(register, 16, 32)

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """The height, the width and the depth of the result."""
        return (
            self.extent(Register.OFM_HEIGHT_M1),
            self.extent(Register.OFM_WIDTH_M1),
            self.extent(Register.OFM_DEPTH_M1),
        )


def decode(stream: bytes) -> Iterator[NpuCommand]:
    """Yields the operations that compute or copy, in order."""
    words = iter(_npu_words(stream))
    registers: dict[int, int] = {}
    for word in words:
        code, parameter = word & 0xFFFF, word >> 16
        if code >= _FIRST_REGISTER:
            registers[code] = parameter | (next(words, 0) << 16 if code & _HAS_PAYLOAD else 0)
            continue
        ensure(code in list(NpuOpcode), f"it holds the unknown operation {code:#x}")
        if code == NpuOpcode.STOP:
            return
        if code not in (NpuOpcode.DMA_WAIT, NpuOpcode.KERNEL_WAIT):
            yield NpuCommand(NpuOpcode(code), parameter, dict(registers))
    raise StreamError("it never stops")


def _npu_words(stream: bytes) -> list[int]:
    """Returns the words that follow the header, which is for the driver."""
    ensure(stream.startswith(_MAGIC), "it lacks the driver's header")
    words: list[int] = np.frombuffer(stream, "<u4", len(stream) // 4).tolist()
    position = 1
    while position < len(words) and words[position] & 0xFF != _DRIVER_COMMANDS:
        position += 3 if words[position] & 0xFF == _DRIVER_CONFIGURATION else 1
    ensure(position < len(words), "its header announces no commands")
    count = (words[position] >> 8 & 0xFF) << 16 | words[position] >> 16
    return words[position + 1 :][:count]
