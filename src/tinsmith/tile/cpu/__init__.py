"""Writes a tile kernel as a C kernel, for one tiling.

Tiles that are only loaded are read where they lie. Neighbouring elementwise instructions share one
loop, so most tiles never leave the registers, and the rest are scratch in the arena.
"""

from tinsmith.tile.cpu.writer import c_kernel

__all__ = ["c_kernel"]
