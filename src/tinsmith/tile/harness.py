"""Checks a kernel against its float64 reference, over shapes, tilings and input scales."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tinsmith.errors import InputError
from tinsmith.ir import Array, DType, Shape
from tinsmith.tile.counts import Counts
from tinsmith.tile.definition import TileKernel, launch, programs, with_options
from tinsmith.tile.index import Variable
from tinsmith.tile.launch import Launch, shape_text
from tinsmith.tile.precision import Errors, measure
from tinsmith.tile.program import (
    Local,
    Loop,
    Opcode,
    Statement,
    TracedKernel,
    extent_of,
    instructions,
)
from tinsmith.tile.source import KernelError

SCALES = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0, 3e3)
_CLIP = 8


@dataclass(frozen=True)
class Trial:
    """One run of the simulator. `fault` is why it refused, if it did."""

    shape: Shape
    tile: Shape
    scale: float
    errors: tuple[Errors, ...] = ()
    counts: Counts | None = None
    fault: str | None = None

    @property
    def passed(self) -> bool:
        return self.fault is None and all(errors.passed for errors in self.errors)

    def __str__(self) -> str:
        lines = [
            f"shape {shape_text(self.shape)}, tile {shape_text(self.tile)}, scale {self.scale:g}"
        ]
        lines += [f"  {self.fault}"] if self.fault else map(str, self.errors)
        if counts := self.counts:
            lines.append(
                f"  {counts.bytes_moved:,} bytes moved, {counts.instructions:,} instructions, "
                f"{counts.operations:,} vector operations, {counts.multiply_adds:,} multiply-adds"
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class CheckReport:
    """All the trials of one check."""

    trials: tuple[Trial, ...]

    @property
    def passed(self) -> bool:
        return all(trial.passed for trial in self.trials)

    @property
    def worst(self) -> Trial:
        """Returns the first refused trial, or else the one that uses most of its tolerance."""
        return max(
            self.trials,
            key=lambda t: (
                t.fault is not None,
                max((e.allowance_used for e in t.errors), default=0),
            ),
        )

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        failed, count = sum(not trial.passed for trial in self.trials), len(self.trials)
        verdict = f"FAILED {failed} of {count}" if failed else f"passed {count} of {count}"
        return f"{verdict} runs on the tile simulator\n  worst run: {self.worst}"


def make_inputs(settled: Launch, scale: float, seed: int = 0) -> list[Array]:
    """Draws normal floats times the scale, clipped at 8 deviations, and uniform integers.

    The second row of a float matrix is zeros. Its third, if it has more, is one value throughout.
    """
    if not 0 < scale < math.inf or seed < 0:
        raise InputError("the scale must be positive and finite, and the seed not negative")
    random = np.random.default_rng(seed)
    arrays = []
    for type_ in settled.inputs:
        if type_.dtype.is_float:
            values = np.clip(random.standard_normal(type_.shape), -_CLIP, _CLIP)
            rows = values.reshape(-1, type_.shape[-1])
            rows[1:2] = 0
            rows[2:-1][:1] = 1
            if np.abs(values).max() * scale > float(np.finfo(type_.dtype.numpy).max):
                raise InputError(f"an input of scale {scale:g} overflows {type_.dtype.value}")
            arrays.append((values * scale).astype(type_.dtype.numpy))
        else:
            low, high = _integers(settled, type_.dtype)
            arrays.append(random.integers(low, high, type_.shape, type_.dtype.numpy, endpoint=True))
    return arrays


def _integers(settled: Launch, dtype: DType) -> tuple[int, int]:
    """Returns the range to draw integers from: int8's, unless they may index a gather."""
    tables = [
        one.window.tensor.extents(settled.environment)[0]
        for one in instructions(settled.program.body)
        if one.window and one.opcode is Opcode.GATHER
    ]
    return (0, min(tables) - 1) if tables and dtype is DType.INT32 else DType.INT8.limits


def golden_outputs(kernel: TileKernel, settled: Launch, inputs: Sequence[Array]) -> list[Array]:
    if kernel.reference is None:
        raise InputError(f"{kernel.name} has no reference: give `tile.kernel` one, in NumPy")
    wide = [x.astype(np.float64 if x.dtype.kind == "f" else np.int64) for x in inputs]
    with np.errstate(all="ignore"):
        results = with_options(kernel, kernel.reference, *wide)
    golden = [np.asarray(x) for x in (results if isinstance(results, tuple) else (results,))]
    given, expected = [x.shape for x in golden], [type_.shape for type_ in settled.outputs]
    if given != expected:
        raise InputError(f"the reference of {kernel.name} gives shapes {given}, not {expected}")
    return golden


def judge(
    kernel: TileKernel, settled: Launch, actual: Sequence[Array], golden: Sequence[Array]
) -> tuple[Errors, ...]:
    outputs = zip(settled.program.outputs, actual, golden, strict=True)
    return tuple(measure(t.name, got, wanted, kernel.tolerance) for t, got, wanted in outputs)


def _taken_whole(block: Sequence[Statement]) -> Iterator[str]:
    """Yields the variables that are a tile's valid extent on every path."""
    for statement in block:
        if isinstance(statement, Local):
            counts = statement.rows.count, statement.columns.count
            yield from (count.name for count in counts if isinstance(count, Variable))
        elif isinstance(statement, Loop):
            yield from _taken_whole(statement.body)


def _tilings(program: TracedKernel, full: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Shapes below a full tile, at it and raggedly beyond it, with full, thin and odd tiles."""
    others = len(full) - 1
    default = (0,) * len(full)
    odd = tuple(min(n, 3 + 2 * axis) for axis, n in enumerate(full))
    whole = set(_taken_whole(program.body))
    for shape, tile in (
        ([1] * len(full), default),
        ([*[1] * others, 7], full),
        (full, default),
        ([n + 3 + axis for axis, n in enumerate(full)], full),
        ([*[4] * others, 9 * full[-1] + 1], default),
        ([max(n // 2 - 3, 5) for n in full], (1, *default[1:])),
        ([2 * n + 1 for n in odd], odd),
    ):
        # A kernel that always takes an axis whole refuses more of it than its capacity.
        axes = zip(program.axes, shape, program.capacity, strict=True)
        yield tuple(min(n, room) if extent_of(a).name in whole else n for a, n, room in axes), tile


def sweep(kernel: TileKernel, tile: Sequence[int] | None = None) -> list[Launch]:
    """Returns the launches that a check without a shape tries."""
    fulls = [(program, program.capacity) for program in programs(kernel)]
    if tile is not None:
        least = launch(kernel, (1,) * len(kernel.axes), tile)
        fulls = [(least.program, least.tile)]
    launches = {}
    for shape, own in chain.from_iterable(_tilings(*pair) for pair in fulls):
        settled = launch(kernel, shape, own if tile is None else tile)
        launches[settled.shape, settled.tile] = settled
    return list(launches.values())


def check(
    kernel: TileKernel,
    shape: Sequence[int] | None = None,
    tile: Sequence[int] | None = None,
    scales: Sequence[float] = SCALES,
    seed: int = 0,
) -> CheckReport:
    """Runs a kernel at each input scale. Without a shape, it sweeps ragged shapes and tilings.

    The report is true if every trial passed.
    """
    if not scales:
        raise InputError("a check needs at least one scale")
    launches = sweep(kernel, tile) if shape is None else [launch(kernel, shape, tile)]
    trials = (_trial(kernel, one, scale, seed) for one in launches for scale in scales)
    return CheckReport(tuple(trials))


def _trial(kernel: TileKernel, settled: Launch, scale: float, seed: int) -> Trial:
    inputs = make_inputs(settled, scale, seed)
    golden = golden_outputs(kernel, settled, inputs)
    try:
        simulation = settled.simulate(inputs)
    except KernelError as fault:
        return Trial(settled.shape, settled.tile, scale, fault=str(fault))
    errors = judge(kernel, settled, simulation.outputs, golden)
    return Trial(settled.shape, settled.tile, scale, errors, simulation.counts)
