"""Defines a tile kernel: its Python function, its capacities and options, and its reference."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tinsmith.errors import InputError
from tinsmith.ir import Array, Shape
from tinsmith.tile.index import Variable
from tinsmith.tile.launch import Launch, shape_text
from tinsmith.tile.program import TracedKernel, extent_of
from tinsmith.tile.simulator import Simulation
from tinsmith.tile.source import Source, blaming, require
from tinsmith.tile.trace import require_name, trace_kernel

Capacities: TypeAlias = Shape | list[Shape]
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class TileKernel:
    """What `tile.kernel` makes of a function. It is traced when it is first used."""

    function: Callable[..., None]
    capacity: Capacities | Callable[..., Capacities]
    reference: Callable[..., ArrayLike | tuple[ArrayLike, ...]] | None
    tolerance: float | None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def axes(self) -> tuple[str, ...]:
        parameters = inspect.signature(self.function).parameters.values()
        return tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)

    def configure(self, **options: object) -> "TileKernel":
        """Returns the same kernel with other values for its keyword-only parameters."""
        known = inspect.getfullargspec(self.function).kwonlyargs
        if unknown := sorted(options.keys() - known):
            has = f"its options are {', '.join(known)}" if known else "it has none"
            raise InputError(f"{self.name} has no option {unknown[0]!r}: {has}")
        return replace(self, options={**self.options, **options})

    def simulate(self, *inputs: ArrayLike, tile: Sequence[int] | None = None) -> Simulation:
        """Runs on the simulator. The inputs' shapes give the extent of each axis."""
        arrays = [np.asarray(value) for value in inputs]
        shape = infer_shape(self, [array.shape for array in arrays])
        return launch(self, shape, tile).simulate(arrays)

    @cached_property
    def _programs(self) -> tuple[TracedKernel, ...]:
        given = with_options(self, self.capacity) if callable(self.capacity) else self.capacity
        capacities = given if isinstance(given, list) else [given]
        if not capacities or not all(_is_capacity(one, len(self.axes)) for one in capacities):
            raise InputError(
                f"a capacity of {self.name} is a tuple of a positive integer for each axis "
                f"({', '.join(self.axes)}), and not {given!r}"
            )
        return tuple(trace_kernel(self.function, self.axes, c, self.options) for c in capacities)


def _is_capacity(capacity: object, rank: int) -> bool:
    if not isinstance(capacity, tuple) or len(capacity) != rank:
        return False
    return all(isinstance(extent, int) and extent >= 1 for extent in capacity)


def kernel(
    *,
    capacity: Capacities | Callable[..., Capacities],
    reference: Callable[..., ArrayLike | tuple[ArrayLike, ...]] | None = None,
    tolerance: float | None = None,
) -> Callable[[Callable[..., None]], TileKernel]:
    """Makes a kernel of a function of axes. Its keyword-only parameters are options.

    `capacity` is the largest tile, with one extent for each axis, or a list of them to choose
    from at run time. `reference` gives the outputs from NumPy inputs, for `tile.check`. Either may
    be a function that takes options by name.
    """

    def decorate(function: Callable[..., None]) -> TileKernel:
        defaults = inspect.getfullargspec(function).kwonlydefaults or {}
        made = TileKernel(function, capacity, reference, tolerance, defaults)
        require(made.axes, "a kernel has at least one axis")
        for name in made.name, *made.axes:
            require_name(name)
        return made

    return decorate


def programs(kernel: TileKernel) -> tuple[TracedKernel, ...]:
    """Returns the kernel's traced program for each of its capacities."""
    return kernel._programs


def with_options(kernel: TileKernel, function: Callable[..., Result], *arguments: Array) -> Result:
    """Calls a function with the options that it names. NumPy's own functions get none."""
    names: list[str] = []
    if inspect.isfunction(function):
        specification = inspect.getfullargspec(function)
        names = specification.args[len(arguments) :] + specification.kwonlyargs
    with blaming(Source.of(kernel.function)):
        return function(*arguments, **{k: v for k, v in kernel.options.items() if k in names})


def launch(kernel: TileKernel, shape: Sequence[int], tile: Sequence[int] | None = None) -> Launch:
    """Settles a tiling. A tile extent that is not positive means the capacity.

    Of the capacities that hold the tile, this takes the first that covers the last axis as far as
    the tiling lets it, or else the last. Emitted C++ chooses in the same way.
    """
    tile = (0,) * len(shape) if tile is None else tile
    for what, extents in ("shape", shape), ("tile", tile):
        if len(extents) != len(kernel.axes):
            axes = " x ".join(kernel.axes)
            raise InputError(f"a {what} of {kernel.name} is {axes}, and not {shape_text(extents)}")
    if min(shape) < 1:
        raise InputError(f"the shape {shape_text(shape)} has an extent that is not positive")
    holding = [p for p in programs(kernel) if all(np.less_equal(tile, p.capacity))]
    if not holding:
        capacities = " or ".join(shape_text(program.capacity) for program in programs(kernel))
        raise InputError(
            f"the tile {shape_text(tile)} is beyond the capacity of {kernel.name}, {capacities}"
        )
    covering = (p for p in holding if tile[-1] > 0 or shape[-1] <= p.capacity[-1])
    program = next(covering, holding[-1])
    extents = [n if n > 0 else room for n, room in zip(tile, program.capacity, strict=True)]
    return Launch(program, tuple(map(int, shape)), tuple(map(int, extents)))


def infer_shape(
    kernel: TileKernel, inputs: Sequence[Shape], outputs: Sequence[Shape] = ()
) -> Shape:
    """Reads the extent of each axis from the first tensor that has that axis."""
    program = programs(kernel)[0]
    if len(inputs) != len(program.inputs):
        names = ", ".join(tensor.name for tensor in program.inputs)
        raise InputError(f"{kernel.name} takes the inputs ({names}), and was given {len(inputs)}")
    found: dict[str, int] = {}
    for tensor, shape in zip(
        (*program.inputs, *program.outputs), (*inputs, *outputs), strict=False
    ):
        if len(shape) != len(tensor.shape):
            rank = len(tensor.shape)
            raise InputError(
                f"{tensor.name} of {kernel.name} has rank {rank}, and not {len(shape)}"
            )
        for extent, size in zip(tensor.shape, shape, strict=True):
            if isinstance(extent, Variable):
                found.setdefault(extent.name, size)
    if missing := [axis for axis in kernel.axes if extent_of(axis).name not in found]:
        raise InputError(f"no input of {kernel.name} gives the extent of {missing[0]}")
    return tuple(found[extent_of(axis).name] for axis in kernel.axes)
