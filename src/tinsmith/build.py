"""Hands a final graph to the back end of its target, which returns something that runs it."""

from collections.abc import Sequence

from tinsmith import targets
from tinsmith.backends import c
from tinsmith.backends.accelerator import Options
from tinsmith.backends.interface import Executable
from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Graph
from tinsmith.targets.cpu import CpuTarget
from tinsmith.tin.model import Recipe


def check_entry_points(count: int, recipe: Recipe) -> None:
    if count > 1 and not isinstance(targets.find(recipe.target), CpuTarget):
        raise UnsupportedError(
            f"{recipe.target} takes one entry point, and this model has {count}.\n"
            "  Compile each by itself, or for a CPU target."
        )


def build_entry_points(
    graphs: Sequence[Graph], recipe: Recipe, threads: int = 1
) -> Sequence[Executable]:
    """Builds a model's entry points so that they share state, weights and one arena."""
    check_entry_points(len(graphs), recipe)
    target = targets.find(recipe.target)
    if len(graphs) == 1 or not isinstance(target, CpuTarget):
        return [build(graphs[0], recipe, threads)]
    return c.compile_entry_points(graphs, target, threads, recipe.max_ram_bytes, _winograd(recipe))


def build(graph: Graph, recipe: Recipe, threads: int = 1) -> Executable:
    target = targets.find(recipe.target)
    if isinstance(target, CpuTarget):
        return c.compile_graph(graph, target, threads, recipe.max_ram_bytes, _winograd(recipe))
    from tinsmith.backends import offload

    options = Options(
        threads=threads,
        max_ram_bytes=recipe.max_ram_bytes,
        strict=recipe.strict,
        cpu_modules=recipe.cpu_modules,
        settings=dict(recipe.target_options),
        precision=recipe.precision.value,
    )
    return offload.compile_graph(graph, target, options)


def _winograd(recipe: Recipe) -> bool:
    """Reads the one target option that CPUs have, and refuses any other."""
    options = dict(recipe.target_options)
    setting = options.pop("winograd", "on")
    if options:
        raise InputError(f"{recipe.target} has no target option {next(iter(options))!r}")
    if setting not in ("on", "off"):
        raise InputError(f"The target option winograd is on or off, and not {setting!r}.")
    return setting == "on"
