"""Imports `LSTM`, `GRU` and `RNN`.

The input's share of the gates is one `Linear` over the whole sequence. The usual cells are then the
IR's `Recurrent`. Others, such as those with peepholes or sequences of several lengths, are a loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tinsmith.frontends.layers.indexing import reverse_sequences
from tinsmith.frontends.layers.movement import full, split, stack
from tinsmith.frontends.layers.products import linear
from tinsmith.frontends.layers.sequences import last_step, recur, reversed_along
from tinsmith.frontends.onnx.rule import ATTRIBUTES, NodeSite, in_float32, onnx
from tinsmith.ir import Builder, Value, require
from tinsmith.ops import compose as c
from tinsmith.ops import control
from tinsmith.ops.bounded import iota
from tinsmith.ops.elementwise import Clamp, Comparison
from tinsmith.ops.recurrent import Cell, Recurrent

Values = Sequence[Value]

_USUAL_ACTIVATIONS = {
    "LSTM": ("Sigmoid", "Tanh", "Tanh"),
    "GRU": ("Sigmoid", "Tanh"),
    "RNN": ("Tanh",),
}
_GATE_ORDERS = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
"""For each of the IR's gates, its place among ONNX's."""
_ACTIVATIONS = "Sigmoid Tanh Relu LeakyRelu HardSigmoid Elu Softplus"


@dataclass(frozen=True)
class _CellForm:
    """One direction of a layer. Each activation is an operator's name, with its attributes."""

    kind: str
    activations: Sequence[tuple[str, dict[str, Any]]]
    clip: float | None
    couples_gates: bool
    resets_first: bool
    peepholes: Value | None

    @property
    def whole(self) -> Cell | None:
        """The IR's cell that computes the same, if there is one."""
        names = tuple(name for name, _ in self.activations)
        if self.clip is not None or self.couples_gates or self.resets_first or self.peepholes:
            return None
        if self.kind == "RNN":
            return {"Tanh": Cell.TANH, "Relu": Cell.RELU}.get(names[0])
        return Cell(self.kind.lower()) if names == _USUAL_ACTIVATIONS[self.kind] else None

    def activated(self, b: NodeSite, index: int, x: Value, clipped: bool = True) -> Value:
        name, attributes = self.activations[index]
        x = b.add(Clamp(-self.clip, self.clip), x) if self.clip is not None and clipped else x
        result: Value = b.apply(name, x, **attributes)
        return result

    def step(self, b: NodeSite, given: Value, weight: Value, bias: Value, states: Values) -> Values:
        """Returns the next states. The gates are in the IR's order."""
        hidden, width = states[0], states[0].shape[1]

        def gates(x: Value, axis: int = 1) -> list[Value]:
            return split(b, x, axis, [width] * (x.shape[axis] // width))

        fed = linear(b, hidden, weight, bias)
        totals = gates(c.add(b, given, fed))
        if self.kind == "RNN":
            return [self.activated(b, 0, totals[0])]
        if self.kind == "GRU":
            reset, update = (self.activated(b, 0, total) for total in totals[:2])
            if self.resets_first:
                own = (b.folded(gates(parameter, 0)[2]) for parameter in (weight, bias))
                recalled = linear(b, c.mul(b, reset, hidden), *own)
            else:
                recalled = c.mul(b, reset, gates(fed)[2])
            new = self.activated(b, 1, c.add(b, gates(given)[2], recalled))
            return [c.add(b, new, c.mul(b, update, c.sub(b, hidden, new)))]

        def opening(gate: int, peephole: int, memory: Value) -> Value:
            total = totals[gate]
            if self.peepholes:
                total = c.add(b, total, c.mul(b, gates(self.peepholes, 0)[peephole], memory))
            return self.activated(b, 0, total)

        taken = opening(0, 0, states[1])
        kept = c.sub(b, 1, taken) if self.couples_gates else opening(1, 2, states[1])
        added = c.mul(b, taken, self.activated(b, 1, totals[2]))
        memory = c.add(b, c.mul(b, kept, states[1]), added)
        shown = self.activated(b, 2, memory, clipped=False)
        return [c.mul(b, opening(3, 1, memory), shown), memory]


@onnx("LSTM GRU RNN")
@in_float32
def recurrent_layer(
    b: NodeSite,
    x: Value,
    from_input: Value,
    from_hidden: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    kind = b.operator
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    x = c.move_axis(b, x, layout, 0)
    (steps, batch, _), (directions, rows, width) = x.shape, from_hidden.shape
    require(directions == len(backwards) and x.type.size, "the operands do not fit")
    zeros = full(b, (directions, batch, width), 0, x.dtype)
    given_states = (hidden, memory)[: 1 + (kind == "LSTM")]
    firsts = [c.move_axis(b, state, layout, 0) if state else zeros for state in given_states]
    biases = biases or full(b, (directions, 2 * rows), 0, x.dtype)
    if lengths and (known := b.known.array(lengths)) is not None and (known == steps).all():
        lengths = None
    count = len(_USUAL_ACTIVATIONS[kind])
    names = activations or _USUAL_ACTIVATIONS[kind] * directions
    functions = _with_attributes(b, names, activation_alpha, activation_beta)

    def in_order(parameter: Value) -> Value:
        gates = split(b, parameter, 0, [width] * (rows // width))
        return b.folded(c.concat(b, [gates[place] for place in _GATE_ORDERS[kind]], 0))

    def reversed_in_time(sequence: Value) -> Value:
        return (
            reverse_sequences(b, sequence, lengths, 0, 1)
            if lengths
            else reversed_along(b, sequence, 0)
        )

    histories, finals = [], []
    for index, is_backwards in enumerate(backwards):
        own = [_row(b, v, index) for v in (from_input, from_hidden, biases, *firsts)]
        input_bias, hidden_bias = map(in_order, split(b, own[2], 0, [rows, rows]))
        given = linear(b, reversed_in_time(x) if is_backwards else x, in_order(own[0]), input_bias)
        form = _CellForm(
            kind,
            functions[index * count : (index + 1) * count],
            clip,
            bool(input_forget),
            kind == "GRU" and not linear_before_reset,
            peepholes and _row(b, peepholes, index),
        )
        history, *last = _run(b, form, given, in_order(own[1]), hidden_bias, own[3:], lengths)
        histories.append(reversed_in_time(history) if is_backwards else history)
        finals.append(last)
    lasts = [stack(b, states, layout) for states in zip(*finals, strict=True)]
    return [c.move_axis(b, stack(b, histories, 1), 2, 0 if layout else 2), *lasts]


def _row(b: Builder, x: Value, index: int) -> Value:
    return c.reshape(b, c.narrow(b, x, 0, index, 1), x.shape[1:])


def _with_attributes(
    b: NodeSite, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[tuple[str, dict[str, Any]]]:
    """Hands the alphas and the betas out, in order, to the activations that take one."""
    spelled = {name.lower(): name for name in _ACTIVATIONS.split()}
    remaining = {"alpha": list(alphas), "beta": list(betas)}
    functions = []
    for given in names:
        if (name := spelled.get(given.lower())) is None:
            raise b.refusal(f"with the activation {given}")
        taken = {
            key: left.pop(0) for key, left in remaining.items() if left and key in ATTRIBUTES[name]
        }
        functions.append((name, taken))
    return functions


def _run(
    b: NodeSite,
    form: _CellForm,
    given: Value,
    weight: Value,
    bias: Value,
    firsts: Values,
    lengths: Value | None,
) -> Values:
    """Returns the hidden state after each step, and then the last value of each state."""
    steps, batch, _ = given.shape
    if lengths is None and (cell := form.whole):
        history, *memory = recur(b, Recurrent(cell), given, weight, bias, *firsts)
        return history, c.reshape(b, last_step(b, history), history.shape[1:]), *memory

    def turn(inner: NodeSite, states: Values, slices: Values) -> tuple[Values, Values]:
        following = form.step(inner, slices[0], weight, bias, states)
        if lengths is None:
            return following, following[:1]
        # A sequence that has ended keeps its state, and gives zeros.
        pairs = zip(following, states, strict=True)
        kept = [c.select(inner, slices[1], new, old) for new, old in pairs]
        return kept, [c.select(inner, slices[1], following[0], 0)]

    sequences = [given]
    if lengths:
        ends = c.reshape(b, lengths, (1, batch, 1))
        sequences.append(c.compare(b, Comparison.LESS, iota(steps, 0, 3, ends.dtype), ends))
    lasts, (history,) = control.scan(b, turn, firsts, sequences)
    return history, *lasts
