"""Builds a model for a CPU that this machine lacks, and runs it under QEMU."""

import itertools
import os
import struct
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinsmith.errors import BudgetError, InputError, ToolchainError
from tinsmith.targets import cpu, host
from tinsmith.targets.cpu import CpuTarget
from tinsmith.toolchain import firmware, hosted, process, tools
from tinsmith.toolchain.boards import BOARDS, Board

_DEFAULT_SECONDS = 600
_GUARD = b"\xa5" * 64
_HARNESS_BYTES = 16 << 10
"""More than the harness takes of either flash or RAM, beside its stack."""
_PAINTED_BYTES = firmware.STACK_BYTES - 1024
_COUNTER_PERIOD = 1 << 32

# QEMU emulates no AVX-512.
_USER_MODE = (cpu.AARCH64, cpu.X86_AVX2)


@dataclass(frozen=True)
class SimulatorImage:
    """Firmware for a board, or a Linux program for QEMU's user mode, with the model's sizes."""

    target: CpuTarget
    path: Path
    stack_bytes: int | None
    flash_bytes: int | None = None
    """The size of the code and the constants, if this is firmware."""
    code_bytes: int | None = None
    """The size of the code, if this is a Linux program."""


@dataclass(frozen=True)
class SimulatedRun:
    """What one run returned, left in its arena, and cost."""

    status: int
    arena: bytes
    stack_bytes: int
    """The most stack that the run used, as found by painting the stack beforehand."""
    instructions: int | None
    layers: tuple[int, ...]
    """The instructions of each layer that finished, if the image has a hook. Zeros in user mode."""


def compiler_for(target: CpuTarget) -> tools.Tool:
    """Returns the C compiler that builds for a target on this machine."""
    if target in BOARDS:
        return BOARDS[target].toolchain.compiler
    if host.can_build(target) and simulator_for(target) is None:
        return tools.native_compiler_tool()
    return tools.linux_cross_compiler(target.architecture.value)


def simulator_for(target: CpuTarget) -> tools.Tool | None:
    """Returns the QEMU for a target, or None if this CPU runs it or nothing simulates it."""
    if target in BOARDS:
        return BOARDS[target].toolchain.simulator
    if target in _USER_MODE and not host.can_run(target):
        return tools.program(f"qemu-{target.architecture.value}", "qemu-user")
    return None


def tools_for(target: CpuTarget) -> tuple[tools.Tool, ...]:
    """Returns the tools that build for a target and, where that can be done, run it."""
    return tuple(tool for tool in (compiler_for(target), simulator_for(target)) if tool)


def describe(target: CpuTarget) -> str:
    """Says in words where a simulated target runs."""
    if board := BOARDS.get(target):
        core = f", whose core is a {board.stand_in}" if board.stand_in else ""
        return f"{target.name}, simulated by QEMU's {board.name} board{core}"
    return f"{target.name}, simulated by QEMU's user mode"


def build(
    files: Mapping[str, bytes], target: CpuTarget, init: str, run: str, hook: str | None = None
) -> SimulatorImage:
    """Builds the files of a flat folder, whose functions `init` and `run` take the arena.

    `hook` is a macro that the model calls as each layer ends, to have layers counted apart.
    """
    settings = {
        "MODEL_INIT": init,
        "MODEL_RUN": run,
        "GUARD_BYTES": len(_GUARD),
        "POISON": _GUARD[0],
        "PAINTED_BYTES": _PAINTED_BYTES,
    }
    if hook:
        mark = "do { void harness_mark(void); harness_mark(); } while (0)"
        settings |= {"MARKED": 1, f"{hook}(layer)": mark}
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    if target in BOARDS:
        built = firmware.build_firmware(files, target, [] if hook else [run, init], flags)
        return SimulatorImage(target, built.path, built.stack_bytes, flash_bytes=built.flash_bytes)
    compiler = compiler_for(target)
    tools.require([compiler], f"Building for {target.name}")
    harness = firmware.board_files("board.h", "harness.c", "linux.c")
    flags = ["-pthread", *target.flags, *flags]
    binary = hosted.build({**files, **harness}, (compiler.name,), run, flags, ["-static"])
    # The program also holds the harness and a whole C library, which are not the model's code.
    code_bytes = hosted.function_bytes(binary.path, init.removesuffix("init"))
    return SimulatorImage(target, binary.path, binary.stack_bytes, code_bytes=code_bytes)


def run(
    image: SimulatorImage, arena_bytes: int, patches: Sequence[tuple[int, bytes]]
) -> SimulatedRun:
    """Calls the model's `init`, writes each patch at its offset in the arena, and calls `run`."""
    board = BOARDS.get(image.target)
    if board:
        _check_fit(image, board, arena_bytes)
    job = [struct.pack("<II", arena_bytes, len(patches))]
    job += [struct.pack("<II", offset, len(data)) + data for offset, data in patches]
    with tempfile.TemporaryDirectory(prefix="tinsmith-") as name:
        folder = Path(name)
        (folder / "job").write_bytes(b"".join(job))
        _simulate(image, folder)
        result, marks = (folder / "result").read_bytes(), (folder / "marks").read_bytes()
    status, ticks, stack_bytes = struct.unpack_from("<iII", result)
    guarded = result[12:]
    if not (guarded.startswith(_GUARD) and guarded.endswith(_GUARD)):
        raise ToolchainError(f"The program wrote outside its arena on {describe(image.target)}.")
    arena = guarded[len(_GUARD) : -len(_GUARD)]
    rate = board.ticks_per_instruction if board else 1
    instructions = round(ticks / rate) if board else None
    return SimulatedRun(status, arena, stack_bytes, instructions, _layer_counts(marks, rate))


def _layer_counts(marks: bytes, ticks_per_instruction: float) -> tuple[int, ...]:
    """Returns the instructions between marks, less the cost of a mark, which the first two show."""
    stamps = [stamp for (stamp,) in struct.iter_unpack("<I", marks)]
    spans = [(end - start) % _COUNTER_PERIOD for start, end in itertools.pairwise(stamps)]
    return tuple(max(round((span - spans[0]) / ticks_per_instruction), 0) for span in spans[1:])


def _check_fit(image: SimulatorImage, board: Board, arena_bytes: int) -> None:
    needs = (
        ("RAM", arena_bytes, board.ram.size - firmware.STACK_BYTES - _HARNESS_BYTES),
        ("flash", image.flash_bytes or 0, board.flash.size - _HARNESS_BYTES),
        ("stack", image.stack_bytes or 0, _PAINTED_BYTES),
    )
    for memory, needed, available in needs:
        if needed > available:
            raise BudgetError(
                f"The model is too large for {describe(image.target)}: it needs {needed:,} bytes "
                f"of {memory}, and the board has {available:,}.\n"
                "  Quantize it or set max_ram_bytes, or turn verification off to export it unrun."
            )


def _simulate(image: SimulatorImage, folder: Path) -> None:
    simulator = simulator_for(image.target)
    assert simulator is not None
    tools.require([simulator], f"Running on {image.target.name}")
    command = [simulator.name, *qemu_arguments(image)]
    advice = "It may hang. If the model is only slow, raise TINSMITH_SIMULATOR_SECONDS."
    completed = process.run(command, seconds=_seconds(), folder=folder, check=False, if_late=advice)
    if (folder / "fault").exists():
        cause, address = struct.unpack("<II", (folder / "fault").read_bytes())
        routine = firmware.routine_at(image.path, address) or "no known function"
        raise ToolchainError(
            f"The program faulted on {describe(image.target)}: "
            f"exception {cause} at {address:#010x}, in {routine}."
        )
    if completed.status != 0 or not (folder / "result").exists():
        raise completed.failure(f"The program on {describe(image.target)},")


def qemu_arguments(image: SimulatorImage) -> list[str]:
    """Returns the arguments with which QEMU runs an image."""
    board = BOARDS.get(image.target)
    if board is None:
        return ["-cpu", "max", str(image.path)]
    quiet = "-display none -serial none -monitor none -semihosting-config enable=on,target=native"
    arguments = ["-M", board.name, *board.options.split(), *quiet.split()]
    if image.target is cpu.XTENSA:  # Its -kernel option ignores the entry point.
        path = str(image.path).replace(",", ",,")
        return [*arguments, "-device", f"loader,file={path},cpu-num=0"]
    return [*arguments, "-kernel", str(image.path)]


def _seconds() -> int:
    setting = os.environ.get("TINSMITH_SIMULATOR_SECONDS") or str(_DEFAULT_SECONDS)
    if not setting.isdecimal():
        raise InputError(f"TINSMITH_SIMULATOR_SECONDS must be a whole number, not {setting!r}.")
    return int(setting)
