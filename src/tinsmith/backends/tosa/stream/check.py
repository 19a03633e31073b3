"""Compares what Vela's command stream computes with what the graph means.

The stream runs on random inputs, and must give the interpreter's bits. That shows wrong zero
points, strides, padding, weights and addresses. An input may miss a clamp, a table's entry or a
scale's last bits, so those are also compared as numbers.
"""

import functools
from collections.abc import Sequence

import numpy as np

from tinsmith.backends.tosa.model import TosaModel, TosaOperator
from tinsmith.backends.tosa.stream import memory
from tinsmith.backends.tosa.stream.commands import StreamError, ensure
from tinsmith.backends.tosa.stream.datapath import SeenConstants
from tinsmith.backends.tosa.stream.emulator import Emulator
from tinsmith.errors import Error, ToolchainError
from tinsmith.ir import Array, DType, Graph, Interpreter, TensorType
from tinsmith.targets.arm import EthosTarget
from tinsmith.toolchain import worker
from tinsmith.toolchain.vela import VelaOutput

_SPREADS = (1.0, 1 / 8, 1 / 2, 1 / 32)
"""How much of its type's range each random input spans. Wide ones saturate more layers."""
_CYCLES_FOR_ALL_INPUTS = 2_000_000
"""A larger model gets fewer inputs, and always one."""
_TABLE_RAM_BYTES = 48 * 1024
_LIMITS = {*DType.INT8.limits, *DType.INT16.limits}


def check_stream(region: Graph, model: TosaModel, output: VelaOutput, target: EthosTarget) -> None:
    """Raises `StreamError` if the stream differs from the region, whose TOSA is `model`."""
    count = max(_CYCLES_FOR_ALL_INPUTS // max(output.estimated_cycles, 1), 1)
    trials = [_trial(region, spread, seed) for seed, spread in enumerate(_SPREADS[:count])]
    valid = [trial for trial in trials if trial]
    ensure(valid, "no random input is valid for these layers")
    # Vela's decoder of weights ends its process on a bad stream.
    task = functools.partial(_run_trials, output, target, valid)
    try:
        _compare_constants(model, worker.call(task, label="The decoder of Vela's weights"))
    except StreamError:
        raise
    except ToolchainError as error:
        raise StreamError(f"it cannot be run: {str(error).splitlines()[-1].strip()}") from None


def emulate(
    output: VelaOutput, target: EthosTarget, inputs: Sequence[Array], like: Sequence[Array]
) -> tuple[list[Array], SeenConstants]:
    """Runs a stream, and returns outputs with the shapes and dtypes of `like`.

    Memory starts as noise, so that a read of anything unwritten shows.
    """
    noise = np.random.default_rng(0)
    sizes = {
        memory.SCRATCH: output.scratch_bytes,
        memory.FAST_SCRATCH: output.fast_scratch_bytes,
        memory.TABLES: _TABLE_RAM_BYTES,
    }
    contents = {region: noise.integers(0, 256, size, np.uint8) for region, size in sizes.items()}
    regions = memory.NpuMemory(contents | {memory.WEIGHTS: np.frombuffer(output.weights, np.uint8)})
    for place, array in zip(output.inputs, inputs, strict=True):
        regions.store_bytes(place.region, place.offset, array)
    emulator = Emulator(target, regions)
    emulator.run(output.command_stream)
    results = [
        regions.bytes_at(place.region, place.offset, x.nbytes).view(x.dtype).reshape(x.shape)
        for place, x in zip(output.outputs, like, strict=True)
    ]
    return results, emulator.constants


def _trial(region: Graph, spread: float, seed: int) -> tuple[list[Array], list[Array]] | None:
    """Returns random inputs and the interpreter's outputs for them.

    Plain integers may be indices, counts of a shift or divisors, so smaller ones are tried too.
    """
    random = np.random.default_rng(seed)
    for plain in ((-100, 100), (1, 7), (0, 1), (1, 1), (0, 0)):
        inputs = [_random_input(random, value.type, spread, plain) for value in region.inputs]
        try:
            return inputs, Interpreter(region).run(inputs)
        except Error:
            continue
    return None


def _random_input(
    random: np.random.Generator, type_: TensorType, spread: float, plain: tuple[int, int]
) -> Array:
    low, high = (0, 1) if type_.dtype is DType.BOOL else plain
    if type_.dtype in (DType.INT8, DType.INT16) and type_.quantization:
        zero = type_.zero_point
        low, high = (zero + round((limit - zero) * spread) for limit in type_.dtype.limits)
    return np.asarray(random.integers(low, high, type_.shape, endpoint=True), type_.dtype.numpy)


def _run_trials(
    output: VelaOutput, target: EthosTarget, trials: Sequence[tuple[list[Array], list[Array]]]
) -> SeenConstants:
    for inputs, expected in trials:
        actual, constants = emulate(output, target, inputs, expected)
        for index, (given, wanted) in enumerate(zip(actual, expected, strict=True)):
            wrong = np.count_nonzero(given != wanted)
            ensure(not wrong, f"{wrong:,} of the {given.size:,} values of output {index} differ")
    return constants


def _compare_constants(model: TosaModel, seen: SeenConstants) -> None:
    """Vela adds scales and tables of its own, so only the clamps must match both ways."""
    lows, highs = set(), set()
    for operator in model.operators:
        where = f" of {operator.module}" if operator.module else ""
        if operator.name == "RESCALE":
            multipliers, shifts = (tensor.data for tensor in operator.tensors[1:3])
            assert multipliers is not None and shifts is not None
            scales = set(np.ldexp(multipliers.astype(float), -shifts).tolist())
            ensure(scales <= {0.0, 1.0, *seen.scales}, f"it lacks a scale{where}")
        elif operator.name == "TABLE":
            ensure(_table_parts(operator) <= seen.tables, f"it lacks the table{where}")
        elif operator.name == "CLAMP":
            low, high = (
                int.from_bytes(bytes(operator.numbers(bound)), "little", signed=True)
                for bound in ("min_val", "max_val")
            )
            ensure(low in seen.lows and high in seen.highs, f"it lacks the clamp{where}")
            lows.add(low)
            highs.add(high)
    is_asked = seen.lows <= lows | _LIMITS and seen.highs <= highs | _LIMITS
    ensure(is_asked, "it clamps where the graph does not")


def _table_parts(operator: TosaOperator) -> set[bytes]:
    """Returns a table as the NPU stores it: whole for int8, and as bases and slopes for int16."""
    table = operator.tensors[1].data
    assert table is not None
    parts = (table,) if table.itemsize == 1 else (table[:-1], np.diff(table))
    return {part.tobytes() for part in parts}
