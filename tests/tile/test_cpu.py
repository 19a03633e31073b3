"""Tile kernels as C."""

import numpy as np
import pytest

from tests.support.tile_cases import assert_matches_pytorch, ragged_cases
from tinsmith import targets, tile
from tinsmith.backends.c import compile_graph
from tinsmith.errors import InputError
from tinsmith.ir import Builder, Value
from tinsmith.ops.custom import Custom
from tinsmith.tile.definition import launch
from tinsmith.tile.harness import make_inputs
from tinsmith.tile.library import KERNELS


def compiled(launches, target, threads=1):
    """One graph that holds all the launches, since the build is the cost."""
    b, inputs, outputs = Builder(), [], []
    for settled in launches:
        operands = [Value(type_) for type_ in settled.inputs]
        op = Custom("test::kernel", settled, settled.inputs, settled.outputs)
        inputs += operands
        outputs += b.add_multiple(op, *operands)
    return compile_graph(b.finish(inputs, outputs), targets.find(target), threads)


@pytest.mark.parametrize("target", ["host", "portable"])
def test_each_kernel_matches_pytorch(target):
    cases = [(name, *case) for name, kernel in KERNELS.items() for case in ragged_cases(kernel)]
    executable = compiled([settled for _, settled, _ in cases], target)
    outputs = iter(executable.run([x for _, _, inputs in cases for x in inputs]))
    for name, settled, inputs in cases:
        assert_matches_pytorch(name, inputs, [next(outputs) for _ in settled.outputs])


@tile.kernel(capacity=(16, 32))
def assorted(rows, columns):
    """What no kernel of the library does. Each step is exact, so all must give the same bits."""
    x = tile.input("x", np.float16, rows, columns)
    codes = tile.output("codes", np.int8, rows, columns)
    running = tile.output("running", np.float16, rows, columns)
    peaks = tile.output("peaks", np.int32, rows, 1)
    for c in columns:
        carried = tile.full(0, np.float16, 1, c)
        for r in rows:
            values = x[r, c]
            values.exp().log()
            with tile.when(r.start > 0):
                values *= 3
            values += carried
            carried.assign(values.column_min() + c.start)
            running[r, c] = 2048 - (2048 - values)
            codes[r, c] = (values * 50).to(np.int8)
    for r in rows:
        peak = tile.full(-1000, np.int32, r, 1)
        for c in columns.over(r.start + 1):
            whole = abs(x[r, c].to(np.int32) - tile.positions(c)).to(np.int8).to(np.int32)
            peak.assign(tile.maximum(peak, whole.row_max() + whole.row_sum()))
        peaks[r, 0] = peak


@pytest.mark.parametrize("target", ["host", "portable"])
def test_c_rounds_and_carries_as_the_simulator_does(target):
    launches = [launch(assorted, (21, 43), tiling) for tiling in ((0, 0), (5, 9), (1, 1))]
    inputs = make_inputs(launches[0], scale=2)
    outputs = compiled(launches, target).run(inputs * len(launches))
    expected = [output for settled in launches for output in settled.run(inputs)]
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(got, want)


def test_threads_share_the_outer_loop_and_change_no_bit():
    settled = launch(KERNELS["rms_norm_weighted"], (301, 1000))
    inputs = make_inputs(settled, scale=1)
    (one,), (three,) = (compiled([settled], "host", threads).run(inputs) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_a_gather_out_of_range_stops_the_run():
    executable = compiled([launch(KERNELS["gather"], (2, 4))], "portable")
    with pytest.raises(InputError, match="out of range"):
        executable.run([np.ones((50, 4), np.float16), np.int32([0, 50])])


def test_a_kernel_that_would_leave_its_tensor_is_not_compiled():
    @tile.kernel(capacity=(16,))
    def shifted(n):
        x, y = tile.input("x", np.float32, n), tile.output("y", np.float32, n)
        for span in n:
            y[span] = x[span + 1]

    with pytest.raises(tile.KernelError, match="outside axis 0 of x"):
        compiled([launch(shifted, (40,))], "portable")
