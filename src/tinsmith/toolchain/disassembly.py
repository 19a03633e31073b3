"""Reads frames and calls off the disassembly of linked firmware, library routines included."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tinsmith.toolchain import stack

_SYMBOL = re.compile(r"^[0-9a-f]+ <(.+)>:$", re.MULTILINE)
_INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\t(.+)$", re.MULTILINE)
_MENTION = re.compile(r"\b([0-9a-f]+) <[^>]+>")
_FILLER = re.compile(r"nop|ill|unimp|udf|movs r0, r0")


@dataclass(frozen=True)
class Dialect:
    """How objdump prints an architecture's instructions, with single spaces."""

    pushed: Callable[[Sequence[str]], int | None]
    """Returns all that a function takes from the stack pointer, or None if that does not show."""
    ending: re.Pattern[str]
    """Matches an instruction that never goes on to the next."""
    indirect_call: re.Pattern[str]
    """Matches a call through a pointer, anywhere in the lines of a whole function."""


def _matches(pattern: str, code: Sequence[str]) -> list[re.Match[str]]:
    return [match for line in code if (match := re.match(pattern, line))]


def _register_bytes(listed: str) -> int:
    total = 0
    for item in listed.split(", "):
        ends = [int(number) for number in re.findall(r"\d+", item)] or [0]
        total += (ends[-1] - ends[0] + 1) * (8 if item.startswith("d") else 4)
    return total


def _thumb_pushed(code: Sequence[str]) -> int | None:
    lists = _matches(r"(?:v?push\S*|v?stmdb\S* sp!,) \{(.+)\}", code)
    steps = _matches(r"sub\S* sp, (?:sp, )?#(\d+)", code) + _matches(r".*\[sp, #-(\d+)\]!", code)
    total = sum(_register_bytes(m[1]) for m in lists) + sum(int(m[1]) for m in steps)
    if _matches(r"add sp, r", code):  # Thumb-1 adds a negative literal to make a large frame.
        literals = [int(m[1], 16) for m in _matches(r"\.word 0xffff(\w{4})", code)]
        return total + 0x10000 - min(literals) if literals else None
    return None if _matches(r"sub\S* sp, sp, [a-z]", code) else total


def _riscv_pushed(code: Sequence[str]) -> int | None:
    # A shared prologue returns through t0, with up to 64 bytes of registers still on the stack.
    if _matches(r"(add|sub) sp,sp,[a-z]", code) and "jr t0" not in code:
        return None
    steps = _matches(r"addi? sp,sp,-(\d+)", code)
    saves = _matches(r"jalr? t0,.*<__riscv_save_", code)
    return sum(int(m[1]) for m in steps) + 64 * len(saves)


def _xtensa_pushed(code: Sequence[str]) -> int | None:
    total, constants = 0, {}
    for line in code:
        if match := re.match(r"addm?i\S* a1, a1, (\S+)", line):
            total += max(-_signed(int(match[1], 0)), 0)
        elif match := re.match(r"movi\S* (a\d+), (\S+)", line):
            constants[match[1]] = int(match[2], 0)
        elif match := re.match(r"sub a1, a1, (a\d+)", line):
            if match[1] not in constants:
                return None
            total += constants[match[1]]
    return total


def _signed(word: int) -> int:
    return (word + (1 << 31)) % (1 << 32) - (1 << 31)


THUMB = Dialect(
    _thumb_pushed,
    re.compile(r"b(\.[nw])? |bx |(pop|ldmia)(\.w)? .*pc\}|(ldr|mov)(\.w)? pc,"),
    re.compile(r"(?m)^blx\S* [a-z]\w*$"),
)
RISCV = Dialect(_riscv_pushed, re.compile(r"j |jr |ret"), re.compile(r"(?m)^jalr [^<\n]*$"))
# A far call loads its target from a literal, which objdump names.
XTENSA = Dialect(_xtensa_pushed, re.compile(r"j |jx |ret"), re.compile(r"(?m)^(?!l32r).*\ncallx0 "))


def functions(
    listing: str, dialect: Dialect, frames: Mapping[str, int | None]
) -> dict[str, stack.CallGraphNode]:
    """Returns the functions of an `objdump -d --no-show-raw-insn` listing.

    `frames` are the compiler's own figures. Routines of libraries have none, and inline assembly
    may push more, so a frame is the larger of that figure and of what the instructions show.
    """
    _, *parts = _SYMBOL.split(listing)
    bodies = [_INSTRUCTION.findall(text) for text in parts[1::2]]
    # Two files may each have a static function of one name. They then count as one.
    merged: dict[str, list[str]] = {}
    owners: dict[str, str] = {}
    runs_into: dict[str, set[str]] = {}
    for name, body, following in zip(parts[::2], bodies, [*parts[2::2], parts[-2]], strict=True):
        code = [" ".join(text.split()) for _, text in body if not _FILLER.match(text)]
        last = next((line for line in reversed(code) if not line.startswith(".")), None)
        merged.setdefault(name, []).extend(code)
        owners.update((address, name) for address, _ in body)
        ends = stack.compiler_name(name) in frames or not last or dialect.ending.match(last)
        runs_into.setdefault(name, set()).update(() if ends else (following,))

    def describe(name: str, code: Sequence[str]) -> stack.CallGraphNode:
        mentioned = {address for line in code for address in _MENTION.findall(line)}
        callees = {owners[address] for address in mentioned if address in owners}
        shown = dialect.pushed(code)
        frame = frames.get(stack.compiler_name(name), shown)
        if frame is None or dialect.indirect_call.search("\n".join(code)):
            return stack.CallGraphNode(None, frozenset())
        return stack.CallGraphNode(max(frame, shown or 0), frozenset(callees | runs_into[name]))

    return {name: describe(name, code) for name, code in merged.items()}
