"""Selects the kernels of one step of an integer LSTM or GRU.

An instruction set may have a function for the whole step. Otherwise each state is one map, of the
operator's own formula as an expression.
"""

from collections.abc import Sequence

from tinsmith.backends.c.epilogue import looked_up
from tinsmith.backends.c.layer import Layer, selects
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Expression, apply, cast, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.mcu.cell import call_cell
from tinsmith.kernels.routine import CellTerms
from tinsmith.kernels.view import View
from tinsmith.ops.quantized.recurrent import TANH_TABLE, CellFormula, CellScales, QuantizedCell
from tinsmith.ops.recurrent import Cell


class _OnExpressions:
    def add(self, a: Expression, b: Expression | int) -> Expression:
        return apply("add", a, b)

    def subtract(self, a: Expression, b: Expression) -> Expression:
        return apply("sub", a, b)

    def multiply(self, a: Expression, b: Expression | int) -> Expression:
        return apply("mul", a, b)

    def round(self, x: Expression, bits: int) -> Expression:
        return apply("shift_right", apply("add", x, 1 << (bits - 1)), bits)

    def look_up(self, x: Expression, bits: int) -> Expression:
        return looked_up(_saturated(self.round(x, bits)), TANH_TABLE)


def _saturated(x: Expression) -> Expression:
    return apply("saturate", x, to=Element.INT16)


def _codes(view: View) -> Expression:
    return cast(load(view), Element.INT32)


@selects(QuantizedCell)
def _cell(layer: Layer[QuantizedCell]) -> Sequence[Kernel]:
    given, fed, *states = map(layer.input, range(len(layer.node.inputs)))
    results = [layer.output(index) for index in range(len(states))]
    scales, shape = CellScales.of(*(value.type for value in layer.node.inputs)), states[0].shape
    if layer.machine.offers(function := f"{layer.op.cell.value}_cell"):
        terms = CellTerms(
            shape[1],
            *scales.shares,
            sigmoid_shift=-scales.shift,
            tanh_shift=1 - scales.shift,
            hidden_one=scales.hidden_one,
            memory_one=scales.memory_one,
            for_memory=scales.memory_multiplier,
            memory_shift=-scales.memory_shift,
        )
        return [call_cell(function, (given, fed), states, results, terms, TANH_TABLE)]
    shares = (
        [_codes(share.sliced((0, at), shape)) for at in range(0, share.shape[1], shape[1])]
        for share in (given, fed)
    )
    formula = CellFormula(_OnExpressions(), scales, *shares)
    if layer.op.cell is Cell.GRU:
        maps = [(results[0], formula.gru_hidden(_codes(states[0])))]
    else:
        memory = results[1]
        maps = [
            (memory, formula.lstm_memory(_codes(states[1]))),
            (results[0], formula.lstm_hidden(_codes(memory))),
        ]
    return [elementwise(layer.machine, result, _saturated(value)) for result, value in maps]


SELECTORS = (_cell,)
