"""Spells complex arithmetic in C, on scalars or on vectors, for the stages of an FFT."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.isa import TABLES
from tinsmith.kernels.kernel import KernelBuilder
from tinsmith.kernels.machine import Machine
from tinsmith.kernels.view import Array


class Number(NamedTuple):
    """The C expressions of a complex number's parts, or of one for each lane."""

    real: str
    imaginary: str


class Component(NamedTuple):
    """The real or the imaginary parts of a signal in memory: a pointer, and their stride."""

    pointer: Index
    stride: int = 1

    def address(self, index: Index) -> Index:
        return total(self.pointer, times(index, self.stride))


class Signal(NamedTuple):
    real: Component
    imaginary: Component

    @property
    def swapped(self) -> "Signal":
        return Signal(self.imaginary, self.real)


@dataclass(frozen=True)
class ComplexArithmetic:
    """Writes a statement for each operation. With one lane, the code is plain C."""

    k: KernelBuilder
    element: Element
    lanes: int

    @staticmethod
    def widest(k: KernelBuilder, machine: Machine, element: Element) -> "ComplexArithmetic":
        is_single = element is Element.FLOAT32
        vectors = TABLES[machine.target.instruction_set].strided_floats if is_single else None
        k.uses(*(vectors.helpers if vectors else ()))
        return ComplexArithmetic(k, element, vectors.count if vectors else 1)

    def for_runs_of(self, count: int) -> "ComplexArithmetic":
        """Returns scalar arithmetic if this many numbers do not fill a vector."""
        return self if count >= self.lanes else replace(self, lanes=1)

    def table(self, numbers: Array) -> Signal:
        """Stores constants among the weights, each imaginary part after all the real ones."""
        flat = numbers.ravel()
        parts = flat.view(flat.real.dtype).reshape(-1, 2).T.astype(self.element.numpy, order="C")
        pointer = self.k.constant(parts, "twiddles")
        return Signal(Component(pointer), Component(total(pointer, flat.size)))

    def load(self, signal: Signal, index: Index, step: int = 1) -> Number:
        """Loads the number at `index`, and into further lanes those that are `step` apart."""

        def loaded(part: Component) -> str:
            place, stride = part.address(index), step * part.stride
            if self.lanes == 1:
                return f"*({place})"
            return f"*(const fv *)({place})" if stride == 1 else f"fv_gather({place}, {stride})"

        return self.named(*map(loaded, signal))

    def store(self, signal: Signal, index: Index, x: Number, step: int = 1) -> None:
        for part, value in zip(signal, x, strict=True):
            place, stride = part.address(index), step * part.stride
            if self.lanes > 1 and stride != 1:
                self.k.line(f"fv_scatter({place}, {stride}, {value});")
            else:
                self.k.line(f"*{'(fv *)' * (self.lanes > 1)}({place}) = {value};")

    def named(self, real: str, imaginary: str) -> Number:
        kind = f"const {'fv' if self.lanes > 1 else self.element.held}"
        return Number(self.k.let(kind, "re", real), self.k.let(kind, "im", imaginary))

    def add(self, x: Number, y: Number) -> Number:
        return self.named(f"{x.real} + {y.real}", f"{x.imaginary} + {y.imaginary}")

    def subtract(self, x: Number, y: Number) -> Number:
        return self.named(f"{x.real} - {y.real}", f"{x.imaginary} - {y.imaginary}")

    def add_turned(self, x: Number, y: Number, sign: int) -> Number:
        """Returns `x + sign * i * y`."""
        first, second = "-+" if sign > 0 else "+-"
        return self.named(f"{x.real} {first} {y.imaginary}", f"{x.imaginary} {second} {y.real}")

    def scaled(self, x: Number, factor: float, addend: Number | None = None) -> Number:
        """Returns `x * factor + addend`."""
        literal = self.element.literal(factor)
        return self.named(
            self._product(x.real, literal, True, addend.real if addend else None),
            self._product(x.imaginary, literal, True, addend.imaginary if addend else None),
        )

    def multiply(self, x: Number, y: Number, is_scalar: bool) -> Number:
        """Returns `x * y`. `is_scalar` says that `y` is one number for all lanes."""
        straight = self._product(x.real, y.real, is_scalar)
        crossed = self._product(x.real, y.imaginary, is_scalar)
        return self.named(
            f"{straight} - {self._product(x.imaginary, y.imaginary, is_scalar)}",
            self._product(x.imaginary, y.real, is_scalar, crossed),
        )

    def _product(self, x: str, y: str, is_scalar: bool, addend: str | None = None) -> str:
        if self.lanes > 1 and addend:
            return f"fv_add_{'times' if is_scalar else 'product'}({addend}, {x}, {y})"
        if self.lanes > 1 and is_scalar:
            return f"fv_times({x}, {y})"
        return f"{addend} + {x} * {y}" if addend else f"{x} * {y}"
