"""Describes the compiler and the emulator of each target that runs in QEMU's user mode."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tinsmith.targets import cpu
from tinsmith.targets.cpu import CpuTarget
from tinsmith.toolchain import riscv_assembly, tools
from tinsmith.toolchain.boards import FREESTANDING_RUNTIME
from tinsmith.toolchain.stack import StackRule


@dataclass(frozen=True)
class UserMode:
    """How a target's code becomes a static Linux program, and how QEMU runs that."""

    compiler: tools.DebianProgram
    qemu: str
    cpu: str | None
    """QEMU's name for the CPU, with its properties. None leaves the choice to QEMU."""
    flags: tuple[str, ...] = ()
    """What the compiler needs beyond the target's own flags, such as Clang's `--target`."""
    link_flags: tuple[str, ...] = ("-lm",)
    other_tools: tuple[tools.DebianProgram, ...] = ()
    """What the compiler calls on, such as a linker."""
    start_up: str = "linux.c"
    """The file of `board/` that implements board.h. This one needs a C library."""
    runtime: tuple[str, ...] = ()
    """Sources and headers of `board/` that stand in for a C library, if there is none."""
    stack_rule: StackRule = field(default_factory=StackRule)
    adjust: Callable[[str], str] | None = None
    """Changes the compiler's assembly, to get round a fault of QEMU."""
    unit: str = "instructions"
    """What QEMU counts on this CPU."""

    @property
    def build_tools(self) -> tuple[tools.Tool, ...]:
        return tuple(program.tool for program in (self.compiler, *self.other_tools))

    @property
    def simulator(self) -> tools.Tool:
        return tools.program(self.qemu, "qemu-user")

    @property
    def chosen_cpu(self) -> str | None:
        return os.environ.get("TINSMITH_SIMULATOR_CPU") or self.cpu

    def qemu_arguments(self, program: Path) -> list[str]:
        return [*(["-cpu", self.chosen_cpu] if self.chosen_cpu else []), str(program)]


def linux_gcc(triple: str, debian_architecture: str) -> tools.DebianProgram:
    """Returns Debian's cross GCC for a triple, with its C library."""
    packages = f"gcc-{triple.replace('_', '-')} libc6-dev-{debian_architecture}-cross"
    return tools.DebianProgram(f"{triple}-gcc", packages)


# QEMU emulates no AVX-512.
USER_MODE = {
    cpu.X86_AVX2: UserMode(linux_gcc("x86_64-linux-gnu", "amd64"), "qemu-x86_64", "max"),
    cpu.AARCH64: UserMode(linux_gcc("aarch64-linux-gnu", "arm64"), "qemu-aarch64", "max"),
    # Lanes that an instruction may leave in any state become ones, so that no code relies on them.
    cpu.RISCV64_V: UserMode(
        tools.DebianProgram("clang-22", "clang-22"),
        "qemu-riscv64",
        "rv64,v=true,vext_spec=v1.0,vlen=128,rvv_ta_all_1s=true,rvv_ma_all_1s=true",
        flags=("--target=riscv64-linux-gnu",),
        other_tools=(linux_gcc("riscv64-linux-gnu", "riscv64"),),
        stack_rule=StackRule(frame_allowance=64, unreported_bytes=riscv_assembly.vector_bytes),
        adjust=riscv_assembly.for_qemu,
    ),
    cpu.ARMV7_NEON: UserMode(linux_gcc("arm-linux-gnueabihf", "armhf"), "qemu-arm", "cortex-a7"),
    cpu.HEXAGON_V66: UserMode(
        tools.DebianProgram("clang-22", "clang-22"),
        "qemu-hexagon",
        None,
        flags=("--target=hexagon-unknown-linux-musl", "-nostdlibinc", "-I."),
        link_flags=("-nostdlib", "-fuse-ld=lld"),
        other_tools=(tools.DebianProgram("ld.lld-22", "lld-22"),),
        start_up="hexagon.c",
        runtime=(*FREESTANDING_RUNTIME, "hexagon_helpers.c"),
        # A call saves two registers, and may align its frame for vectors.
        stack_rule=StackRule(frame_allowance=8 + 128, library_allowance=512),
        unit="packets",
    ),
}


def of_architecture(target: CpuTarget) -> UserMode | None:
    """Returns the description whose compiler builds for a target, even one that QEMU cannot run."""
    alike = (mode for each, mode in USER_MODE.items() if each.architecture is target.architecture)
    return USER_MODE.get(target) or next(alike, None)
