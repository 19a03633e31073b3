"""Helium, Arm's M-profile vector extension, as in the Cortex-M55 and M85."""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.dsp import DSP
from tinsmith.kernels.isa.helium import floats, halves, int8, int16, pooling
from tinsmith.kernels.isa.helium.cells import CELL_FUNCTIONS
from tinsmith.kernels.isa.helium.row_functions import ROW_FUNCTIONS
from tinsmith.kernels.isa.helium.strided import STRIDED
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.layer import (
    A8W4,
    A16W8,
    A16W8_LONG,
    FLOAT16,
    FLOAT32,
    HALF_WEIGHTS,
    INT8,
    INT16,
    INT16_LONG,
    Operation,
    compared,
)
from tinsmith.kernels.microkernel import ProductGenerator, WindowGenerator

_SIXTEEN_BIT = ProductGenerator(int16.product)
_LONG = ProductGenerator(int16.long_product)
_FLOAT = ProductGenerator(floats.product)

HELIUM = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (
            ProductGenerator(int8.product),
            _SIXTEEN_BIT,
        ),
        (Operation.DENSE, A8W4): (ProductGenerator(int8.product),),
        (Operation.DENSE, A16W8): (_SIXTEEN_BIT, _LONG),
        (Operation.DENSE, A16W8_LONG): (_LONG,),
        (Operation.DENSE, FLOAT32): (_FLOAT,),
        (Operation.DENSE, FLOAT16): (
            ProductGenerator(halves.product),
            _FLOAT,
        ),
        (Operation.DENSE, HALF_WEIGHTS): (_FLOAT,),
        (Operation.MATMUL, INT16): (_SIXTEEN_BIT, _LONG),
        (Operation.MATMUL, INT16_LONG): (_LONG,),
        (Operation.MATMUL, FLOAT32): (_FLOAT,),
        (Operation.MATMUL, HALF_WEIGHTS): (_FLOAT,),
        (Operation.DEPTHWISE, INT8): (WindowGenerator(int8.depthwise),),
        (Operation.DEPTHWISE, A16W8): (WindowGenerator(int16.depthwise),),
        (Operation.DEPTHWISE, FLOAT32): (WindowGenerator(floats.depthwise),),
        (Operation.DEPTHWISE, FLOAT16): (WindowGenerator(floats.depthwise),),
        (Operation.SUM_POOL, INT8): (WindowGenerator(int8.depthwise),),
        (Operation.SUM_POOL, A16W8): (WindowGenerator(int16.depthwise),),
        (Operation.MAX_POOL, compared(Element.INT8)): (WindowGenerator(pooling.maximum),),
        (Operation.MAX_POOL, compared(Element.INT16)): (WindowGenerator(pooling.maximum),),
    },
    helpers=(*ROW_FUNCTIONS, *CELL_FUNCTIONS),
    base=DSP,
    strided=STRIDED,
)
