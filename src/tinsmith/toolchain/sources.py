"""Compiles the source files of a flat folder, several at a time, and records their stack frames."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tinsmith.toolchain import process

_JOBS = 2
_SECONDS = 1800


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)


def compile_sources(
    command: Sequence[str], sources: Sequence[str], suffix: str, folder: Path
) -> list[str]:
    """Compiles each source at -O2 into a file with `suffix` added, and returns those files."""

    def command_for(source: str) -> list[str]:
        # Zig's driver keeps the file that the plain flag asks for to itself.
        to_file = ["-Xclang", "-stack-usage-file", "-Xclang", f"{source}.su"]
        frames = [] if source.endswith(".S") else to_file if is_zig else ["-fstack-usage"]
        return [*command, "-O2", *frames, source, "-o", source + suffix]

    is_zig = "ziglang" in command
    process.run_all(list(map(command_for, sources)), _JOBS, _SECONDS, folder)
    return [source + suffix for source in sources]
