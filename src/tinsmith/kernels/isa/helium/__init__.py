"""Helium, Arm's M-profile vector extension, as in the Cortex-M55 and M85."""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.dsp import DSP
from tinsmith.kernels.isa.helium import int8, pooling
from tinsmith.kernels.isa.helium.row_functions import ROW_FUNCTIONS
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.layer import INT8, Operation, compared
from tinsmith.kernels.microkernel import ProductGenerator, WindowGenerator

HELIUM = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (ProductGenerator(int8.product),),
        (Operation.DEPTHWISE, INT8): (WindowGenerator(int8.depthwise),),
        (Operation.SUM_POOL, INT8): (WindowGenerator(int8.depthwise),),
        (Operation.MAX_POOL, compared(Element.INT8)): (WindowGenerator(pooling.maximum),),
    },
    helpers=ROW_FUNCTIONS,
    base=DSP,
)
