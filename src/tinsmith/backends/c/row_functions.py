"""Selects a microcontroller's functions on whole rows, for nodes that stand alone.

These are sums of int8 codes over pixels, elementwise int8 nodes that are no layer's epilogue, and
conversions of float16. What they leave goes to the general kernels.
"""

import math
from collections.abc import Sequence

from tinsmith.backends.c.epilogue import Translator
from tinsmith.backends.c.layer import Layer, selects
from tinsmith.backends.c.stages import staged
from tinsmith.backends.c.tensors import anything, dense, dense_rows, forward_rows, fresh
from tinsmith.ir import DType, Node, Op, Value
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, apply
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.mcu.channelwise import column_sums
from tinsmith.kernels.mcu.moves import conversion
from tinsmith.kernels.mcu.results import map_codes
from tinsmith.kernels.mcu.row_steps import RowStep, row_steps
from tinsmith.ops.elementwise import Cast, Clamp
from tinsmith.ops.quantized.binary import QuantizedAdd, QuantizedMultiply
from tinsmith.ops.quantized.pooling import QuantizedSum
from tinsmith.ops.quantized.primitives import Table, step_bound

_COMBINING = (QuantizedAdd, QuantizedMultiply)


def _sums_columns(node: Node[QuantizedSum]) -> bool:
    """Says whether it sums int8 codes over all the axes from some axis up to the last but one."""
    x, axes = node.inputs[0], sorted(node.op.axes)
    is_of_columns = axes == list(range(x.rank - 1 - len(axes), x.rank - 1))
    return x.dtype is DType.INT8 and x.type.size > 0 and is_of_columns and x.shape[-1] % 4 == 0


@selects(QuantizedSum, when=_sums_columns, epilogue=True)
def _sum(layer: Layer[QuantizedSum]) -> Sequence[Kernel]:
    *images, channels = layer.node.output.shape
    codes = layer.node.inputs[0].type
    count = codes.size // layer.node.output.type.size
    shape = (math.prod(images), count, channels)
    x = layer.input(0, lambda view: forward_rows(view) and bool(view.reshaped(shape))).reshaped(
        shape
    )
    assert x is not None
    steps = apply("add", Accumulator(Element.INT32), -count * codes.zero_point)
    mean = layer.translator().rescaled(steps, layer.op.rescale, count * step_bound(codes))
    epilogue = layer.epilogue(mean)
    return [column_sums(layer.machine, x, layer.output(0, dense_rows), epilogue)]


@selects(QuantizedAdd, QuantizedMultiply, Clamp, Table)
def _elementwise(layer: Layer[Op]) -> Sequence[Kernel] | None:
    first, *later = nodes = layer.followers
    x = max(first.inputs[: 1 + isinstance(first.op, _COMBINING)], key=lambda v: v.type.size)
    shape = layer.results[0].shape
    is_simple = isinstance(first.op, (*_COMBINING, Clamp, Table)) and x.dtype is DType.INT8
    if not is_simple or not shape or any(isinstance(node.op, _COMBINING) for node in later):
        return None
    # Asking for a real view may emit a copy, so stand-ins are tried first.
    if not _steps(Translator(lambda value: fresh(value).broadcast(shape), shape), x, nodes):
        return None
    output, source = layer.output(), layer.view(x)
    steps = _steps(layer.translator(dense), x, nodes)
    assert steps
    return [map_codes(output, source, steps)]


def _steps(translator: Translator, x: Value, nodes: Sequence[Node[Op]]) -> list[RowStep] | None:
    translator.seed(x, None, None)
    epilogue = staged(translator, x, nodes)
    return row_steps(epilogue.stages) if epilogue.is_all_stages else None


def _converts_halves(node: Node[Op]) -> bool:
    return {node.inputs[0].dtype, node.output.dtype} == {DType.FLOAT16, DType.FLOAT32}


@selects(Cast, when=_converts_halves)
def _cast(layer: Layer[Cast]) -> Sequence[Kernel] | None:
    if len(layer.followers) > 1 or not layer.input(0, anything).is_dense:
        return None
    return [conversion(layer.output(), layer.input(0))]


SELECTORS = (_sum, _elementwise, _cast)
