"""Executes the NPU's DMA operation, which stages weights, loads tables, gathers and scatters."""

import numpy as np

from tinsmith.backends.tosa.stream.commands import NpuCommand, Register, ensure
from tinsmith.backends.tosa.stream.memory import TABLES, NpuMemory
from tinsmith.ir import Array


def transfer(memory: NpuMemory, is_u85: bool, command: NpuCommand) -> None:
    """Copies bytes. A U85 may copy planes of rows, and take one side's rows from indices."""
    sides = (
        (Register.DMA_SOURCE_REGION, Register.DMA_SOURCE, Register.DMA_SOURCE_STRIDE),
        (Register.DMA_TARGET_REGION, Register.DMA_TARGET, Register.DMA_TARGET_STRIDE),
    )
    axes = max(command.bits(region, 9, 2) for region, _, _ in sides)
    ensure(is_u85 or not axes, "it copies with strides, which nothing needs")
    rows = command.bits(Register.DMA_ROWS) if axes else 1
    planes = command.bits(Register.DMA_PLANES) if axes > 1 else 1
    regions, starts = [], []
    for region, base, stride in sides:
        plane, row = np.divmod(np.arange(planes * rows), rows)
        row = _indices(memory, command, len(row)) if command.bits(region, 11, 1) else row
        start = np.full(len(row), command.address(base))
        for index, register in ((row, stride), (plane, stride + 1)):
            start += index * command.address(register) if index.any() else 0
        starts.append(start)
        regions.append(TABLES if command.bits(region, 8, 1) else command.bits(region, 0, 3))
    length = command.address(Register.DMA_LENGTH)
    for source, target in zip(*starts, strict=True):
        data = memory.bytes_at(regions[0], source, length).copy()
        memory.store_bytes(regions[1], target, data)


def _indices(memory: NpuMemory, command: NpuCommand, count: int) -> Array:
    region = command.bits(Register.DMA_INDEX_REGION, 0, 3)
    stored = memory.bytes_at(region, command.address(Register.DMA_INDEX), 4 * count)
    indices = stored.view("<u4").astype(np.int64)
    ensure(indices.max() <= command.bits(Register.DMA_INDEX_MAX, 16, 31), "an index is too big")
    return indices
