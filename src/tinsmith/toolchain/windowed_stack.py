"""Bounds the stack of Xtensa code with the windowed ABI, from the assembly that Clang wrote.

A call saves no registers. They go to the stack later, when the register file runs out or an
interrupt comes, so painting the stack may not show them. The ABI fixes their places, and this
bound assumes that every window is there. Each frame has room for them, but the last function's
caller has four registers in the 16 bytes below the last stack pointer.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from tinsmith.toolchain import stack

_BASE_SAVE_BYTES = 16
_FUNCTION = re.compile(r"^\t\.type\t([\w.$]+),@function$", re.MULTILINE)
_LITERAL = re.compile(r"^\t\.literal \S+, ([\w.$]+)$", re.MULTILINE)


def bound(folder: Path, entries: Sequence[str]) -> int | None:
    """Returns the most stack that any entry can use. `folder` holds the .s and .su files."""
    frames = stack.compiler_frames(folder)
    texts: dict[str, str] = {}
    for listing in folder.glob("*.s"):
        # A function's literals come before it, and hold the address of everything that it calls.
        for text in listing.read_text(errors="replace").split("\n.Lfunc_end"):
            if found := _FUNCTION.search(text):
                texts[found[1]] = texts.get(found[1], "") + text

    def describe(name: str, text: str) -> stack.CallGraphNode:
        callees = frozenset(_LITERAL.findall(text) & texts.keys())
        is_indirect = "\tcallx" in text and not callees
        return stack.CallGraphNode(
            None if is_indirect else frames[stack.compiler_name(name)], callees
        )

    own = stack.bound({name: describe(name, text) for name, text in texts.items()}, entries)
    return None if own is None else own + _BASE_SAVE_BYTES
