"""Compiles a model for an accelerator, with generated C for what that does not take.

`planning.py` splits each entry point into regions, and has the accelerator compile its own.
`executable.py` runs the regions in turn. A `Packaging` then decides how they share memory and what
an export holds. `ACCELERATORS` lists every kind of accelerator with its packaging.
"""

from collections.abc import Mapping, Sequence

from tinsmith.backends.accelerator import Accelerator, AcceleratorOptions
from tinsmith.backends.interface import Executable
from tinsmith.backends.offload.ethos_u import EthosFirmware
from tinsmith.backends.offload.executable import Packaging, executables_of
from tinsmith.backends.offload.planning import make_plans
from tinsmith.backends.offload.qnn_application import QnnApplication
from tinsmith.backends.offload.separate import SeparateRegions
from tinsmith.backends.pto.accelerator import Linx, Pto
from tinsmith.backends.qnn import Qnn
from tinsmith.backends.tosa.ethos import EthosU
from tinsmith.backends.tosa.reference import Tosa
from tinsmith.backends.tosa.vgf import Vgf
from tinsmith.errors import InputError
from tinsmith.ir import Graph
from tinsmith.targets import Target
from tinsmith.targets.arm import EthosTarget, TosaTarget, VgfTarget
from tinsmith.targets.pto import LinxTarget, PtoTarget
from tinsmith.targets.qnn import QnnTarget
from tinsmith.toolchain.tools import Tool

ACCELERATORS: Mapping[type[Target], tuple[type[Accelerator], type[Packaging]]] = {
    TosaTarget: (Tosa, SeparateRegions),
    VgfTarget: (Vgf, SeparateRegions),
    EthosTarget: (EthosU, EthosFirmware),
    QnnTarget: (Qnn, QnnApplication),
    PtoTarget: (Pto, SeparateRegions),
    LinxTarget: (Linx, SeparateRegions),
}


def compile_entry_points(
    graphs: Sequence[Graph], target: Target, options: AcceleratorOptions
) -> Sequence[Executable]:
    """Compiles graphs that have the same states, in one order, so that they share those."""
    kind, packaging_kind = ACCELERATORS[type(target)]
    if unknown := sorted(options.settings.keys() - kind.SETTINGS):
        hint = f"\n  It has: {', '.join(kind.SETTINGS)}." if kind.SETTINGS else ""
        raise InputError(f"{target.name} has no target option {unknown[0]!r}.{hint}")
    accelerator = kind.for_target(target, options.settings)
    packaging = packaging_kind(
        make_plans(graphs, accelerator, options), accelerator, options.threads
    )
    limit = options.max_ram_bytes
    return executables_of(packaging if limit is None else packaging.within(limit))


def compile_graph(graph: Graph, target: Target, options: AcceleratorOptions) -> Executable:
    return compile_entry_points([graph], target, options)[0]


def missing_tools(target: Target) -> list[Tool]:
    """Returns what this machine lacks to compile for the target, and to run the result."""
    return [tool for tool in ACCELERATORS[type(target)][0].tools_needed() if not tool.is_present]
