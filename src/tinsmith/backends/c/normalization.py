"""Selects the kernels that take statistics along rows: softmax and the norms."""

from collections.abc import Sequence

from tinsmith.backends.c.layer import Layer, is_float32, selects
from tinsmith.backends.c.tensors import dense_rows
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.simd import rows
from tinsmith.ops.contraction import MatMul
from tinsmith.ops.normalization import LayerNorm, RmsNorm, Softmax


@selects(Softmax, when=lambda node: is_float32(node) and node.op.axis == node.output.rank - 1)
def _softmax(layer: Layer[Softmax]) -> Sequence[Kernel]:
    x, output = layer.input(0, dense_rows), layer.output(0, dense_rows)
    # Subnormal weights, as a mask of -100 gives, make a product forty times slower. Any other
    # reader gets them, since a zero would make a logarithm infinite, and an entropy NaN.
    flushes = layer.is_read_only_by(MatMul)
    return [rows.softmax(layer.machine, x, output, layer.op.log, flushes, layer.region)]


@selects(LayerNorm, RmsNorm, when=is_float32, epilogue=True)
def _norm(layer: Layer[LayerNorm | RmsNorm]) -> Sequence[Kernel]:
    x, result = layer.input(0, dense_rows), Accumulator(Element.FLOAT32)
    scaled: Expression = result
    for function, parameter in zip(("mul", "add"), layer.node.inputs[1:], strict=False):
        scaled = apply(function, scaled, load(layer.view(parameter).broadcast(x.shape)))
    epilogue, centered = layer.epilogue(scaled), isinstance(layer.op, LayerNorm)
    output = layer.output(0, dense_rows)
    return [
        rows.normalize(layer.machine, x, output, epilogue, layer.op.epsilon, centered, layer.region)
    ]


SELECTORS = (_softmax, _norm)
