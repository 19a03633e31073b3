"""Defines the planner's input, which is buffers with lifetimes, and its result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Buffer:
    """`size` bytes that are live from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Overlap:
    """Lets the buffer at index `output` share bytes with the one at index `input`.

    Without a `lead`, their offsets must then be equal. With one, the output must start at least
    that many bytes below the input. It has no effect unless the input dies at the step where the
    output is born.
    """

    output: int
    input: int
    lead: int | None = None


@dataclass(frozen=True)
class Placement:
    """Each buffer's offset, the arena's size, and a size that no placement can go below."""

    offsets: tuple[int, ...]
    size: int
    lower_bound: int
    """No arena is smaller: what the fullest step needs, or the longest chain of overlaps."""
    peak_step: int
