"""Describes the target for NPUs that run PTO tile kernels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PtoTarget:
    name: str
    description: str


TARGETS = (PtoTarget("pto", "tile kernels as PTO C++, in float16 or float32"),)
