"""Builds generated C for a CPU with an operating system, and works out its stack and code size."""

import json
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tinsmith.targets import host
from tinsmith.targets.cpu import CpuTarget
from tinsmith.toolchain import cache, process, stack, tools
from tinsmith.toolchain.sources import compile_sources, write_files

_BINARY = "model.bin"
_SIZES = "sizes.json"

# The system's C library is chosen at load time, so its frames cannot be read from the binary.
_LIBRARY_ALLOWANCE = 2048
# The red zone and the return address of x86-64, and the realignment of a frame for AVX-512.
_FRAME_ALLOWANCE = 128 + 8 + 64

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
    Its stack bound is that of the function `entry`. `flags` go to the compiler and the linker.
    """
    # Lazy binding would run the dynamic linker on the model's stack.
    binding = [] if sys.platform == "darwin" else ["-Wl,-z,now"]
    if host.can_build(target):
        compiler = tools.native_compiler()
    else:
        cross = tools.linux_cross_compiler(target.architecture.value)
        tools.require([cross], f"Building for {target.name}")
        compiler = (cross.name,)
    flags = ["-fPIC", "-pthread", *target.flags, *flags]
    return build(files, compiler, entry, flags, ["-shared", *binding])


def build(
    files: Mapping[str, bytes],
    compiler: tuple[str, ...],
    entry: str | None,
    flags: Sequence[str],
    link_flags: Sequence[str],
) -> SizedBinary:
    """Compiles and links the files, or finds the result in the build cache."""

    def fill(product: Path) -> None:
        with tempfile.TemporaryDirectory(dir=product) as name:
            folder = Path(name)
            write_files(files, folder)
            sources = [name for name in files if name.endswith(".c")]
            listings = compile_sources([*compiler, *flags, "-S"], sources, ".s", folder)
            inputs = [*listings, *(name for name in files if name.endswith(".S"))]
            link = [*compiler, *flags, *link_flags, *inputs, "-lm", "-o", str(product / _BINARY)]
            process.run(link, folder=folder)
            stack_bytes = _stack_bound(folder, listings, entry) if entry else None
        (product / _SIZES).write_text(json.dumps([stack_bytes, _code_bytes(product / _BINARY)]))

    settings = [tools.version(compiler), *compiler, *flags, *link_flags, entry or ""]
    product = cache.entry(["hosted", *settings, *cache.key_of(files)], fill)
    return SizedBinary(product / _BINARY, *json.loads((product / _SIZES).read_text()))


def function_bytes(binary: Path, prefix: str) -> int:
    """Returns the size of an ELF file's functions whose names start with `prefix`."""
    with binary.open("rb") as stream:
        table = ELFFile(stream).get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        functions = (s for s in table.iter_symbols() if s["st_info"]["type"] == "STT_FUNC")
        return sum(symbol["st_size"] for symbol in functions if symbol.name.startswith(prefix))


def _stack_bound(folder: Path, listings: Sequence[str], entry: str) -> int | None:
    """Reads the call graph off the assembly: a function may call any function that it names."""
    frames = stack.compiler_frames(folder)
    words: dict[str, set[str]] = {}
    for listing in listings:
        _, *parts = _LABEL.split((folder / listing).read_text(errors="replace"))
        current: set[str] = set()
        for label, text in zip(parts[::2], parts[1::2], strict=True):
            if (name := _c_name(label)) in frames:
                current = words.setdefault(name, set())
            code = "\n".join(line for line in text.splitlines() if line.lstrip()[:1] not in ".#/;")
            current.update(map(_c_name, set(_WORD.findall(code))))
    functions = {
        name: stack.CallGraphNode(_with_allowance(frames[name]), frozenset(named & words.keys()))
        for name, named in words.items()
    }
    own = stack.bound(functions, [entry]) if entry in functions else None
    return None if own is None else own + _LIBRARY_ALLOWANCE


def _c_name(symbol: str) -> str:
    return stack.compiler_name(symbol.removeprefix("_") if sys.platform == "darwin" else symbol)


def _with_allowance(frame_bytes: int | None) -> int | None:
    return None if frame_bytes is None else frame_bytes + _FRAME_ALLOWANCE


def _code_bytes(binary: Path) -> int | None:
    """Returns the size of the executable sections, or None for a binary that is not ELF."""
    with binary.open("rb") as stream:
        try:
            sections = list(ELFFile(stream).iter_sections())
        except ELFError:
            return None
    return sum(s["sh_size"] for s in sections if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
