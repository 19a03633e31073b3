"""A compiled model as a `.tin` file holds it: quantized, but not yet lowered for any target.

It comes with the recipe that the user asked for, and the accuracy that was measured.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from tinsmith import targets
from tinsmith.errors import InputError
from tinsmith.ir import Array, Builder, Graph, Value
from tinsmith.ir.signature import Signature
from tinsmith.passes.control import change_bodies
from tinsmith.quantize.precision import Precision
from tinsmith.quantize.report import LayerReport
from tinsmith.targets.cpu import CpuTarget

FORWARD = "forward"


@dataclass(frozen=True)
class Streaming:
    """A call takes `step` new frames along `axis`, of the `window` that the model was given."""

    axis: int
    step: int | None
    window: int = 0

    @staticmethod
    def checked(axis: int | None, step: int | None) -> "Streaming | None":
        """Builds the settings from the user's arguments, if they ask for a stream at all."""
        if isinstance(axis, bool) or not isinstance(axis, Integral | None):
            raise InputError(f"stream_axis is the number of an axis, not {axis!r}")
        if axis is None and step is None:
            return None
        frames = None if step is None else positive("stream_step", step)
        return Streaming(-1 if axis is None else int(axis), frames)


@dataclass(frozen=True)
class Recipe:
    """What the user asked for. `target` is as they named it, so `host` follows the machine."""

    target: str
    precision: Precision
    min_sqnr_db: float | None = None
    max_ram_bytes: int | None = None
    strict: bool = False
    cpu_modules: tuple[str, ...] = ()
    target_options: tuple[tuple[str, str], ...] = ()
    module_precision: tuple[tuple[str, Precision], ...] = ()
    max_flash_bytes: int | None = None
    streaming: Streaming | None = None
    tune: bool = False

    @staticmethod
    def checked(
        target: str,
        precision: str,
        min_sqnr_db: float | None,
        max_ram_bytes: int | None,
        strict: bool,
        cpu_modules: Iterable[str],
        target_options: Mapping[str, str] | None,
        module_precision: Mapping[str, str] | None = None,
        max_flash_bytes: int | None = None,
        tune: bool = False,
    ) -> "Recipe":
        """Builds a recipe from the user's arguments, or raises `InputError` for a bad one."""
        targets.find(target)
        modules = {} if module_precision is None else module_precision
        if not (isinstance(modules, Mapping) and all(isinstance(path, str) for path in modules)):
            raise InputError(
                "module_precision maps paths to precisions, as in {'head': 'a16w8'}, and is not "
                f"{module_precision!r:.60}"
            )
        if min_sqnr_db is not None and not (
            isinstance(min_sqnr_db, Real) and math.isfinite(min_sqnr_db)
        ):
            raise InputError(f"min_sqnr_db is a number of decibels, not {min_sqnr_db!r}")
        is_one = isinstance(cpu_modules, str) or not isinstance(cpu_modules, Iterable)
        paths: tuple[Any, ...] = (cpu_modules,) if is_one else tuple(cpu_modules)
        if not all(isinstance(path, str) for path in paths):
            raise InputError(f"cpu_modules holds paths such as 'head.0', not {cpu_modules!r:.60}")
        if not isinstance(target_options, Mapping | None):
            raise InputError(f"target_options maps names to values, and is not {target_options!r}")
        return Recipe(
            target,
            Precision.named(precision),
            min_sqnr_db,
            None if max_ram_bytes is None else positive("max_ram_bytes", max_ram_bytes),
            bool(strict),
            paths,
            tuple((key, str(value)) for key, value in (target_options or {}).items()),
            tuple((path, Precision.named(name)) for path, name in modules.items()),
            None if max_flash_bytes is None else positive("max_flash_bytes", max_flash_bytes),
            tune=bool(tune),
        )

    @property
    def is_float32(self) -> bool:
        """Tells whether no layer at all was asked to have a lower precision."""
        return {self.precision, *dict(self.module_precision).values()} == {Precision.FLOAT32}

    def moved_to(self, target: str | None) -> "Recipe":
        """Returns the recipe for another target, without budgets and options for the old one."""
        if target is None or target == self.target:
            return self
        # This one option decides the results, and means the same on every CPU.
        is_cpu = isinstance(targets.find(target), CpuTarget)
        kept = tuple(pair for pair in self.target_options if is_cpu and pair[0] == "winograd")
        return Recipe(
            target,
            self.precision,
            self.min_sqnr_db,
            target_options=kept,
            streaming=self.streaming,
            module_precision=self.module_precision,
            tune=self.tune,
        )


@dataclass(frozen=True)
class Accuracy:
    """What was measured at compile time, against the float model."""

    output_sqnr_db: tuple[float | None, ...] = ()
    """On the calibration inputs if there were any, and else on the example."""
    layers: tuple[LayerReport, ...] = ()
    example_sqnr_db: float | None = None
    checked_on: str | None = None
    output_agreement: tuple[float | None, ...] = ()
    """This is each integer or boolean output's share of elements that equal the model's."""
    worst_parts: tuple[str, ...] = ()
    """This names the part of each output that its SQNR belongs to, and is empty for a whole one."""
    disagreements: tuple[str, ...] = ()
    """These describe the outputs whose agreement is poor."""
    warnings: tuple[str, ...] = ()
    """These are other reasons not to trust the program, such as calibration on zeros."""
    output_distance_codes: tuple[float | None, ...] = ()
    """For a quantized file, this is each output's RMS difference from its runtime's, in codes."""
    divergence: float | None = None
    """For a language model, this is the mean KL divergence of the next token, in nats."""


@dataclass(frozen=True)
class Fingerprint:
    """A checksum of one module's operators and weights."""

    module: str
    checksum: int


@dataclass(frozen=True, eq=False)
class Model:
    """One entry point. Those of one program have the same recipe and the same states."""

    graph: Graph
    signature: Signature
    example: tuple[Array, ...]
    recipe: Recipe
    accuracy: Accuracy
    fingerprints: tuple[Fingerprint, ...]
    """These are taken of the float graph, before quantization replaces its weights."""
    name: str = FORWARD


def naming_fault(names: Sequence[str]) -> str | None:
    """Returns why entry points cannot have these names, which go into C, or else None."""
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
            return (
                f"{name!r:.80} cannot name an entry point: use a letter, then up to 63 letters,"
                " digits and underscores"
            )
    if len({name.upper() for name in names}) < len(names):
        return f"the entry points {', '.join(names)} must differ in more than case"
    return None


def worst(figures: Iterable[float | None]) -> float | None:
    return min((figure for figure in figures if figure is not None), default=None)


def positive(name: str, number: int) -> int:
    if isinstance(number, bool) or not isinstance(number, Integral) or number < 1:
        raise InputError(f"{name} is a whole number above 0, not {number!r}")
    return int(number)


def detached(graph: Graph) -> Graph:
    """Copies each weight that is borrowed from a module, so that training cannot change it."""
    new = {
        value: Value(value.type, value.data.copy())
        for value in graph.constants
        if value.data is not None and _is_borrowed(value.data)
    }
    b = Builder()
    b.copy(graph.nodes, new)
    copied = change_bodies(b.finish_like(graph, new), detached)
    return replace(
        copied, states=tuple(replace(s, initial=s.initial.copy()) for s in copied.states)
    )


def _is_borrowed(array: Array) -> bool:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is not None
