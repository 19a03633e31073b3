"""Spells sums of products, pooling and resizing in ONNX.

ONNX puts channels first. ONNX Runtime moves them back for QNN, so the Transposes here all cancel.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinsmith.backends.qnn import patterns
from tinsmith.backends.qnn.spell_plain import pads
from tinsmith.backends.qnn.translation import OnnxSpellings, OnnxTranslation, data_of
from tinsmith.backends.qnn.writer import OnnxTensor, QnnEncoding
from tinsmith.ir import Array, Node, Value
from tinsmith.ops.contraction import Conv, Convolution, ConvTranspose, Linear, MatMul, Weighted
from tinsmith.ops.normalization import GroupNorm
from tinsmith.ops.pooling import AveragePool, MaxPool, Resize
from tinsmith.ops.quantized.pooling import QuantizedResize
from tinsmith.ops.quantized.primitives import scale_of
from tinsmith.ops.window import Window

SPELLINGS = OnnxSpellings()


def channels_first(
    t: OnnxTranslation,
    kind: str,
    x: Value,
    others: Sequence[OnnxTensor | None],
    result: QnnEncoding | None,
    **attributes: Any,
) -> OnnxTensor:
    first = t.transpose(t.tensor(x), [0, x.rank - 1, *range(1, x.rank - 1)])
    computed = t.apply(kind, [first, *others], result, **attributes)
    return t.transpose(computed, [0, *range(2, x.rank), 1])


def geometry(window: Window) -> dict[str, Sequence[int]]:
    return {
        "kernel_shape": window.size,
        "strides": window.stride,
        "dilations": window.dilation,
        "pads": pads(window.padding),
    }


def weighted(
    t: OnnxTranslation,
    node: Node[Weighted],
    result: QnnEncoding | None,
    scales: Array | None = None,
) -> OnnxTensor:
    """Spells a convolution or a linear layer. `scales` are those of its weights, if it has any."""
    x, weight, bias = node.inputs
    op, weights, offsets = node.op, np.moveaxis(data_of(weight), -1, 1), data_of(bias)
    axis = 1 if isinstance(op, ConvTranspose) else 0
    if scales is None:
        parameters = [t.constant(weights.swapaxes(0, axis)), t.constant(offsets)]
    else:
        # QNN's bias is int32. A channel with a larger one takes coarser steps, which that dwarfs.
        coarser = np.maximum(np.ceil(np.abs(offsets) / 2**30), 1)
        weights = np.rint(weights.T / coarser).T.astype(weights.dtype)
        offsets = np.rint(offsets / coarser).astype(np.int32)
        steps = np.float32(scales * coarser)
        parameters = [
            t.constant(weights.swapaxes(0, axis), QnnEncoding.of(steps, 0, weights.dtype, axis)),
            t.constant(offsets, QnnEncoding.of(steps * np.float32(scale_of(x.type)), 0, np.int32)),
        ]
    if isinstance(op, Convolution):
        return channels_first(
            t, op.name, x, parameters, result, group=op.groups, **_convolution(op)
        )
    rows = t.reshape(t.tensor(x), (-1, x.shape[-1]))
    return t.reshape(t.apply("Gemm", [rows, *parameters], result, transB=1), node.output.shape)


def _convolution(op: Convolution) -> dict[str, Sequence[int]]:
    if isinstance(op, Conv):
        return geometry(op.window)
    return geometry(op.window) | {
        "pads": [max(amount, 0) for amount in pads(op.window.padding)],
        "output_padding": [max(-after, 0) for _, after in op.window.padding],
    }


@SPELLINGS.of(Conv, ConvTranspose, Linear)
def _weighted(t: OnnxTranslation, node: Node[Weighted]) -> OnnxTensor:
    return weighted(t, node, None)


@SPELLINGS.of(MatMul)
def _matmul(t: OnnxTranslation, node: Node[MatMul]) -> OnnxTensor:
    return t.move("MatMul", *t.operands(node))


@SPELLINGS.of(MaxPool)
def _max_pool(t: OnnxTranslation, node: Node[MaxPool]) -> OnnxTensor:
    (x,) = node.inputs
    return channels_first(t, "MaxPool", x, [], t.tensor(x).encoding, **geometry(node.op.window))


@SPELLINGS.of(AveragePool)
def _average_pool(t: OnnxTranslation, node: Node[AveragePool]) -> OnnxTensor:
    return whole_window_mean(t, node.inputs[0], node.op.window, None)


def whole_window_mean(
    t: OnnxTranslation, x: Value, window: Window, result: QnnEncoding | None
) -> OnnxTensor:
    return channels_first(t, "AveragePool", x, [], result, count_include_pad=1, **geometry(window))


@SPELLINGS.of(Resize, QuantizedResize)
def _resize(t: OnnxTranslation, node: Node[Resize | QuantizedResize]) -> OnnxTensor:
    (x,) = node.inputs
    return channels_first(
        t,
        "Resize",
        x,
        [None, None, t.integers((x.shape[0], x.shape[-1], *node.op.extents))],
        t.tensor(x).encoding,
        mode="linear" if patterns.blends(node.op) else "nearest",
        coordinate_transformation_mode=patterns.coordinates(node.op, x.shape),
        nearest_mode="floor",
    )


@SPELLINGS.of(GroupNorm)
def _group_norm(t: OnnxTranslation, node: Node[GroupNorm]) -> OnnxTensor:
    op, parameters = node.op, t.operands(node)[1:]
    return channels_first(
        t,
        "GroupNormalization",
        node.inputs[0],
        parameters,
        None,
        num_groups=op.groups,
        epsilon=float(op.epsilon),
    )
