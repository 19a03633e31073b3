"""Says which library kernels compute a node, and on what shapes."""

from tinsmith.backends.pto.selection import computing, moving
from tinsmith.backends.pto.selection.table import Call, NoKernelError, select, stored

__all__ = ["Call", "NoKernelError", "computing", "moving", "select", "stored"]
