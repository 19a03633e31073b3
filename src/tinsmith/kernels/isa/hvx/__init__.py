"""Hexagon's vector extension, as in v66: 128 bytes of integers to a vector, and no floats."""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.hvx import routines
from tinsmith.kernels.isa.hvx.row_functions import ROW_FUNCTIONS
from tinsmith.kernels.isa.plain import PLAIN
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.layer import A8W4, A16W8, INT8, INT16, Operation, compared
from tinsmith.kernels.microkernel import ProductGenerator, WindowGenerator

_PRODUCT = (ProductGenerator(routines.product),)
_WINDOWS = (WindowGenerator(routines.windows),)

HVX = InstructionSetTable(
    {
        **{(Operation.DENSE, formats): _PRODUCT for formats in (INT8, A8W4, A16W8)},
        (Operation.MATMUL, INT16): _PRODUCT,
        **{(Operation.DEPTHWISE, formats): _WINDOWS for formats in (INT8, A16W8)},
        **{(Operation.SUM_POOL, formats): _WINDOWS for formats in (INT8, A16W8)},
        **{(Operation.MAX_POOL, compared(e)): _WINDOWS for e in (Element.INT8, Element.INT16)},
    },
    helpers=ROW_FUNCTIONS,
    base=PLAIN,
)
