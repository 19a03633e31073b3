"""The table that describes one instruction set to the kernel generators."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tinsmith.kernels.isa.strided import StridedVectors, strided_vectors
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import Formats, Operation
from tinsmith.kernels.microkernel import Microkernel


@dataclass(frozen=True, eq=False)
class InstructionSetTable:
    """Lists only what gains from these instructions. Other layers get general loop nests."""

    microkernels: Mapping[tuple[Operation, Formats], tuple[Microkernel, ...]] = field(
        default_factory=dict
    )
    """The choices for each kind of layer, with the fastest first."""
    vectors: VectorUnit | None = None
    """With a vector unit, every loop nest of `simd/` and every elementwise map uses vectors."""
    helpers: tuple[Helper, ...] = ()
    """C functions that kernels call by name. They replace the base's functions of those names."""
    base: "InstructionSetTable | None" = None
    """The instruction set that this one extends, whose microkernels are tried next."""
    strided: StridedVectors | None = None
    """Vectors of floats with gathers and scatters, where the compiler's own are slow or missing."""

    @property
    def strided_floats(self) -> StridedVectors | None:
        return self.strided or (strided_vectors(self.vectors.lanes) if self.vectors else None)

    def choices(self, operation: Operation, formats: Formats) -> Iterator[Microkernel]:
        yield from self.microkernels.get((operation, formats), ())
        if self.base:
            yield from self.base.choices(operation, formats)

    @property
    def all_helpers(self) -> tuple[Helper, ...]:
        return (*(self.base.all_helpers if self.base else ()), *self.helpers)
