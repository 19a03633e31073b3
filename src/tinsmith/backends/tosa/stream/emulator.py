"""Executes the operations of a command stream, one after another, on the given memory."""

import functools
from collections.abc import Callable

import numpy as np

from tinsmith.backends.tosa.stream.arithmetic import (
    BINARY,
    U55_ROUNDINGS,
    U85_ROUNDINGS,
    UNARY,
    ElementwiseMode,
    NpuRounding,
    NpuWindow,
    PoolingMode,
    shift_right,
)
from tinsmith.backends.tosa.stream.commands import NpuCommand, NpuOpcode, Register, decode, ensure
from tinsmith.backends.tosa.stream.datapath import Datapath, wrapped
from tinsmith.backends.tosa.stream.memory import IFM, IFM2, OFM, FeatureMap
from tinsmith.backends.tosa.stream.transfers import transfer
from tinsmith.backends.tosa.stream.weights import WeightLayout, decode_weights
from tinsmith.ir import Array, DType
from tinsmith.ops.quantized.binary import ANCHORS

_KEEP_SUMS, _SUMS_FROM_IFM2 = 1, 2
_PIXELS_PER_STEP = (1, 2, 4, 4, 8, 16)
"""The pixels of each of a U85's shapes of a step, which shares its multipliers among them."""
_NEAREST = 2
_U85_SCALAR, _U55_SCALAR, _U55_SWAPPED = 0x8, 0x80, 0x40
_BEYOND = 1 << 40


class Emulator(Datapath):
    _sums: Array | None = None
    """A U85's accumulators, which an operation may leave for the next one to go on from."""

    def run(self, stream: bytes) -> None:
        operations: dict[NpuOpcode, Callable[[NpuCommand], None]] = {
            NpuOpcode.CONVOLUTION: self._convolve,
            NpuOpcode.DEPTHWISE: self._convolve,
            NpuOpcode.POOL: self._pool,
            NpuOpcode.ELEMENTWISE: self._elementwise,
            NpuOpcode.RESIZE: self._resize,
            NpuOpcode.DMA: functools.partial(transfer, self.regions, self.is_u85),
        }
        for command in decode(stream):
            operations[command.opcode](command)

    def _convolve(self, command: NpuCommand) -> None:
        window, (_, _, outputs) = NpuWindow.of(command), command.output_shape
        is_depthwise = command.opcode is NpuOpcode.DEPTHWISE
        depth = outputs if is_depthwise else command.extent(Register.IFM_DEPTH_M1)
        # float64 holds these sums exactly, and multiplies matrices far faster than int64 does.
        x = self.read(command, IFM, (*window.input_extents, depth)).astype(float)
        if command.mode & 1:
            sums = x @ self.read(command, IFM2, (len(x), outputs, depth)).transpose(0, 2, 1)
        else:
            weights = self._weights(command, window, 1 if is_depthwise else depth)
            by_tap = weights.reshape(outputs, -1, weights.shape[-1]).transpose(1, 2, 0)
            sums = np.zeros(command.output_shape)
            for seen, tap in zip(window.taps(x, 0), by_tap.astype(float), strict=True):
                sums += seen * tap if is_depthwise else np.tensordot(seen, tap, 1)
        total = self._accumulated(command, sums.astype(np.int64), np.add)
        bits = (48 if self.is_u85 else 40) if self.has_wide_sums(command) else 32
        self.write(command, self.scaled(command, wrapped(total, bits)))

    def _weights(self, command: NpuCommand, window: NpuWindow, depth: int) -> Array:
        target = self.target
        is_fast = self.is_u85 and bool(command.bits(Register.WEIGHT_FORMAT, 0, 1))
        if self.is_u85:
            shape = command.bits(Register.ACCUMULATOR_FORMAT, 8, 3)
            step_depth = target.macs // (8 * _PIXELS_PER_STEP[shape])
        else:
            step_depth = 4 if target.macs == 32 else 8
        layout = WeightLayout(
            (command.output_shape[2], *window.size, depth),
            window.stride,
            window.dilation,
            is_depthwise=command.opcode is NpuOpcode.DEPTHWISE,
            is_kernel_first=bool(command.bits(Register.KERNEL_STRIDE, 2, 1)),
            has_wide_inputs=IFM.dtype(command).itemsize == 2,
            block_depth=command.extent(Register.OFM_BLOCK_DEPTH_M1),
            step_depth=step_depth,
            macs=target.macs,
            cores=target.cores,
            is_u85=self.is_u85,
            is_fast=is_fast,
            is_sparse=self.is_u85 and bool(command.bits(Register.WEIGHT_FORMAT, 4, 1)),
        )
        # Each core has a register for its stream's address, and the next one is for its length.
        bases = [Register.WEIGHT_BASE, *range(Register.WEIGHT1_BASE, Register.RESIZE_X_STEP, 2)]
        region, streams = command.bits(Register.WEIGHT_REGION, 0, 3), []
        for base in bases[: 1 if is_fast else target.cores]:
            length = command.bits(base + 1, 16, 32)
            address = command.address(base) if length else 0
            streams.append(self.regions.bytes_at(region, address, length).tobytes())
        return decode_weights(tuple(streams), layout)

    def _pool(self, command: NpuCommand) -> None:
        ensure(command.mode in list(PoolingMode), "it asks for an unknown pooling")
        mode, window = PoolingMode(command.mode), NpuWindow.of(command)
        if mode is PoolingMode.NONE:
            pooled = np.zeros(command.output_shape, np.int64)
        elif mode is PoolingMode.SUM_OF_CHANNELS:
            shape = (*window.input_extents, command.extent(Register.IFM_DEPTH_M1))
            pooled = self.read(command, IFM, shape).sum(2, keepdims=True)
        else:
            x = self.read(command, IFM, (*window.input_extents, command.output_shape[2]))
            pooled = self._over_window(mode, window, x)
        combine = {PoolingMode.MAX: np.maximum, PoolingMode.MIN: np.minimum}.get(mode, np.add)
        self.write(command, self.scaled(command, self._accumulated(command, pooled, combine)))

    def _over_window(self, mode: PoolingMode, window: NpuWindow, x: Array) -> Array:
        if mode is PoolingMode.MAX:
            return functools.reduce(np.maximum, window.taps(x, -_BEYOND))
        if mode is PoolingMode.MIN:
            return functools.reduce(np.minimum, window.taps(x, _BEYOND))
        if mode in (PoolingMode.ARGMAX_X, PoolingMode.ARGMAX_Y):
            return np.asarray(np.argmax(list(window.taps(x, -_BEYOND)), 0) << 16)
        total = functools.reduce(np.add, window.taps(x, 0))
        # Without padding, a U55 leaves the division to the scale.
        if mode is PoolingMode.SUM or not (self.is_u85 or any(map(any, window.padding))):
            return total
        count = functools.reduce(np.add, window.taps(np.ones_like(x), 0))
        return np.asarray(
            np.sign(total) * ((2 * np.abs(total) + count) // np.maximum(2 * count, 1))
        )

    def _accumulated(self, command: NpuCommand, sums: Array, combine: np.ufunc) -> Array:
        source = command.bits(Register.ACCUMULATOR_FORMAT, 4, 2) if self.is_u85 else 0
        if source == _SUMS_FROM_IFM2:
            sums = combine(sums, self.read(command, IFM2, command.output_shape))
        elif source == _KEEP_SUMS:
            is_kept = self._sums is not None and self._sums.shape == sums.shape
            ensure(is_kept, "it goes on from sums that are not there")
            sums = combine(sums, self._sums)
        self._sums = sums
        return sums

    def _elementwise(self, command: NpuCommand) -> None:
        function = command.mode
        a, *others = (self._u85_operands if self.is_u85 else self._u55_operands)(command)
        if function in UNARY:
            result = UNARY[function](a)
        elif function == ElementwiseMode.SHIFT_RIGHT:
            result = shift_right(a, others[0], self.rounding(command))
        else:
            ensure(function in BINARY, f"it asks for the unknown elementwise function {function}")
            result = BINARY[function](a, others[0])
        multiplier, shift = self.global_scale(command, Register.OFM_SCALE)
        if not self.is_u85 and 4 in (IFM.dtype(command).itemsize, OFM.dtype(command).itemsize):
            multiplier = 1  # A U55 can only shift what has 32 bits.
        # Vela spells a rescale of 32 bits as a product with its multipliers.
        has_factors = function == ElementwiseMode.MUL and others[0].shape[:2] == (1, 1)
        self.note_scales(np.append(others[0] if has_factors else [], 1) * multiplier, shift)
        self.write(command, shift_right(result * multiplier, shift, self.rounding(command)))

    def _u85_operands(self, command: NpuCommand) -> list[Array]:
        sources = (
            (IFM, Register.IFM_BROADCAST, Register.FIRST_OPERAND_SCALE),
            (IFM2, Register.IFM2_BROADCAST, Register.SECOND_OPERAND_SCALE),
        )
        operands = []
        for source, broadcast, scale in sources[: 1 if command.mode in UNARY else 2]:
            if command.bits(broadcast) & _U85_SCALAR:
                x = np.full((1, 1, 1), command.signed(Register.SCALAR, 16, 32))
                x -= source.zero_point(command)
            else:
                x = self._read_broadcast(command, source, command.bits(broadcast))
            rounding = U85_ROUNDINGS[command.bits(scale, 13, 1)]
            operands.append(self._weighed(command, x, scale, rounding, command.bits(scale, 6, 5)))
        return operands

    def _u55_operands(self, command: NpuCommand) -> list[Array]:
        a = self.read(command, IFM, command.output_shape)
        if command.mode in UNARY:
            return [a]
        broadcast = command.bits(Register.IFM2_BROADCAST)
        if broadcast & _U55_SCALAR:
            b = np.full((1, 1, 1), command.signed(Register.IFM2_SCALAR) - IFM2.zero_point(command))
        else:
            b = self._read_broadcast(command, IFM2, broadcast)
        operands = [b, a] if broadcast & _U55_SWAPPED else [a, b]
        is_sum, size = (
            command.mode in (ElementwiseMode.ADD, ElementwiseMode.SUB),
            IFM.dtype(command).itemsize,
        )
        if not is_sum or size > 2:
            return operands
        scales = Register.FIRST_OPERAND_SCALE, Register.SECOND_OPERAND_SCALE
        if not (mode := command.bits(Register.IFM_PRECISION, 8, 2)):
            factors = [command.bits(scale, 16, 16) for scale in scales]
            self.note_scales(factors, 0)
            return list(map(np.multiply, operands, factors))
        # One operand takes the first scale. The other takes a fixed one, whatever the second says.
        anchor = ANCHORS[DType.INT8 if size == 1 else DType.INT16]
        self.note_scales(anchor, 0)
        rounding = U55_ROUNDINGS.get(
            command.bits(Register.IFM_PRECISION, 14, 2), NpuRounding.NATURAL
        )
        return [
            self._weighed(command, x, scales[0], rounding, anchor.bit_length())
            if number == mode
            else x * anchor
            for number, x in enumerate(operands, 1)
        ]

    def _read_broadcast(self, command: NpuCommand, source: FeatureMap, repeated_axes: int) -> Array:
        shape = (
            1 if repeated_axes >> axis & 1 else n for axis, n in enumerate(command.output_shape)
        )
        return self.read(command, source, tuple(shape))

    def _weighed(
        self,
        command: NpuCommand,
        x: Array,
        scale: Register,
        rounding: NpuRounding,
        raised_bits: int,
    ) -> Array:
        multiplier, shift = self.global_scale(command, scale)
        self.note_scales(multiplier, shift)
        return shift_right(x * multiplier, shift, rounding, 31 - raised_bits)

    def _resize(self, command: NpuCommand) -> None:
        ensure(command.mode == _NEAREST, "it blends pixels, which was not asked for")
        *counts, depth = command.output_shape
        extents = (
            command.extent(Register.KERNEL_HEIGHT_M1),
            command.extent(Register.KERNEL_WIDTH_M1),
        )
        axes = (
            (Register.RESIZE_Y_SCALE_M1, Register.RESIZE_Y_OFFSET, Register.RESIZE_Y_STEP),
            (Register.RESIZE_X_SCALE_M1, Register.RESIZE_X_OFFSET, Register.RESIZE_X_STEP),
        )
        x = self.read(command, IFM, (*extents, depth))
        for axis, (scale, offset, steps) in enumerate(axes):
            unit = command.extent(scale)
            step = command.bits(steps, 0, 4) * unit + command.bits(steps, 16, 11)
            places = np.arange(counts[axis]) * step + command.signed(offset, 0, 12)
            x = x.take((2 * places + unit) // (2 * unit), axis, mode="clip")
        self.write(command, self.scaled(command, x << 16))
