"""Hands a final graph to the back end of its target, which returns something that runs it."""

from collections.abc import Sequence

from tinsmith import targets
from tinsmith.backends import c
from tinsmith.backends.accelerator import AcceleratorOptions
from tinsmith.backends.interface import Executable
from tinsmith.errors import InputError, UnsupportedError
from tinsmith.ir import Array, Graph
from tinsmith.ir.runs import encoded
from tinsmith.quantize.precision import Precision
from tinsmith.targets import host
from tinsmith.targets.cpu import CpuTarget
from tinsmith.tin.model import Model, Recipe


def build_models(models: Sequence[Model], threads: int) -> Sequence[Executable]:
    """Builds a model's entry points as their recipe asks, which may be with tuning."""
    first = models[0]
    tune_on = encoded(first.graph, first.example) if first.recipe.tune else None
    return build_entry_points([model.graph for model in models], first.recipe, threads, tune_on)


def build_entry_points(
    graphs: Sequence[Graph],
    recipe: Recipe,
    threads: int = 1,
    tune_on: Sequence[Array] | None = None,
) -> Sequence[Executable]:
    """Builds a model's entry points so that they share state, weights and one arena."""
    target = targets.find(recipe.target)
    if isinstance(target, CpuTarget):
        settings = target, threads, recipe.max_ram_bytes, _winograd(recipe)
        if len(graphs) == 1:
            return [c.compile_graph(graphs[0], *settings, tune_on)]
        return c.compile_entry_points(graphs, *settings)
    if Precision.BFLOAT16 in (recipe.precision, *dict(recipe.module_precision).values()):
        raise UnsupportedError(
            f"{recipe.target} has no bfloat16 products.\n"
            "  Compile for a CPU, or choose another precision."
        )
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


def require_tuning(recipe: Recipe, entry_points: int) -> None:
    """Raises `InputError` unless a model of this recipe can be tuned here."""
    target = targets.find(recipe.target)
    if not (isinstance(target, CpuTarget) and host.can_run(target)):
        raise InputError(f"tune times kernels on this CPU, which cannot run {recipe.target}.")
    if recipe.max_flash_bytes:
        raise InputError("tune may choose larger code, so it cannot go with max_flash_bytes.")
    if entry_points > 1:
        raise InputError("Entry points share their packed weights, so tune takes only one.")


def _winograd(recipe: Recipe) -> bool:
    """Reads the one target option that CPUs have, and refuses any other."""
    options = dict(recipe.target_options)
    setting = options.pop("winograd", "on")
    if options:
        raise InputError(f"{recipe.target} has no target option {next(iter(options))!r}")
    if setting not in ("on", "off"):
        raise InputError(f"The target option winograd is on or off, and not {setting!r}.")
    return setting == "on"
