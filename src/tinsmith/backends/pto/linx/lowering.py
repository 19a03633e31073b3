"""Rewrites a traced kernel with only the instructions that the Linx dialect has.

The result is again a traced kernel, so the simulator runs and counts what is emitted.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from tinsmith.ir import DType
from tinsmith.tile.program import (
    COMPARISONS,
    Branch,
    Instruction,
    Local,
    Loop,
    Opcode,
    Place,
    Scalar,
    Statement,
    TracedKernel,
    instructions,
)
from tinsmith.tile.source import KernelError, Source

_NEVER_BROADCAST = {Opcode.DIV, Opcode.MAX, Opcode.MIN}
_MAXIMA = {Opcode.ROW_MIN: Opcode.ROW_MAX, Opcode.COLUMN_MIN: Opcode.COLUMN_MAX}
_ROUNDER = 1.5 * 2**23
"""Adding this to a small float32 leaves no bits for its fraction."""


class LinxError(KernelError):
    """A kernel needs something that the Linx dialect lacks."""

    def __init__(self, reason: str, source: Source) -> None:
        super().__init__(reason, source)
        self.reason = reason


@functools.lru_cache(maxsize=1024)
def lower(program: TracedKernel) -> TracedKernel:
    """Returns the kernel with no scratch, no matrix buffer and no comparison but equality."""
    return replace(program, body=_Lowering(program).block(program.body), offsets={})


class _Lowering:
    def __init__(self, program: TracedKernel) -> None:
        self._body: list[Statement] = []
        self._numbers = itertools.count()
        self._source = program.outputs[0].source
        self._compared: dict[Local, Local] = {}
        """For each mask, an operand of the comparison that made it."""
        self._operands: dict[Local, list[Local]] = {}
        """For each tile of the matrix buffer, the left and right operands that take its place."""
        for one in instructions(program.body):
            if one.tile.place in (Place.LEFT, Place.RIGHT):
                self._operands.setdefault(one.reads[0], []).append(one.tile)

    def block(self, statements: Sequence[Statement]) -> list[Statement]:
        outer, self._body = self._body, []
        for statement in statements:
            if isinstance(statement, Loop | Branch):
                inner = self.block(statement.body)
                self._body.append(replace(statement, body=inner))
            elif isinstance(statement, Instruction):
                self._source = statement.source
                self._instruction(replace(statement, scratch=None))
            elif statement.place is Place.MATRIX:
                self._body += self._operands.get(statement, ())
            elif statement.place not in (Place.LEFT, Place.RIGHT):
                self._body.append(statement)
        lowered, self._body = self._body, outer
        return lowered

    def _instruction(self, one: Instruction) -> None:
        opcode, tile, reads = one.opcode, one.tile, one.reads
        if tile.place is Place.MATRIX:
            self._body += [replace(one, tile=operand) for operand in self._operands.get(tile, ())]
        elif tile.place in (Place.LEFT, Place.RIGHT):
            pass
        elif opcode is Opcode.GATHER:
            raise LinxError("linx has no instruction that gathers rows", one.source)
        elif opcode is Opcode.STORE and one.window and one.window.tensor.dtype is not tile.dtype:
            self._body.append(replace(one, tile=self._converted(tile, one.window.tensor.dtype)))
        elif opcode is Opcode.NEG:
            self._write(tile, Opcode.MUL, reads[0], -1)
        elif opcode is Opcode.ABS:
            # Adding zero makes a zero positive, whichever of the two the maximum took.
            negated = self._new(tile, Opcode.MUL, reads[0], -1)
            self._write(tile, Opcode.ADD, self._new(tile, Opcode.MAX, reads[0], negated), 0)
        elif opcode in _MAXIMA:
            largest = self._new(tile, _MAXIMA[opcode], self._reversed(reads[0]))
            self._write(tile, Opcode.COPY, self._reversed(largest))
        elif opcode in _NEVER_BROADCAST and one.repeats(reads[-1]):
            self._write(tile, opcode, reads[0], self._new(tile, Opcode.COPY, reads[-1]))
        elif opcode in COMPARISONS:
            self._compared[tile] = reads[0]
            self._write(tile, Opcode.EQUAL, *self._equal_if(opcode, *reads))
        elif opcode is Opcode.SELECT:
            self._write(tile, opcode, self._mask_for(reads[0], tile), *reads[1:])
        elif opcode is Opcode.CONVERT and tile.dtype is DType.INT8:
            self._write(tile, opcode, self._whole_bytes(reads[0]))
        elif opcode is Opcode.CONVERT and tile.dtype is DType.INT32 and reads[0].dtype.is_float:
            raise LinxError("linx does not define how a float rounds to int32", one.source)
        else:
            self._body.append(one)

    def _write(self, tile: Local, opcode: Opcode, *operands: Local | Scalar) -> Local:
        self._body.append(Instruction(opcode, tile, operands, self._source))
        return tile

    def _new(self, like: Local, opcode: Opcode, *operands: Local | Scalar) -> Local:
        """Computes a new vector tile with the dtype and the extents of another."""
        tile = replace(
            like, name=f"u{next(self._numbers)}", place=Place.VECTOR, source=self._source
        )
        self._body.append(tile)
        return self._write(tile, opcode, *operands)

    def _converted(self, x: Local, dtype: DType) -> Local:
        return x if x.dtype is dtype else self._new(replace(x, dtype=dtype), Opcode.CONVERT, x)

    def _reversed(self, x: Local) -> Local:
        """Reverses the order of values. Integers take `-1 - x`, which cannot overflow."""
        negated = self._new(x, Opcode.MUL, x, -1)
        return negated if x.dtype.is_float else self._new(x, Opcode.ADD, negated, -1)

    def _equal(self, a: Local, b: Local) -> Local:
        return self._new(replace(a, dtype=DType.BOOL), Opcode.EQUAL, a, b)

    def _where(self, like: Local, mask: Local, *choices: Local | int) -> Local:
        tiles = [x if isinstance(x, Local) else self._new(like, Opcode.COPY, x) for x in choices]
        return self._new(like, Opcode.SELECT, mask, *tiles)

    def _equal_if(self, comparison: Opcode, a: Local, b: Local) -> tuple[Local, Local]:
        """Returns two tiles that are equal where the comparison holds."""
        if comparison is Opcode.EQUAL:
            return a, b
        holds = one = self._new(a, Opcode.COPY, 1)
        zero = self._new(a, Opcode.COPY, 0)
        if comparison is not Opcode.NOT_EQUAL:
            if a.dtype.is_float:  # The device's maximum need not pass NaN on.
                holds = self._where(a, self._equal(a, a), holds, zero)
            holds = self._where(a, self._equal(self._new(a, Opcode.MAX, a, b), b), holds, zero)
        if comparison is not Opcode.LESS_EQUAL:
            holds = self._where(a, self._equal(a, b), zero, holds)
        return holds, one

    def _mask_for(self, mask: Local, result: Local) -> Local:
        """Returns an equal mask from tiles of the result's dtype, which is all that TSEL takes."""
        compared = self._compared[mask]
        if compared.dtype is result.dtype:
            return mask
        holds = self._converted(self._where(compared, mask, 1, 0), result.dtype)
        return self._equal(holds, self._new(result, Opcode.COPY, 1))

    def _whole_bytes(self, x: Local) -> Local:
        """Saturates and rounds in float32, since TCVT promises neither. NaN gives zero."""
        x = self._converted(x, DType.FLOAT32)
        x = self._where(x, self._equal(x, x), x, 0)
        steps = (
            (Opcode.MAX, -128),
            (Opcode.MIN, 127),
            (Opcode.ADD, _ROUNDER),
            (Opcode.SUB, _ROUNDER),
        )
        for opcode, number in steps:
            x = self._new(x, opcode, x, number)
        return x
