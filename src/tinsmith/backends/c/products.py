"""Selects the kernels of convolutions, linear layers, matrix products and attention."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinsmith.backends.c import describe
from tinsmith.backends.c.layer import Layer, is_filled, is_float32, selects
from tinsmith.backends.c.tensors import dense_rows, element_of
from tinsmith.ir import DType, Node, Op
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, apply, cast, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import INT8, Formats, LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.microkernel import DotInstruction, ProductGenerator
from tinsmith.kernels.region import Count
from tinsmith.kernels.simd import attention, gemm, saturation
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.row_codes import quantize_rows
from tinsmith.kernels.view import View
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.normalization import Attention
from tinsmith.ops.quantized.dynamic import LEAST_ROW_SCALE, DynamicLinear
from tinsmith.passes.masked_attention import FilledAttention

_LEAST_GROUP = 32
"""With fewer weights in a group's tap, gathering the tap costs more than a routine gains."""


def _is_float32_or_codes(node: Node[Op]) -> bool:
    return is_float32(node) or (is_filled(node) and node.inputs[0].type.quantization is not None)


def _has_constants(node: Node[Op]) -> bool:
    return is_filled(node) and all(value.data is not None for value in node.inputs[1:])


def _has_constant_weights(node: Node[Op]) -> bool:
    return _is_float32_or_codes(node) and _has_constants(node)


def gains_by_ungrouping(node: Node[Op], machine: Machine) -> bool:
    """Says whether a microcontroller runs a grouped convolution faster once it is lowered.

    Its routines know no groups, but lowering gives a depthwise convolution, or one for each group.
    """
    conv = node.outputs[0].made_by(Conv)
    if conv is None or conv.op.groups == 1 or conv.op.window.rank > 2 or not _has_constants(conv):
        return False
    x, weight, _ = conv.inputs
    (outputs, *_, inputs), groups = weight.shape, conv.op.groups
    is_worth_it = outputs > groups if inputs == 1 else inputs * outputs // groups >= _LEAST_GROUP
    sums = Element.FLOAT32 if x.dtype.is_float else Element.INT32
    formats = Formats(element_of(x.dtype), element_of(weight.dtype), sums)
    return is_worth_it and bool(machine.microkernels(Operation.DENSE, formats))


@selects(Linear, Conv, when=_has_constant_weights, epilogue=True)
def _weighted(layer: Layer[Conv | Linear]) -> Sequence[Kernel]:
    return describe.kernels_of(layer, describe.weighted(layer))


FLOAT16_SELECTOR = replace(
    _weighted, when=lambda node: node.inputs[0].dtype is DType.FLOAT16 and _has_constants(node)
)
"""Takes float16 layers as they are. Wide vectors do better with their inputs lowered to float32."""


@selects(DynamicLinear, when=_has_constant_weights, epilogue=True)
def _dynamic_linear(layer: Layer[DynamicLinear]) -> Sequence[Kernel]:
    """Takes a dot that saturates if the weights suit it, and a routine where that comes first."""
    machine, weights = layer.machine, layer.constant(1)
    lanes = machine.lanes_for(layer.epilogue())
    for choice in machine.microkernels(Operation.DENSE, INT8) if lanes.count > 1 else ():
        if isinstance(choice, ProductGenerator):
            return dynamic_product(layer, Dot.of(lanes, INT8, None))
        if isinstance(choice, DotInstruction) and choice.saturates:
            dot = Dot.of(lanes, INT8, choice)
            if saturation.pays(dot, weights):
                return dynamic_product(layer, dot)
    return dynamic_product(layer, Dot.exact(machine, lanes, Operation.DENSE, INT8))


def dynamic_product(layer: Layer[DynamicLinear], dot: Dot) -> Sequence[Kernel]:
    weights, shape = layer.constant(1), layer.node.output.shape
    quantization = layer.node.inputs[1].type.quantization
    assert quantization is not None
    gains = layer.input(3) if len(layer.node.inputs) > 3 else None
    x = quantize_rows(dot, layer.input(0, dense_rows), gains, LEAST_ROW_SCALE, layer.region)

    def spread(view: View) -> Expression:
        return load(view.broadcast(shape))

    sums: Expression = Accumulator(Element.INT32)
    if x.zeros:
        totals = spread(View.constant(-weights.sum(1, np.int32)))
        sums = apply("add", sums, apply("mul", totals, cast(spread(x.zeros), Element.INT32)))
    scales = View.constant(np.array(quantization.scales, np.float32))
    real = apply("mul", apply("mul", cast(sums, Element.FLOAT32), spread(x.scales)), spread(scales))
    epilogue = layer.staged_epilogue(apply("add", real, spread(View.constant(layer.constant(2)))))
    no_bias = np.zeros(len(weights), np.int32)
    output = layer.output(0, dense_rows)
    product = LayerSpec(
        Operation.DENSE,
        x.codes,
        weights,
        no_bias,
        output,
        epilogue,
        -dot.offset,
        region=layer.region,
    )
    if dot.lanes.count > 1 and dot.instruction is None:
        return [x.kernel, *describe.kernels_of(layer, product)]
    return [x.kernel, gemm.linear(layer.machine, product, dot, is_staged=True)]


@selects(MatMul, when=_is_float32_or_codes, epilogue=True)
def _matmul(layer: Layer[MatMul]) -> Sequence[Kernel]:
    return describe.kernels_of(layer, describe.matrix_product(layer))


@selects(Attention, when=is_float32)
def _attention(layer: Layer[Attention]) -> Sequence[Kernel]:
    q, k, v = (layer.input(index, dense_rows) for index in range(3))
    mask: View | None = None
    key_count: Count = ()
    if len(layer.node.inputs) > 3:
        mask = layer.input(3, lambda view: view.strides[-1] in (0, 1))
        key_count = layer.unmasked(3).count(3)
        mask = mask.broadcast((*q.shape[:3], k.shape[2]))
    heads = attention.Heads(q, k, v, mask, layer.output(0, dense_rows), layer.region, key_count)
    floor = layer.op.floor if isinstance(layer.op, FilledAttention) else None
    return [attention.attention(layer.machine, heads, layer.op.scale, floor)]


SELECTORS = (_weighted, _dynamic_linear, _matmul, _attention)
