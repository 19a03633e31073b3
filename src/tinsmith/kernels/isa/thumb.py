"""Writes whole functions in Thumb-2 assembly, for the DSP extension and for Helium.

A routine needs every register. As a naked function it gets them under any compiler and flags.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.routine import WindowWalk

# Hardening and profiling flags add code to functions, and a naked one has no frame for it.
_THUMB_ROUTINE = """\
#if __has_attribute(no_stack_protector)
#define UNPROTECTED no_stack_protector
#else
#define UNPROTECTED optimize("no-stack-protector")
#endif
#if __has_attribute(no_profile_instrument_function)
#define UNPROFILED no_instrument_function, no_profile_instrument_function
#else
#define UNPROFILED no_instrument_function
#endif
#define THUMB_ROUTINE static __attribute__((naked, noinline, UNPROTECTED, UNPROFILED))"""

_LOAD_WORD = r"""
/* Loads a word of codes from any address. Under -mno-unaligned-access, one that is not aligned is
 * copied to the stack byte by byte. */
#ifdef __ARM_FEATURE_UNALIGNED
#define LOAD_WORD(to, base, offset) __asm__("ldr " to ", [" base ", " offset "]")
#else
#define LOAD_WORD(to, base, offset) __asm__( \
    "add " to ", " base ", " offset "; tst " to ", #3; it eq; ldreq " to ", [" to "]; beq 99f\n" \
    "push {" to "}; push {r0, r1}; ldr r0, [sp, #8]\n" \
    "ldrb r1, [r0]; strb r1, [sp, #8]; ldrb r1, [r0, #1]; strb r1, [sp, #9]\n" \
    "ldrb r1, [r0, #2]; strb r1, [sp, #10]; ldrb r1, [r0, #3]; strb r1, [sp, #11]\n" \
    "pop {r0, r1}; pop {" to "}\n99:")
#endif""".lstrip()

_LOAD_NEXT_WORD = """\
/* Loads a word of codes from any address, which then advances. */
#ifdef __ARM_FEATURE_UNALIGNED
#define LOAD_NEXT_WORD(to, base) __asm__("ldr " to ", [" base "], #4")
#else
#define LOAD_NEXT_WORD(to, base) LOAD_WORD(to, base, "#0"); __asm__("add " base ", #4")
#endif"""

_STORE_NEXT_WORD = r"""
/* Stores a word of codes at any address, which then advances. */
#ifdef __ARM_FEATURE_UNALIGNED
#define STORE_NEXT_WORD(from, base) __asm__("str " from ", [" base "], #4")
#else
#define STORE_NEXT_WORD(from, base) \
    __asm__(".rept 4\nstrb " from ", [" base "], #1; ror " from ", " from ", #8\n.endr")
#endif""".lstrip()

MACROS = (
    Helper("THUMB_ROUTINE", _THUMB_ROUTINE),
    Helper("IN_REGISTER", "#define IN_REGISTER __attribute__((unused))"),
    Helper("LOAD_WORD", _LOAD_WORD),
    Helper("LOAD_NEXT_WORD", _LOAD_NEXT_WORD),
    Helper("STORE_NEXT_WORD", _STORE_NEXT_WORD),
)

MOST_UNROLLED_TAPS = 49
_LARGEST_IMMEDIATE = 4095


class Assembly:
    """Collects the instructions of one function. Calling it adds some."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._labels = 0
        self._depth = 0

    def __call__(self, *instructions: str) -> None:
        self._lines += [f'__asm__("{"    " * self._depth}{text}");' for text in instructions]

    def load_word(self, result: str, base: str, offset: str | None = None) -> None:
        """Loads from an address that need not be aligned, as that of activations. It may set flags.

        The offset is a register or an immediate, as in `#8`. With none, `base` advances by a word.
        """
        operands = ", ".join(f'"{operand}"' for operand in (result, base, offset) if operand)
        self._lines.append(f"{'LOAD_WORD' if offset else 'LOAD_NEXT_WORD'}({operands});")

    def store_word(self, source: str, base: str) -> None:
        """Stores at an address that need not be aligned, which then advances by a word."""
        self._lines.append(f'STORE_NEXT_WORD("{source}", "{base}");')

    def convert_halves(self, to: Element, result: str, source: str, top: bool = False) -> None:
        """Writes Helium's VCVTB or VCVTT, between float32 and a vector's even or odd halves.

        It is written as a number, because the GNU assembler 2.40 encodes the wrong registers.
        """
        widens = to is Element.FLOAT32
        code = 0xEE3F0E01 | widens << 28 | int(result[1]) << 13 | top << 12 | int(source[1]) << 1
        self(f".inst.w {code:#x}")
        types = "f32.f16" if widens else "f16.f32"
        self._lines[-1] += f" /* vcvt{'bt'[top]}.{types} {result}, {source} */"

    def comment(self, text: str) -> None:
        self._lines.append(f"/* {text} */")

    @contextmanager
    def loop(self, branch: str = "bne") -> Iterator[None]:
        """Wraps a body, which ends in a branch back to its start."""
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
        """Adds a constant, and keeps the flags. A large one goes through `spare` or `result`."""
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

    def pieces(self, count: int, size: int, counter: str) -> Iterator[int]:
        """Covers `count` in pieces: gives `size` inside a loop, and then the size of the rest.

        With lr as its counter, the loop is one of Helium's low-overhead loops.
        """
        turns, rest = divmod(count, size)
        if turns > 1:
            self.set(counter, turns)
            if counter == "lr":
                self("dls lr, lr")
            with self.loop("le lr," if counter == "lr" else "bne"):
                yield size
                if counter != "lr":
                    self(f"subs {counter}, {counter}, #1")
        elif turns:
            yield size
        if rest:
            yield rest

    def routine(self, name: str, parameters: Sequence[str], summary: str) -> Helper:
        listed = ",\n    ".join(f"IN_REGISTER {parameter}" for parameter in parameters)
        body = "\n".join(f"    {line}" for line in self._lines)
        return Helper(
            name, f"/* {summary} */\nTHUMB_ROUTINE void {name}(\n    {listed}) {{\n{body}\n}}"
        )


@contextmanager
def over_windows(
    a: Assembly, walk: WindowWalk, width: int, saved: str = "", header_words: int = 1
) -> Iterator[None]:
    """Writes a whole window routine, around its body for one group of `width` channels.

    The body finds y in r0, the taps in r1, its offset in bytes from them in r2, and its part of the
    stream in r3. It advances r0 and r3, and may use r4 to r12 and the vector registers in `saved`.
    The address of the stream, and so of its header, is on top of the stack.
    """
    group, pixel, step = (n * walk.element.size for n in (width, walk.channels, walk.step))
    a("push {r4-r11, lr}", *([f"vpush {{{saved}}}"] if saved else []))
    a("mov r4, r2", "push {r3, r4}", "movs r2, #0")
    with a.loop():
        a("ldr r3, [sp]", *[f"adds r3, #{4 * header_words}"] * bool(header_words))
        a.add("lr", "r2", pixel)
        with a.loop():
            yield
            a(f"adds r2, #{group}")
            if repeated := -pixel % group:
                a("sub r4, lr, r2", f"cmp r4, #{group - repeated}")
                a(f"itt eq; subeq r0, #{repeated}; subeq r2, #{repeated}")
            a("cmp r2, lr")
        a.add("r2", "r2", step - pixel, spare="r4")
        a("ldr r4, [sp, #4]", "subs r4, #1", "str r4, [sp, #4]")
    a("add sp, #8", *([f"vpop {{{saved}}}"] if saved else []), "pop {r4-r11, pc}")


def each_tap(a: Assembly, walk: WindowWalk) -> Iterator[str]:
    """Yields r4 or r5 as a pointer to each tap's group, inside the body of `over_windows`."""
    for tap in range(walk.taps):
        if tap % 2 == 0:
            a(f"{'ldrd r4, r5' if tap + 1 < walk.taps else 'ldr r4'}, [r1, #{4 * tap}]")
        a(f"add r{4 + tap % 2}, r2")
        yield f"r{4 + tap % 2}"
