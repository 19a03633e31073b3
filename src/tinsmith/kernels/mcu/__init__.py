"""Int8 kernels for microcontrollers, where RAM and flash are as scarce as time.

A loop nest in C walks the pixels, and calls a tile that computes all their channels. Tiles come
from a `Core`. They read all that differs between layers of one shape from the packed weights, so
such layers share their code.
"""

from tinsmith.kernels.mcu.dsp import Dsp
from tinsmith.kernels.mcu.helium import Helium
from tinsmith.kernels.mcu.plain import Core
from tinsmith.targets.cpu import InstructionSet

CORES = {InstructionSet.PLAIN: Core(), InstructionSet.DSP: Dsp(), InstructionSet.HELIUM: Helium()}
