"""Arm's DSP extension, as in the Cortex-M4, M7 and M33. `SMLAD` does two 16-bit multiply-adds."""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.dsp import int8, pooling
from tinsmith.kernels.isa.dsp.row_functions import ROW_FUNCTIONS
from tinsmith.kernels.isa.plain import PLAIN
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.isa.thumb import MACROS
from tinsmith.kernels.layer import INT8, Operation, compared
from tinsmith.kernels.microkernel import ProductGenerator, WindowGenerator

DSP = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (ProductGenerator(int8.product),),
        (Operation.DEPTHWISE, INT8): (WindowGenerator(int8.depthwise),),
        (Operation.SUM_POOL, INT8): (WindowGenerator(int8.depthwise),),
        (Operation.MAX_POOL, compared(Element.INT8)): (WindowGenerator(pooling.maximum),),
    },
    helpers=(*MACROS, *ROW_FUNCTIONS),
    base=PLAIN,
)
