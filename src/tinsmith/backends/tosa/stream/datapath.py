"""The parts that all of the NPU's operations share: reading operands, and finishing a result.

A result is scaled, moved to its zero point, clamped, looked up in a table and then stored.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tinsmith.backends.tosa.stream.arithmetic import (
    U55_ROUNDINGS,
    U85_ROUNDINGS,
    NpuRounding,
    shift_right,
)
from tinsmith.backends.tosa.stream.commands import NpuCommand, Register, ensure
from tinsmith.backends.tosa.stream.memory import OFM, TABLES, FeatureMap, NpuMemory
from tinsmith.ir import Array, Shape
from tinsmith.targets.arm import EthosFamily, EthosTarget

_CHAINED, _NOT_STORED = 2, 3
"""A U85 may pass a result straight to the next operation, or keep it in its accumulators."""
_PERMUTATIONS = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}
_RECORD_BYTES = 10
_U55_FIRST_TABLE = 16
_U85_BYTE_TABLE, _U85_WORD_TABLE, _U85_WIDE_TABLE = 4, 8, 9
_FRACTION_BITS = 7


@dataclass
class SeenConstants:
    """What a stream was seen to compute with, including what a test input leaves without effect."""

    scales: set[float] = field(default_factory=set)
    tables: set[bytes] = field(default_factory=set)
    lows: set[int] = field(default_factory=set)
    highs: set[int] = field(default_factory=set)


class Datapath:
    def __init__(self, target: EthosTarget, regions: NpuMemory) -> None:
        self.target, self.regions = target, regions
        self.is_u85 = target.family is EthosFamily.U85
        self.constants = SeenConstants()
        self._chained: dict[int, Array] = {}

    def read(self, command: NpuCommand, source: FeatureMap, shape: Shape) -> Array:
        """Returns an operand, less its zero point."""
        region = source.region(command)
        if self._storage(command, source) == _CHAINED:
            ensure(region in self._chained, "it reads a chained result that nothing gave")
            values = self._chained[region]
        elif min(shape) <= 0:
            ensure(min(shape) == 0, "its padding is larger than its window")
            values = np.zeros(shape, np.int64)
        else:
            addresses = source.addresses(command, shape)
            values = self.regions.load(region, addresses, source.dtype(command))
        return values - source.zero_point(command)

    def rounding(self, command: NpuCommand) -> NpuRounding:
        """Returns how the result is rounded."""
        if self.is_u85:
            rounding = U85_ROUNDINGS.get(command.bits(Register.OFM_SCALE, 13, 3))
        else:
            rounding = U55_ROUNDINGS.get(command.bits(Register.OFM_PRECISION, 14, 2))
        ensure(rounding, "it rounds in a way that TOSA does not")
        return rounding or NpuRounding.NATURAL

    def global_scale(self, command: NpuCommand, register: Register) -> tuple[int, int]:
        """Returns the multiplier and the shift in a register."""
        return command.bits(register, 16, 32), command.bits(register, 0, 6)

    def note_scales(self, multipliers: ArrayLike, shifts: ArrayLike) -> None:
        scales = np.ldexp(np.asarray(multipliers, float), np.negative(shifts))
        self.constants.scales.update(np.unique(scales).tolist())

    def scaled(self, command: NpuCommand, sums: Array) -> Array:
        """Applies the result's one scale, or else the bias and the scale of each channel."""
        if command.bits(Register.OFM_PRECISION, 8, 1):
            bias, multiplier, shift = np.array([0, *self.global_scale(command, Register.OFM_SCALE)])
        else:
            bias, multiplier, shift = self._channel_records(command)
        self.note_scales(multiplier, shift)
        return shift_right((sums + bias) * multiplier, shift, self.rounding(command))

    def write(self, command: NpuCommand, steps: Array) -> None:
        """Stores a result that is scaled already."""
        storage = self._storage(command, OFM)
        if storage == _NOT_STORED:
            return
        values = np.broadcast_to(steps + OFM.zero_point(command), command.output_shape)
        values = self._looked_up(command, self._clamped(command, values))
        dtype, region = OFM.dtype(command), OFM.region(command)
        if storage == _CHAINED:
            self._chained[region] = values.astype(dtype).astype(np.int64)
            return
        if self.is_u85:
            reversal = command.bits(Register.OFM_PRECISION, 9, 2)
            permutation = _PERMUTATIONS.get(command.bits(Register.OFM_PRECISION, 11, 3))
            ensure(permutation, "it asks for an unknown transposition")
            values = (np.flip(values, reversal - 1) if reversal else values).transpose(permutation)
        self.regions.store(region, OFM.addresses(command, values.shape), dtype, values)

    def has_wide_sums(self, command: NpuCommand) -> bool:
        return command.bits(Register.ACCUMULATOR_FORMAT, 0, 2) == 1

    def _storage(self, command: NpuCommand, tensor: FeatureMap) -> int:
        return command.bits(tensor.precision, 14, 2) if self.is_u85 else 0

    def _channel_records(self, command: NpuCommand) -> tuple[Array, Array, Array]:
        """Returns each channel's bias, multiplier and shift. A U65's cores take turns with them."""
        depth, region = command.output_shape[2], command.bits(Register.SCALE_REGION, 0, 3)
        cores = 1 if self.is_u85 else self.target.cores
        records = np.empty((depth, _RECORD_BYTES), np.int64)
        for core, base in enumerate(
            (Register.SCALE_BASE, Register.SCALE1_BASE)[: min(cores, depth)]
        ):
            share = records[core::cores]
            stored = self.regions.bytes_at(region, command.address(base), share.size)
            share[...] = stored.reshape(share.shape)
        bias_end, multiplier_end = (
            (6 if self.has_wide_sums(command) else 4, 8) if self.is_u85 else (5, 9)
        )
        bias, multiplier = (
            (part << 8 * np.arange(part.shape[1])).sum(1)
            for part in (records[:, :bias_end], records[:, bias_end:multiplier_end])
        )
        return wrapped(bias, 8 * bias_end), multiplier, records[:, multiplier_end] & 0x3F

    def _clamped(self, command: NpuCommand, values: Array) -> Array:
        dtype, clipping = OFM.dtype(command), command.bits(Register.ACTIVATION, 12, 3)
        if clipping if self.is_u85 else dtype.itemsize > 2 and not clipping:
            return values
        read = command.signed if dtype.kind == "i" else command.bits
        low, high = read(Register.ACTIVATION_MIN), read(Register.ACTIVATION_MAX)
        self.constants.lows.add(low)
        self.constants.highs.add(high)
        return np.clip(values, low, high)

    def _looked_up(self, command: NpuCommand, codes: Array) -> Array:
        """Applies a table of 256 bytes, or of 512 pairs of a base and a slope to interpolate by."""
        function, size = command.bits(Register.ACTIVATION, 0, 5), OFM.dtype(command).itemsize
        if not function:
            return codes
        if self.is_u85:
            slot = command.bits(Register.ACTIVATION, 5, 3)
            is_known = (function, size) in (
                (_U85_BYTE_TABLE, 1),
                (_U85_WORD_TABLE, 2),
                (_U85_WIDE_TABLE, 4),
            )
        else:
            slot = function - _U55_FIRST_TABLE
            is_known = slot >= 0 and size <= 2
        ensure(is_known, "it applies an activation function that is no table of TOSA's")
        start = self.target.table_address + 256 * slot
        if size == 1:
            table = self.regions.bytes_at(TABLES, start, 256).view(np.int8)
            self.constants.tables.add(table.tobytes())
            return np.asarray(table[codes + 128 & 0xFF])
        bases, slopes = self.regions.bytes_at(TABLES, start, 2048).view("<i2").reshape(-1, 2).T
        self.constants.tables.update((bases.tobytes(), slopes.tobytes()))
        entry, fraction = np.divmod(codes + 32768 & 0xFFFF, 1 << _FRACTION_BITS)
        fine = (bases[entry].astype(np.int64) << _FRACTION_BITS) + slopes[entry] * fraction
        if size == 4:
            return np.asarray(fine)
        self.note_scales(1, _FRACTION_BITS)
        return shift_right(fine, _FRACTION_BITS, NpuRounding.NATURAL)


def wrapped(x: Array, bits: int) -> Array:
    """Returns what a signed register of this width keeps of each number."""
    return x << 64 - bits >> 64 - bits
