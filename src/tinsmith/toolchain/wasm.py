"""Builds generated C into a WebAssembly module, and runs that under Node."""

import json
import re
import struct
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinsmith.errors import ToolchainError
from tinsmith.toolchain import cache, firmware, hosted, process, stack, tools
from tinsmith.toolchain.sources import compile_sources, write_files

_HEADERS, _LIBRARY = Path("/usr/include/wasm32-wasi"), Path("/usr/lib/wasm32-wasi/libc.a")
COMPILER = (
    "clang-22",
    "--target=wasm32-wasip1",
    "-msimd128",
    "-isystem",
    str(_HEADERS),
    "-fvisibility=default",
)
LINK_FLAGS = (
    "-nostdlib",
    str(_LIBRARY),
    "-Wl,--no-entry,--stack-first,--strip-debug",
    "-Wl,--export-dynamic,--export=__heap_base,--export=__global_base",
)
"""The stack comes first in memory, so that an overflow would trap."""

_PACKAGES = "clang-22 lld-22 wasi-libc"
_STACK_RULE = stack.StackRule(frame_allowance=0, library_allowance=1024)
_UNBOUNDED_STACK_BYTES = 1 << 20
_MODULE, _SIZES = "model.wasm", "sizes.json"

_NAN_CONSTANT = re.compile(r"(?m)^\t(f32|f64|v128)\.const\s+(.*nan:.*)$")
_COUNTER = ".globaltype instructions, i64"
_FREE = re.compile(r"block|loop|end_\w+|drop|return|unreachable")
"""These only give the code its structure, and an engine emits nothing for them."""
_ENDS_RUN = re.compile(r"loop|end_\w+|br\w*|call\w*|return|unreachable")


@dataclass(frozen=True)
class NodeRun:
    """What one run returned, left in its arena, and cost."""

    status: int
    arena: bytes
    stack_bytes: int
    counts: Sequence[int]
    """If the module counts, the instructions up to each mark, and then up to the end."""
    seconds: float | None


def build_tools() -> tuple[tools.Tool, ...]:
    compiler, linker = (tools.program(name, _PACKAGES) for name in (COMPILER[0], "wasm-ld-22"))
    return compiler, linker, tools.Tool("wasi-libc", _LIBRARY.exists(), compiler.install)


def node() -> tools.Tool:
    return tools.program("node", "nodejs")


def build(
    files: Mapping[str, bytes], entries: Sequence[str], hook: str | None = None
) -> tuple[Path, int | None]:
    """Returns a module that exports every public function, and the stack bound of the `entries`.

    With a `hook`, the module counts its instructions, and that macro calls an import named `mark`.
    """
    tools.require(build_tools(), "Building for wasm32")
    flags = []
    if hook:
        declared = '__attribute__((import_name("mark"))) void mark(void);'
        flags = [f"-D{hook}(layer)=do {{ {declared} mark(); }} while (0)"]

    def fill(product: Path) -> None:
        with tempfile.TemporaryDirectory(dir=product) as name:
            folder = Path(name)
            write_files(files, folder)
            sources = [name for name in files if name.endswith(".c")]
            listings = compile_sources([*COMPILER, *flags, "-S"], sources, ".s", folder)
            bound = hosted.stack_bound(folder, listings, entries, _STACK_RULE)
            inputs = [*listings, *(name for name in files if name.endswith(".S"))]
            for listing in (folder / name for name in listings):
                text = _NAN_CONSTANT.sub(_as_bits, listing.read_text())
                listing.write_text("\n".join(_counting(text)) if hook else text)
            if hook:
                (folder / "count.s").write_text(f"{_COUNTER}\n.globl instructions\ninstructions:\n")
                inputs += ["count.s", "-Wl,--export=instructions"]
            link = [*COMPILER, *inputs, *LINK_FLAGS, stack_flag(bound), "-o"]
            process.run([*link, product / _MODULE], folder=folder)
        (product / _SIZES).write_text(json.dumps(bound))

    settings = [tools.version(COMPILER[:1]), *COMPILER, *flags, *LINK_FLAGS, *entries]
    product = cache.entry(["wasm", *settings, *cache.key_of(files)], fill)
    return product / _MODULE, json.loads((product / _SIZES).read_text())


def stack_flag(bound: int | None) -> str:
    return f"-Wl,-z,stack-size={-(-(bound or _UNBOUNDED_STACK_BYTES) // 16) * 16}"


def _as_bits(constant: re.Match[str]) -> str:
    """Spells a constant in integers, as Clang's assembler cannot read the payload of a NaN."""
    kind, lanes = constant[1], constant[2].partition("#")[0].strip().split(", ")
    code = "<f" if kind == "f32" or len(lanes) == 4 else "<d"

    def bits(lane: str) -> int:
        number, _, payload = lane.replace("nan:", "inf:").partition(":")
        stored = struct.pack(code, float.fromhex(number))
        return int.from_bytes(stored, "little", signed=True) | int(payload or "0", 16)

    integers = ", ".join(str(bits(lane)) for lane in lanes)
    if kind == "v128":
        return f"\tv128.const\t{integers}"
    return f"\ti{kind[1:]}.const\t{integers}\n\t{kind}.reinterpret_i{kind[1:]}"


def _counting(listing: str) -> Iterator[str]:
    """Yields assembly in which each straight run of instructions first adds its length to a sum."""
    yield _COUNTER
    held: list[str] = []
    count = 0
    for line in listing.splitlines():
        found = re.match(r"\t([a-z][\w.]*)", line)
        if not (found or held):
            yield line
            continue
        held.append(line)
        count += bool(found and not _FREE.fullmatch(found[1]))
        if found and _ENDS_RUN.fullmatch(found[1]):
            if count:
                yield from ("global.get instructions", f"i64.const {count}")
                yield from ("i64.add", "global.set instructions")
            yield from held
            held, count = [], 0
    yield ""


def run(
    module: Path,
    arena_bytes: int,
    patches: Sequence[tuple[int, bytes]],
    seconds: float,
    is_timed: bool = False,
) -> NodeRun:
    """Calls `model_init`, writes each patch at its offset in the arena, and calls `model_run`."""
    tools.require([node()], "Running on wasm32")
    places = [(offset, len(data)) for offset, data in patches]
    job = {"arenaBytes": arena_bytes, "patches": places, "isTimed": is_timed}
    files = firmware.board_files("node.mjs")
    files |= {"job": json.dumps(job).encode(), "patches": b"".join(data for _, data in patches)}
    with tempfile.TemporaryDirectory(prefix="tinsmith-") as name:
        folder = Path(name)
        write_files(files, folder)
        # A timed run skips the engine's quick first compiler, as an application soon does.
        command = [node().name, *["--no-liftoff"] * is_timed, "node.mjs", str(module)]
        advice = "It may hang. If the model is only slow, raise TINSMITH_SIMULATOR_SECONDS."
        result = json.loads(
            process.run(command, seconds=seconds, folder=folder, if_late=advice).stdout
        )
        if not result.pop("is_contained"):
            raise ToolchainError("The program wrote outside its arena on wasm32.")
        return NodeRun(arena=(folder / "arena").read_bytes(), **result)
