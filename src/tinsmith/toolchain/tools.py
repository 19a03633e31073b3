"""Finds the programs and packages that a target needs, and says how to get missing ones."""

import functools
import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from tinsmith.errors import ToolchainError
from tinsmith.toolchain import process


@dataclass(frozen=True)
class Tool:
    name: str
    is_present: bool
    install: str
    """The shell command that installs it."""


def program(name: str, debian_packages: str) -> Tool:
    install = f"sudo apt-get install {debian_packages}"
    if sys.platform != "linux":
        install = f"# put {name} on the PATH (Debian has it in {debian_packages})"
    return Tool(name, shutil.which(name) is not None, install)


@dataclass(frozen=True)
class DebianProgram:
    """A program that a table names, and that is looked for only when it is needed."""

    name: str
    packages: str

    @property
    def tool(self) -> Tool:
        return program(self.name, self.packages)


def python_package(module: str, extra: str) -> Tool:
    """Returns the tool for a top-level module that one of Tinsmith's extras brings."""
    is_present = importlib.util.find_spec(module) is not None
    return Tool(module, is_present, f"pip install 'tinsmith[{extra}]'")


def all_present(tools: Iterable[Tool]) -> bool:
    return all(tool.is_present for tool in tools)


def require(tools: Iterable[Tool], purpose: str) -> None:
    """Raises `ToolchainError` if a tool is missing. `purpose` reads like "Running on xtensa"."""
    if missing := [tool for tool in tools if not tool.is_present]:
        names = " and ".join(tool.name for tool in missing)
        commands = "\n".join(dict.fromkeys(f"    {tool.install}" for tool in missing))
        raise ToolchainError(f"{purpose} needs {names}.\n  Install with:\n{commands}")


def native_compiler_tool() -> Tool:
    return Tool("a C compiler", _find_compiler() is not None, "pip install 'tinsmith[zig]'")


def native_compiler() -> tuple[str, ...]:
    """Returns the command of this machine's C compiler: $CC, cc, gcc, clang, or the zig extra."""
    if command := _find_compiler():
        return command
    if chosen := os.environ.get("CC", "").strip():
        raise ToolchainError(f"CC is {chosen!r}, which is no program on this machine.")
    raise ToolchainError(
        "There is no C compiler on this machine.\n"
        "  Install GCC or Clang, name one in CC, or run: pip install 'tinsmith[zig]'"
    )


def _find_compiler() -> tuple[str, ...] | None:
    try:
        chosen = shlex.split(os.environ.get("CC", "").replace(os.sep, "/"))
    except ValueError:
        return None
    # Clang for Windows needs Visual Studio, and links in its way.
    usual = [["cc"], ["gcc"], *([] if sys.platform == "win32" else [["clang"]])]
    for name, *arguments in [chosen] if chosen else usual:
        if path := shutil.which(name):
            # Not resolved: a launcher such as ccache goes by the name of its link.
            return (os.path.abspath(path), *arguments)  # noqa: PTH100
    if not chosen and importlib.util.find_spec("ziglang"):
        return (sys.executable, "-m", "ziglang", "cc")
    return None


@functools.cache
def version(command: tuple[str, ...]) -> str:
    """Returns what a tool says of its version, for use in cache keys."""
    return process.run([*command, "--version"], seconds=60).stdout
