"""Everything that is particular to an instruction set, with one module or folder for each.

`TABLES` is the one table of microkernels. Its key is the instruction set and then, in each
`InstructionSetTable`, a layer's operation and number formats.
"""

from tinsmith.kernels.isa.avx2 import AVX2
from tinsmith.kernels.isa.avx512 import AVX512
from tinsmith.kernels.isa.dsp import DSP
from tinsmith.kernels.isa.esp32 import ESP32
from tinsmith.kernels.isa.helium import HELIUM
from tinsmith.kernels.isa.hvx import HVX
from tinsmith.kernels.isa.neon import NEON, NEON_ARMV7
from tinsmith.kernels.isa.nnlib import HIFI4, HIFI5
from tinsmith.kernels.isa.plain import PLAIN
from tinsmith.kernels.isa.rvv import RVV
from tinsmith.kernels.isa.wasm import SIMD128
from tinsmith.targets.cpu import InstructionSet

TABLES = {
    InstructionSet.PLAIN: PLAIN,
    InstructionSet.AVX2: AVX2,
    InstructionSet.AVX512: AVX512,
    InstructionSet.NEON: NEON,
    InstructionSet.NEON_ARMV7: NEON_ARMV7,
    InstructionSet.DSP: DSP,
    InstructionSet.HELIUM: HELIUM,
    InstructionSet.RVV: RVV,
    InstructionSet.SIMD128: SIMD128,
    InstructionSet.HVX: HVX,
    InstructionSet.ESP32: ESP32,
    InstructionSet.HIFI4: HIFI4,
    InstructionSet.HIFI5: HIFI5,
}
