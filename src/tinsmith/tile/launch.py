"""Binds a traced kernel to one shape and one tiling, so that it can be run, counted or emitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, Shape, TensorType
from tinsmith.tile.counts import Counts, predict
from tinsmith.tile.index import Environment
from tinsmith.tile.program import Global, Local, TracedKernel, extent_of, tile_of
from tinsmith.tile.simulator import Simulation, Simulator
from tinsmith.tile.source import KernelError

LARGEST_TENSOR = 2**31 - 1
"""In elements: generated code indexes with `int`."""


def shape_text(extents: Sequence[int]) -> str:
    return "x".join(map(str, extents))


@dataclass(frozen=True, eq=False)
class Launch:
    """A traced kernel with its shape and its tile extents."""

    program: TracedKernel
    shape: Shape
    tile: Shape
    """Positive, and within the program's capacity."""

    def __post_init__(self) -> None:
        tensors = (*self.program.inputs, *self.program.outputs)
        for tensor, type_ in zip(tensors, self._types(tensors), strict=True):
            if min(type_.shape) < 1 or type_.size > LARGEST_TENSOR:
                cause = f"the shape {shape_text(self.shape)} makes {tensor.name} {type_}"
                limits = f"A tensor has from 1 to {LARGEST_TENSOR} elements."
                raise KernelError(f"{cause}\n{limits}", tensor.source)

    @cached_property
    def environment(self) -> Environment:
        names = [f(axis).name for f in (extent_of, tile_of) for axis in self.program.axes]
        return dict(zip(names, (*self.shape, *self.tile), strict=True))

    @property
    def inputs(self) -> tuple[TensorType, ...]:
        return self._types(self.program.inputs)

    @property
    def outputs(self) -> tuple[TensorType, ...]:
        return self._types(self.program.outputs)

    @cached_property
    def counts(self) -> Counts:
        return predict(self.program.body, self.environment)

    def prove(self) -> Mapping[Local, tuple[int, int]]:
        """Runs on zeros to raise any fault, and returns each tile's largest valid region.

        No address depends on data but a gather's, so that one run stands for all.
        """
        return self._largest

    @cached_property
    def _largest(self) -> Mapping[Local, tuple[int, int]]:
        zeros = [np.zeros(type_.shape, type_.dtype.numpy) for type_ in self.inputs]
        simulator = Simulator(self.program, self.environment, zeros)
        simulator.run()
        return simulator.largest

    def _types(self, tensors: Sequence[Global]) -> tuple[TensorType, ...]:
        return tuple(TensorType(t.dtype, t.extents(self.environment)) for t in tensors)

    def simulate(self, inputs: Sequence[Array]) -> Simulation:
        for tensor, type_, array in zip(self.program.inputs, self.inputs, inputs, strict=True):
            if (array.dtype, array.shape) != (type_.dtype.numpy, type_.shape):
                raise InputError(
                    f"{self.program.name} takes {tensor.name} as {type_}, "
                    f"and not as {array.dtype}{list(array.shape)}"
                )
        return Simulator(self.program, self.environment, inputs).run()

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Simulates on inputs of any shape that hold the right number of elements."""
        shaped = [x.reshape(type_.shape) for x, type_ in zip(inputs, self.inputs, strict=True)]
        return self.simulate(shaped).outputs
