"""Each quantized operator against the real numbers that its codes stand for."""

import numpy as np
import pytest

from tinsmith.ir import (
    DType,
    InvalidGraphError,
    Node,
    Origin,
    Quantization,
    TensorType,
    constant,
    evaluate,
)
from tinsmith.ops.normalization import LayerNorm, RmsNorm, Softmax
from tinsmith.ops.pooling import Interpolation, Resize
from tinsmith.ops.quantized.binary import AnchoredAdd, QuantizedAdd, add_from_scales
from tinsmith.ops.quantized.dynamic import DynamicLinear
from tinsmith.ops.quantized.normalization import (
    QuantizedLayerNorm,
    QuantizedRmsNorm,
    QuantizedSoftmax,
    standard_scale,
)
from tinsmith.ops.quantized.pooling import QuantizedResize, QuantizedSum
from tinsmith.ops.quantized.primitives import Quantize, Rescale, Table

BYTES = TensorType(DType.INT8, (), Quantization((0.0625,), 3))
WORDS = TensorType(DType.INT16, (), Quantization((2.0**-12,)))
both_widths = pytest.mark.parametrize("element", [BYTES, WORDS], ids=["int8", "int16"])


def real(op, *inputs):
    node = Node(op, inputs, Origin())
    return node.output.type.decode(evaluate(node, [value.data for value in inputs])[0])


def decoded(x):
    return constant(x.type.decode(x.data))


def rows(element, length):
    """Random rows of three sizes, flat rows at each limit, a lone peak, and the widest swing."""
    low, high = element.dtype.limits
    random = np.random.default_rng(length).integers(low, high + 1, (3, length)) // [[1], [4], [16]]
    places = np.arange(length)
    extreme = [
        places * 0 + low,
        places * 0 + high,
        np.where(places, low, high),
        np.where(places % 2, low, high),
    ]
    return constant(np.vstack([random, extreme]), element.dtype, element.quantization)


@both_widths
@pytest.mark.parametrize("length", [1, 2, 3, 12, 1000, 2**16])
def test_softmax(element, length):
    x = rows(element, length)
    actual = real(QuantizedSoftmax(1, DType.INT16, Quantization((1 / 32767,))), x)
    # Each exponential is off by up to half a step, which a long row of small ones adds up.
    np.testing.assert_allclose(actual, real(Softmax(1), decoded(x)), atol=2e-4 + 2e-7 * length)


@both_widths
@pytest.mark.parametrize("length", [1, 2, 3, 384, 2**14])
@pytest.mark.parametrize("epsilon", [1e-5, 1e3])
def test_norms(element, length, epsilon):
    x, ones = rows(element, length), np.ones(length, np.float32)
    unit = standard_scale(length)
    rescale = Rescale.by([1.0], TensorType(DType.INT32, ()))
    weight, bias = constant(ones, DType.INT32), constant(0 * ones, DType.INT32)
    layer = real(QuantizedLayerNorm(epsilon, rescale), x, weight, bias) * unit
    expected = real(LayerNorm(epsilon), decoded(x), constant(ones), constant(0 * ones))
    np.testing.assert_allclose(layer, expected, rtol=2e-3, atol=2 * unit + 4e-3)
    rms = real(QuantizedRmsNorm(epsilon, rescale), x, weight) * unit
    expected = real(RmsNorm(epsilon), decoded(x), constant(ones))
    np.testing.assert_allclose(rms, expected, rtol=2e-3, atol=2 * unit + 4e-3)


def test_a_quiet_16_bit_row_keeps_its_variance():
    x = constant(
        np.random.default_rng(0).integers(-20, 21, (4, 512)), DType.INT16, WORDS.quantization
    )
    op = QuantizedRmsNorm(0.0, Rescale.by([1.0], TensorType(DType.INT32, ())))
    standard = real(op, x, constant(np.ones(512), DType.INT32)) * standard_scale(512)
    np.testing.assert_allclose((standard**2).mean(1), 1, rtol=0.02)


@pytest.mark.parametrize("multipliers", [(32767, 32767), (12345, -32767), (0, 1)])
def test_add_is_its_formula_for_all_pairs_of_codes(multipliers):
    codes = np.arange(-128, 128)
    x = constant(codes[:, None], DType.INT8, Quantization((1.0,), -128))
    y = constant(codes[None], DType.INT8, Quantization((1.0,), 127))
    total = (codes[:, None] + 128) * multipliers[0] + (codes - 127) * multipliers[1]
    actual = real(QuantizedAdd(multipliers, 15, DType.INT8, Quantization((1.0,), 5)), x, y)
    assert np.array_equal(actual + 5, np.clip((total + 2**14 >> 15) + 5, -128, 127))


@both_widths
def test_an_add_from_scales_is_accurate_and_has_an_anchored_form_with_the_same_bits(element):
    random = np.random.default_rng(0)
    codes = np.linspace(*element.dtype.limits, 256).round()
    x = constant(codes[:, None], element.dtype, element.quantization)
    y = constant(codes[None], element.dtype, element.quantization)
    weights = [(0.846, 0.486), (0.5, -0.25), (1e-6, 1.0), *random.uniform((0, -1), 1, (20, 2))]
    for first, second in weights:
        add = add_from_scales(first, second, x.type, y.type, element)
        exact = first * decoded(x).data + second * decoded(y).data
        steps = np.abs(real(add, x, y) - element.decode(element.encode(exact)))
        assert steps.max() <= 2 * element.quantization.scale
        anchored = add if isinstance(add, AnchoredAdd) else add.as_anchored(x.type, y.type)
        assert np.array_equal(real(anchored, x, y), real(add, x, y))
        assert isinstance(add, QuantizedAdd) or element is WORDS


@both_widths
@pytest.mark.parametrize("axes", [(1, 2), (2,), (0, 3)])
def test_a_mean_rounds_once(element, axes):
    x = rows(element, 30)
    x = constant(x.data.reshape(7, 5, 3, 2), None, element.quantization)
    expected = decoded(x).data.mean(axes, keepdims=True)
    rescale = Rescale.by([expected.size / x.type.size], element)
    error = real(QuantizedSum(axes, rescale), x) - expected
    assert np.abs(error).max() < 0.51 * element.quantization.scale


@both_widths
def test_linear_resize(element):
    x = constant(rows(element, 12).data.reshape(1, 7, 6, 2), None, element.quantization)
    geometry = (12, 4), (1 / 1.75, 1.5), True
    error = real(QuantizedResize(*geometry), x) - real(
        Resize(Interpolation.LINEAR, *geometry), decoded(x)
    )
    steps = 0.52 if element is BYTES else 5
    assert np.abs(error).max() < steps * element.quantization.scale


def test_dynamic_linear_is_its_formula():
    generator = np.random.default_rng(0)
    x = (generator.normal(size=(5, 40)) * [[1], [1e-20], [1e20], [0], [1]]).astype(np.float32)
    x[4] = np.abs(x[4])
    weight = generator.integers(-127, 128, (3, 40))
    scales, bias = np.float32([0.5, 1e-3, 2]), np.float32([0, 1, -2])
    low, high = np.minimum(x.min(1), 0)[:, None], np.maximum(x.max(1), 0)[:, None]
    scale = np.maximum((high - low) / 255, np.float32(2.0**-100))
    zero = np.rint(-low * (1 / scale))
    steps = np.minimum(np.rint(x * (1 / scale)) + zero, 255) - zero
    expected = (steps @ weight.T).astype(np.float32) * scale * scales + bias
    codes = constant(weight, DType.INT8, Quantization(tuple(scales.tolist()), 0, 0))
    assert np.array_equal(real(DynamicLinear(), constant(x), codes, constant(bias)), expected)


SUMS = constant([[1 << 20, 0]], DType.INT32)
STEEP = constant(np.resize([-32768, 32767], 513), DType.INT16)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (Rescale((1,), (1,), DType.INT8), [SUMS], "shift"),
        (Rescale((-1,), (31,), DType.INT8), [SUMS], "multiplier"),
        (Rescale((1, 1, 1), (9, 9, 9), DType.INT8), [SUMS], "each channel"),
        (Rescale((1 << 15,), (31,), DType.INT8), [constant([1], DType.INT64)], "multiplier"),
        (Rescale((1,), (31,), DType.INT16, BYTES.quantization), [SUMS], "zero point"),
        (Rescale((1 << 30,), (21,), DType.INT8), [SUMS], "overflows"),
        (Quantize(DType.INT16, BYTES.quantization), [constant([1.0], DType.FLOAT32)], "zero point"),
        (Table(), [rows(BYTES, 2), constant(np.zeros(255), DType.INT8)], "256"),
        (Table(), [rows(WORDS, 2), STEEP], "steep"),
        (
            QuantizedAdd((32767, 32767), 20, DType.INT16, WORDS.quantization),
            [rows(WORDS, 2)] * 2,
            "fit",
        ),
    ],
)
def test_what_tosa_leaves_undefined_is_refused(op, inputs, message):
    with pytest.raises(InvalidGraphError, match=message):
        real(op, *inputs)
