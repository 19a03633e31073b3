"""Plain C for microcontrollers: small enough for eight registers, and with no 64-bit multiply.

The other microcontroller instruction sets extend this one, and replace what they do better.
"""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.plain import int8
from tinsmith.kernels.isa.plain.row_functions import ROW_FUNCTIONS
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.layer import A8W4, INT8, Operation, compared
from tinsmith.kernels.microkernel import ProductGenerator, WindowGenerator

PLAIN = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (ProductGenerator(int8.product),),
        (Operation.DENSE, A8W4): (ProductGenerator(int8.product),),
        (Operation.DEPTHWISE, INT8): (WindowGenerator(int8.depthwise),),
        (Operation.SUM_POOL, INT8): (WindowGenerator(int8.depthwise),),
        (Operation.MAX_POOL, compared(Element.INT8)): (WindowGenerator(int8.maximum),),
    },
    helpers=ROW_FUNCTIONS,
)
