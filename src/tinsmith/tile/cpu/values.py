"""Spells in C what each instruction computes, on scalars or vectors.

Float16 is held as float32, and rounded after each instruction.
"""

import math
from collections.abc import Sequence

from tinsmith.kernels import code
from tinsmith.kernels.element import Element
from tinsmith.kernels.expression import Accumulator, Expression, Literal, apply, cast
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.lanes import Lanes
from tinsmith.kernels.scalar import SCALAR
from tinsmith.tile.cpu.memory import element_of
from tinsmith.tile.program import COLUMN_REDUCTIONS, ROW_REDUCTIONS, Instruction, Local, Opcode

_REDUCTIONS = ROW_REDUCTIONS | COLUMN_REDUCTIONS


def _conversion(source: Element, result: Element) -> Expression:
    """Rounds ties to even, and saturates integers. NaN becomes 0."""
    x: Expression = Accumulator(source)
    if result.is_float or (result.size > source.size and not source.is_float):
        return cast(x, result)
    if source.is_float:
        x = cast(x, Element.FLOAT64)
        is_number = apply("equal", x, x, to=Element.BOOL)
        x = apply("select", is_number, apply("round", x), Literal(x.element, 0), to=x.element)
    low, high = result.limits
    return cast(apply("at_most", apply("at_least", x, low), high), result)


def _converted(k: KernelBuilder, lanes: Lanes, source: Element, result: Element, x: str) -> str:
    return lanes.evaluate(k, _conversion(source, result), lambda view: 0, accumulator=x)


def is_supported(lanes: Lanes, instruction: Instruction) -> bool:
    opcode = _REDUCTIONS.get(instruction.opcode, instruction.opcode)
    if opcode in (Opcode.LOAD, Opcode.STORE, Opcode.COPY, Opcode.ARANGE):
        return opcode is not Opcode.ARANGE
    source = element_of(instruction.reads[-1])
    if opcode is Opcode.CONVERT:
        return lanes.supports(_conversion(source, element_of(instruction.tile)))
    return lanes.supports(apply(opcode.value, Accumulator(source)))


def of_index(k: KernelBuilder, lanes: Lanes, like: Local, index: code.Index) -> str:
    element = element_of(like)
    if isinstance(index, int):
        return lanes.literal(element, index)
    number = k.let("const int32_t", "number", index)
    if element.is_float:
        number = _converted(k, SCALAR, Element.INT32, element, number)
    return lanes.splat(element, number)


def computed(
    k: KernelBuilder, lanes: Lanes, instruction: Instruction, operands: Sequence[str]
) -> str:
    if instruction.opcode is Opcode.COPY:
        return operands[0]
    source, result = element_of(instruction.reads[-1]), element_of(instruction.tile)
    if instruction.opcode is Opcode.CONVERT:
        return _converted(k, lanes, source, result, operands[0])
    value = lanes.call(instruction.opcode.value, source, *operands)
    if result is Element.FLOAT16:
        return _converted(k, lanes, Element.FLOAT32, result, value)
    return value


def sum_element(tile: Local) -> Element:
    return Element.FLOAT32 if tile.dtype.is_float else Element.INT32


def start_total(k: KernelBuilder, lanes: Lanes, reduction: Instruction) -> str:
    element = sum_element(reduction.tile)
    low, high = (-math.inf, math.inf) if element.is_float else element.limits
    identity = {Opcode.ADD: 0, Opcode.MAX: low, Opcode.MIN: high}[_REDUCTIONS[reduction.opcode]]
    return k.let(lanes.type(element), "total", lanes.literal(element, identity))


def combine(k: KernelBuilder, lanes: Lanes, reduction: Instruction, total: str, x: str) -> None:
    function = _REDUCTIONS[reduction.opcode].value
    k.line(f"{total} = {lanes.call(function, sum_element(reduction.tile), total, x)};")


def fold(k: KernelBuilder, lanes: Lanes, reduction: Instruction, total: str, vector: str) -> None:
    """Combines the lanes of a vector into a scalar total."""
    with k.loop("lane", lanes.count) as lane:
        combine(k, SCALAR, reduction, total, f"{vector}[{lane}]")
