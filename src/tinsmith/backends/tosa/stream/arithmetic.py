"""The NPU's arithmetic on int64 arrays: scaling, elementwise functions and sliding windows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

import numpy as np
from numpy.typing import ArrayLike

from tinsmith.backends.tosa.stream.commands import NpuCommand, Register
from tinsmith.ir import Array


class NpuRounding(Enum):
    NATURAL = auto()
    """To the nearest, with ties upwards, as TOSA's single rounding."""
    DOUBLE = auto()
    """TensorFlow Lite's, which rounds first at bit 31 and then at the shift."""
    TOWARD_ZERO = auto()
    DOWN = auto()


U55_ROUNDINGS = {0: NpuRounding.DOUBLE, 1: NpuRounding.TOWARD_ZERO, 2: NpuRounding.NATURAL}
U85_ROUNDINGS = {
    0: NpuRounding.DOUBLE,
    1: NpuRounding.NATURAL,
    4: NpuRounding.TOWARD_ZERO,
    5: NpuRounding.DOWN,
}


def shift_right(x: Array, shift: ArrayLike, rounding: NpuRounding, first_bit: int = 31) -> Array:
    """Divides by a power of two. `first_bit` is where double rounding rounds first."""
    shifts = np.asarray(shift, np.int64)
    if rounding is NpuRounding.DOWN:
        return np.asarray(x >> shifts)
    if rounding is NpuRounding.TOWARD_ZERO:
        return np.asarray(np.sign(x) * (np.abs(x) >> shifts))
    if rounding is NpuRounding.DOUBLE:
        x = x + np.where(x < 0, -1, 1) * (shifts > first_bit) * (1 << first_bit - 1)
    return np.asarray(x + (1 << shifts >> 1) >> shifts)


class ElementwiseMode(IntEnum):
    """The modes of the elementwise operation."""

    MUL = 0
    ADD = 1
    SUB = 2
    ABS = 6
    COUNT_LEADING_ZEROS = 7
    SHIFT_RIGHT = 8
    NOT = 36


UNARY: Mapping[int, Callable[[Array], Array]] = {
    ElementwiseMode.ABS: np.abs,
    ElementwiseMode.COUNT_LEADING_ZEROS: lambda x: np.where(x < 0, 0, 32 - np.frexp(x)[1]),
    ElementwiseMode.NOT: np.invert,
}
BINARY: Mapping[int, Callable[[Array, Array], Array]] = {
    ElementwiseMode.MUL: np.multiply,
    ElementwiseMode.ADD: np.add,
    ElementwiseMode.SUB: np.subtract,
    3: np.minimum,
    4: np.maximum,
    9: np.left_shift,
    11: lambda a, b: np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1)),
    # The NPU's true has every bit set.
    16: lambda a, b: -1 * (a == b),
    17: lambda a, b: -1 * (a != b),
    18: lambda a, b: -1 * (a >= b),
    19: lambda a, b: -1 * (a > b),
    33: np.bitwise_and,
    34: np.bitwise_or,
    35: np.bitwise_xor,
    42: lambda a, b: a & ~b,
}


class PoolingMode(IntEnum):
    """The modes of the pooling operation. The U55 and the U65 have the first three."""

    MAX = 0
    AVERAGE = 1
    SUM_OF_CHANNELS = 2
    SUM = 3
    NONE = 4
    MIN = 5
    ARGMAX_X = 6
    ARGMAX_Y = 7


_INSERT_ZEROS = 2


@dataclass(frozen=True)
class NpuWindow:
    """The window of a convolution or a pooling. Each pair is for the height and the width."""

    span: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[tuple[int, int], tuple[int, int]]
    counts: tuple[int, int]
    """How many times it is placed."""
    upscale: int
    """Whether the input is first doubled, by repeating its pixels or by zeros between them."""

    @staticmethod
    def of(command: NpuCommand) -> "NpuWindow":
        def bit(position: int) -> int:
            return command.bits(Register.KERNEL_STRIDE, position, 1)

        return NpuWindow(
            (command.extent(Register.KERNEL_HEIGHT_M1), command.extent(Register.KERNEL_WIDTH_M1)),
            (1 + bit(1) + 2 * bit(9), 1 + bit(0) + 2 * bit(6)),
            (1 + bit(4), 1 + bit(3)),
            (
                (command.bits(Register.PAD_TOP), command.bits(Register.PAD_BOTTOM)),
                (command.bits(Register.PAD_LEFT), command.bits(Register.PAD_RIGHT)),
            ),
            command.output_shape[:2],
            command.bits(Register.IFM_UPSCALE, 0, 2),
        )

    @property
    def size(self) -> tuple[int, ...]:
        """The taps along each axis."""
        return tuple((n - 1) // d + 1 for n, d in zip(self.span, self.dilation, strict=True))

    @property
    def input_extents(self) -> tuple[int, ...]:
        """The height and the width that it reads. No register holds them."""
        return tuple(-(-extent // 2) if self.upscale else extent for extent in self._covered)

    def taps(self, x: Array, fill: float) -> Iterator[Array]:
        """Yields, for each tap in row order, the input that it sees at every place."""
        if self.upscale:
            doubled = x.repeat(2, 0).repeat(2, 1)
            if self.upscale == _INSERT_ZEROS:
                doubled[1::2] = doubled[:, 1::2] = 0
            x = doubled[: self._covered[0], : self._covered[1]]
        if any(map(any, self.padding)):
            x = np.pad(x, (*self.padding, (0, 0)), constant_values=fill)
        (rows, columns), (down, across) = self.counts, self.stride
        for top in range(0, self.span[0], self.dilation[0]):
            for left in range(0, self.span[1], self.dilation[1]):
                yield x[top::down, left::across][:rows, :columns]

    @property
    def _covered(self) -> tuple[int, ...]:
        axes = zip(self.counts, self.stride, self.span, self.padding, strict=True)
        return tuple((count - 1) * stride + span - sum(pad) for count, stride, span, pad in axes)
