"""Imports the LSTM and the SVDF, whose variable tensors keep their state between runs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ai_edge_litert import schema_py_generated as schema

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.codes import rounded
from tinsmith.frontends.layers.movement import stack
from tinsmith.frontends.layers.products import zero_bias
from tinsmith.frontends.tflite.records import FileTensor
from tinsmith.frontends.tflite.rule import OperatorCall, activated, imports
from tinsmith.frontends.tflite.rules.products import hybrid_weight, product, real_bias
from tinsmith.frontends.tflite.tensors import as_value
from tinsmith.ir import Builder, DType, Quantization, Value, constant, require
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.ops.control import scan
from tinsmith.ops.elementwise import Clamp, UnaryFunction
from tinsmith.ops.recurrent import Cell, Recurrent
from tinsmith.ops.window import Window

# The places of an LSTM's operands. Each group has the gates in the order input, forget, candidate
# and output. The others are for peepholes, a projection and layer norms.
_INPUT_WEIGHTS, _HIDDEN_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _MEMORY = 18, 19
_BASIC_OPERANDS = {0, *_INPUT_WEIGHTS, *_HIDDEN_WEIGHTS, *_BIASES, _HIDDEN, _MEMORY}

_GATE_SUMS = Quantization((2.0**-12,))
_GATE_RESULTS = Quantization((2.0**-15,))
"""The integer kernels hold a gate as int16, with these scales before and after its function."""
_HIDDEN_SHARES = Quantization((2.0**-11,))
"""The hidden state's share of a gate saturates only in the sum, so it needs twice that range."""

MOST_INTEGER_STEPS = 2048


def _squashed(b: Builder, x: Value, activation: int) -> Value:
    if activation == schema.ActivationFunctionType.TANH:
        return c.unary(b, UnaryFunction.TANH, x)
    return activated(b, x, activation)


@dataclass(frozen=True)
class _LstmCell:
    """One step of an LSTM. With quantized states, it rounds where TFLite's integer kernel does."""

    weight: Value
    activation: int
    clip: float
    hidden: FileTensor
    memory: FileTensor

    def fixed(self, b: Builder, x: Value, scale: Quantization) -> Value:
        return rounded(b, x, DType.INT16, scale) if self.memory.holds_codes else x

    def step(
        self, b: Builder, states: Sequence[Value], given: Sequence[Value]
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        """Takes the input's share of the gates. Gives the next states, and the step's output."""
        hidden, memory = states
        bias = constant([0.0] * self.weight.shape[0], DType.FLOAT32)
        fed = self.fixed(b, product(b, hidden, self.weight, bias), _HIDDEN_SHARES)
        sums, width = self.fixed(b, c.add(b, given[0], fed), _GATE_SUMS), hidden.shape[1]
        sigmoid = functools.partial(c.unary, b, UnaryFunction.SIGMOID)
        squash = functools.partial(_squashed, b, activation=self.activation)

        def gate(index: int, function: Callable[[Value], Value]) -> Value:
            own = c.narrow(b, sums, 1, index * width, width)
            return self.fixed(b, function(own), _GATE_RESULTS)

        kept = as_value(b, self.memory, c.mul(b, gate(1, sigmoid), memory))
        added = as_value(b, self.memory, c.mul(b, gate(0, sigmoid), gate(2, squash)))
        memory = c.add(b, kept, added)
        memory = b.add(Clamp(-self.clip, self.clip), memory) if self.clip > 0 else memory
        memory = as_value(b, self.memory, memory)
        shown = self.fixed(b, squash(memory), _GATE_RESULTS)
        hidden = as_value(b, self.hidden, c.mul(b, gate(3, sigmoid), shown))
        return (hidden, memory), (hidden,)

    def run(self, b: Builder, given: Value, *states: Value) -> tuple[Value, Sequence[Value]]:
        """Runs over `[steps, batch, gates]`. Returns every hidden state, and the last states."""
        steps, batch, _ = given.shape
        if self.memory.holds_codes:  # A loop's body would stay float, so the steps are written out.
            if steps > MOST_INTEGER_STEPS:
                raise UnsupportedError(
                    f"An integer LSTM has more than {MOST_INTEGER_STEPS} steps.\nConvert it for"
                    " fewer steps, and call it repeatedly. Its state lasts between calls."
                )
            last, history = list(states), []
            for index in range(steps):
                row = c.reshape(b, c.narrow(b, given, 0, index, 1), given.shape[1:])
                following, (hidden,) = self.step(b, last, [row])
                last = list(following)
                history.append(hidden)
            return stack(b, history, 0), last
        is_usual = self.activation == schema.ActivationFunctionType.TANH and self.clip <= 0
        if is_usual and not self.weight.type.quantization:
            operands = (given, self.weight, zero_bias(self.weight), *states)
            outputs, memory = b.add_multiple(Recurrent(Cell.LSTM), *operands)
            final = c.narrow(b, outputs, 0, steps - 1, 1)
            return outputs, (c.reshape(b, final, (batch, outputs.shape[2])), memory)
        finals, (outputs,) = scan(b, self.step, states, [given])
        return outputs, finals


@imports("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(b: Builder, op: OperatorCall, *operands: Value | None) -> Value:
    options = op.options(schema.UnidirectionalSequenceLSTMOptionsT)
    given = {place: value for place, value in enumerate(operands) if value and value.type.size}
    if given.keys() != _BASIC_OPERANDS or options.diagonalRecurrentTensors:
        raise UnsupportedError(
            "An LSTM has peepholes, a projection, layer norms, diagonal weights or no input gate."
        )
    x, source, tensors = given[0], op.input(0), (op.input(_HIDDEN), op.input(_MEMORY))
    require(x.rank == 3 and all(t.is_variable for t in tensors), "its operands are not an LSTM's")

    def joined(places: range) -> Value:
        hybrid = hybrid_weight(source, [op.input(place) for place in places])
        return hybrid or c.concat(b, [given[place] for place in places], 0)

    biases = [
        real_bias(given[bias], source, op.input(weight), given[weight])
        for bias, weight in zip(_BIASES, _INPUT_WEIGHTS, strict=True)
    ]
    activation, clip = options.fusedActivationFunction, options.cellClip
    cell = _LstmCell(joined(_HIDDEN_WEIGHTS), activation, clip, *tensors)
    x = x if options.timeMajor else c.move_axis(b, x, 0, 1)
    shares = product(b, x, joined(_INPUT_WEIGHTS), c.concat(b, biases, 0))
    shape = (x.shape[1], cell.weight.shape[1])
    states = [c.reshape(b, given[place], shape) for place in (_HIDDEN, _MEMORY)]
    outputs, finals = cell.run(b, cell.fixed(b, shares, _GATE_SUMS), *states)
    for tensor, final in zip(tensors, finals, strict=True):
        op.walk.variables.write(b, tensor, tensor, c.reshape(b, final, tensor.shape))
    return outputs if options.timeMajor else c.move_axis(b, outputs, 0, 1)


@imports("SVDF")
def _svdf(
    b: Builder,
    op: OperatorCall,
    x: Value,
    feature_weight: Value,
    time_weight: Value,
    bias: Value | None,
    state: Value,
) -> Value:
    """Each filter keeps its latest results. An output weighs those of `rank` filters over time."""
    options, tensor = op.options(schema.SVDFOptionsT), op.input(4)
    require(tensor.is_variable, "its state is no variable")
    (batch, _), (filters, memory) = x.shape, time_weight.shape
    weight = hybrid_weight(op.input(0), [op.input(1)]) or feature_weight
    latest = as_value(b, tensor, product(b, x, weight, zero_bias(feature_weight)))
    older = c.narrow(b, c.reshape(b, state, (batch, filters, memory)), 2, 1, memory - 1)
    state = c.concat(b, [older, c.reshape(b, latest, (batch, filters, 1))], 2)
    state = as_value(b, tensor, c.reshape(b, state, tensor.shape))
    op.walk.variables.write(b, tensor, tensor, state)
    # With a group for each output, a convolution of one tap sums over both time and rank.
    units = filters // options.rank
    rows = c.reshape(b, time_weight, (units, 1, options.rank * memory))
    one_tap = Conv(Window((1,), (1,), (1,), ((0, 0),)), units)
    history = c.reshape(b, state, (batch, 1, filters * memory))
    sums = b.add(one_tap, history, rows, real_bias(bias, tensor, op.input(2), rows))
    result = c.reshape(b, sums, (batch, units))
    # The integer kernels apply no activation, and leave it to the range of the output's codes.
    return result if tensor.holds_codes else _squashed(b, result, options.fusedActivationFunction)
