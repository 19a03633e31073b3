"""The check of Vela's command stream, with faults planted in real streams, and Vela's own."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from tests.support.random_graphs import CODES, layer, traced, weights, window
from tests.support.tosa_cases import (
    activation,
    assert_runs_as_interpreted,
    compiled,
    graphs,
    joined,
)
from tinsmith.backends.offload import planning
from tinsmith.backends.tosa import ethos, ethos_barriers
from tinsmith.backends.tosa.spelling import SPELLINGS
from tinsmith.backends.tosa.stream import check
from tinsmith.backends.tosa.stream.commands import Register, StreamError
from tinsmith.ir import DType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv
from tinsmith.ops.elementwise import BinaryFunction, Clamp
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.quantized.binary import QuantizedAdd, add_from_scales
from tinsmith.ops.quantized.primitives import Reinterpret, Table

U55, U85 = "ethos-u55-128", "ethos-u85-256"
TABLE = weights(256, dtype=DType.INT8).data


def add(b, x, y, first=0.846, second=0.486):
    return b.add(add_from_scales(first, second, x.type, y.type, x.type), x, y)


def residual_block(b, x):
    y = b.add(Clamp(-100, 126), layer(b, Conv(window(3, 3, padding=1)), x, 8))
    y = b.add(Table(), add(b, x, y), constant(TABLE, None, CODES))
    return b.add(MaxPool(window(2, 2, stride=2)), y)


@functools.cache
def region_of_a_block(target):
    graph = traced(residual_block, activation(DType.INT8, 1, 10, 10, 8))
    (region,) = compiled(graph, target, strict=True).plan.compiled.values()
    return region


def check_with(region, **changes):
    output = replace(region.compiled, **changes)
    check.check_stream(region.file.region, region.file.model, output, region.system.target)


def with_register_changed(stream, register, occurrence, change):
    """Adds `change` to the payload of a command that sets the register, or to its parameter."""
    words = np.frombuffer(stream, "<u4").copy()
    position, found = int(np.flatnonzero(words & 0xFF == 2)[0]) + 1, []
    while position < len(words):
        if words[position] & 0xFFFF == register:
            found.append(position)
        position += 2 if words[position] & 0x4000 else 1
    place, shift = (found[occurrence] + 1, 0) if register & 0x4000 else (found[occurrence], 16)
    words[place] = (int(words[place]) + (change << shift)) % 2**32
    return words.tobytes()


IFM_ZERO_POINT, OFM_ZERO_POINT, IFM2_ZERO_POINT = 0x109, 0x118, 0x189
IFM_BASE, IFM_ROW_STRIDE, OFM_BASE = 0x4000, 0x4005, 0x4010
FAULTS = {
    "an operand's scale, in its last bit": (Register.FIRST_OPERAND_SCALE, 0, 1),
    "the input's zero point": (IFM_ZERO_POINT, 0, 1),
    "the result's zero point": (OFM_ZERO_POINT, 0, -1),
    "the second operand's zero point": (IFM2_ZERO_POINT, 0, 1),
    "the lower clamp": (Register.ACTIVATION_MIN, 0, -1),
    "an upper clamp that no input reaches": (Register.ACTIVATION_MAX, 0, -1),
    "the window's stride": (Register.KERNEL_STRIDE, -1, -1),
    "the stride between rows": (IFM_ROW_STRIDE, 0, -8),
    "the padding": (Register.PAD_TOP, 0, -1),
    "the input's address": (IFM_BASE, 0, 16),
    "a result beyond the scratch": (OFM_BASE, -1, 1 << 20),
    "the table's address": (Register.DMA_SOURCE, -1, -16),
    "the address of the biases": (Register.SCALE_BASE, 0, 10),
}


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_register_is_found(target, fault, monkeypatch):
    region = region_of_a_block(target)
    monkeypatch.setattr(check.worker, "call", lambda task, label: task())
    with pytest.raises(StreamError):
        check_with(
            region,
            command_stream=with_register_changed(region.compiled.command_stream, *FAULTS[fault]),
        )


def test_wrong_constants_and_places_are_found():
    region = region_of_a_block(U55)
    output = region.compiled
    check_with(region)
    last_entry = output.weights.index(TABLE.tobytes()) + 255
    for start, count in ((last_entry, 1), (len(output.weights) // 3, 64)):
        spoilt = np.frombuffer(output.weights, np.uint8).copy()
        spoilt[start : start + count] ^= 1
        with pytest.raises(StreamError):
            check_with(region, weights=spoilt.tobytes())
    with pytest.raises(StreamError, match="outside"):
        check_with(region, scratch_bytes=output.scratch_bytes // 2)


def sums(b, x, y, channels, other_width):
    """Sums and differences whose operands differ in weight, in shape, in kind and in dtype."""
    known = constant(weights(*x.shape, dtype=x.dtype).data, None, x.type.quantization)
    scalar = constant([[[77]]], x.dtype, x.type.quantization)
    pairs = [(x, y), (x, channels), (channels, x), (x, known), (scalar, x), (x, other_width)]
    factors = [(0.846, 0.486), (0.3, -0.9), (0.6, -0.6)]
    plain = [b.add(Reinterpret(), value) for value in (x, y)]
    return [
        *(add(b, *pair, *factor) for pair in pairs for factor in factors),
        *(c.binary(b, BinaryFunction(name), *plain) for name in ("max", "min")),
    ]


@pytest.mark.parametrize("target", [U55, U85])
def test_every_kind_of_sum_passes_on_the_npu(target):
    cases = [
        traced(
            sums,
            *(activation(dtype, *shape) for shape in ((4, 5, 8), (4, 5, 8), (1, 1, 8))),
            activation(other, 4, 5, 8),
        )
        for dtype, other in ((DType.INT8, DType.INT16), (DType.INT16, DType.INT8))
    ]
    graph = joined(cases)
    executable = compiled(graph, target, strict=True)
    assert not any("slower" in note for note in executable.footprint.notes)
    assert "scales, zero points, clamps, strides, padding, tables" in executable.runs_on
    if target == U55:
        assert_runs_as_interpreted(executable, graph)


def one_add(op_of):
    inputs = [activation(DType.INT8, 1, 32, 32, 16) for _ in range(2)]
    return traced(lambda b, x, y: b.add(op_of(x.type), x, y), *inputs)


def released_add():
    """An add as a version 1 file holds it, with the nearest 15-bit multipliers."""
    return one_add(lambda x: QuantizedAdd((27722, 15925), 15, x.dtype, x.quantization))


def test_an_older_add_keeps_its_bits_in_a_slower_form_and_says_so():
    older = compiled(released_add(), U55, strict=True)
    assert_runs_as_interpreted(older, released_add())
    assert any("Compiling the model again" in note for note in older.footprint.notes)
    newer = compiled(one_add(lambda x: add_from_scales(0.846, 0.486, x, x, x)), U55)
    assert 2 * newer.footprint.estimated_cycles < older.footprint.estimated_cycles
    assert not any("again" in note for note in compiled(released_add(), U85).footprint.notes)


def test_the_add_that_vela_gets_wrong_is_found(monkeypatch):
    monkeypatch.setattr(ethos, "U55_SPELLINGS", SPELLINGS)
    monkeypatch.setattr(planning, "_first_refused", lambda *found: pytest.fail(found[-1]))
    with pytest.raises(pytest.fail.Exception, match=r"command stream fails its check: .* differ"):
        compiled(released_add(), U55)


def test_a_wrong_merge_that_is_not_listed_gets_barriers_too(monkeypatch):
    monkeypatch.setattr(ethos_barriers, "_u55_merges_wrongly", lambda *pair: False)
    executable = compiled(graphs(DType.INT8)["blend"], U55, strict=True)
    (region,) = executable.plan.compiled.values()
    assert "CLAMP" in {operator.name for operator in region.file.model.operators}


@pytest.mark.parametrize(
    "target", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-128", "ethos-u85-1024"]
)
def test_each_order_of_weights_is_decoded(target):
    # The side of the window, its stride, the channels in and out, and the groups.
    layers = [(3, 2, 3, 40, 1), (3, 1, 72, 70, 1), (5, 2, 40, 40, 40), (9, 1, 9, 9, 1)]
    cases = [
        traced(
            lambda b, x: layer(b, Conv(window(n, n, stride=s), groups), x, outputs),  # noqa: B023
            activation(dtype, 1, 9, 9, inputs),
        )
        for n, s, inputs, outputs, groups in layers
        for dtype in (DType.INT8, DType.INT16)
    ]
    assert [part.target for part in compiled(joined(cases), target).partitions] == [target]
