"""The loop nests of microcontrollers, where RAM and flash are as scarce as time.

A nest in C walks the pixels, and calls a routine from the instruction set's table for all their
channels. It needs only a few rows of scratch, and lets the output overwrite the input that it has
used up. This module picks the nest for a layer.

A routine decides for itself how many channels it takes at a time. So these nests also serve larger
CPUs whose vectors have a length that is unknown when compiling. There, threads share the pixels.
"""

from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import LayerSpec, Operation
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.mcu import channelwise, dense, matmul
from tinsmith.kernels.mcu.windows import as_image
from tinsmith.kernels.microkernel import ProductGenerator, WindowGenerator


def takes(machine: Machine, layer: LayerSpec) -> bool:
    """Says whether the nests suit this machine, and can walk this layer's geometry."""
    is_flat = layer.window is None or len(layer.window.size) <= 2
    is_grouped = layer.operation is Operation.DENSE and layer.groups > 1
    has_routines = machine.target.is_microcontroller or machine.vectors is not None
    return has_routines and is_flat and not is_grouped


def can_read(layer: LayerSpec) -> bool:
    """Says whether the nests can read the layer's input where it lies."""
    if layer.operation is Operation.MATMUL:
        return layer.x.has_dense_rows
    return layer.x.has_dense_rows and min(layer.x.strides) >= 0 and as_image(layer) is not None


def by_routines(
    machine: Machine, layer: LayerSpec, microkernel: ProductGenerator | WindowGenerator
) -> list[Kernel] | None:
    """Returns kernels that call the microkernel's routine, or None if it declines the layer."""
    if isinstance(microkernel, WindowGenerator):
        window_routine = microkernel.generate(layer)
        return [channelwise.slide(machine, layer, window_routine)] if window_routine else None
    if layer.operation is Operation.MATMUL:
        return matmul.matmul(layer, microkernel.generate)
    routine = microkernel.generate(layer)
    return [dense.convolution(machine, layer, routine)] if routine else None
