"""Targets that run generated C."""

from dataclasses import dataclass
from enum import Enum


class Architecture(Enum):
    """What the code is built for. Plain C is `NATIVE`: it runs on whatever compiles it."""

    NATIVE = "native"
    X86_64 = "x86_64"
    AARCH64 = "aarch64"
    CORTEX_M = "cortex-m"
    RISCV32 = "riscv32"
    XTENSA = "xtensa"


class InstructionSet(Enum):
    """The instructions that kernels may use."""

    PLAIN = "plain"
    AVX2 = "avx2"
    AVX512 = "avx512"
    NEON = "neon"
    DSP = "dsp"
    HELIUM = "helium"


@dataclass(frozen=True)
class CpuTarget:
    name: str
    description: str
    architecture: Architecture
    instruction_set: InstructionSet
    alignment: int
    """Of the arena, and of each buffer in it."""
    cache_bytes: int = 0
    """The private cache that kernels block for. 0 where RAM is scarcer than time."""
    flags: tuple[str, ...] = ()

    @property
    def is_microcontroller(self) -> bool:
        return self.cache_bytes == 0


PORTABLE = CpuTarget(
    "portable", "plain C11 for any CPU", Architecture.NATIVE, InstructionSet.PLAIN, 16, 256 << 10
)
X86_AVX2 = CpuTarget(
    "x86-avx2",
    "x86-64 with AVX2, FMA and F16C",
    Architecture.X86_64,
    InstructionSet.AVX2,
    64,
    512 << 10,
)
X86_AVX512 = CpuTarget(
    "x86-avx512",
    "x86-64 with AVX-512 and VNNI",
    Architecture.X86_64,
    InstructionSet.AVX512,
    64,
    1 << 20,
)
AARCH64 = CpuTarget(
    "aarch64",
    "Armv8.2-A with NEON and dot product",
    Architecture.AARCH64,
    InstructionSet.NEON,
    64,
    512 << 10,
)
