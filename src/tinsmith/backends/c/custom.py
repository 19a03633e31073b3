"""Runs the tile kernel that a user has attached to a custom operator."""

from collections.abc import Sequence

from tinsmith.backends.c.layer import Layer, selects
from tinsmith.kernels.kernel import Kernel
from tinsmith.ops.custom import Custom
from tinsmith.tile.cpu import c_kernel
from tinsmith.tile.launch import Launch


@selects(Custom)
def tile_kernel(layer: Layer[Custom]) -> Sequence[Kernel]:
    launch = layer.op.implementation
    assert isinstance(launch, Launch)
    inputs = [layer.input(index) for index in range(len(launch.inputs))]
    outputs = [layer.output(index) for index in range(len(launch.outputs))]
    return [c_kernel(layer.machine, launch, [*inputs, *outputs])]


SELECTORS = (tile_kernel,)
