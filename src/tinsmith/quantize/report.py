"""Defines what quantization gives back: the new graph, and figures for outputs and layers.

An SQNR is in dB against the float graph, and is infinite for an exact result.
"""

from dataclasses import dataclass

from tinsmith.ir import Graph, Origin


@dataclass(frozen=True)
class LayerReport:
    """Describes one computing operator of the float graph.

    `sqnr_db` holds the errors of all layers so far, and `local_sqnr_db` only this layer's. `note`
    says why its precision is not the one that was asked for.
    """

    origin: Origin
    ops: tuple[str, ...]
    precision: str
    sqnr_db: float | None = None
    local_sqnr_db: float | None = None
    note: str = ""
    multiply_adds: int = 0


@dataclass(frozen=True)
class Quantized:
    """Holds the new graph. An output has no SQNR if it is no float, or nothing was measured."""

    graph: Graph
    output_sqnr_db: tuple[float | None, ...]
    layers: tuple[LayerReport, ...] = ()
