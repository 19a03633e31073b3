"""Hands a final graph to the back end of its target, which returns something that runs it."""

from collections.abc import Sequence

from tinsmith import targets
from tinsmith.backends import c
from tinsmith.backends.accelerator import AcceleratorOptions
from tinsmith.backends.interface import Executable
from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Graph
from tinsmith.targets.cpu import CpuTarget
from tinsmith.tin.model import Recipe


def build_entry_points(
    graphs: Sequence[Graph], recipe: Recipe, threads: int = 1
) -> Sequence[Executable]:
    """Builds a model's entry points so that they share state, weights and one arena."""
    target = targets.find(recipe.target)
    if isinstance(target, CpuTarget):
        settings = target, threads, recipe.max_ram_bytes, _winograd(recipe)
        if len(graphs) == 1:
            return [c.compile_graph(graphs[0], *settings)]
        return c.compile_entry_points(graphs, *settings)
    from tinsmith.backends import offload

    options = AcceleratorOptions(
        threads=threads,
        max_ram_bytes=recipe.max_ram_bytes,
        strict=recipe.strict,
        cpu_modules=recipe.cpu_modules,
        settings=dict(recipe.target_options),
        precision=recipe.precision.value,
    )
    return offload.compile_entry_points(graphs, target, options)


def build(graph: Graph, recipe: Recipe, threads: int = 1) -> Executable:
    return build_entry_points([graph], recipe, threads)[0]


def require_varying_sizes(recipe: Recipe) -> None:
    """Raises `UnsupportedError` unless a model of this recipe can have `dynamic_shapes`."""
    if recipe.streaming:
        raise UnsupportedError("A stream takes a fixed step, so it cannot have dynamic_shapes.")
    if not isinstance(targets.find(recipe.target), CpuTarget):
        raise UnsupportedError(
            f"{recipe.target} compiles its commands for fixed shapes, so it cannot take"
            " dynamic_shapes.\n  Give entry_points an example for each of a few sizes, or compile"
            " for a CPU."
        )


def _winograd(recipe: Recipe) -> bool:
    """Reads the one target option that CPUs have, and refuses any other."""
    options = dict(recipe.target_options)
    setting = options.pop("winograd", "on")
    if options:
        raise InputError(f"{recipe.target} has no target option {next(iter(options))!r}")
    if setting not in ("on", "off"):
        raise InputError(f"The target option winograd is on or off, and not {setting!r}.")
    return setting == "on"
