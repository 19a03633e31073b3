"""What the kernel generators need to know of a target."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tinsmith.kernels.choices import Candidate, Choices
from tinsmith.kernels.expression import Expression
from tinsmith.kernels.isa import TABLES
from tinsmith.kernels.isa.derived import vector_helpers
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.layer import Formats, Operation
from tinsmith.kernels.library import SCALAR_HELPERS
from tinsmith.kernels.microkernel import Microkernel
from tinsmith.kernels.packing import fits_half
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.vector import VectorLanes
from tinsmith.kernels.view import Array
from tinsmith.targets.cpu import CpuTarget


@dataclass(frozen=True)
class Machine:
    target: CpuTarget
    threads: int = 1
    shares_weights: bool = False
    """Whether weights must be packed alike for any number of rows, to be shared."""
    float_winograd: bool = True
    """Whether float convolutions may use Winograd's method, which mixes neighbouring pixels."""
    has_half_weights: bool = False
    """Whether the graph had float16 constants, which lowering may have widened to float32."""
    choices: Choices = field(default_factory=Choices, compare=False)

    def choose(self, topic: str, candidates: Sequence[Candidate]) -> Candidate:
        """Returns the cost model's favourite, which comes first, unless tuning found a faster one.

        Entry points that share weights must pack them alike, so they always get the first.
        """
        return candidates[0] if self.shares_weights else self.choices.choose(topic, candidates)

    @property
    def vectors(self) -> VectorUnit | None:
        return TABLES[self.target.instruction_set].vectors

    @functools.cached_property
    def lanes(self) -> Lanes:
        return VectorLanes(self.vectors) if self.vectors else SCALAR

    @property
    def helpers(self) -> tuple[Helper, ...]:
        """The C functions that any kernel may name. Of two with one name, the later counts."""
        vector = vector_helpers(self.vectors) if self.vectors else ()
        return (*SCALAR_HELPERS, *vector, *TABLES[self.target.instruction_set].all_helpers)

    def offers(self, function: str) -> bool:
        """Says whether the instruction set's table has a C function of this name."""
        return any(h.name == function for h in TABLES[self.target.instruction_set].all_helpers)

    def microkernels(self, operation: Operation, formats: Formats) -> list[Microkernel]:
        """Returns the instruction set's choices for such a layer, with the best first.

        Four-bit weights are also int8 ones, so the choices for those come after their own.
        """
        table = TABLES[self.target.instruction_set]
        keys = dict.fromkeys([formats, replace(formats, is_four_bit=False)])
        return [choice for key in keys for choice in table.choices(operation, key)]

    def stored(self, weights: Array) -> Array:
        """Returns weights as float16 again if lowering has widened them, and else as they are."""
        return (
            weights.astype(np.float16) if self.has_half_weights and fits_half(weights) else weights
        )

    def lanes_for(self, *expressions: Expression) -> Lanes:
        """Returns the vector lanes if they can compute these expressions, and otherwise scalars."""
        return self.lanes if all(map(self.lanes.supports, expressions)) else SCALAR
