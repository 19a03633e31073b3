"""Depthwise layers and pools against the interpreter, at the edges of their blocks and quads."""

import pytest

from tests.support.c_programs import Cases
from tests.support.random_graphs import CODES, layer, window
from tinsmith.ir import DType, Quantization, TensorType
from tinsmith.kernels.simd import window_tiles
from tinsmith.ops.contraction import Conv
from tinsmith.ops.pooling import MaxPool
from tinsmith.ops.window import Window
from tinsmith.targets import host

FLOAT32 = TensorType(DType.FLOAT32, ())
INT8 = TensorType(DType.INT8, (), CODES)
AFTER_RELU = TensorType(DType.INT8, (), Quantization((0.05,), -128))


def test_blocks_of_channels_and_every_shape_of_quad(monkeypatch: pytest.MonkeyPatch):
    monkeypatch.setattr(window_tiles, "_FIRST_CACHE_BYTES", 0)
    cases = Cases()
    for label, kind, shape, window_ in (
        ("threads share blocks", FLOAT32, (2, 2, 3, 70), window(3, 3, padding=1)),
        ("threads share rows", FLOAT32, (1, 13, 3, 35), window(3, 3, padding=1)),
        (
            "a long window",
            FLOAT32,
            (1, 2, 9, 17),
            Window((2, 11), (1, 1), (1, 1), ((0, 0), (5, 1))),
        ),
        ("a row of four", INT8, (1, 5, 6, 198), window(3, 3, stride=2, padding=1)),
        ("two by two", AFTER_RELU, (1, 4, 3, 17), window(5, 5, padding=2)),
        ("one row", INT8, (1, 1, 13, 16), Window((1, 3), (1, 1), (1, 2), ((0, 0), (3, 0)))),
    ):
        x, channels = cases.input(kind.with_shape(shape)), shape[-1]
        cases.expect(label, layer(cases.b, Conv(window_, channels), x, channels))
    x = cases.input(INT8.with_shape((1, 4, 4, 130)))
    cases.expect("pool", cases.b.add(MaxPool(window(3, 3, stride=2, padding=1)), x))
    cases.check(host.best_target())
