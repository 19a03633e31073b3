"""Describes the targets for NPUs that run PTO tile kernels, in either dialect."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PtoTarget:
    name: str
    description: str


@dataclass(frozen=True)
class LinxTarget(PtoTarget):
    """An NPU that is programmed through the Linx TileOP API."""


TARGETS = (
    PtoTarget("pto", "tile kernels as PTO C++, in float16 or float32"),
    LinxTarget("linx", "tile kernels in the Linx dialect of PTO C++, in float16 or float32"),
)
