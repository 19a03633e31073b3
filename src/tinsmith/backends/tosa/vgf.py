"""Implements the target `vgf`, which converts TOSA for Vulkan's machine learning extensions."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.backends.tosa.reference import Tosa, TosaFile, TosaRegion
from tinsmith.errors import ToolchainError
from tinsmith.ir import Array, Graph
from tinsmith.toolchain import tools, vgf


@functools.cache
def driver() -> tools.Tool:
    """Finds out whether the Vulkan driver suits the emulation layer, which only a run tells."""
    try:
        vgf.run(vgf.convert(TosaFile.trivial().flatbuffer), [np.ones(1, np.int32)])
        works = True
    except ToolchainError:
        works = False
    install = "micromamba install -c conda-forge mesa-lavapipe libvulkan-loader"
    return tools.Tool("a Vulkan driver that the emulation layer runs on", works, install)


@dataclass(frozen=True)
class VgfRegion(TosaRegion):
    converted: bytes

    @property
    def runs_on(self) -> str | None:
        return "Arm's emulation layer for Vulkan" if driver().is_present else None

    def _execute(self, inputs: Sequence[Array]) -> list[Array]:
        tools.require([*vgf.runner_tools(), driver()], "Running on vgf")
        return vgf.run(self.converted, inputs)

    def export(self, name: str) -> Mapping[str, bytes]:
        return {**super().export(name), f"{name}.vgf": self.converted}


@dataclass(frozen=True)
class Vgf(Tosa):
    @classmethod
    def tools_needed(cls) -> Sequence[tools.Tool]:
        packages = (*super().tools_needed(), *vgf.converter_tools(), *vgf.runner_tools())
        return (*packages, driver()) if tools.all_present(packages) else packages

    def compile(self, region: Graph) -> VgfRegion:
        file = TosaFile.of(region)
        return VgfRegion(file, vgf.convert(file.flatbuffer))
