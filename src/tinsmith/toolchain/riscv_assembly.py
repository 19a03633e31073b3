"""Reads and adjusts the assembly that Clang writes for RISC-V's vectors."""

import operator
import re
from collections.abc import Callable

LONGEST_VECTOR_BYTES = 128
"""The stack bound holds for vectors of up to 1,024 bits."""

_OPERATIONS: dict[str, Callable[..., int]] = {
    "csrr": int,
    "li": int,
    "mv": int,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "slli": operator.lshift,
}


def vector_bytes(assembly: str) -> int | None:
    """Returns the bytes that a function's vectors take, or None if its code does not show that.

    `-fstack-usage` leaves them out. The function reads their size from `vlenb`, multiplies it, and
    takes the product off the stack pointer. This follows that arithmetic for the longest vectors.
    """
    known, taken = {"vlenb": LONGEST_VECTOR_BYTES}, 0
    if "vlenb" not in assembly:
        return 0
    for name, operands in re.findall(r"(?m)^\t([\w.]+)\t([-\w, ()]+?)\s*(?:#.*)?$", assembly):
        result, *sources = operands.split(", ")
        values = [int(x) if x.lstrip("-").isdecimal() else known.get(x) for x in sources]
        if (name, result) == ("sub", "sp"):
            if values[1] is None:
                return None
            taken += values[1]
        elif name in _OPERATIONS and None not in values:
            known[result] = _OPERATIONS[name](*values)
        elif name in ("lui", "addi", "addiw") and result != "sp":
            # These spell the size of a large frame, which the compiler does report.
            known[result] = 0
        else:
            known.pop(result, None)
    return taken


def for_qemu(assembly: str) -> str:
    """Spells each truncating conversion as a change of the rounding mode, with the same result.

    QEMU 7.2 fails an assertion when it translates the instructions that have that mode built in.
    """
    return re.sub(r"(?m)^(\tvf[nw]?cvt)\.rtz(.*)$", r"\tfsrmi\t1\n\1\2\n\tfsrmi\t0", assembly)
