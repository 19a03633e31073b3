"""Records a kernel as its Python function runs: axes, loops, branches and scopes."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tinsmith.ir import Shape
from tinsmith.tile.index import Index, Integer, Span, Variable, variables
from tinsmith.tile.placement import place_on_chip
from tinsmith.tile.program import (
    Branch,
    Global,
    Instruction,
    Local,
    Loop,
    Statement,
    TracedKernel,
    extent_of,
    instructions,
    tile_of,
)
from tinsmith.tile.source import (
    KernelError,
    Source,
    blaming,
    current_frame,
    current_source,
    require,
)


@dataclass
class _Scope:
    source: Source
    names: set[str]
    """Of its variables and tiles."""
    body: list[Statement] = field(default_factory=list)


class Handle:
    """What a Python name in a kernel holds for a tile."""

    def __init__(self, local: Local) -> None:
        self._local = local


class Trace:
    """Collects the statements of the kernel that is being traced, scope by scope."""

    def __init__(self, outermost: _Scope) -> None:
        self.inputs: list[Global] = []
        self.outputs: list[Global] = []
        self.scopes = [outermost]
        self._numbers: dict[str, int] = {}

    def number(self, kind: str) -> int:
        self._numbers[kind] = self._numbers.get(kind, -1) + 1
        return self._numbers[kind]

    def declare(self, local: Local) -> None:
        self.require_in_scope(local.rows.count, local.columns.count)
        self.scopes[-1].names.add(local.name)
        self.scopes[-1].body.append(local)

    def add(self, instruction: Instruction) -> None:
        spans = instruction.window.spans if instruction.window else ()
        places = [index for span in spans for index in (span.start, span.count)]
        self.require_in_scope(instruction.tile, *instruction.operands, *places)
        self.scopes[-1].body.append(instruction)

    def require_in_scope(self, *operands: object) -> None:
        for operand in operands:
            if isinstance(operand, Local):
                require(
                    self._knows(operand.name),
                    f"the tile of line {operand.source.line} is used after its loop or branch\n"
                    "Make it before, and update it with `+=` or `assign`.",
                )
            require(all(map(self._knows, variables(operand))), "a span is used after its loop")

    def _knows(self, name: str) -> bool:
        return any(name in scope.names for scope in self.scopes)

    def open(self, *names: str) -> _Scope:
        self.scopes.append(_Scope(current_source(), set(names)))
        return self.scopes[-1]

    def close(self, scope: _Scope, statement: Statement | None) -> None:
        if self.scopes[-1] is not scope:
            raise KernelError("a loop cannot be left early", self.scopes[-1].source)
        self.scopes.pop()
        if statement:
            self.scopes[-1].body.append(statement)


_ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def active() -> Trace:
    trace = _ACTIVE.get()
    if trace is None:
        raise KernelError("this works only inside a function under `tile.kernel`")
    return trace


def require_name(name: object) -> None:
    """Names reach generated C and C++, always with a suffix."""
    plain = isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
    require(plain, f"the name {name!r} is not made of ASCII letters, digits and underscores")


def _loop(name: str, extent: Integer, step: Integer, capacity: int) -> Iterator[Span]:
    require(isinstance(extent, Integer), f"a loop needs an integer, not {type(extent).__name__}")
    trace, frame = active(), current_frame()
    trace.require_in_scope(extent)
    number = trace.number("loop")
    start, count = Variable(f"{name}_start{number}"), Variable(f"{name}_count{number}")
    before = dict(frame.f_locals)
    scope = trace.open(start.name, count.name)
    yield Span(start, count, capacity)
    trace.close(scope, Loop(start, count, extent, step, capacity, scope.body))

    # The body is traced once, so `total = total + x` would add to the first total at each turn.
    read = {tile for instruction in instructions(scope.body) for tile in instruction.reads}
    for key, old in before.items():
        new = frame.f_locals.get(key)
        if isinstance(old, Handle) and isinstance(new, Handle) and old._local in read:
            inside = new._local.name in scope.names
            if inside and old._local.name not in scope.names:
                cause = f"the loop rebinds `{key}`, which does not carry it to the next turn"
                raise KernelError(f"{cause}\nUse `+=` or `{key}.assign`.", new._local.source)


@dataclass(frozen=True)
class Axis:
    """An extent that comes at run time. Looping over it gives the span of each tile."""

    name: str
    capacity: int

    @property
    def extent(self) -> Index:
        return extent_of(self.name)

    @property
    def tile(self) -> Index:
        """Returns the tile extent of the tiling, which is at most the capacity."""
        return tile_of(self.name)

    @property
    def whole(self) -> Span:
        """Returns all of the axis as one span. A run in which it does not fit is refused."""
        return Span(0, self.extent, self.capacity)

    def over(self, extent: Integer) -> Iterator[Span]:
        """Loops over another extent, in this axis's tiles."""
        return _loop(self.name, extent, self.tile, self.capacity)

    def __iter__(self) -> Iterator[Span]:
        return self.over(self.extent)


def steps(count: Integer) -> Iterator[Integer]:
    """Opens a run-time loop from 0 up to `count`. Python's `range` would unroll instead."""
    if isinstance(count, int) and count == 1:
        return iter([0])
    return (span.start for span in _loop("step", count, 1, 1))


@contextmanager
def _branch(condition: Index, trace: Trace, scope: _Scope) -> Iterator[None]:
    yield
    trace.close(scope, Branch(condition, scope.body))


def when(condition: Index) -> AbstractContextManager[None]:
    """Opens a run-time branch, as in `with tile.when(columns.extent <= columns.tile):`."""
    require(isinstance(condition, Index), "`when` takes a comparison of run-time integers")
    trace = active()
    trace.require_in_scope(condition)
    return _branch(condition, trace, trace.open())


def trace_kernel(
    function: Callable[..., object],
    names: Sequence[str],
    capacity: Shape,
    options: Mapping[str, object],
) -> TracedKernel:
    source = Source.of(function)
    axes = [Axis(name, room) for name, room in zip(names, capacity, strict=True)]
    outermost = _Scope(source, {f(name).name for name in names for f in (extent_of, tile_of)})
    trace = Trace(outermost)
    token = _ACTIVE.set(trace)
    try:
        with blaming(source):
            function(*axes, **options)
    finally:
        _ACTIVE.reset(token)
    trace.close(outermost, None)
    if not trace.outputs:
        raise KernelError("the kernel has no output\nDeclare one with `tile.output`.", source)
    tensors = tuple(trace.inputs), tuple(trace.outputs)
    body = outermost.body
    return TracedKernel(
        function.__name__, tuple(names), capacity, *tensors, body, place_on_chip(body)
    )
