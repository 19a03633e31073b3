"""What every way of running generated C shares."""

from collections.abc import Mapping, Sequence

from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.project import export_entry_points
from tinsmith.backends.c.source import EntryPoint
from tinsmith.backends.interface import Measurement
from tinsmith.errors import Error, InputError, ToolchainError
from tinsmith.ir import Array
from tinsmith.ir.signature import Signature
from tinsmith.kernels.kernel import Failure

_CAUSES = {
    Failure.INDEX_OUT_OF_RANGE: "an index is out of range",
    Failure.DIVISION_BY_ZERO: "integer division by zero",
}


class CExecutable:
    """By itself, an executable that can be exported and not run."""

    tolerance_db = None

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.footprint = plan.footprint(None, None)
        self.partitions = (plan.partition,)
        self.runs_on: str | None = None

    def sibling(self, plan: Plan) -> "CExecutable":
        """The executable of a plan that is linked with this one's. They share their state."""
        return CExecutable(plan)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        name = self.plan.machine.target.name
        raise ToolchainError(f"this machine cannot run code for {name}; see `tinsmith targets`")

    def reset(self) -> None:
        """There is no state until something runs."""

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        self.run(inputs)
        return Measurement()

    def export(
        self, name: str, sample: Sequence[Array] | None = None, signature: Signature | None = None
    ) -> Mapping[str, bytes]:
        return export_entry_points(
            [EntryPoint("", self.plan, signature, sample)], name, self.footprint
        )

    def failure(self, status: int, layer: int) -> Error:
        """The error for a status that a run returned after finishing this many layers."""
        where = f"\n  in {self.plan.layers[layer].origin}"
        if Failure(status) in _CAUSES:
            return InputError(_CAUSES[Failure(status)] + where)
        return ToolchainError("the accelerator failed" + where)
