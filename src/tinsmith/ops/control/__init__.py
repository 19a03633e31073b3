"""Holds loops and conditionals, and the functions with which front ends build them."""

from tinsmith.ops.control.building import conditional, scan, while_loop
from tinsmith.ops.control.operators import (
    MOST_NESTING,
    ControlFlow,
    If,
    ScanLoop,
    Values,
    WhileLoop,
    all_nodes,
)

__all__ = [
    "MOST_NESTING",
    "ControlFlow",
    "If",
    "ScanLoop",
    "Values",
    "WhileLoop",
    "all_nodes",
    "conditional",
    "scan",
    "while_loop",
]
