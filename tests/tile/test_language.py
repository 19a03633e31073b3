"""Each mistake is refused at the line that is marked `# here`."""

import numpy as np
import pytest

from tinsmith import tile
from tinsmith.errors import InputError

MISTAKES = []


def refused(message, capacity=(8, 64)):
    def register(body):
        MISTAKES.append(pytest.param(body, message, capacity, id=body.__name__))

    return register


@refused("float16 and float32")
def mixed_dtypes(x, y, r, c):
    y[r, c] = x[r, c] + x[r, c].to(np.float32)  # here


@refused("y holds float16, and the tile float32")
def store_of_another_dtype(x, y, r, c):
    y[r, c] = x[r, c].to(np.float32)  # here


@refused("8x24 is not aligned", capacity=(8, 24))
def misaligned_capacity(x, y, r, c):
    y[r, c] = x[r, c]  # here


@refused("multiples of 16x16")
def misaligned_product(x, y, r, c):
    x.load(r, c, place=tile.Place.MATRIX)  # here


@refused("need 262144 bytes of the vector buffer, which has 196608", capacity=(16, 4096))
def too_much_on_chip(x, y, r, c):
    a = x[r, c]
    b = a.exp()  # here
    y[r, c] = a + b


@refused("differ in capacity: 64 and 32")
def operands_of_other_capacities(x, y, r, c):
    y[r, c] = x[r, c] + tile.full(1, np.float16, r, 32)  # here


@refused("differ in capacity")
def column_that_grows_in_place(x, y, r, c):
    total = tile.full(0, np.float16, r, 1)
    total += x[r, c]  # here


@refused("used after its loop")
def tile_that_outlives_its_loop(x, y, r, c):
    for _ in tile.steps(2):
        inner = x[r, c]
    y[r, c] = inner  # here


@refused("used after its loop")
def index_that_outlives_its_loop(x, y, r, c):
    for step in tile.steps(2):  # noqa: B007
        pass
    x[step, c]  # here


@refused("rebinds `total`")
def sum_that_is_not_carried(x, y, r, c):
    total = x[r, c]
    for _ in tile.steps(2):
        total = total + 1  # here


@refused("cannot be left early")
def loop_with_a_break(x, y, r, c):
    for _ in tile.steps(2):  # here
        break


@refused("known only at run time")
def python_branch_on_an_index(x, y, r, c):
    if r.start == 0:  # here
        y[r, c] = x[r, c]


@refused("neither true nor false")
def python_branch_on_a_tile(x, y, r, c):
    if x[r, c] > 0:  # here
        y[r, c] = x[r, c]


@refused("exp is not defined on int32")
def float_function_of_integers(x, y, r, c):
    tile.positions(c).exp()  # here


@refused("0.5 is no int32")
def fraction_among_integers(x, y, r, c):
    tile.positions(c) * 0.5  # here


@refused("x is an input")
def store_to_an_input(x, y, r, c):
    x[r, c] = x[r, c]  # here


@refused("y is an output")
def load_of_an_output(x, y, r, c):
    y[r, c]  # here


@refused("a subscript is a span or an integer")
def python_slice(x, y, r, c):
    x[r, :512]  # here


@refused("not one in the accumulator buffer", capacity=(16, 16))
def arithmetic_on_an_accumulator(x, y, r, c):
    (x[r, c] @ x[r, c].transpose()) + 1  # here


@refused("AttributeError: .*tanh")
def python_error(x, y, r, c):
    x[r, c].tanh()  # here


@refused("1:11 is outside axis 1 of x")
def load_beyond_the_tensor(x, y, r, c):
    y[r, c] = x[r, c + 1]  # here


@refused("-1:2 is outside axis 0 of y")
def store_before_the_tensor(x, y, r, c):
    y[r + -1, c] = x[r, c]  # here


@refused("covers 3x10 of a tile whose valid region is 3x9")
def read_beyond_a_valid_region(x, y, r, c):
    short = x[r, tile.Span(0, c.count - 1, c.capacity)]
    y[r, c] = x[r, c] + short  # here


@refused("covers 3x10 of a tile whose valid region is 3x9")
def store_beyond_a_valid_region(x, y, r, c):
    short = x[r, tile.Span(0, c.count - 1, c.capacity)]
    y[r, c] = short  # here


@refused("valid region of 3x10 does not fit a tile whose capacity is 2x64")
def valid_region_beyond_the_capacity(x, y, r, c):
    x[tile.Span(r.start, r.count, 2), c]  # here


@refused("which is unwritten")
def read_of_an_unwritten_tile(x, y, r, c):
    later = tile.empty(np.float16, r, c)
    with tile.when(r.start > 0):
        later.assign(1)
    y[r, c] = later  # here


@refused("which is unwritten", capacity=(16, 64))
def read_of_an_accumulator_without_a_product(x, y, r, c):
    y[r, c] = tile.accumulator(np.float32, r, c)  # here


@refused("a second time")
def output_written_twice(x, y, r, c):
    y[r, c] = x[r, c]
    y[r, c] = x[r, c]  # here


def on_each_tile(body, capacity=(8, 64)):
    @tile.kernel(capacity=capacity)
    def kernel(rows, columns):
        x = tile.input("x", np.float16, rows, columns)
        y = tile.output("y", np.float16, rows, columns)
        for r in rows:
            for c in columns:
                body(x, y, r, c)

    return kernel


@pytest.mark.parametrize(("body", "message", "capacity"), MISTAKES)
def test_a_mistake_is_reported_at_its_line(body, message, capacity):
    with pytest.raises(tile.KernelError, match=message) as caught:
        on_each_tile(body, capacity).simulate(np.ones((3, 10), np.float16))
    where = str(caught.value).splitlines()[1]
    assert where.startswith("  in test_language.py:") and where.endswith("# here")


def test_an_output_element_left_unwritten_is_named():
    def first_row_only(x, y, r, c):
        y[0, c] = x[0, c]

    with pytest.raises(tile.KernelError, match=r"20 of the 30 elements of y .* \[1, 0\]"):
        on_each_tile(first_row_only).simulate(np.ones((3, 10), np.float16))


def test_float16_rounds_after_each_instruction():
    def add_and_take_away(x, y, r, c):
        y[r, c] = x[r, c] + 2048 - 2048

    (y,) = on_each_tile(add_and_take_away).simulate(np.float16([[0.9, 1.5, 3]])).outputs
    assert y.tolist() == [[0, 2, 4]]


def test_conversion_rounds_ties_to_even_and_saturates():
    def through_int8(x, y, r, c):
        y[r, c] = x[r, c].to(np.int8).to(np.float16)

    x = np.float16([[0.5, 1.5, -2.5, 300, -np.inf, np.nan]])
    assert on_each_tile(through_int8).simulate(x).outputs[0].tolist() == [[0, 2, -2, 127, -128, 0]]


def test_the_counts_of_a_run():
    def double(x, y, r, c):
        y[r, c] = x[r, c] * 2

    counts = on_each_tile(double).simulate(np.ones((3, 10), np.float16), tile=(2, 0)).counts
    assert (counts.bytes_loaded, counts.bytes_stored) == (60, 60)
    assert (counts.instructions, counts.operations) == (6, 30)


@pytest.mark.parametrize(
    ("inputs", "tiling", "message"),
    [
        ([np.ones((3, 10), np.float32)], None, r"takes x as float16\[3, 10\]"),
        ([np.ones(3, np.float16)], None, "has rank 2, and not 1"),
        ([], None, r"takes the inputs \(x\)"),
        ([np.ones((0, 10), np.float16)], None, "not positive"),
        ([np.ones((3, 10), np.float16)], (9, 64), "9x64 is beyond the capacity of kernel, 8x64"),
        ([np.ones((3, 10), np.float16)], (1,), "rows x columns"),
    ],
)
def test_a_bad_call_is_refused(inputs, tiling, message):
    with pytest.raises(InputError, match=message):
        on_each_tile(lambda *unused: None).simulate(*inputs, tile=tiling)
