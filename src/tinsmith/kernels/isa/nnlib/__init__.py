"""Cadence's HiFi 4 and HiFi 5, whose vector units are reached through calls of Cadence's nnlib.

A layer calls the library only if every build of the library gives our bits. The others stay plain
C. The calls follow nnlib 4.1.0's source, and have run only on stand-ins, never on a DSP.
"""

import functools

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.nnlib import calls
from tinsmith.kernels.isa.nnlib.geometry import Core
from tinsmith.kernels.isa.plain import PLAIN
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.layer import INT8, Operation, compared
from tinsmith.kernels.microkernel import WholeLayer


def _table(core: Core) -> InstructionSetTable:
    generators = {
        (Operation.DENSE, INT8): (calls.linear, functools.partial(calls.convolution, core)),
        (Operation.DEPTHWISE, INT8): (functools.partial(calls.depthwise, core),),
        (Operation.MAX_POOL, compared(Element.INT8)): (functools.partial(calls.max_pool, core),),
    }
    return InstructionSetTable(
        {
            key: tuple(WholeLayer(each, calls.stages) for each in choices)
            for key, choices in generators.items()
        },
        helpers=(calls.FAILS,),
        base=PLAIN,
    )


HIFI4, HIFI5 = _table(Core.HIFI4), _table(Core.HIFI5)
