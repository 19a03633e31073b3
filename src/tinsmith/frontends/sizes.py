"""What the front ends share for `dynamic_shapes`: reading it, and the inputs and outputs it adds.

The user states each varying axis as a `torch.export.Dim`, or as text such as `"tokens:1..256"`.
A front end imports the model on bounded tensors, and its oracle runs on the real sizes.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from tinsmith.errors import InputError, MismatchError
from tinsmith.frontends.interface import Oracle
from tinsmith.frontends.layers.movement import stack
from tinsmith.ir import Array, DType, Origin, TensorType, Value
from tinsmith.ir.signature import Signature
from tinsmith.ir.sizes import NamedSize, SizedAxis, padded
from tinsmith.ops import compose as c
from tinsmith.ops.bounded import BoundedBuilder
from tinsmith.ops.elementwise import Clamp, Comparison

_LARGEST_SIZE = 1 << 24
_TEXT = re.compile(r"(?:(\w+):)?(\d{1,12})\.\.(\d{1,12})", re.ASCII)


@dataclass(frozen=True)
class StatedAxis:
    """What the user said of one axis. Its size has no `name` if they gave it none."""

    name: str
    least: int
    most: int
    place: SizedAxis


def stated_axes(spec: Any, index: int, rank: int, input_name: str) -> list[StatedAxis]:
    """Reads one tensor's entry: None, a mapping from axes, or a sequence with one for each axis."""
    if isinstance(spec, tuple | list) and len(spec) == rank:
        spec = dict(enumerate(spec))
    if not isinstance(spec, Mapping | None) or not all(
        isinstance(axis, int) and -rank <= axis < rank for axis in spec or ()
    ):
        raise InputError(
            f"dynamic_shapes: the input {input_name} has {rank} axes, and its entry should map some"
            f" of them to sizes, as in {{1: Dim('tokens', max=256)}}, but is {spec!r:.60}"
        )
    stated = (
        _stated_axis(size, SizedAxis(index, axis % rank), f"axis {axis} of {input_name}")
        for axis, size in (spec or {}).items()
    )
    return [axis for axis in stated if axis]


def _stated_axis(size: Any, place: SizedAxis, where: str) -> StatedAxis | None:
    is_static = getattr(getattr(size, "type", None), "name", "") == "STATIC"
    if isinstance(size, Integral | None) or is_static:
        return None
    if hasattr(size, "root"):
        place = replace(place, scale=int(size.fn(1) - size.fn(0)), offset=int(size.fn(0)))
        size = size.root
    if isinstance(size, str) and (found := _TEXT.fullmatch(size)):
        name, least, most = found[1] or "", int(found[2]), int(found[3])
    elif hasattr(size, "min") and hasattr(size, "max"):
        name, least, most = getattr(size, "__name__", ""), size.min or 0, size.max
    else:
        raise InputError(
            f"dynamic_shapes: {where} should be a torch.export.Dim, or text such as"
            f" 'tokens:1..256', but is {size!r:.60}"
        )
    if not isinstance(most, Integral) or int(most) > _LARGEST_SIZE:
        raise InputError(
            f"dynamic_shapes: {where} needs a maximum, of at most {_LARGEST_SIZE:,}, since memory"
            f" is planned ahead of time.\n  State it, as in Dim({name or 'tokens'!r}, max=256)."
        )
    least = max(least, -((place.offset - 1) // place.scale), 0 if place.offset > 0 else 1)
    if least >= int(most):
        raise InputError(f"dynamic_shapes: {where} cannot vary from {least} to {most}")
    return StatedAxis(name, least, int(most), place)


def named_sizes(stated: Iterable[StatedAxis]) -> tuple[NamedSize, ...]:
    """Gathers the axes that have one name. They must agree on its maximum."""
    sizes: dict[str, NamedSize] = {}
    for axis in stated:
        size = sizes.get(axis.name.upper(), NamedSize(axis.name, axis.least, axis.most, ()))
        if not re.fullmatch(r"[A-Za-z_]\w{0,63}", axis.name, re.ASCII):
            raise InputError(f"dynamic_shapes: {axis.name!r:.80} cannot name a size in C")
        if (size.name, size.most) != (axis.name, axis.most):
            raise InputError(f"dynamic_shapes: two different sizes are both called {axis.name}")
        least, axes = max(size.least, axis.least), (*size.axes, axis.place)
        sizes[axis.name.upper()] = replace(size, least=least, axes=axes)
    return tuple(sizes.values())


def is_settled(spec: Any) -> bool:
    """Says whether these are a compiled model's own sizes, given back to import it again."""
    return isinstance(spec, tuple) and bool(spec) and all(isinstance(x, NamedSize) for x in spec)


def size_input(b: BoundedBuilder, size: NamedSize) -> tuple[Value, Value]:
    """Returns a new input for a size, and its value, which stops a run if it is out of range."""
    given = Value(TensorType(DType.INT32, ()))
    b.origin = Origin(size.name, code=f"this size must be from {size.least} to {size.most}")
    inside = b.add(Clamp(size.least, size.most), given)
    checked = b.checked(inside, c.compare(b, Comparison.EQUAL, inside, given))
    b.origin = Origin()
    return given, checked


def sized_outputs(
    b: BoundedBuilder, outputs: Sequence[Value], sizes: Sequence[Value]
) -> list[Value]:
    """Returns a graph's outputs as `Signature.outputs` lists them, with zeros for padding."""
    bounded = filter(b.is_bounded, outputs)
    shapes = [stack(b, [b.size(x, axis) for axis in range(x.rank)], 0) for x in bounded]
    return [*(b.filled(x, 0) for x in outputs), *shapes, *sizes]


@dataclass(frozen=True)
class SizedOracle:
    """Gives an oracle the real part of each padded input, and pads what it returns."""

    inner: Oracle
    signature: Signature

    @property
    def name(self) -> str:
        return self.inner.name

    def reset(self) -> None:
        self.inner.reset()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        signature, results = self.signature, self.inner.run(self._real(inputs))
        outputs = []
        for port, array in zip(signature.outputs, results, strict=False):
            bounds = tuple(port.shape[axis] for axis in port.permutation)
            if array.ndim != len(bounds) or np.greater(array.shape, bounds).any():
                raise MismatchError(
                    f"{self.name} gives {port.name} the shape {array.shape}, which does not fit the"
                    f" compiled {bounds}.\n  The model treats this size apart: narrow its range."
                )
            outputs.append(padded(array, bounds))
        shapes = (np.array(results[index].shape, np.int32) for index in signature.sized_outputs)
        return [*outputs, *shapes, *inputs[len(signature.tensors) :]]

    def layers(self, inputs: Sequence[Array]) -> list[tuple[Value, Array]]:
        seen = self.inner.layers(self._real(inputs))
        return [(value, array) for value, array in seen if value.shape == array.shape]

    def modules(self, inputs: Sequence[Array]) -> list[tuple[str, Array]]:
        return []

    def _real(self, inputs: Sequence[Array]) -> list[Array]:
        pairs = zip(self.signature.tensors, self.signature.real_inputs(inputs), strict=True)
        return [array.transpose(port.permutation) for port, array in pairs]
