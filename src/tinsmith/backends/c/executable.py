"""The base of the executables that run generated C, in this process or on a simulator."""

from collections.abc import Mapping, Sequence

from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.project import export_entry_points
from tinsmith.backends.c.source import EntryPlan
from tinsmith.backends.interface import (
    DEFAULT_EXPORT,
    ExportedEntry,
    ExportOptions,
    Footprint,
    Measurement,
)
from tinsmith.errors import Error, InputError, ToolchainError
from tinsmith.ir import Array
from tinsmith.ir.signature import Signature
from tinsmith.kernels.kernel import Failure

CAUSES = {
    Failure.INDEX_OUT_OF_RANGE: "an index is out of range",
    Failure.DIVISION_BY_ZERO: "integer division by zero",
}
"""What the user is told for each failure that their inputs can cause."""


class CExecutable:
    """A plan that can be exported. It does not run, since this machine cannot run its target."""

    tolerance_db = None

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.footprint = plan.footprint(None, None)
        self.partitions = (plan.partition,)
        self.runs_on: str | None = None

    @property
    def exported_plan(self) -> Plan:
        return self.plan

    def sibling(self, plan: Plan) -> "CExecutable":
        """Returns the executable of another entry point, which shares this one's state."""
        return CExecutable(plan)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        name = self.plan.machine.target.name
        raise ToolchainError(f"this machine cannot run code for {name}; see `tinsmith targets`")

    def reset(self) -> None:
        """Does nothing, because nothing has run."""

    @property
    def state(self) -> list[Array]:
        return [state.initial for state in self.plan.graph.states]

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        """Does nothing, because nothing will run."""

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        self.run(inputs)
        return Measurement()

    def export(
        self,
        name: str,
        sample: Sequence[Array] | None = None,
        signature: Signature | None = None,
        options: ExportOptions = DEFAULT_EXPORT,
    ) -> Mapping[str, bytes]:
        return self.export_together([ExportedEntry("", self, signature, sample)], name, options)

    def export_together(
        self, entries: Sequence[ExportedEntry], name: str, options: ExportOptions
    ) -> Mapping[str, bytes]:
        plans = []
        for entry in entries:
            assert isinstance(entry.executable, CExecutable)
            plans.append(
                EntryPlan(entry.name, entry.executable.plan, entry.signature, entry.sample)
            )
        footprint = Footprint.shared([entry.executable.footprint for entry in entries])
        return export_entry_points(plans, name, footprint, options)

    def failure(self, status: int, layer: int) -> Error:
        """Returns the error for a status that a run gave after finishing this many layers."""
        where = f"\n  in {self.footprint.layers[layer].origin}"
        if Failure(status) in CAUSES:
            return InputError(CAUSES[Failure(status)] + where)
        if self.plan.machine.target.calls_nnlib:
            return ToolchainError("the stand-in for nnlib refused a call" + where)
        return ToolchainError("the accelerator failed" + where)
