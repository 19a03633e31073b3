"""NEON, for AArch64 and for 32-bit Armv7-A. `rows.py` has what the two spell alike."""

from tinsmith.kernels.isa.neon.aarch64 import NEON
from tinsmith.kernels.isa.neon.armv7 import NEON_ARMV7

__all__ = ["NEON", "NEON_ARMV7"]
