"""Says which library kernels compute a node, and on what shapes."""

from tinsmith.backends.pto.selection import computing, moving
from tinsmith.backends.pto.selection.table import KernelCall, NoKernelError, select, stored

__all__ = ["KernelCall", "NoKernelError", "computing", "moving", "select", "stored"]
