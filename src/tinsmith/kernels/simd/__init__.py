"""The loop nests of CPUs with caches and wide vectors. They are also the fallback in plain C.

Each nest is written once, over `Lanes` and a `Dot`. This module picks the nest for a layer.
"""

from dataclasses import replace

from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.microkernel import DotInstruction
from tinsmith.kernels.simd import (
    byte_matmul,
    gemm,
    matmul,
    quads,
    saturation,
    sliding,
    stems,
    winograd,
)
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.simd.folding import with_merged_groups
from tinsmith.kernels.simd.staging import has_runs


def can_read(layer: LayerSpec) -> bool:
    """Says whether the nests can read the layer's input where it lies."""
    x = layer.x
    if layer.operation is Operation.MATMUL:
        return True
    if layer.operation is not Operation.DENSE:
        return x.has_dense_rows and min(x.strides) >= 0
    return x.has_dense_rows if _is_pointwise(layer) else has_runs(x)


def by_dots(machine: Machine, layer: LayerSpec, instruction: DotInstruction) -> list[Kernel] | None:
    """Returns kernels built on a dot product instruction, or None if it does not suit the layer."""
    dot = Dot.for_layer(machine, layer, instruction)
    if dot.lanes.count == 1 or (instruction.saturates and not saturation.pays(dot, layer.weights)):
        return None
    if instruction.needs_symmetric_weights and (layer.weights == -128).any():
        return None
    if layer.operation is Operation.DEPTHWISE:
        kernel = quads.depthwise(machine, layer, dot)
        return [kernel] if kernel else None
    return _products(machine, layer, dot)


def by_multiply_adds(machine: Machine, layer: LayerSpec) -> list[Kernel]:
    """Returns kernels that need no special instruction, for any layer."""
    match layer.operation:
        case Operation.DEPTHWISE:
            return [sliding.depthwise(machine, layer)]
        case Operation.MAX_POOL:
            return [sliding.max_pool(machine, layer)]
        case Operation.SUM_POOL:
            return [sliding.sum_pool(machine, layer)]
    return _products(machine, layer, Dot.for_layer(machine, layer, None))


def _products(machine: Machine, layer: LayerSpec, dot: Dot) -> list[Kernel]:
    if layer.operation is Operation.MATMUL:
        by_bytes = byte_matmul.matmul(machine, layer)
        return [by_bytes] if by_bytes else matmul.matmul(machine, layer, dot)
    if layer.window and _is_pointwise(layer):
        shape = (*layer.output.shape[:-1], layer.x.shape[-1])
        sampled = layer.x.sliced([0] * len(shape), shape, (1, *layer.window.stride, 1))
        layer = replace(layer, x=sampled, window=None)
    if layer.window is None:
        return [gemm.linear(machine, layer, dot)]
    layer = with_merged_groups(layer, dot)
    # Winograd mixes the inputs of a patch, of which some may then be left uncomputed.
    fast = None if layer.region.is_partial else winograd.convolution(machine, layer)
    fast = fast or stems.convolution(machine, layer, dot)
    return [fast] if fast else gemm.convolution(machine, layer, dot)


def _is_pointwise(layer: LayerSpec) -> bool:
    """Says whether each output pixel reads one input pixel, as in a linear layer."""
    if layer.window is None:
        return True
    return layer.groups == 1 and all(a.size == 1 and not a.has_padding for a in layer.axes)
