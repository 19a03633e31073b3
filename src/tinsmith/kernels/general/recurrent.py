"""The time loop of a recurrent layer, one sequence of the batch in each work item."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.region import EVERYTHING, NeededRegion, read_count
from tinsmith.kernels.view import View

_ACCUMULATORS = 8


@dataclass(frozen=True)
class _Units:
    """One vector of hidden units, in a layer that is `width` wide."""

    k: KernelBuilder
    lanes: Lanes
    element: Element
    width: int
    first: Index
    count: int

    def load(self, pointer: str, gate: int = 0) -> str:
        place = total(self.first, gate * self.width)
        return self._let(self.lanes.load(self.element, pointer, place, self.count))

    def call(self, function: str, *operands: str) -> str:
        return self._let(self.lanes.call(function, self.element, *operands))

    def store(self, pointer: str, value: str) -> None:
        self.k.line(self.lanes.store(self.element, pointer, self.first, value, self.count))

    def _let(self, value: str) -> str:
        return self.k.let(f"const {self.lanes.type(self.element)}", "t", value)


def _next_hidden(u: _Units, cell: str, given: str, fed: str, previous: str, memory: str) -> str:
    def gate(function: str, index: int) -> str:
        return u.call(function, u.call("add", u.load(given, index), u.load(fed, index)))

    match cell:
        case "tanh":
            return gate("tanh", 0)
        case "relu":
            zero = u.lanes.literal(u.element, 0)
            return u.call("at_least", u.call("add", u.load(given), u.load(fed)), zero)
        case "gru":
            recalled = u.call("mul", gate("sigmoid", 0), u.load(fed, 2))
            new = u.call("tanh", u.call("add", u.load(given, 2), recalled))
            kept = u.call("mul", gate("sigmoid", 1), u.call("sub", u.load(previous), new))
            return u.call("add", new, kept)
    kept = u.call("mul", gate("sigmoid", 1), u.load(memory))
    remembered = u.call("add", kept, u.call("mul", gate("sigmoid", 0), gate("tanh", 2)))
    u.store(memory, remembered)
    return u.call("mul", gate("sigmoid", 3), u.call("tanh", remembered))


def _feed_back(
    k: KernelBuilder, lanes: Lanes, weight: View, bias: View, previous: str, fed: str
) -> None:
    """Computes `fed = previous @ weight + bias`, a few vectors of columns at a time."""
    element, (depth, length) = bias.element, weight.shape
    weights, biases = k.reads(weight, "weights"), k.reads(bias, "bias")
    for first, size in k.pieces("column", length, _ACCUMULATORS * lanes.count):
        steps = range(0, size, lanes.count)
        columns = [(total(first, at), min(lanes.count, size - at)) for at in steps]
        kind = lanes.type(element)
        sums = [k.let(kind, "sum", lanes.load(element, biases, *column)) for column in columns]
        with k.loop("row", depth) as row:
            unit = k.let(f"const {kind}", "unit", lanes.load_splat(element, previous, row))
            for name, (column, count) in zip(sums, columns, strict=True):
                taps = lanes.load(weight.element, weights, total(times(row, length), column), count)
                k.line(f"{name} = {lanes.multiply_add(element, unit, taps, name)};")
        for name, (column, count) in zip(sums, columns, strict=True):
            k.line(lanes.store(element, fed, column, name, count))


def recurrent(
    machine: Machine,
    cell: str,
    operands: Sequence[View],
    results: Sequence[View],
    region: NeededRegion = EVERYTHING,
) -> Kernel:
    """Runs a cell over time. All views are dense, and the weight is `[width, gates * width]`."""
    x, weight, bias, hidden, *memories = operands
    history = results[0]
    k = KernelBuilder(cell if cell in ("gru", "lstm") else "rnn")
    element, (steps, batch, width), length = x.element, history.shape, x.shape[-1]
    lanes = machine.lanes_for(Accumulator(element))
    fed, readable = k.scratch(element, [length], "fed"), f"const {element.stored} *"
    needed_steps, needed_batch = read_count(k, region.count(0), steps), region.count(1)
    with k.items(
        batch, needed=read_count(k, needed_batch, batch) if needed_batch else None
    ) as item:
        start, memory = times(item, width), ""
        previous = k.let(readable, "previous", total(k.reads(hidden, "hidden"), start))
        if memories:
            memory = k.let(f"{element.stored} *", "memory", total(k.writes(results[1]), start))
            initial = total(k.reads(memories[0], "initial"), start)
            k.line(f"memcpy({memory}, {initial}, {width * element.size});")
        with k.loop("step", needed_steps) as step:
            row = k.index("row", total(times(step, batch), item))
            given = k.let(readable, "given", total(k.reads(x), times(row, length)))
            current = k.let(
                f"{element.stored} *", "current", total(k.writes(history), times(row, width))
            )
            _feed_back(k, lanes, weight, bias, previous, fed)
            for first, count in k.pieces("i", width, lanes.count):
                units = _Units(k, lanes, element, width, first, count)
                units.store(current, _next_hidden(units, cell, given, fed, previous, memory))
            k.line(f"{previous} = {current};")
    k.multiplies(element, x.size * width)
    return k.finish(cost=2 * x.size * width)
