"""Defines one step of an LSTM or a GRU on 16-bit codes.

An integer recurrent layer is a `ScanLoop` whose body is a `Linear` of the hidden state, its
`Rescale`, and a `QuantizedCell`. The cell is written once, over `CellArithmetic`. So its NumPy
meaning, its expansion for accelerators and its C are the same formula, in plain int32.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from tinsmith.arithmetic import tables
from tinsmith.arithmetic.rescale import paired_multipliers
from tinsmith.ir import (
    Array,
    Builder,
    Composite,
    DType,
    Tensor,
    TensorType,
    Value,
    constant,
    require,
)
from tinsmith.ops import compose as c
from tinsmith.ops.quantized.fixed_point import scaled
from tinsmith.ops.quantized.primitives import Reinterpret, Table, require_codes, scale_of
from tinsmith.ops.recurrent import Cell

T = TypeVar("T")

GATE_BITS = 15
"""The fraction bits of a gate. A sigmoid reaches exactly 1, so a closed gate loses nothing."""
_TANH_STEP = 2.0**-12
SATURATING_SUM = 16.0
"""A gate's sum has no further effect beyond this magnitude."""
TANH_TABLE = np.rint(tables.centered(np.tanh(tables.WORD_KNOTS * _TANH_STEP)) * 2**GATE_BITS)
TANH_TABLE = np.minimum(TANH_TABLE, 2**GATE_BITS - 1).astype(np.int16)
"""It serves the sigmoid too, which is `(1 + tanh(x / 2)) / 2`."""


class CellArithmetic(Protocol[T]):
    """The int32 operations of a cell, on arrays, on values of a graph or on expressions."""

    def add(self, a: T, b: T | int) -> T: ...
    def subtract(self, a: T, b: T) -> T: ...
    def multiply(self, a: T, b: T | int) -> T: ...

    def round(self, x: T, bits: int) -> T:
        """Shifts to the right, to the nearest integer and with ties upwards."""

    def look_up(self, x: T, bits: int) -> T:
        """Rounds and saturates to int16, and interpolates in `TANH_TABLE` with 7 more bits."""


@dataclass(frozen=True)
class CellScales:
    """The integers that stand for the scales of a cell's operands."""

    shares: tuple[int, int]
    """With `shift`, these take the input's and the hidden state's shares to a sigmoid's table."""
    shift: int
    hidden_one: int
    """The code of 1.0 in the hidden state."""
    memory_one: int = 1
    memory_multiplier: int = 0
    """With `memory_shift`, this takes the memory to the table of tanh."""
    memory_shift: int = 1

    @staticmethod
    def of(given: TensorType, fed: TensorType, *states: TensorType) -> "CellScales":
        steps = (scale_of(share) / (2 * _TANH_STEP) for share in (given, fed))
        shares, shift = paired_multipliers(next(steps), next(steps), 2**15)
        ones = [round(1 / scale_of(state)) for state in states]
        require(shift >= 2 and 1 <= min(ones) <= max(ones) < 2**15, "a scale does not suit a cell")
        if len(states) == 1:
            return CellScales(shares, shift, ones[0])
        (multiplier, _), memory_shift = paired_multipliers(1 / (ones[1] * _TANH_STEP), 0, 2**15)
        return CellScales(shares, shift, ones[0], ones[1], multiplier, memory_shift)


@dataclass(frozen=True)
class CellFormula:
    """Computes the next states, before they saturate to int16. Shares come gate by gate."""

    math: CellArithmetic[Any]
    scales: CellScales
    given: Sequence[Any]
    fed: Sequence[Any]

    def gru_hidden(self, hidden: T) -> T:
        math = self.math
        new = self._tanh_gate(2, self._gated(self._sigmoid_gate(0), self.fed[2]))
        codes = self._gated(new, self.scales.hidden_one)
        result: T = math.add(
            codes, self._gated(self._sigmoid_gate(1), math.subtract(hidden, codes))
        )
        return result

    def lstm_memory(self, memory: T) -> T:
        math = self.math
        added = self._gated(self._sigmoid_gate(0), self._tanh_gate(2, self.fed[2]))
        kept = math.multiply(self._sigmoid_gate(1), memory)
        result: T = math.round(
            math.add(kept, math.multiply(added, self.scales.memory_one)), GATE_BITS
        )
        return result

    def lstm_hidden(self, next_memory: T) -> T:
        scales = self.scales
        shown = self._tanh(
            self.math.multiply(next_memory, scales.memory_multiplier), scales.memory_shift
        )
        result: T = self._gated(self._gated(self._sigmoid_gate(3), shown), scales.hidden_one)
        return result

    def _sum(self, gate: int, fed: Any) -> Any:
        return self.math.add(*map(self.math.multiply, (self.given[gate], fed), self.scales.shares))

    def _sigmoid_gate(self, gate: int) -> Any:
        tanh = self.math.look_up(self._sum(gate, self.fed[gate]), self.scales.shift)
        return self.math.add(self.math.round(tanh, tables.FRACTION_BITS + 1), 2 ** (GATE_BITS - 1))

    def _tanh_gate(self, gate: int, fed: Any) -> Any:
        return self._tanh(self._sum(gate, fed), self.scales.shift - 1)

    def _tanh(self, x: Any, bits: int) -> Any:
        return self.math.round(self.math.look_up(x, bits), tables.FRACTION_BITS)

    def _gated(self, gate: Any, x: Any) -> Any:
        return self.math.round(self.math.multiply(gate, x), GATE_BITS)


@dataclass(frozen=True)
class QuantizedCell(Composite):
    """Takes the input's and the hidden state's shares of the gates, and gives the next states.

    The shares are `[batch, gates * width]`, in PyTorch's order. `hidden` and an LSTM's `memory` are
    `[batch, width]`, and keep their types. All are int16. A state's scale is read as the reciprocal
    of a whole number.
    """

    cell: Cell

    def infer(
        self, given: TensorType, fed: TensorType, *states: TensorType
    ) -> tuple[TensorType, ...]:
        require(self.cell in (Cell.LSTM, Cell.GRU), "only an LSTM and a GRU have integer cells")
        require(len(states) == 1 + (self.cell is Cell.LSTM), "the states do not fit")
        require_codes(given, fed, *states)
        require({x.dtype for x in (given, fed, *states)} == {DType.INT16}, "a cell takes int16")
        require(
            states[0].rank == 2 and states[-1].shape == states[0].shape, "the states do not fit"
        )
        batch, width = states[0].shape
        require(
            given.shape == fed.shape == (batch, self.cell.gates * width), "the gates do not fit"
        )
        CellScales.of(given, fed, *states)
        return states

    def evaluate(self, *tensors: Tensor) -> tuple[Array, ...]:
        given, fed, *states = (tensor.data.astype(np.int32) for tensor in tensors)
        shares = (np.split(share, self.cell.gates, 1) for share in (given, fed))
        formula = CellFormula(_OnArrays(), CellScales.of(*(t.type for t in tensors)), *shares)
        if self.cell is Cell.GRU:
            return (_saturated(formula.gru_hidden(states[0])),)
        memory = _saturated(formula.lstm_memory(states[1]))
        return _saturated(formula.lstm_hidden(memory.astype(np.int32))), memory

    def expand(self, b: Builder, given: Value, fed: Value, *states: Value) -> tuple[Value, ...]:
        width = states[0].shape[1]
        shares = (
            [scaled(b, c.narrow(b, share, 1, at, width)) for at in range(0, share.shape[1], width)]
            for share in (given, fed)
        )
        scales = CellScales.of(*(value.type for value in (given, fed, *states)))
        formula = CellFormula(_OnValues(b), scales, *shares)

        def stored(x: Value, state: Value) -> Value:
            return b.add(Reinterpret(state.type.quantization), scaled(b, x, 1, DType.INT16))

        if self.cell is Cell.GRU:
            return (stored(formula.gru_hidden(scaled(b, states[0])), states[0]),)
        memory = stored(formula.lstm_memory(scaled(b, states[1])), states[1])
        return stored(formula.lstm_hidden(scaled(b, memory)), states[0]), memory


def _saturated(x: Array) -> Array:
    return np.minimum(np.maximum(x, -(2**15)), 2**15 - 1).astype(np.int16)


class _OnArrays:
    def add(self, a: Array, b: Array | int) -> Array:
        return a + b

    def subtract(self, a: Array, b: Array) -> Array:
        return a - b

    def multiply(self, a: Array, b: Array | int) -> Array:
        return a * b

    def round(self, x: Array, bits: int) -> Array:
        return (x + (1 << (bits - 1))) >> bits

    def look_up(self, x: Array, bits: int) -> Array:
        return tables.interpolate(_saturated(self.round(x, bits)), TANH_TABLE)


@dataclass(frozen=True)
class _OnValues:
    b: Builder

    def add(self, a: Value, b: Value | int) -> Value:
        return c.add(self.b, a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return c.sub(self.b, a, b)

    def multiply(self, a: Value, b: Value | int) -> Value:
        return c.mul(self.b, a, b)

    def round(self, x: Value, bits: int) -> Value:
        return scaled(self.b, x, 2.0**-bits)

    def look_up(self, x: Value, bits: int) -> Value:
        return self.b.add(Table(), scaled(self.b, x, 2.0**-bits, DType.INT16), constant(TANH_TABLE))
