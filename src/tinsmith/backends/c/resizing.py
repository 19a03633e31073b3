"""Selects the kernel of bilinear resizing. Any other resizing is lowered to indexing."""

from collections.abc import Sequence

from tinsmith.backends.c.layer import Layer, is_float32, selects
from tinsmith.backends.c.tensors import dense_rows
from tinsmith.ir import Node
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.simd import resizing
from tinsmith.ops.pooling import Interpolation, Resize


def _is_bilinear(node: Node[Resize]) -> bool:
    is_linear = node.op.interpolation is Interpolation.LINEAR
    return is_linear and is_float32(node) and node.output.rank == 4


@selects(Resize, when=_is_bilinear, epilogue=True)
def _bilinear(layer: Layer[Resize]) -> Sequence[Kernel]:
    x, epilogue = layer.input(0), layer.epilogue()
    down, across = (layer.op.samples(axis, x.shape[1 + axis]) for axis in range(2))
    output = layer.output(0, dense_rows)
    return [resizing.bilinear(layer.machine, x, output, epilogue, down, across)]


SELECTORS = (_bilinear,)
