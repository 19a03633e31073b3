"""Places buffers in one arena. It sees sizes and lifetimes, and knows nothing of graphs."""

from tinsmith.memory.buffers import Buffer, Overlap, Placement
from tinsmith.memory.checker import PlacementError, check
from tinsmith.memory.planner import place

__all__ = ["Buffer", "Overlap", "Placement", "PlacementError", "check", "place"]
