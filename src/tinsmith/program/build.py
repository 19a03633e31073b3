"""Hands a graph to the back end of its target."""

from tinsmith import targets
from tinsmith.backends import c
from tinsmith.backends.accelerator import Options
from tinsmith.backends.interface import Executable
from tinsmith.errors import InputError
from tinsmith.ir import Graph
from tinsmith.program.model import Recipe
from tinsmith.targets.cpu import CpuTarget


def build(graph: Graph, recipe: Recipe, threads: int = 1) -> Executable:
    target, settings = targets.find(recipe.target), dict(recipe.target_options)
    if isinstance(target, CpuTarget):
        if settings:
            raise InputError(f"{recipe.target} has no target option {next(iter(settings))!r}")
        return c.compile_graph(graph, target, threads, recipe.max_ram_bytes)
    from tinsmith.program import offload

    options = Options(
        threads=threads,
        max_ram_bytes=recipe.max_ram_bytes,
        strict=recipe.strict,
        cpu_modules=recipe.cpu_modules,
        settings=settings,
        precision=recipe.precision.value,
    )
    return offload.compile_graph(graph, target, options)
