"""The import rules, by family. Importing this package fills the table."""

from tinsmith.frontend.rules import (
    activations,
    arithmetic,
    contraction,
    creation,
    indexing,
    logic,
    movement,
    normalization,
    padding,
    pooling,
    reduction,
    resizing,
)

__all__ = [
    "activations",
    "arithmetic",
    "contraction",
    "creation",
    "indexing",
    "logic",
    "movement",
    "normalization",
    "padding",
    "pooling",
    "reduction",
    "resizing",
]
