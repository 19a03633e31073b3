"""Builds generated C into firmware for a simulated board, and works out its sizes."""

import importlib.resources
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tinsmith.targets.cpu import CpuTarget
from tinsmith.toolchain import cache, disassembly, process, stack, tools, windowed_stack
from tinsmith.toolchain.boards import BOARDS, Board
from tinsmith.toolchain.sources import compile_sources, write_files

STACK_BYTES = 256 << 10

_IMAGE = "firmware.elf"
_SIZES = "sizes.json"


@dataclass(frozen=True)
class Firmware:
    """A linked image, with the stack and flash that the model in it needs.

    The figures leave the harness out.
    """

    path: Path
    stack_bytes: int | None = None
    flash_bytes: int | None = None
    """The size of the code, the constants and the routines that they take from libraries."""


def board_files(*names: str) -> dict[str, bytes]:
    """Returns source files of the folder `board/` by name."""
    folder = importlib.resources.files(__package__) / "board"
    return {name: (folder / name).read_bytes() for name in names}


def compiled_runtime(
    files: Mapping[str, bytes], compiler: Sequence[str], versions: Sequence[str], suffix: str = ".o"
) -> Path:
    """Returns a cached folder with these files, and an object of each that no other includes."""

    def fill(product: Path) -> None:
        write_files(files, product)
        included = b"".join(files.values())
        sources = [n for n in _sources(files) if f'#include "{n}"'.encode() not in included]
        command = [*compiler, "-c", "-ffunction-sections", "-ffreestanding"]
        compile_sources(command, sources, suffix, product)

    return cache.entry(["runtime", *versions, *compiler, *cache.key_of(files)], fill)


def build_firmware(
    files: Mapping[str, bytes], target: CpuTarget, entries: Sequence[str], flags: Sequence[str]
) -> Firmware:
    """Links the .c and .S files of a flat folder with the harness, which `flags` configure.

    The sizes are those of the model's functions `entries`. With none, there are no sizes.
    """
    board = BOARDS[target]
    toolchain = board.toolchain
    tools.require(toolchain.build_tools, f"Building for {target.name}")
    support = board_files("board.h", "semihosting.h", "board.ld", *toolchain.runtime)
    harness = board_files("harness.c", toolchain.start_up, *toolchain.vectors)
    linker = [toolchain.linker.name, *target.flags, *toolchain.flags]
    clang = [toolchain.compiler.name, *" ".join(toolchain.clang_flags).split()]
    compiler, suffix = (clang, ".clang.o") if toolchain.clang_flags else (linker, ".o")
    versions = [tools.version((tool.name,)) for tool in toolchain.build_tools]

    def fill(product: Path) -> None:
        runtime = compiled_runtime(support, compiler, versions, suffix)
        with tempfile.TemporaryDirectory(dir=product) as name:
            folder = Path(shutil.copytree(runtime, name, dirs_exist_ok=True))
            write_files({**files, **harness}, folder)
            command = [*compiler, *board.defines, *flags, "-c"]
            model = compile_sources(command, _sources(files), suffix, folder)
            model += sorted(path.name for path in runtime.glob("*.o"))
            link = [*linker, *link_flags(board), *model]
            libm = [] if toolchain.clang_flags else ["-lm"]
            sizes = _sizes([*link, *libm], folder, board, entries) if entries else ()
            link += compile_sources(command, list(harness), suffix, folder)
            process.run([*link, *libm, "-o", product / _IMAGE], folder=folder)
        (product / _SIZES).write_text(json.dumps(sizes))

    settings = [*versions, *compiler, *board.defines, *flags, *link_flags(board), *entries]
    key = ["firmware", *settings, *cache.key_of({**files, **support, **harness})]
    product = cache.entry(key, fill)
    return Firmware(product / _IMAGE, *json.loads((product / _SIZES).read_text()))


def _sources(files: Mapping[str, bytes]) -> list[str]:
    return [name for name in files if name.endswith((".c", ".S"))]


def link_flags(board: Board) -> list[str]:
    """Returns the flags that link for a board, in a folder that holds `board.ld`."""
    symbols = {
        "vectors": board.vectors,
        "flash": board.flash.start,
        "ram": board.ram.start,
        "stack_bytes": STACK_BYTES,
    }
    defined = (f"-Wl,--defsym=board_{name}={value:#x}" for name, value in symbols.items())
    return ["-nostartfiles", "-Wl,--gc-sections", *defined, "-T", "board.ld"]


def _sizes(
    link: Sequence[str], folder: Path, board: Board, entries: Sequence[str]
) -> tuple[int | None, int]:
    """Returns the stack bound and the flash. The model is linked alone, so only it is counted."""
    image = folder / "model.elf"
    roots = [f"-Wl,-e,{entries[0]}", *(f"-Wl,-u,{entry}" for entry in entries)]
    process.run([*link, *roots, "-o", image], folder=folder)
    with image.open("rb") as stream:
        flash_bytes = sum(
            section["sh_size"]
            for section in ELFFile(stream).iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS"
        )
    if board.toolchain.dialect is None:
        return windowed_stack.bound(folder, entries), flash_bytes
    listing = process.run([f"{board.toolchain.prefix}objdump", "-d", "--no-show-raw-insn", image])
    frames = stack.compiler_frames(folder)
    functions = disassembly.functions(listing.stdout, board.toolchain.dialect, frames)
    return stack.bound(functions, entries), flash_bytes


def routine_at(image: Path, address: int) -> str | None:
    """Returns the name of the function that holds an address."""
    with image.open("rb") as stream:
        for table in ELFFile(stream).iter_sections("SHT_SYMTAB"):
            assert isinstance(table, SymbolTableSection)
            for symbol in table.iter_symbols():
                offset = address - (symbol["st_value"] & ~1)  # Thumb code sets the lowest bit.
                if symbol["st_info"]["type"] == "STT_FUNC" and 0 <= offset < symbol["st_size"]:
                    return str(symbol.name)
    return None
