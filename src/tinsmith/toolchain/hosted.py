"""Builds generated C for a CPU with an operating system, and works out its stack and code size."""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tinsmith.errors import UnsupportedError
from tinsmith.targets import host
from tinsmith.targets.cpu import Architecture, CpuTarget
from tinsmith.toolchain import cache, process, stack, tools, user_mode
from tinsmith.toolchain.sources import compile_sources, write_files

_BINARY = "model.dll" if sys.platform == "win32" else "model.bin"
_SIZES = "sizes.json"
_USUAL_RULE = stack.StackRule()

_LABEL = re.compile(r"^([A-Za-z_][\w.$]*):", re.MULTILINE)
_WORD = re.compile(r"[A-Za-z_][\w.]*")


@dataclass(frozen=True)
class SizedBinary:
    """A library or a program, with its stack bound and its code size where those are known."""

    path: Path
    stack_bytes: int | None
    code_bytes: int | None


def build_library(
    files: Mapping[str, bytes],
    target: CpuTarget,
    entry: str | None = None,
    flags: Sequence[str] = (),
) -> SizedBinary:
    """Builds a shared library from the .c and .S files of a flat folder.

    A target of another architecture takes a cross compiler, and gets a library for Linux.
    Its stack bound is that of the function `entry`. `flags` are for the C files alone.
    """
    if host.can_build(target):
        compiler = tools.native_compiler()
        code_flags, link_flags = library_flags(sys.platform, compiler, target)
        return build(files, compiler, entry, code_flags, [*link_flags, "-lm"], c_flags=flags)
    cross = user_mode.of_architecture(target)
    if cross is None or cross.runtime:
        raise UnsupportedError(f"{target.name} has no shared libraries. Export it as C instead.")
    tools.require(cross.build_tools, f"Building for {target.name}")
    compiler = (cross.compiler.name,)
    code_flags, link_flags = library_flags("linux", compiler, target)
    code_flags, link_flags = [*cross.flags, *code_flags], [*link_flags, *cross.link_flags]
    return build(files, compiler, entry, code_flags, link_flags, cross.stack_rule, c_flags=flags)


def library_flags(
    system: str, compiler: tuple[str, ...], target: CpuTarget
) -> tuple[list[str], list[str]]:
    """Returns the flags that compile a shared library for a `sys.platform`, and that link it."""
    if system != "win32":
        # Lazy binding would run the dynamic linker on the model's stack.
        binding = [] if system == "darwin" else ["-Wl,-z,now"]
        return ["-fPIC", "-pthread", *target.flags], ["-shared", *binding]
    link_flags = ["-shared", "-Wl,--export-all-symbols"]
    if "clang" not in tools.version(compiler):
        link_flags.append("-static")  # Python would not find GCC's own libraries.
        if target.architecture is Architecture.X86_64:
            # GCC spills wide vectors with aligned moves, but cannot align a frame on Windows.
            link_flags.append("-Wa,-muse-unaligned-vector-move")
    return list(target.flags), link_flags


def build(
    files: Mapping[str, bytes],
    compiler: tuple[str, ...],
    entry: str | None,
    flags: Sequence[str],
    link_flags: Sequence[str],
    rule: stack.StackRule = _USUAL_RULE,
    adjust: Callable[[str], str] | None = None,
    c_flags: Sequence[str] = (),
) -> SizedBinary:
    """Compiles and links the files, or finds the result in the build cache.

    `adjust` changes the compiler's assembly before it is assembled. `c_flags` stay out of the link,
    where macOS would include a header in the assembly, and zig would build another C library.
    """

    def fill(product: Path) -> None:
        with tempfile.TemporaryDirectory(dir=product) as name:
            folder = Path(name)
            write_files(files, folder)
            sources = [name for name in files if name.endswith(".c")]
            listings = compile_sources([*compiler, *flags, *c_flags, "-S"], sources, ".s", folder)
            if adjust:
                for listing in (folder / name for name in listings):
                    listing.write_text(adjust(listing.read_text()))
            inputs = [*listings, *(name for name in files if name.endswith(".S"))]
            link = [*compiler, *flags, *inputs, *link_flags, "-o", str(product / _BINARY)]
            process.run(link, folder=folder)
            stack_bytes = stack_bound(folder, listings, [entry], rule) if entry else None
        (product / _SIZES).write_text(json.dumps([stack_bytes, _code_bytes(product / _BINARY)]))

    settings = [tools.version(compiler), *compiler, *flags, *c_flags, *link_flags, entry or ""]
    settings += [str(rule.frame_allowance), str(rule.library_allowance)]
    product = cache.entry(["hosted", *settings, *cache.key_of(files)], fill)
    return SizedBinary(product / _BINARY, *json.loads((product / _SIZES).read_text()))


def function_bytes(binary: Path, prefix: str) -> int:
    """Returns the size of an ELF file's functions whose names start with `prefix`."""
    with binary.open("rb") as stream:
        table = ELFFile(stream).get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        functions = (s for s in table.iter_symbols() if s["st_info"]["type"] == "STT_FUNC")
        return sum(symbol["st_size"] for symbol in functions if symbol.name.startswith(prefix))


def stack_bound(
    folder: Path, listings: Sequence[str], entries: Sequence[str], rule: stack.StackRule
) -> int | None:
    """Reads the call graph off the assembly: a function may call any function that it names."""
    frames = stack.compiler_frames(folder)
    bodies: dict[str, list[str]] = {}
    for listing in listings:
        _, *parts = _LABEL.split((folder / listing).read_text(errors="replace"))
        current: list[str] = []
        for label, text in zip(parts[::2], parts[1::2], strict=True):
            if (name := _c_name(label)) in frames:
                current = bodies.setdefault(name, [])
            current += text.splitlines()

    def describe(name: str, lines: Sequence[str]) -> stack.CallGraphNode:
        code = "\n".join(line for line in lines if line.lstrip()[:1] not in ".#/;@")
        callees = frozenset(map(_c_name, set(_WORD.findall(code))) & bodies.keys())
        reported, unreported = frames[name], rule.unreported_bytes("\n".join(lines))
        if reported is None or unreported is None:
            return stack.CallGraphNode(None, callees)
        return stack.CallGraphNode(reported + unreported + rule.frame_allowance, callees)

    functions = {name: describe(name, lines) for name, lines in bodies.items()}
    own = stack.bound(functions, entries) if functions.keys() >= set(entries) else None
    return None if own is None else own + rule.library_allowance


def _c_name(symbol: str) -> str:
    return stack.compiler_name(symbol.removeprefix("_") if sys.platform == "darwin" else symbol)


def _code_bytes(binary: Path) -> int | None:
    """Returns the size of the executable sections, or None for a binary that is not ELF."""
    with binary.open("rb") as stream:
        try:
            sections = list(ELFFile(stream).iter_sections())
        except ELFError:
            return None
    return sum(s["sh_size"] for s in sections if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
