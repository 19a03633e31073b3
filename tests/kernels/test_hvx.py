"""Hexagon's HVX gives the interpreter's bits, at the edges of its vectors of 128 bytes."""

import re
import shlex

import numpy as np
import pytest

from tests.backends.c import test_mcu as int8
from tests.backends.c import test_mcu_formats as formats
from tests.support.boards import assert_same_bits, built, random_inputs
from tests.support.c_programs import STRICT
from tests.support.random_graphs import layer, tensor, traced, window
from tinsmith.files import write_folder
from tinsmith.ir import Builder, Interpreter
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Linear
from tinsmith.ops.elementwise import BinaryFunction, Clamp, Comparison
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.binary import QuantizedMultiply
from tinsmith.ops.quantized.pooling import QuantizedAveragePool, QuantizedSum
from tinsmith.ops.quantized.primitives import Table
from tinsmith.targets.cpu import HEXAGON_V66
from tinsmith.toolchain import process, simulators


def vector_edges():
    for rows, depth, channels in [
        *[(1, 1, 1), (9, 8, 32), (9, 12, 33), (17, 24, 64)],
        *[(6, 35, 96), (5, 16, 128), (4, 136, 129), (1, 250, 290)],
    ]:
        yield (rows, depth), lambda b, x, n=channels: layer(b, Linear(), x, n)
    yield (1, 5, 4, 50), lambda b, x: b.add(Clamp(-3, 40), int8.conv(b, x, 7))
    yield (2, 6, 5, 1), lambda b, x: int8.conv(b, x, 8, int8.WINDOWS[6])
    for channels, width in (3, 50), (24, 9), (64, 5), (65, 3), (128, 3), (300, 3):
        yield (2, 3, width, channels), int8.depthwise
    for channels in 5, 36, 132:
        shape = (1, 5, 7, channels)
        yield shape, lambda b, x: int8.depthwise(b, x, int8.HALVING)
        yield shape, lambda b, x: b.add(MaxPool(int8.PADDED), x)
        yield shape, lambda b, x: b.add(QuantizedSum((1, 2), int8.mean_of(35)), x)
    yield (1, 6, 6, 40), lambda b, x: b.add(QuantizedAveragePool(window(2, 2), int8.mean_of(4)), x)
    product = QuantizedMultiply(int8.mean_of(100))
    for shape in (3, 37), (3, 128), (2, 333):
        yield shape, lambda b, x: b.add(Table(), x, int8.TABLE)
        yield shape, lambda b, x: int8.add(b, x, c.narrow(b, x, 0, 1, 1), -1)
        yield shape, lambda b, x: b.add(Clamp(-9, 99), b.add(product, x, c.narrow(b, x, 0, 1, 1)))


def test_int8_layers_give_the_interpreters_bits():
    b, cases = Builder(), [*vector_edges(), *int8.views(), *int8.extremes()]
    inputs = [int8.codes(*shape) for shape, _ in cases]
    graph = b.finish(inputs, [build(b, x) for x, (_, build) in zip(inputs, cases, strict=True)])
    assert_same_bits(built(graph, HEXAGON_V66), graph, random_inputs(graph))


@pytest.mark.parametrize(
    "check",
    [
        formats.test_sixteen_bit_layers_give_the_interpreters_bits,
        formats.test_four_bit_weights_give_the_interpreters_bits,
        formats.test_products_of_two_activations,
    ],
)
def test_other_formats(check):
    check(HEXAGON_V66)


def test_nan_passes_clamps_maxima_and_choices():
    def choices(b, x, y):
        larger = c.select(b, c.compare(b, Comparison.LESS, x, y), y, x)
        extremes = (c.binary(b, f, x, y) for f in (BinaryFunction.MAX, BinaryFunction.MIN))
        return b.add(Clamp(0, 6), x), larger, *extremes

    graph = traced(choices, tensor(4), tensor(4))
    inputs = list(np.float32([[np.nan, 1, np.nan, 7], [1, np.nan, np.nan, -1]]))
    found = built(graph, HEXAGON_V66).run(inputs)
    np.testing.assert_array_equal(found, Interpreter(graph).run(inputs))


def test_an_export_builds_as_its_readme_says_and_passes_its_self_test(tmp_path):
    """Its outputs overlap the inputs that they have used up."""
    graph = traced(int8.chain, int8.codes(2, 15, 13, 12))
    executable = built(graph, HEXAGON_V66)
    files = dict(executable.export("net", random_inputs(graph)))
    write_folder(tmp_path, files)
    command = shlex.split(re.search(r"^    (clang.*)", files["README.md"].decode(), re.M)[1])
    process.run(
        [*command, *STRICT, "-fsyntax-only", "-Wno-unused-command-line-argument"], folder=tmp_path
    )
    assert (
        "needs HVX"
        in process.run([*command, "-mhvx-length=64b", "-E"], folder=tmp_path, check=False).stderr
    )

    files = {name: text for name, text in files.items() if "/" not in name}
    files["net_self_test.c"] = b"#define NET_SELF_TEST\n" + files["net_self_test.c"]
    image = simulators.build(files, HEXAGON_V66, "net_init", "net_self_test")
    assert simulators.run(image, executable.footprint.arena_bytes, []).status == 0
