"""Compiles a graph for an accelerator, with generated C for what it does not take."""

from collections.abc import Sequence

from tinsmith.backends.accelerator import Accelerator, Options
from tinsmith.backends.interface import Executable
from tinsmith.backends.offload.ethos_u import EthosProgram
from tinsmith.backends.offload.executable import Offloaded
from tinsmith.backends.offload.planning import make_plan
from tinsmith.backends.pto.accelerator import Pto
from tinsmith.backends.qnn import Qnn
from tinsmith.backends.tosa.ethos import EthosU
from tinsmith.backends.tosa.reference import Tosa
from tinsmith.backends.tosa.vgf import Vgf, driver
from tinsmith.errors import InputError
from tinsmith.ir import Graph
from tinsmith.targets import Target, cpu
from tinsmith.targets.arm import EthosTarget, TosaTarget, VgfTarget
from tinsmith.targets.pto import PtoTarget
from tinsmith.targets.qnn import QnnTarget
from tinsmith.toolchain import qnn, tools, tosa, vela, vgf


def compile_graph(graph: Graph, target: Target, options: Options) -> Executable:
    known = vela.SETTINGS if isinstance(target, EthosTarget) else ()
    if unknown := sorted(options.settings.keys() - known):
        hint = f"\n  It has: {', '.join(known)}." if known else ""
        raise InputError(f"{target.name} has no target option {unknown[0]!r}.{hint}")
    accelerator = _accelerator(target, options)
    kind = EthosProgram if isinstance(accelerator, EthosU) else Offloaded
    executable = kind(make_plan(graph, accelerator, options), accelerator, options)
    limit = options.max_ram_bytes
    return executable if limit is None else executable.within(limit)


def missing_tools(target: Target) -> list[tools.Tool]:
    """What this machine lacks to compile for the target, and to run the result."""
    return [tool for tool in _tools(target) if not tool.is_present]


def _accelerator(target: Target, options: Options) -> Accelerator:
    match target:
        case TosaTarget():
            return Tosa(target.name, cpu.PORTABLE)
        case PtoTarget():
            return Pto(target.name, cpu.PORTABLE)
        case QnnTarget():
            return Qnn(target.name, cpu.PORTABLE, target)
        case VgfTarget():
            return Vgf(target.name, cpu.PORTABLE)
        case EthosTarget():
            return EthosU(target.name, cpu.CORTEX_M55, vela.system(target, options.settings))
    raise AssertionError(f"{target.name} has no accelerator")


def _tools(target: Target) -> Sequence[tools.Tool]:
    match target:
        case TosaTarget():
            return tosa.tools_needed()
        case PtoTarget():
            return ()
        case QnnTarget():
            return qnn.tools_needed()
        case VgfTarget():
            packages = (*tosa.tools_needed(), *vgf.converter_tools(), *vgf.runner_tools())
            return (*packages, driver()) if tools.all_present(packages) else packages
        case EthosTarget():
            return (*tosa.tools_needed(), *vela.tools_needed())
    raise AssertionError(f"{target.name} has no accelerator")
