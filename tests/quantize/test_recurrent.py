"""Integer LSTMs and GRUs follow PyTorch, and give the same bits on every target."""

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.support.boards import each_of
from tests.support.c_programs import Cases
from tests.support.eager import Function
from tests.support.random_graphs import random_array
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.source import sources
from tinsmith.ir import DType, Interpreter, Quantization, TensorType
from tinsmith.ops.quantized.recurrent import QuantizedCell
from tinsmith.ops.recurrent import Cell
from tinsmith.program.program import model_of
from tinsmith.targets import cpu
from tinsmith.verify.comparison import sqnr_db


def words(scale, *shape):
    return TensorType(DType.INT16, shape, Quantization((scale,)))


def cell_operands():
    """Yields cells on every code, with ragged widths, and scales from fine to saturating."""
    generator = np.random.default_rng(0)
    for cell, (batch, width), share, ones in [
        (Cell.LSTM, (2, 37), 2e-4, (32767, 4095)),
        (Cell.LSTM, (1, 3), 0.1, (9000, 1)),
        (Cell.LSTM, (1, 16), 1e-6, (1, 32767)),
        (Cell.GRU, (3, 21), 3e-4, (32767,)),
        (Cell.GRU, (1, 4), 0.05, (700,)),
    ]:
        types = [words(scale, batch, cell.gates * width) for scale in (share, 1e-4)]
        types += [words(1 / one, batch, width) for one in ones]
        arrays = [random_array(generator, type_) for type_ in types]
        for array in arrays:
            array[0, ::3] = np.where(array[0, ::3] < 0, -32768, 32767)
        yield QuantizedCell(cell), types, arrays


@each_of(cpu.PORTABLE, cpu.X86_AVX2, cpu.CORTEX_M4, cpu.CORTEX_M55)
def test_a_cell_gives_the_interpreters_bits(target):
    cases = Cases()
    for op, types, arrays in cell_operands():
        cases.expect(types, *cases.b.add_multiple(op, *map(cases.input, types, arrays)))
    cases.check(target)


def test_a_cell_is_its_expansion_and_close_to_the_real_formula():
    for op, types, arrays in cell_operands():
        cases = Cases()
        cases.expect("", *cases.b.add_multiple(op, *map(cases.input, types, arrays)))
        found = Interpreter(cases.graph).run(arrays)
        assert all(map(np.array_equal, found, Interpreter(op.expansion(types)).run(arrays)))
        if op.cell is Cell.LSTM and types[2].quantization.scale < 1e-4:
            given, fed, _, memory = (t.decode(a) for t, a in zip(types, arrays, strict=True))
            enter, forget, new, show = torch.from_numpy(given + fed).chunk(4, 1)
            memory = forget.sigmoid() * torch.from_numpy(memory) + enter.sigmoid() * new.tanh()
            hidden = show.sigmoid() * memory.tanh()
            assert np.allclose(types[2].decode(found[0]), hidden, 0, 5e-4)


def stacked(kind, steps):
    torch.manual_seed(0)
    layer = kind(5, 9, 2, batch_first=True, bidirectional=True)
    return Function(lambda s, x: s.layer(x)[0], layer=layer), torch.randn(12, 2, steps, 5)


@pytest.mark.parametrize(("kind", "target"), [(nn.GRU, "cortex-m55"), (nn.LSTM, "tosa")])
def test_stacked_bidirectional_layers_are_integer(kind, target):
    model, data = stacked(kind, 3)
    program = tinsmith.compile(model, (data[0],), target, "int8", list(data[1:]))
    assert "interpreter" not in program.report.checked_on
    assert [partition.target for partition in program.report.partitions] == [target]
    assert sqnr_db(model(data[0]).detach().numpy(), np.asarray(program(data[0]))) > 30


def test_the_code_has_no_float_and_does_not_grow_with_the_sequence():
    def code(steps):
        model, data = stacked(nn.LSTM, steps)
        program = tinsmith.compile(model, (data[0],), "portable", "int8", list(data), verify=False)
        return sources(plan_graph(model_of(program).graph, cpu.CORTEX_M0), "net")["net.c"]

    short, long = code(3), code(12)
    assert b"float" not in short
    assert len(long) < 1.05 * len(short)


class Listener(nn.Module):
    """Takes a few frames at a time. Its LSTM's forget gates are open, so its memory grows."""

    def __init__(self, kind):
        super().__init__()
        self.layer = kind(4, 8)
        nn.init.constant_(self.layer.bias_hh_l0[8:16], 3)
        self.register_buffer("hidden", torch.zeros(1, 1, 8))
        self.register_buffer("memory", torch.zeros(1, 1, 8))

    def forward(self, x):
        if isinstance(self.layer, nn.GRU):
            y, self.hidden = self.layer(x, self.hidden)
        else:
            y, (self.hidden, self.memory) = self.layer(x, (self.hidden, self.memory))
        return y


@pytest.mark.parametrize(("kind", "frames"), [(nn.LSTM, 5), (nn.GRU, 1)])
def test_state_is_carried_between_calls_in_16_bits(kind, frames):
    torch.manual_seed(0)
    model, data = Listener(kind).eval(), torch.randn(60, frames, 1, 4)
    program = tinsmith.compile(model, (data[0],), "portable", "int8", list(data[:30]))
    assert {state.value.dtype for state in model_of(program).graph.states} == {DType.INT16}
    with torch.no_grad():
        expected = np.stack([model(x).numpy() for x in data[30:]])
    assert sqnr_db(expected, np.stack([np.asarray(program(x)) for x in data[30:]])) > 30


def test_a_budget_widens_a_layer_whose_weights_are_its_limit():
    torch.manual_seed(0)
    model, data = Function(lambda s, x: s.layer(x)[0], layer=nn.GRU(4, 8)), torch.randn(4, 3, 1, 4)
    program = tinsmith.compile(model, (data[0],), "portable", "int8", list(data), min_sqnr_db=75)
    assert program.report.sqnr_db >= 75
