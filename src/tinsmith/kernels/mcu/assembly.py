"""Whole functions in Thumb-2 assembly.

A tile needs every register. As a naked function it gets them under any compiler and flags.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tinsmith.kernels.kernel import Helper

MACROS = (
    Helper(
        "THUMB_ROUTINE",
        "#ifndef __ARM_FEATURE_DSP\n"
        '#error "This model was compiled for another CPU. Its README gives the flags."\n'
        "#endif\n"
        "#define THUMB_ROUTINE static __attribute__((naked, noinline))",
    ),
    Helper("IN_REGISTER", "#define IN_REGISTER __attribute__((unused))"),
)

_LARGEST_IMMEDIATE = 4095


class Assembly:
    """Calling it adds instructions."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._labels = 0
        self._depth = 0

    def __call__(self, *instructions: str) -> None:
        self._lines += [f'__asm__("{"    " * self._depth}{text}");' for text in instructions]

    def comment(self, text: str) -> None:
        self._lines.append(f"/* {text} */")

    @contextmanager
    def loop(self, branch: str = "bne") -> Iterator[None]:
        """A body that ends in a branch to its start."""
        self._labels += 1
        label = self._labels
        self(f"{label}:")
        self._depth += 1
        yield
        self._depth -= 1
        self(f"{branch} {label}b")

    def set(self, register: str, value: int) -> None:
        self(f"movw {register}, #{value & 0xFFFF}")
        if high := value >> 16 & 0xFFFF:
            self(f"movt {register}, #{high}")

    def add(self, result: str, source: str, amount: int, spare: str | None = None) -> None:
        """Keeps the flags. A large amount goes through `spare`, or else through `result`."""
        if abs(amount) > _LARGEST_IMMEDIATE:
            assert (spare or result) != source
            self.set(spare or result, amount)
            self(f"add {result}, {source}, {spare or result}")
        elif amount or result != source:
            self(f"{'subw' if amount < 0 else 'addw'} {result}, {source}, #{abs(amount)}")

    def runs(self, steps: int, longest: int, counter: str) -> Iterator[tuple[int, bool]]:
        """Unrolls `steps` steps: gives the length of each run to write, and whether it is first.

        The first run is straight code, since it starts the sums. A second one is in a loop.
        """
        turns = (steps - 1) // longest if steps > 2 * longest else 0
        yield steps - turns * longest, True
        if turns:
            self.set(counter, turns)
            with self.loop():
                yield longest, False
                self(f"subs {counter}, {counter}, #1")

    def routine(self, name: str, parameters: Sequence[str], summary: str) -> Helper:
        listed = ",\n    ".join(f"IN_REGISTER {parameter}" for parameter in parameters)
        body = "\n".join(f"    {line}" for line in self._lines)
        return Helper(
            name, f"/* {summary} */\nTHUMB_ROUTINE void {name}(\n    {listed}) {{\n{body}\n}}"
        )
