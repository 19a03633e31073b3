"""Turns the description of a layer into kernels.

It offers the layer to each microkernel that the instruction set's table lists, inside the loop
nests for that kind of microkernel. If none takes it, the nests of `simd/` compute it with plain
multiply-adds, which they can do for every layer on every target.
"""

from collections.abc import Callable
from dataclasses import replace

from tinsmith.kernels import mcu, simd
from tinsmith.kernels.expression import Accumulator, load
from tinsmith.kernels.kernel import Kernel
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.map import elementwise
from tinsmith.kernels.microkernel import DotInstruction, WholeLayer
from tinsmith.kernels.simd.long_sums import in_parts
from tinsmith.kernels.view import View


def generate(machine: Machine, layer: LayerSpec, dense_input: Callable[[], View]) -> list[Kernel]:
    """Returns the layer's kernels, in order.

    `dense_input` gives a dense copy of the layer's input, for a nest that cannot read it in place.
    """

    def make_readable(can_read: Callable[[LayerSpec], bool]) -> LayerSpec:
        nonlocal layer
        if not (layer.x.is_dense or can_read(layer)):
            layer = replace(layer, x=dense_input())
        return layer

    for microkernel in machine.microkernels(layer.operation, layer.formats):
        kernels = None
        if isinstance(microkernel, DotInstruction):
            kernels = simd.by_dots(machine, make_readable(simd.can_read), microkernel)
        elif isinstance(microkernel, WholeLayer):
            kernels = _whole_layer(machine, make_readable(lambda _: False), microkernel)
        elif mcu.takes(machine, layer):
            kernels = mcu.by_routines(machine, make_readable(mcu.can_read), microkernel)
        if kernels is not None:
            return kernels
    whole = make_readable(simd.can_read)
    parts = in_parts(machine, whole, lambda part: generate(machine, part, lambda: part.x))
    return parts or simd.by_multiply_adds(machine, whole)


def _whole_layer(
    machine: Machine, layer: LayerSpec, microkernel: WholeLayer
) -> list[Kernel] | None:
    if microkernel.stages is None:
        return microkernel.generate(layer)
    count, y = microkernel.stages(layer), layer.output
    head, rest = layer.epilogue.up_to(count, layer.sums), layer.epilogue.after(count)
    element = head.expression.element
    between = y if y.is_dense and y.element is element else View.fresh(element, y.shape)
    kernels = microkernel.generate(replace(layer, output=between, epilogue=head))
    if kernels is None or (rest is None and between is y):
        return kernels
    whole = (rest or Accumulator(element)).transform(
        lambda part: load(between) if isinstance(part, Accumulator) else part
    )
    return [*kernels, elementwise(machine, y, whole)]
