"""Describes the CPUs that run generated C: their instructions, alignment and compiler flags."""

from dataclasses import dataclass
from enum import Enum


class Architecture(Enum):
    """What the code is built for. Plain C is `NATIVE`: it runs on whatever compiles it."""

    NATIVE = "native"
    X86_64 = "x86_64"
    AARCH64 = "aarch64"
    ARMV7 = "armv7l"
    CORTEX_M = "cortex-m"
    RISCV32 = "riscv32"
    RISCV64 = "riscv64"
    WASM32 = "wasm32"
    XTENSA = "xtensa"
    HEXAGON = "hexagon"


class InstructionSet(Enum):
    """The instructions that kernels may use."""

    PLAIN = "plain"
    AVX2 = "avx2"
    AVX512 = "avx512"
    NEON = "neon"
    NEON_ARMV7 = "neon-armv7"
    DSP = "dsp"
    HELIUM = "helium"
    RVV = "rvv"
    SIMD128 = "simd128"
    HVX = "hvx"
    ESP32 = "esp32"
    HIFI4 = "hifi4"
    HIFI5 = "hifi5"


@dataclass(frozen=True)
class CpuTarget:
    name: str
    description: str
    architecture: Architecture
    instruction_set: InstructionSet
    alignment: int
    """The alignment in bytes of the arena, and of each buffer in it."""
    cache_bytes: int = 0
    """The size of the cache that kernels block for. It is 0 on a microcontroller."""
    flags: tuple[str, ...] = ()

    @property
    def is_microcontroller(self) -> bool:
        return self.cache_bytes == 0

    @property
    def calls_nnlib(self) -> bool:
        """Whether its code may call Cadence's library, which no simulator here has."""
        return self.instruction_set in (InstructionSet.HIFI4, InstructionSet.HIFI5)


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
    "Armv8-A with NEON, and the dot product and i8mm if it has them",
    Architecture.AARCH64,
    InstructionSet.NEON,
    64,
    512 << 10,
)
ARMV7_NEON = CpuTarget(
    "armv7-neon",
    "32-bit Armv7-A with NEON and VFPv4, as the Cortex-A7",
    Architecture.ARMV7,
    InstructionSet.NEON_ARMV7,
    64,
    256 << 10,
    flags=("-mfpu=neon-vfpv4",),
)
RISCV64_V = CpuTarget(
    "riscv64-v",
    "64-bit RISC-V with V, for vectors of any length",
    Architecture.RISCV64,
    InstructionSet.RVV,
    64,
    256 << 10,
)
WASM32 = CpuTarget(
    "wasm32",
    "WebAssembly with SIMD128, and a JavaScript module",
    Architecture.WASM32,
    InstructionSet.SIMD128,
    64,
    512 << 10,
)


def _microcontroller(
    name: str, description: str, architecture: Architecture, kernels: InstructionSet, flags: str
) -> CpuTarget:
    return CpuTarget(name, description, architecture, kernels, 8, flags=tuple(flags.split()))


CORTEX_M0 = _microcontroller(
    "cortex-m0",
    "Cortex-M0, M0+, M3 and M23, in plain C",
    Architecture.CORTEX_M,
    InstructionSet.PLAIN,
    "-mcpu=cortex-m0 -mthumb",
)
CORTEX_M4 = _microcontroller(
    "cortex-m4",
    "Cortex-M4, with DSP instructions",
    Architecture.CORTEX_M,
    InstructionSet.DSP,
    "-mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
)
CORTEX_M7 = _microcontroller(
    "cortex-m7",
    "Cortex-M7, with DSP instructions",
    Architecture.CORTEX_M,
    InstructionSet.DSP,
    "-mcpu=cortex-m7 -mthumb -mfpu=fpv5-sp-d16 -mfloat-abi=hard",
)
CORTEX_M33 = _microcontroller(
    "cortex-m33",
    "Cortex-M33, with DSP instructions",
    Architecture.CORTEX_M,
    InstructionSet.DSP,
    "-mcpu=cortex-m33 -mthumb -mfpu=fpv5-sp-d16 -mfloat-abi=hard",
)
CORTEX_M55 = _microcontroller(
    "cortex-m55",
    "Cortex-M55, with Helium",
    Architecture.CORTEX_M,
    InstructionSet.HELIUM,
    "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard",
)
# GCC 12 has no -mcpu for it, so the flags name its architecture.
CORTEX_M85 = _microcontroller(
    "cortex-m85",
    "Cortex-M85, with Helium",
    Architecture.CORTEX_M,
    InstructionSet.HELIUM,
    "-march=armv8.1-m.main+mve.fp+fp.dp -mthumb -mfloat-abi=hard",
)
RISCV32 = _microcontroller(
    "riscv32",
    "32-bit RISC-V (RV32IMAC), in plain C",
    Architecture.RISCV32,
    InstructionSet.PLAIN,
    "-march=rv32imac -mabi=ilp32",
)
XTENSA = _microcontroller(
    "xtensa", "Xtensa cores and DSPs, in plain C", Architecture.XTENSA, InstructionSet.PLAIN, ""
)
ESP32 = _microcontroller(
    "esp32", "ESP32 and ESP32-S3, with MAC16", Architecture.XTENSA, InstructionSet.ESP32, ""
)
XTENSA_HIFI4, XTENSA_HIFI5 = HIFI = tuple(
    CpuTarget(
        f"xtensa-hifi{number}",
        f"Cadence HiFi {number}, through nnlib (never run on a DSP)",
        Architecture.XTENSA,
        InstructionSet(f"hifi{number}"),
        16,
    )
    for number in (4, 5)
)
# A DSP has little memory of its own and runs one call at a time, so it counts as a microcontroller.
HEXAGON_V66 = CpuTarget(
    "hexagon-v66",
    "Qualcomm Hexagon v66 and later, with HVX for integers",
    Architecture.HEXAGON,
    InstructionSet.HVX,
    128,
    flags=("-mv66", "-mhvx", "-mhvx-length=128b"),
)

_CORTEX_M = (CORTEX_M0, CORTEX_M4, CORTEX_M7, CORTEX_M33, CORTEX_M55, CORTEX_M85)
MICROCONTROLLERS = (*_CORTEX_M, RISCV32, XTENSA)
TARGETS = (
    PORTABLE,
    X86_AVX2,
    X86_AVX512,
    AARCH64,
    ARMV7_NEON,
    RISCV64_V,
    WASM32,
    *MICROCONTROLLERS,
    HEXAGON_V66,
    ESP32,
    *HIFI,
)
