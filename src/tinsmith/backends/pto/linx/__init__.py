"""Writes tile kernels in the dialect of the Linx TileOP API.

Its tiles are registers that the compiler assigns and orders, so nothing is placed or synchronized.
It has fewer instructions than pto-isa (`lowering.py`), small tiles whose valid extents are fixed
at compile time (`tiling.py`), and so one function for each shape (`emitter.py`).
"""

from tinsmith.backends.pto.linx.emitter import LINX, emit_kernel
from tinsmith.backends.pto.linx.lowering import LinxError

__all__ = ["LINX", "LinxError", "emit_kernel"]
