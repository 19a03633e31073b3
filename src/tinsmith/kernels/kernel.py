"""Defines a kernel, which is a C function of pointers, and the builder that writes one.

A kernel touches only its arguments, and its stack frame does not grow with a shape. If threads can
share its work, it also takes a range of work items. Those are independent, so any split of `[0,
work)` gives the same bits.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum

from tinsmith.kernels.code import Code, Index
from tinsmith.kernels.element import Element
from tinsmith.kernels.view import Array, View


class Failure(Enum):
    """Why a run can stop. The value is the status that the exported C returns."""

    INDEX_OUT_OF_RANGE = 1
    DIVISION_BY_ZERO = 2
    ACCELERATOR_FAILED = 3
    UNSUPPORTED_CPU = 4


@dataclass(frozen=True)
class Argument:
    """A pointer to the first element of a view."""

    name: str
    view: View
    is_written: bool

    @property
    def c_type(self) -> str:
        return f"{'' if self.is_written else 'const '}{self.view.element.stored} *"

    @property
    def declaration(self) -> str:
        storage = self.view.storage
        is_alone = storage.data is not None or storage.per_worker
        return f"{self.c_type}{'restrict ' if is_alone else ''}{self.name}"


@dataclass(frozen=True)
class Helper:
    """C at file scope, such as a function or a type. It is emitted once, if code names it.

    Start an inlined function with `HELPER`, and one that layers share with `KERNEL`.
    """

    name: str
    source: str


@dataclass(frozen=True)
class OverlapOffer:
    """Lets an output reuse the bytes of an input that nothing reads afterwards.

    With no `lead` the two coincide. Otherwise the output starts `lead` bytes or more before.
    """

    output: View
    input: View
    lead: int | None = None


@dataclass(frozen=True)
class Kernel:
    kind: str
    arguments: tuple[Argument, ...]
    body: str
    work: int | None
    """The number of items that `begin` and `end` range over. It is None if it takes no range."""
    cost: int
    """About how many arithmetic operations it does, to judge whether threads pay."""
    helpers: tuple[Helper, ...]
    overlaps: tuple[OverlapOffer, ...]
    can_fail: bool
    products: int = 0
    """How many multiply-adds of `operands` it is built around, to judge how fast it could be."""
    operands: Element = Element.FLOAT32
    band_rows: int = 0
    """If not 0, the work items come in equal runs, each for this many rows of one image, in order.
    The kernel finds every row through `View.at`, and reads only those that a run's windows span."""

    def bytes_touched(self, constant: bool) -> int:
        """Counts the bytes of constants, or else of activations, that it reads or writes.

        A look-up touches no more of its table than it does work.
        """
        views = (argument.view for argument in self.arguments)
        return sum(
            min(math.prod(n for n, stride in view.axes if stride), self.cost) * view.element.size
            for view in views
            if (view.storage.data is not None) == constant and not view.storage.per_worker
        )


class KernelBuilder(Code):
    """Writes a kernel's body. Asking for a pointer is what makes it an argument."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self._kind = kind
        self._arguments: dict[tuple[View, str, bool], Argument] = {}
        self._helpers: dict[str, Helper] = {}
        self._overlaps: list[OverlapOffer] = []
        self._work: int | None = None
        self._can_fail = False
        self._products = (0, Element.FLOAT32)

    def reads(self, view: View, hint: str = "x") -> str:
        """Returns a pointer to a view. Scratch that the kernel writes keeps its one pointer."""
        for argument in self._arguments.values() if view.storage.per_worker else ():
            known = argument.view
            if argument.is_written and (known.storage, known.offset) == (view.storage, view.offset):
                return argument.name
        return self._pointer(view, hint, is_written=False)

    def writes(self, view: View, hint: str = "y") -> str:
        return self._pointer(view, hint, is_written=True)

    def constant(self, data: Array, hint: str = "weights") -> str:
        """Returns a pointer to `data`, row-major among the weights. Equal data is stored once."""
        for argument in self._arguments.values():
            known = argument.view.data if argument.view.fills_storage else None
            if (
                known is not None
                and (known.dtype, known.shape) == (data.dtype, data.shape)
                and known.tobytes() == data.tobytes()
            ):
                return argument.name
        return self.reads(View.constant(data), hint)

    def scratch(self, element: Element, shape: Sequence[int], hint: str = "scratch") -> str:
        """Returns a pointer to arena memory that this worker has to itself during the call."""
        view = View.fresh(element, shape)
        return self.writes(replace(view, storage=replace(view.storage, per_worker=True)), hint)

    def uses(self, *helpers: Helper) -> None:
        """Offers helpers beyond the scalar library and the instruction set's table."""
        self._helpers.update((helper.name, helper) for helper in helpers)

    def may_overlap(self, output: View, input_: View, lead: int | None = None) -> None:
        """Offers an `OverlapOffer`. It is dropped if the kernel reads that storage in two ways."""
        self._overlaps.append(OverlapOffer(output, input_, lead))

    def multiplies(self, operands: Element, count: int) -> None:
        self._products = (count, operands)

    def split(self, work: int) -> None:
        """Says that the body handles the items from `begin` up to `end`, out of `work`."""
        self._work = work

    @contextmanager
    def items(self, work: int, hint: str = "item", needed: Index | None = None) -> Iterator[Index]:
        """Loops over this call's share of the work, or of the first `needed` items of it."""
        if work == 1:
            yield 0
            return
        self.split(work)
        for limit in () if needed is None else ("begin", "end"):
            self.line(f"{limit} = (int)((int64_t){limit} * ({needed}) / {work});")
        with self.loop(hint, "end", "begin") as item:
            yield item

    def fail_if(self, condition: str, failure: Failure) -> None:
        self._can_fail = True
        self.line(f"if ({condition}) return {failure.name};")

    def call_checked(self, call: str) -> None:
        """Calls another kernel that can fail, and passes its failure on."""
        self._can_fail = True
        status = self.let("const int", "status", call)
        self.line(f"if ({status}) return {status};")

    def finish(self, cost: int = 0) -> Kernel:
        arguments, words = tuple(self._arguments.values()), set(re.findall(r"\w+", self.text))
        for argument in arguments:
            if argument.name not in words:
                self.line(f"(void){argument.name};")
        if self._can_fail:
            self.line("return 0;")
        read = [argument.view.storage for argument in arguments if not argument.is_written]
        overlaps = tuple(o for o in self._overlaps if read.count(o.input.storage) <= 1)
        helpers = tuple(self._helpers.values())
        return Kernel(
            self._kind,
            arguments,
            self.text,
            self._work,
            cost,
            helpers,
            overlaps,
            self._can_fail,
            *self._products,
        )

    def _pointer(self, view: View, hint: str, is_written: bool) -> str:
        key = (view, hint, is_written)
        if key not in self._arguments:
            self._arguments[key] = Argument(self.name(hint), view, is_written)
        return self._arguments[key].name
