"""Gathers what is known about a compiled program, as plain data.

The accuracy comes from the saved model, and the memory and regions from its build for a target.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tinsmith import targets
from tinsmith.backends.interface import Block, Executable, LayerCost, Partition
from tinsmith.ir import Value
from tinsmith.ir.structure import Port
from tinsmith.quantize.report import LayerReport
from tinsmith.tin.model import Model, worst
from tinsmith.verify.losses import LEAST_GOOD_SQNR_DB, Loss, losses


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
    """Of the worst float output: on the calibration inputs, or on the example if there are none."""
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
            notes=(*model.signature.notes, *footprint.notes),
            layers=accuracy.layers
            or tuple(
                LayerReport(s.origin, s.ops, recipe.precision.value) for s in footprint.layers
            ),
            losses=losses(model),
            partitions=executable.partitions,
            steps=footprint.layers,
            blocks=footprint.blocks,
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
        return self.sqnr_db is not None and self.sqnr_db < LEAST_GOOD_SQNR_DB

    @property
    def warning(self) -> str | None:
        """What a user must hear of, if the accuracy is poor."""
        if self.is_inaccurate and not self.losses:
            return (
                f"The SQNR is only {self.sqnr_db:.1f} dB, and no layer's precision explains it.\n"
                "  The model may be ill-conditioned on the example, as at a logarithm of nearly 0."
            )
        if self.is_inaccurate:
            places = "".join(f"\n  {loss}" for loss in self.losses)
            return (
                f"The SQNR is only {self.sqnr_db:.1f} dB. These layers lose most:{places}\n"
                "  Widen them with min_sqnr_db (--min-sqnr-db), or calibrate on typical inputs."
            )
        if self.example_sqnr_db is not None and self.example_sqnr_db < LEAST_GOOD_SQNR_DB:
            return (
                f"The SQNR on the example inputs is only {self.example_sqnr_db:.1f} dB.\n"
                "  Unless they are placeholders, calibrate on inputs like them too."
            )
        return None


def _tensors(ports: Sequence[Port], values: Sequence[Value]) -> tuple[TensorReport, ...]:
    return tuple(
        TensorReport(port.name, port.dtype.value, port.shape, str(value.type))
        for port, value in zip(ports, values, strict=True)
    )
