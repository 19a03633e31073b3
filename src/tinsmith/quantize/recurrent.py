"""Gives LSTMs and GRUs int8 weights and 16-bit states.

The input's share of the gates is an ordinary `Linear` before the layer. The rest becomes a loop of
a `Linear` and a `QuantizedCell`. Calibration cannot see inside a layer's loop, so this also works
out how large the states get there.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tinsmith.arithmetic.rescale import sum_bounds
from tinsmith.ir import (
    Array,
    Builder,
    DType,
    Graph,
    Interpreter,
    Node,
    Op,
    Quantization,
    TensorType,
    Value,
    constant,
)
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear, sum_type
from tinsmith.ops.control import scan
from tinsmith.ops.quantized.primitives import Rescale, scale_of, step_limits
from tinsmith.ops.quantized.recurrent import SATURATING_SUM, QuantizedCell
from tinsmith.ops.recurrent import Recurrent
from tinsmith.quantize.forms import carried, is_gated
from tinsmith.quantize.graphs import between
from tinsmith.quantize.histogram import spanning
from tinsmith.quantize.overflow import LARGEST_BIAS
from tinsmith.quantize.rounding import RoundedWeight

LARGEST_SUM = 2.0**12
"""A layer stays float if its gates' sums could be larger, as 16 bits would not resolve them."""
_LEAST_MEMORY = 4.0
_MEMORY_HEADROOM = 2.0


def earlier_hidden_states(operands: Sequence[Array], history: Array) -> Array:
    """Returns the hidden state that each step of a float layer started from."""
    return np.concatenate([operands[3][None], history[:-1]])


def state_peaks(operands: Sequence[Array], history: Array) -> list[float]:
    """Returns the magnitude that each state's type must hold, from one run of a float layer.

    A hidden state can reach 1 on any input. A memory has no such bound, and gets room to grow.
    """
    given, weight, bias, hidden, *memories = operands
    peaks = [max(float(np.abs(hidden).max()), 1.0)]
    for memory in memories:
        sums = given + earlier_hidden_states(operands, history) @ weight.T + bias
        entering, forget, candidate, _ = np.split(sums, 4, -1)
        keep, enter = ((1 + np.tanh(gate / 2)) / 2 for gate in (forget, entering))
        peak = np.abs(memory)
        for kept, added in zip(keep, enter * np.tanh(candidate), strict=True):
            memory = kept * memory + added
            peak = np.maximum(peak, np.abs(memory))
        peaks.append(_MEMORY_HEADROOM * max(float(peak.max()), _LEAST_MEMORY))
    return peaks


def state_type(peak: float) -> TensorType:
    """Returns the int16 type that holds this magnitude, and in which 1.0 is a whole code."""
    one = max(int(DType.INT16.limits[1] / peak), 1)
    return TensorType(DType.INT16, (), Quantization((float(np.float32(1 / one)),)))


def saturating_share(node: Node[Op], hidden_peak: float) -> float:
    """Returns the input's share beyond which a gate saturates, whatever the hidden state is."""
    weight, bias = (np.abs(np.asarray(value.data, np.float64)) for value in node.inputs[1:3])
    return SATURATING_SUM + float((weight.sum(1) * hidden_peak + bias).max())


def joins_two_layers(graph: Graph, node: Node[Op]) -> bool:
    """Says whether a node is the `Linear` from one gated layer's hidden states to the next one."""
    if not isinstance(node.op, Linear):
        return False
    source, result = node.inputs[0], node.output
    while source.producer and carried(source.producer):
        source = carried(source.producer)[0]
    while len(users := graph.users[result]) == 1 and carried(users[0]):
        result = users[0].output
    return bool(source.producer and is_gated(source.producer)) and any(map(is_gated, users))


def folded(state: Value) -> Value:
    """Returns a first state that only repeats a constant as a constant, so it needs no float."""
    source = state
    while source.producer and len(source.producer.inputs) == 1:
        (source,) = source.producer.inputs
    if source is state or source.data is None:
        return state
    return constant(Interpreter(between((), state)).run([])[0])


def on_codes(
    b: Builder,
    node: Node[Op],
    given: Value,
    states: Sequence[Value],
    rounded: Callable[[Array], RoundedWeight],
) -> tuple[Value, ...]:
    """Adds the integer form of a layer, and returns its results.

    `rounded` gives the hidden state's weight, with scales no smaller than its argument.
    """
    assert isinstance(node.op, Recurrent)
    cell, hidden, bias = node.op.cell, states[0].type, np.asarray(node.inputs[2].data, np.float64)
    weight = rounded(np.abs(bias) / (LARGEST_BIAS[DType.INT16] * scale_of(hidden)))
    sums = sum_type(hidden, weight.codes.type, bias.shape)
    assert sums.quantization is not None and weight.codes.data is not None
    units = np.array(sums.quantization.scales)
    offsets = np.rint((bias + weight.correction) / units).astype(np.int64)
    # The share's type holds every sum that the weights allow, so it never saturates.
    bounds = np.abs(sum_bounds(weight.codes.data, offsets, *step_limits(hidden))).max(0)
    share = spanning(0, float((units * np.maximum(bounds, 2**16)).max()), DType.INT16)
    rescale = Rescale.by((units / scale_of(share)).tolist(), share, sums.dtype)
    parameters = weight.codes, constant(offsets, sums.dtype, sums.quantization)

    def step(
        inner: Builder, states: Sequence[Value], shares: Sequence[Value]
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        fed = inner.add(rescale, inner.add(Linear(), states[0], *parameters))
        following = inner.add_multiple(QuantizedCell(cell), shares[0], fed, *states)
        return following, following[:1]

    if given.shape[0] == 1:
        last, (history,) = step(b, states, [c.reshape(b, given, given.shape[1:])])
        return c.with_rank(b, history, 3), *last[1:]
    last, (history,) = scan(b, step, states, [given])
    return history, *last[1:]
