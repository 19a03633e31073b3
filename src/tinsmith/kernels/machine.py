"""What kernel generators need to know of a target."""

import functools
from dataclasses import dataclass

from tinsmith.kernels.expression import Expression
from tinsmith.kernels.isa import TABLES
from tinsmith.kernels.isa.derived import vector_helpers
from tinsmith.kernels.isa.table import Table
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.library import SCALAR_HELPERS
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.vector import VectorLanes
from tinsmith.targets.cpu import CpuTarget


@dataclass(frozen=True)
class Machine:
    target: CpuTarget
    threads: int = 1
    shares_weights: bool = False
    """Whether weights must be packed alike for any number of rows, to be shared."""

    @property
    def table(self) -> Table | None:
        return TABLES.get(self.target.instruction_set)

    @functools.cached_property
    def lanes(self) -> Lanes:
        return VectorLanes(self.table) if self.table else SCALAR

    @property
    def helpers(self) -> tuple[Helper, ...]:
        return (*SCALAR_HELPERS, *(vector_helpers(self.table) if self.table else ()))

    def lanes_for(self, *expressions: Expression) -> Lanes:
        """Vectors if they can compute these expressions, and otherwise scalars."""
        return self.lanes if all(map(self.lanes.supports, expressions)) else SCALAR
