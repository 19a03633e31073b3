"""One table for each wide SIMD instruction set."""

from tinsmith.kernels.isa.avx2 import AVX2
from tinsmith.kernels.isa.avx512 import AVX512
from tinsmith.kernels.isa.neon import NEON
from tinsmith.targets.cpu import InstructionSet

TABLES = {InstructionSet.AVX2: AVX2, InstructionSet.AVX512: AVX512, InstructionSet.NEON: NEON}
