"""Defines a recurrent layer's loop as one operator, so code does not grow with the sequence."""

from dataclasses import dataclass
from enum import Enum

from tinsmith.ir import Builder, Composite, TensorType, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import Clamp, UnaryFunction, require_plain


class Cell(Enum):
    TANH = "tanh"
    RELU = "relu"
    GRU = "gru"
    LSTM = "lstm"

    @property
    def gates(self) -> int:
        return {Cell.GRU: 3, Cell.LSTM: 4}.get(self, 1)


@dataclass(frozen=True)
class Recurrent(Composite):
    """Runs a cell over `x`, which is `[steps, batch, gates * width]`: the input's share of each
    gate, in PyTorch's order. The hidden state's share is `hidden @ weight.T + bias`.

    `hidden`, and an LSTM's `memory`, are `[batch, width]`. The results are the hidden state after
    each step and, for an LSTM, the last memory.
    """

    cell: Cell

    def infer(
        self, x: TensorType, weight: TensorType, bias: TensorType, *states: TensorType
    ) -> tuple[TensorType, ...]:
        require_plain(x, weight, bias, *states)
        require(x.dtype.is_float and x.rank == 3 and x.size, "not a sequence of floats")
        steps, batch, rows = x.shape
        width = rows // self.cell.gates
        require(width * self.cell.gates == rows, "the gates differ in width")
        require((weight.shape, bias.shape) == ((rows, width), (rows,)), "the weights do not fit")
        expected = [(batch, width)] * (2 if self.cell is Cell.LSTM else 1)
        require([state.shape for state in states] == expected, "the states do not fit")
        return x.with_shape((steps, batch, width)), *states[1:]

    def expand(
        self, b: Builder, x: Value, weight: Value, bias: Value, *states: Value
    ) -> tuple[Value, ...]:
        history = []
        for step in range(x.shape[0]):
            given = c.reshape(b, c.narrow(b, x, 0, step, 1), x.shape[1:])
            states = self._step(b, given, b.add(Linear(), states[0], weight, bias), *states)
            history.append(c.with_rank(b, states[0], 3))
        return c.concat(b, history, 0), *states[1:]

    def _step(self, b: Builder, given: Value, fed: Value, *states: Value) -> tuple[Value, ...]:
        width = states[0].shape[1]
        total = c.add(b, given, fed)

        def part(of: Value, gate: int) -> Value:
            return c.narrow(b, of, 1, gate * width, width)

        def opening(gate: int) -> Value:
            return c.unary(b, UnaryFunction.SIGMOID, part(total, gate))

        def tanh(x: Value) -> Value:
            return c.unary(b, UnaryFunction.TANH, x)

        match self.cell:
            case Cell.TANH:
                return (tanh(total),)
            case Cell.RELU:
                return (b.add(Clamp(0.0), total),)
            case Cell.GRU:
                new = tanh(c.add(b, part(given, 2), c.mul(b, opening(0), part(fed, 2))))
                return (c.add(b, new, c.mul(b, opening(1), c.sub(b, states[0], new))),)
            case Cell.LSTM:
                added = c.mul(b, opening(0), tanh(part(total, 2)))
                memory = c.add(b, c.mul(b, opening(1), states[1]), added)
                return c.mul(b, opening(3), tanh(memory)), memory
