"""The kernels of grouped weights and of causal attention, against the interpreter."""

import numpy as np
import torch

from tests.support.c_programs import SIMD_AND_PLAIN, Cases
from tinsmith.frontends.torch.rules.causal import causal_attention
from tinsmith.ir import DType, Interpreter, TensorType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.causal import CausalAttention
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.quantized.grouped import GroupedEmbedding, GroupedLinear


def given(cases, array):
    return cases.input(constant(array).type, array)


@SIMD_AND_PLAIN
def test_grouped_weights_of_every_width(target):
    cases = Cases()
    random = cases.random
    for bits, rows, outputs, groups, size, has_zeros, rounds_input in (
        (4, 1, 67, 2, 32, False, True),
        (4, 5, 17, 1, 64, True, True),
        (5, 66, 8, 3, 32, False, True),
        (6, 2, 3, 2, 32, False, True),
        (8, 4, 49, 2, 64, False, True),
        (8, 1, 9, 3, 32, True, True),
        (4, 2, 9, 2, 32, True, False),
        (8, 1, 5, 1, 32, False, False),
        (4, 2, 5, 2, 8, False, True),
    ):
        half = 1 << bits - 1
        codes = random.integers(-half, half, (outputs, groups * size), np.int8)
        x = random.normal(size=(rows, groups * size)).astype(np.float32)
        codes[0], x[0, :size], x[1:2, :size] = half - 1, 3, 0  # The largest sum, and none.
        x[2:3, 1], x[3:4, 2] = np.nan, np.nan if rounds_input else 0
        scales = random.normal(size=(outputs, groups)).astype(np.float16 if rows > 1 else "f")
        parts = [constant(codes), constant(scales, DType.FLOAT32)]
        zeros = [constant(random.integers(-8, 8, scales.shape, np.int8))] * has_zeros
        bias = constant(random.normal(size=outputs), DType.FLOAT32)
        y = cases.b.add(GroupedLinear(rounds_input), given(cases, x), *parts, bias, *zeros)
        indices = given(cases, np.array([[outputs - 1, 0, -2]]))
        looked_up = cases.b.add(GroupedEmbedding(wrap=True), indices, *parts, *zeros)
        cases.expect((bits, rows, outputs), c.unary(cases.b, UnaryFunction.ABS, y), looked_up)
    cases.check(target)


@SIMD_AND_PLAIN
def test_causal_attention_reads_only_what_a_position_sees(target):
    cases = Cases()
    for heads, shared, depth, positions, dtype, window, cap in (
        (6, 2, 16, [40], np.float16, None, None),
        (2, 2, 5, [0, 31, 32, 63], np.float32, None, 1.5),
        (1, 1, 40, [-1, 7, 50, 68, 2**31 - 1], np.float16, 9, None),
    ):
        q = cases.input(TensorType(DType.FLOAT32, (heads, len(positions), depth)))
        keys, values = cases.random.normal(size=(2, shared, 64, depth)).astype(dtype)
        operands = keys.transpose(0, 2, 1).copy(), values, np.array(positions, np.int32)
        y = cases.b.add(CausalAttention(0.3, window, cap), q, *(given(cases, x) for x in operands))
        cases.expect(positions, y)
    cases.check(target)


def test_causal_attention_means_what_pytorch_does():
    q, (k, v) = torch.randn(4, 6, 8), torch.randn(2, 2, 6, 8)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=0.3, enable_gqa=True
    )
    arrays = [q.numpy(), k.mT.numpy(), v.numpy(), np.arange(6, dtype=np.int32)]
    graph = CausalAttention(0.3).expansion([constant(array).type for array in arrays])
    np.testing.assert_allclose(Interpreter(graph).run(arrays)[0], expected, atol=1e-5)
    torch.testing.assert_close(causal_attention(q, k, v, 0.3, None, None), expected)
