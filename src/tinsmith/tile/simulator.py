"""Runs a kernel on NumPy. It rounds as each dtype does, and refuses what a device lets pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.ir import Array, DType
from tinsmith.tile.counts import Counts, tally
from tinsmith.tile.index import Environment, Index, evaluate
from tinsmith.tile.program import (
    COLUMN_REDUCTIONS,
    ELEMENTWISE,
    ROW_REDUCTIONS,
    Branch,
    Instruction,
    Local,
    Loop,
    Opcode,
    Scalar,
    Statement,
    TensorWindow,
    TracedKernel,
)
from tinsmith.tile.source import KernelError

_BINARY: dict[Opcode, np.ufunc] = {
    Opcode.ADD: np.add,
    Opcode.SUB: np.subtract,
    Opcode.MUL: np.multiply,
    Opcode.DIV: np.divide,
    Opcode.MAX: np.maximum,
    Opcode.MIN: np.minimum,
}
_MEANINGS: dict[Opcode, Callable[..., Array]] = {
    **_BINARY,
    Opcode.COPY: np.asarray,
    Opcode.NEG: np.negative,
    Opcode.ABS: np.abs,
    Opcode.EXP: np.exp,
    Opcode.LOG: np.log,
    Opcode.SQRT: np.sqrt,
    Opcode.RSQRT: lambda x: 1 / np.sqrt(x.astype(np.float64)),
    Opcode.EQUAL: np.equal,
    Opcode.NOT_EQUAL: np.not_equal,
    Opcode.LESS: np.less,
    Opcode.LESS_EQUAL: np.less_equal,
    Opcode.SELECT: np.where,
}


@dataclass(frozen=True)
class Simulation:
    outputs: tuple[Array, ...]
    counts: Counts


class _RefusalError(Exception):
    """A fault of the statement at hand, whose line the caller adds."""


def _converted(x: Array, dtype: DType) -> Array:
    if dtype.is_float:
        return x
    return np.asarray(np.clip(np.rint(np.nan_to_num(x.astype(np.float64))), *dtype.limits))


def _require_region(tile: tuple[int, ...], needed: tuple[int, ...]) -> None:
    if tile != needed:
        raise _RefusalError(
            f"this covers {needed[0]}x{needed[1]} of a tile whose valid region is "
            f"{tile[0]}x{tile[1]}"
        )


class Simulator:
    """One run. A tile is the array of its valid region, so nothing outside it exists."""

    def __init__(self, program: TracedKernel, tiling: Environment, inputs: Sequence[Array]) -> None:
        self.largest: dict[Local, tuple[int, int]] = {}
        """The most rows and the most columns that were valid in each tile that the run reached."""
        self._program = program
        self._environment = dict(tiling)
        self._tensors = dict(zip(program.inputs, inputs, strict=True))
        self._tensors |= {t: np.zeros(t.extents(tiling), t.dtype.numpy) for t in program.outputs}
        self._written = {t: np.zeros(t.extents(tiling), bool) for t in program.outputs}
        self._tiles: dict[Local, Array] = {}
        self._regions: dict[Local, tuple[int, int]] = {}
        self._counts = Counts()

    def run(self) -> Simulation:
        with np.errstate(all="ignore"):
            self._run(self._program.body)
        for tensor, written in self._written.items():
            if not written.all():
                first = np.unravel_index(np.argmin(written), written.shape)
                raise KernelError(
                    f"{written.size - np.count_nonzero(written)} of the {written.size} elements "
                    f"of {tensor.name} are left unwritten, from {[int(i) for i in first]} on",
                    tensor.source,
                )
        return Simulation(tuple(self._tensors[t] for t in self._program.outputs), self._counts)

    def _run(self, block: Sequence[Statement]) -> None:
        environment = self._environment
        for statement in block:
            if isinstance(statement, Loop):
                extent = evaluate(statement.extent, environment)
                step = evaluate(statement.step, environment)
                for start in range(0, extent, step):
                    environment[statement.start.name] = start
                    environment[statement.count.name] = min(step, extent - start)
                    self._run(statement.body)
            elif isinstance(statement, Branch):
                if evaluate(statement.condition, environment):
                    self._run(statement.body)
            else:
                try:
                    if isinstance(statement, Local):
                        self._declare(statement)
                    else:
                        self._execute(statement)
                except _RefusalError as refusal:
                    raise KernelError(str(refusal), statement.source) from None

    def _declare(self, tile: Local) -> None:
        rows, columns = self._regions[tile] = tile.valid(self._environment)
        if not (1 <= rows <= tile.rows.capacity and 1 <= columns <= tile.columns.capacity):
            raise _RefusalError(
                f"a valid region of {rows}x{columns} does not fit a tile whose capacity is "
                f"{tile.rows.capacity}x{tile.columns.capacity}"
            )
        self._tiles.pop(tile, None)
        most = self.largest.get(tile, (0, 0))
        self.largest[tile] = max(most[0], rows), max(most[1], columns)

    def _execute(self, instruction: Instruction) -> None:
        tally(self._counts, instruction, self._environment)
        tile = instruction.tile
        if instruction.opcode is Opcode.STORE:
            assert instruction.window
            self._store(instruction.window, self._read(tile))
        else:
            result = self._compute(instruction).astype(tile.dtype.numpy, copy=False)
            _require_region(self._regions[tile], result.shape)
            self._tiles[tile] = result

    def _read(self, tile: Local) -> Array:
        if tile not in self._tiles:
            raise _RefusalError(
                f"this reads the tile of line {tile.source.line}, which is unwritten"
            )
        return self._tiles[tile]

    def _compute(self, instruction: Instruction) -> Array:
        opcode, tile, window = instruction.opcode, instruction.tile, instruction.window
        if opcode in ELEMENTWISE:
            operands = [self._broadcast(operand, tile) for operand in instruction.operands]
            if opcode is Opcode.CONVERT:
                return _converted(operands[0], tile.dtype)
            return _MEANINGS[opcode](*operands)
        tiles = [self._read(operand) for operand in instruction.reads]
        if window and opcode is Opcode.GATHER:
            return self._gather(window, tiles[0][0])
        if window:
            matrix = self._tensors[window.tensor][self._locate(window)]
            return matrix.T if window.transposed else matrix
        if opcode is Opcode.ARANGE:
            start = self._number(instruction.operands[0])
            return np.arange(start, start + self._regions[tile][1])[None]
        if opcode is Opcode.MATMUL:
            return self._add_product(tile, *tiles)
        if opcode is Opcode.TRANSPOSE:
            return tiles[0].T
        combine = _BINARY[(ROW_REDUCTIONS | COLUMN_REDUCTIONS)[opcode]]
        wide = np.float32 if tile.dtype.is_float else np.int32
        return np.asarray(
            combine.reduce(tiles[0], int(opcode in ROW_REDUCTIONS), wide, keepdims=True)
        )

    def _number(self, scalar: Local | Scalar) -> int | float:
        assert not isinstance(scalar, Local)
        return evaluate(scalar, self._environment) if isinstance(scalar, Index) else scalar

    def _broadcast(self, operand: Local | Scalar, result: Local) -> Array:
        rows, columns = self._regions[result]
        if isinstance(operand, Local):
            array = self._read(operand)
            needed = (
                1 if operand.rows.is_single else rows,
                1 if operand.columns.is_single else columns,
            )
            _require_region(array.shape, needed)
        else:
            array = np.array(self._number(operand)).astype(result.dtype.numpy)
        return array if array.shape == (rows, columns) else np.broadcast_to(array, (rows, columns))

    def _add_product(self, total: Local, left: Array, right: Array) -> Array:
        _require_region(right.shape, (left.shape[1], right.shape[1]))
        # Float64 holds the products of int8 exactly, and has a fast matmul.
        wide = np.float32 if total.dtype.is_float else np.float64
        product: Array = (left.astype(wide) @ right.astype(wide)).astype(total.dtype.numpy)
        _require_region(self._regions[total], product.shape)
        return self._tiles[total] + product if total in self._tiles else product

    def _locate(self, window: TensorWindow) -> tuple[slice | int | None, ...]:
        """Returns the subscripts of the window as a matrix."""
        extents = self._tensors[window.tensor].shape
        subscripts: list[slice | int | None] = [None] if window.row_axis is None else []
        for axis, (span, extent) in enumerate(zip(window.spans, extents, strict=True)):
            start = evaluate(span.start, self._environment)
            stop = start + evaluate(span.count, self._environment)
            if not 0 <= start < stop <= extent:
                raise _RefusalError(
                    f"{start}:{stop} is outside axis {axis} of {window.tensor.name}, "
                    f"whose shape is {list(extents)}"
                )
            kept = axis in (window.row_axis, len(extents) - 1)
            subscripts.append(slice(start, stop) if kept else start)
        return tuple(subscripts)

    def _gather(self, window: TensorWindow, indices: Array) -> Array:
        table = self._tensors[window.tensor]
        outside = indices[(indices < 0) | (indices >= len(table))]
        if outside.size:
            raise _RefusalError(f"index {outside[0]} is out of range for an axis of {len(table)}")
        return table[indices, self._locate(window)[-1]]

    def _store(self, window: TensorWindow, matrix: Array) -> None:
        where = self._locate(window)
        written = self._written[window.tensor][where]
        _require_region(matrix.shape, written.shape)
        if written.any():
            raise _RefusalError(f"this writes elements of {window.tensor.name} a second time")
        written[...] = True
        self._tensors[window.tensor][where] = matrix
