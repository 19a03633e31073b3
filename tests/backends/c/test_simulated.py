import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from tests.support.boards import assert_same_bits, built, each_of, random_inputs
from tests.support.random_graphs import CODES, layer, tensor, traced, window
from tinsmith.backends.c import compile_graph
from tinsmith.errors import BudgetError, InputError, ToolchainError
from tinsmith.ir import Builder, DType, Graph, Interpreter, Origin, Quantization, State, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.indexing import Take
from tinsmith.ops.normalization import Softmax
from tinsmith.ops.quantized.binary import QuantizedAdd
from tinsmith.ops.quantized.normalization import QuantizedSoftmax
from tinsmith.ops.quantized.pooling import QuantizedSum
from tinsmith.ops.quantized.primitives import Rescale
from tinsmith.targets import cpu, host
from tinsmith.toolchain.user_mode import USER_MODE

SIMULATED = (*cpu.MICROCONTROLLERS, *(each for each in USER_MODE if not host.can_run(each)))


def classifier(b, x):
    x = layer(b, Conv(window(3, 3, stride=2, padding=1)), x, 16)
    y = layer(b, Conv(window(3, 3, padding=1), 16), x, 16)
    y = layer(b, Conv(window(1, 1)), y, 16)
    x = b.add(QuantizedAdd((20000, 13000), 15, DType.INT8, CODES), x, y)
    x = b.add(QuantizedSum((1, 2), Rescale.by([1 / 8], x.type)), x)
    x = layer(b, Linear(), c.reshape(b, x, (1, 16)), 10)
    return x, b.add(QuantizedSoftmax(1, DType.INT8, Quantization((1 / 256,), -128)), x)


CLASSIFIER = traced(classifier, tensor(1, 11, 9, 3, dtype=DType.INT8, quantization=CODES))


@each_of(*SIMULATED, cpu.PORTABLE, host.best_target())
def test_an_integer_model_gives_the_same_bits_within_its_stack_bound(target):
    executable, inputs = built(CLASSIFIER, target), random_inputs(CLASSIFIER)
    assert_same_bits(executable, CLASSIFIER, inputs)
    assert 0 < executable.measure(inputs).stack_bytes <= executable.footprint.stack_bytes


@each_of(*SIMULATED)
def test_layers_add_up_to_the_whole_run(target):
    measured = built(CLASSIFIER, target).measure(random_inputs(CLASSIFIER))
    counts = [cost.instructions for cost in measured.layers]
    assert sum(counts) == pytest.approx(measured.instructions, abs=4 * len(counts))
    assert counts[0] > 30 * 16 * 27 / (16 if target in cpu.MICROCONTROLLERS else 512)


@each_of(cpu.CORTEX_M0, cpu.RISCV32, cpu.XTENSA)
def test_an_integer_model_links_no_floating_point(target):
    """These cores have no FPU, so any use of floats would show as a library routine."""

    def float_routines(graph):
        with built(graph, target)._image.path.open("rb") as stream:
            symbols = ELFFile(stream).get_section_by_name(".symtab").iter_symbols()
            names = [symbol.name for symbol in symbols if symbol["st_info"]["type"] == "STT_FUNC"]
        marks = ("sf", "df", "aeabi_f", "aeabi_d")
        return [name for name in names if name.startswith("__") and any(m in name for m in marks)]

    assert float_routines(traced(lambda b, x: c.mul(b, x, x), tensor(4)))
    assert not float_routines(CLASSIFIER)


@each_of(*SIMULATED)
def test_a_float_model_runs_within_its_stack_bound(target):
    def model(b, x):
        x = c.unary(b, UnaryFunction.GELU, layer(b, Conv(window(3, 3, padding=1)), x, 5))
        return b.add(Softmax(3), c.unary(b, UnaryFunction.SIN, layer(b, Linear(), x, 7)))

    graph = traced(model, tensor(1, 5, 4, 3))
    executable, inputs = built(graph, target), random_inputs(graph)
    np.testing.assert_allclose(*executable.run(inputs), *Interpreter(graph).run(inputs), atol=1e-4)
    assert executable.measure(inputs).stack_bytes <= executable.footprint.stack_bytes


@each_of(cpu.XTENSA, cpu.CORTEX_M4)
@pytest.mark.parametrize(("distinct", "repeats"), [(1, 256), (100, 1)])
def test_a_long_concatenation_needs_little_stack(target, distinct, repeats):
    parts = [tensor(2, 1 + index % 3, dtype=DType.INT64) for index in range(distinct)]
    graph = traced(lambda b, *parts: c.concat(b, parts * repeats, 1), *parts)
    executable = built(graph, target)
    assert_same_bits(executable, graph, random_inputs(graph))
    assert executable.footprint.stack_bytes < 200


def counter():
    """Adds an entry of a table to its state."""
    b, index, total = Builder(), tensor(1, dtype=DType.INT64), tensor(1, dtype=DType.INT32)
    doubled = c.add(b, index, index)
    b.origin = Origin("table")
    entry = b.add(Take(0), constant([1, 0, 10], DType.INT32), doubled)
    b.origin = Origin("total")
    update = c.add(b, total, entry)
    nodes = b.finish([index, total], [update]).nodes
    return Graph((index,), nodes, (update,), (State("total", np.int32([5]), total, update),))


@each_of(cpu.CORTEX_M4, SIMULATED[-1])
def test_state_lasts_between_runs_but_not_through_a_profile_a_failure_or_a_reset(target):
    executable = built(counter(), target)

    def step(index):
        return executable.run([np.int64([index])])[0].item()

    assert [step(0), step(1)] == [6, 16]
    executable.measure([np.int64([1])])
    with pytest.raises(InputError, match="out of range\n  in table"):
        step(2)
    assert step(0) == 17
    executable.reset()
    assert step(0) == 6


def test_a_model_too_large_for_the_board_still_has_its_sizes():
    graph = traced(lambda b, x: c.add(b, x, x), tensor(2_000_000))
    executable = built(graph, cpu.CORTEX_M4)
    assert executable.footprint.stack_bytes is not None
    with pytest.raises(BudgetError, match="needs 8,000,000 bytes of RAM"):
        executable.run(random_inputs(graph))


def test_without_tools_a_model_exports_and_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    executable = compile_graph(CLASSIFIER, cpu.CORTEX_M55)
    assert (executable.runs_on, executable.footprint.stack_bytes) == (None, None)
    assert "net.c" in executable.export("net")
    with pytest.raises(ToolchainError, match=r"(?s)install gcc-arm-none-eabi.*qemu-system-arm"):
        executable.run(random_inputs(CLASSIFIER))
