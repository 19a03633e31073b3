"""Imports LSTM, GRU and plain recurrent layers.

The input's share of the gates is one `Linear` over the whole sequence, and the rest is a
`Recurrent` node for each layer and direction.
"""

from collections.abc import Sequence

from tinsmith.frontends.layers.products import linear, zero_bias
from tinsmith.frontends.layers.sequences import last_step, recur
from tinsmith.frontends.torch.refusals import training_mode
from tinsmith.frontends.torch.rule import Site, aten, imports
from tinsmith.frontends.torch.rules.bounded import flip
from tinsmith.ir import Value
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.movement import Pad
from tinsmith.ops.recurrent import Cell, Recurrent


@imports("tinsmith.recurrent")
@aten("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def recurrent_layers(
    b: Site,
    x: Value,
    first: Value | Sequence[Value],
    parameters: Sequence[Value],
    biased: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    cell: str = "",
) -> list[Value]:
    if train and dropout > 0 and layers > 1:
        raise training_mode("a recurrent layer's dropout")
    op = Recurrent(Cell((cell or b.operator).removeprefix("rnn_")))
    directions = 1 + bidirectional
    count = len(parameters) // (layers * directions)
    stacks = [first] if isinstance(first, Value) else first
    x = c.move_axis(b, x, 0, int(batch_first))
    finals = []
    for layer in range(layers):
        outputs = []
        for backwards in range(directions):
            index = layer * directions + backwards
            states = [c.reshape(b, c.narrow(b, s, 0, index, 1), s.shape[1:]) for s in stacks]
            own = parameters[index * count : (index + 1) * count]
            order = [0] * backwards
            history, *memory = _layer(b, op, flip(b, x, order), states, own, biased)
            last = last_step(b, history)
            finals.append([c.with_rank(b, state, 3) for state in (last, *memory)])
            outputs.append(flip(b, history, order))
        x = c.concat(b, outputs, 2)
    lasts = (c.concat(b, states, 0) for states in zip(*finals, strict=True))
    return [c.move_axis(b, x, 0, int(batch_first)), *lasts]


def _layer(
    b: Site,
    op: Recurrent,
    x: Value,
    states: Sequence[Value],
    parameters: Sequence[Value],
    biased: bool,
) -> Sequence[Value]:
    from_input, from_hidden, *others = parameters
    input_bias, hidden_bias = others[:2] if biased else [zero_bias(from_input)] * 2
    given = linear(b, x, from_input, input_bias)
    if len(others) % 2 == 0:
        return recur(b, op, given, from_hidden, hidden_bias, *states)
    # An LSTM with a projection is a plain one on the state from before the projection. The first
    # hidden state is already projected, so its share joins the first step's input.
    projection, (hidden, memory) = others[-1], states
    start = c.with_rank(b, linear(b, hidden, from_hidden, None), 3)
    given = c.add(b, given, b.add(Pad(((0, x.shape[0] - 1), (0, 0), (0, 0))), start))
    through = b.add(MatMul(), from_hidden, projection)
    history, memory = recur(b, op, given, through, hidden_bias, b.full(memory.shape, 0), memory)
    return linear(b, history, projection, None), memory
