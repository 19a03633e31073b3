"""Finds out which targets this machine can run, and what the others lack."""

from dataclasses import dataclass

from tinsmith import targets
from tinsmith.backends import offload
from tinsmith.targets import host
from tinsmith.targets.cpu import CpuTarget
from tinsmith.toolchain import simulators


@dataclass(frozen=True)
class Availability:
    name: str
    description: str
    runs: bool
    status: str
    install: tuple[str, ...]


def survey() -> list[Availability]:
    best = targets.find(targets.HOST)
    alias = _availability(best, targets.HOST, f"the best that this CPU has: {best.name}")
    return [alias, *(_availability(each, each.name, each.description) for each in targets.ALL)]


def _availability(target: targets.Target, name: str, description: str) -> Availability:
    if isinstance(target, CpuTarget):
        missing = [tool for tool in simulators.tools_for(target) if not tool.is_present]
        simulated = "simulated" if simulators.simulator_for(target) else None
        way = "runs" if host.can_run(target) else simulated
    else:
        missing, way = offload.missing_tools(target), "ready"
    needs = f"needs {missing[0].name}{' and more' if missing[1:] else ''}" if missing else None
    status = needs or way or "export only"
    install = tuple(dict.fromkeys(tool.install for tool in missing))
    return Availability(name, description, bool(way) and not missing, status, install)
