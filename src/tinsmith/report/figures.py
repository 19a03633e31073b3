"""Gathers what is known about a compiled program, as plain data.

The accuracy comes from the saved model, and the memory and regions from its build for a target.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tinsmith import targets
from tinsmith.backends.interface import Block, Executable, LayerCost, Partition
from tinsmith.ir import Value
from tinsmith.ir.probes import is_placeholder
from tinsmith.ir.structure import Port
from tinsmith.quantize.report import LayerReport
from tinsmith.quantize.scoring import LEAST_GOOD_SQNR_DB
from tinsmith.tin.model import Accuracy, Model, worst
from tinsmith.verify.code_distance import furthest, is_unusually_far
from tinsmith.verify.comparison import sqnr_db
from tinsmith.verify.losses import Loss, losses

_MOST_GOOD_DIVERGENCE = 0.25


@dataclass(frozen=True)
class TensorReport:
    """Describes an input or output as Python sees it, and as it is `stored` on the target."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    stored: str


@dataclass(frozen=True, repr=False)
class Figures:
    """Holds the fields of a report, which are also the keys of its JSON.

    A figure is None if it was not measured, or if the target's tools cannot tell it.
    """

    target: str
    precision: str
    checked_on: str | None
    sqnr_db: float | None
    """This is the worst float output's, on the calibration data or, with none, on the example."""
    output_sqnr_db: tuple[float | None, ...]
    example_sqnr_db: float | None
    min_sqnr_db: float | None
    arena_bytes: int
    arena_lower_bound: int | None
    max_ram_bytes: int | None
    stack_bytes: int | None
    code_bytes: int | None
    weight_bytes: int
    estimated_cycles: int | None
    inputs: tuple[TensorReport, ...]
    outputs: tuple[TensorReport, ...]
    notes: tuple[str, ...]
    layers: tuple[LayerReport, ...]
    losses: tuple[Loss, ...]
    """These are the few layers that lose most accuracy, the worst first."""
    partitions: tuple[Partition, ...]
    steps: tuple[LayerCost, ...] = ()
    """These are the kernels in running order. The lifetimes of `blocks` are indices into them."""
    blocks: tuple[Block, ...] = ()
    agreement: float | None = None
    """This is the worst integer or boolean output's share of elements that equal the model's."""
    output_agreement: tuple[float | None, ...] = ()
    worst_part: str | None = None
    """This names the part of an output that `sqnr_db` belongs to, if it is not a whole output's."""
    disagreements: tuple[str, ...] = ()
    """These describe the integer and boolean outputs whose agreement is poor."""
    doubts: tuple[str, ...] = ()
    """These are the reasons, other than poor scores, not to trust the program or its figures."""
    distance_codes: float | None = None
    """For a quantized file, this is the worst output's RMS difference from its own runtime."""
    output_distance_codes: tuple[float | None, ...] = ()
    divergence: float | None = None
    """For a language model, this is the next token's mean KL divergence from PyTorch, in nats."""

    @classmethod
    def of(cls, model: Model, executable: Executable) -> Self:
        footprint, recipe, accuracy = executable.footprint, model.recipe, model.accuracy
        return cls(
            target=targets.find(recipe.target).name,
            precision=recipe.precision.value,
            checked_on=accuracy.checked_on,
            sqnr_db=worst(accuracy.output_sqnr_db),
            output_sqnr_db=accuracy.output_sqnr_db,
            example_sqnr_db=accuracy.example_sqnr_db,
            min_sqnr_db=recipe.min_sqnr_db,
            arena_bytes=footprint.arena_bytes,
            arena_lower_bound=footprint.arena_lower_bound,
            max_ram_bytes=recipe.max_ram_bytes,
            stack_bytes=footprint.stack_bytes,
            code_bytes=footprint.code_bytes,
            weight_bytes=footprint.weight_bytes,
            estimated_cycles=footprint.estimated_cycles,
            inputs=_tensors(model.signature.inputs, model.graph.inputs),
            outputs=_tensors(model.signature.outputs, model.graph.outputs),
            notes=(*_size_notes(model), *model.signature.notes, *footprint.notes),
            layers=accuracy.layers
            or tuple(
                LayerReport(s.origin, s.ops, recipe.precision.value) for s in footprint.layers
            ),
            losses=losses(model),
            partitions=executable.partitions,
            steps=footprint.layers,
            blocks=footprint.blocks,
            agreement=worst(accuracy.output_agreement),
            output_agreement=accuracy.output_agreement,
            worst_part=_worst_part(accuracy),
            disagreements=accuracy.disagreements,
            doubts=(*accuracy.warnings, *_example_doubts(model)),
            distance_codes=furthest(accuracy.output_distance_codes),
            output_distance_codes=accuracy.output_distance_codes,
            divergence=accuracy.divergence,
        )

    @property
    def live_bytes(self) -> list[int]:
        """Returns the bytes of the arena in use at each step, counting overlaps once."""
        used = [0] * len(self.steps)
        ends = [0] * len(self.steps)
        for block in sorted(self.blocks, key=lambda block: block.offset):
            for step in range(max(block.first, 0), min(block.last + 1, len(used))):
                end = max(ends[step], block.offset + block.size)
                used[step] += end - max(ends[step], block.offset)
                ends[step] = end
        return used

    @property
    def peak_step(self) -> int | None:
        """Returns the index of the step that uses most of the arena, if any uses it."""
        used = self.live_bytes
        return used.index(max(used)) if any(used) else None

    @property
    def is_inaccurate(self) -> bool:
        if self.divergence is not None:
            return not self.divergence <= _MOST_GOOD_DIVERGENCE
        if self.sqnr_db is not None and self.output_distance_codes:
            return is_unusually_far(self.sqnr_db, self.output_distance_codes)
        return self.sqnr_db is not None and self.sqnr_db < LEAST_GOOD_SQNR_DB

    @property
    def warning(self) -> str | None:
        """Says why the program should not be trusted, or is None if there is no reason."""
        return "\n".join(filter(None, (self._poor_accuracy(), *self.doubts))) or None

    def _poor_accuracy(self) -> str | None:
        if self.divergence is not None and self.is_inaccurate:
            return (
                f"The next token's distribution is {self.divergence:.2f} nats from PyTorch's.\n"
                "  Calibrate on more text, or use a wider precision."
            )
        where = f" in {self.worst_part}" if self.worst_part else ""
        findings = [f"The SQNR is only {self.sqnr_db:.1f} dB{where}"] if self.is_inaccurate else []
        asked, reached = self.min_sqnr_db, self.sqnr_db
        if not findings and asked is not None and reached is not None and reached < asked:
            findings = [f"The SQNR is {reached:.1f} dB{where}, and min_sqnr_db asks for {asked:g}"]
        findings += [f"The output {text}" for text in self.disagreements]
        if not findings:
            return None
        if self.output_distance_codes:
            return (
                f"{'. '.join(findings)}, against the file's own runtime.\n"
                "  The model magnifies differences in rounding. Give real inputs as calibration, to"
                " measure on those."
            )
        if not self.losses:
            return (
                f"{'. '.join(findings)}, and no layer's precision explains it.\n"
                "  The model may be ill-conditioned on the example, as at a logarithm of nearly 0."
            )
        places = "".join(f"\n  {loss}" for loss in self.losses)
        return (
            f"{'. '.join(findings)}. These layers lose most:{places}\n"
            "  Widen them with min_sqnr_db (--min-sqnr-db), or calibrate on typical inputs."
        )


def _worst_part(accuracy: Accuracy) -> str | None:
    least = worst(accuracy.output_sqnr_db)
    pairs = zip(accuracy.output_sqnr_db, accuracy.worst_parts, strict=False)
    return next((part for figure, part in pairs if part and figure == least), None)


def _example_doubts(model: Model) -> list[str]:
    """Warns if a real example fares badly, though the calibration data fares well."""
    figure, usual = model.accuracy.example_sqnr_db, worst(model.accuracy.output_sqnr_db)
    if figure is None or usual is None or is_placeholder(model.example):
        return []
    if model.accuracy.output_distance_codes:  # A quantized file's ranges are its own.
        return []
    if model.graph.states:
        # The first outputs of a state that builds up are faint, so the inputs' codes must tell.
        types = (value.type for value in model.graph.inputs)
        pairs = zip(types, model.example, strict=True)
        kept = (sqnr_db(x, t.decode(t.encode(x))) for t, x in pairs if x.dtype.kind == "f")
        if min(kept, default=math.inf) >= LEAST_GOOD_SQNR_DB:
            return []
    doubt = (
        f"The SQNR on the example inputs is only {figure:.1f} dB.\n"
        "  Unless they are placeholders, calibrate on inputs like them too."
    )
    return [doubt] if figure < LEAST_GOOD_SQNR_DB <= usual else []


def _size_notes(model: Model) -> list[str]:
    return [
        f"{size.name} may be from {size.least} to {size.most}, and shapes are given at its greatest"
        for size in model.signature.sizes
    ]


def _tensors(ports: Sequence[Port], values: Sequence[Value]) -> tuple[TensorReport, ...]:
    return tuple(
        TensorReport(port.name, port.dtype.value, port.shape, str(value.type))
        for port, value in zip(ports, values, strict=True)
    )
