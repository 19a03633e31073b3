"""Builds a model for a CPU that this machine lacks, and runs it under QEMU."""

import os
import struct
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tinsmith.errors import BudgetError, InputError, ToolchainError
from tinsmith.targets import cpu, host
from tinsmith.targets.cpu import CpuTarget
from tinsmith.toolchain import counting, firmware, hosted, process, tools, user_mode, wasm
from tinsmith.toolchain.boards import BOARDS, Board
from tinsmith.toolchain.user_mode import USER_MODE

_DEFAULT_SECONDS = 600
_GUARD = b"\xa5" * 128
"""It lies on both sides of the arena, and keeps the alignment of the widest vectors."""
_HARNESS_BYTES = 16 << 10
"""More than the harness takes of either flash or RAM, beside its stack."""
_PAINTED_BYTES = firmware.STACK_BYTES - 1024
_COUNTER_PERIOD = 1 << 32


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
    """None in user mode, if QEMU cannot load the plugin that counts."""
    layers: tuple[int, ...]
    """The instructions of each layer that finished, if the image has a hook. Zeros if uncounted."""


def build_tools_for(target: CpuTarget) -> tuple[tools.Tool, ...]:
    """Returns the C compiler that builds for a target on this machine, and what it calls on."""
    if target in BOARDS:
        return BOARDS[target].toolchain.build_tools
    if target is cpu.WASM32:
        return wasm.build_tools()
    cross = user_mode.of_architecture(target)
    if cross is None or (host.can_build(target) and simulator_for(target) is None):
        return (tools.native_compiler_tool(),)
    return cross.build_tools


def compiler_for(target: CpuTarget) -> tools.Tool:
    return build_tools_for(target)[0]


def simulator_for(target: CpuTarget) -> tools.Tool | None:
    """Returns the QEMU or Node for a target, or None if this CPU runs it or nothing does."""
    if target is cpu.WASM32:
        return wasm.node()
    if target in BOARDS:
        return BOARDS[target].toolchain.simulator
    if target in USER_MODE and not host.can_run(target):
        return USER_MODE[target].simulator
    return None


def tools_for(target: CpuTarget) -> tuple[tools.Tool, ...]:
    """Returns the tools that build for a target and, where that can be done, run it."""
    return tuple(tool for tool in (*build_tools_for(target), simulator_for(target)) if tool)


def describe(target: CpuTarget) -> str:
    """Says in words where a simulated target runs."""
    if target is cpu.WASM32:
        return f"{target.name}, under Node"
    if board := BOARDS.get(target):
        core = f", whose core is a {board.stand_in}" if board.stand_in else ""
        return f"{target.name}, simulated by QEMU's {board.name} board{core}"
    mode = USER_MODE[target]
    chosen = "" if mode.chosen_cpu == mode.cpu else f" as the CPU {mode.chosen_cpu}"
    return f"{target.name}, simulated by QEMU's user mode{chosen}"


def counted_unit(target: CpuTarget) -> str:
    """Returns what the target's simulator counts, in the plural."""
    return USER_MODE[target].unit if target in USER_MODE else "instructions"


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
    mode = USER_MODE[target]
    tools.require(mode.build_tools, f"Building for {target.name}")
    harness = firmware.board_files("board.h", "harness.c", mode.start_up)
    compiler, own_flags = (mode.compiler.name,), [*mode.flags, *target.flags]
    flags = [*own_flags, counting.DESCRIPTOR_FLAG, *flags]
    link_flags = ["-static", *mode.link_flags]
    if mode.runtime:
        library = firmware.board_files(*mode.runtime)
        built_in = firmware.compiled_runtime(
            library, [*compiler, *own_flags], [tools.version(compiler)]
        )
        harness |= {name: text for name, text in library.items() if name.endswith(".h")}
        link_flags += sorted(map(str, built_in.glob("*.o")))
    else:
        link_flags.append("-pthread")
    binary = hosted.build(
        {**files, **harness}, compiler, run, flags, link_flags, mode.stack_rule, mode.adjust
    )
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
        readings = counting.readings(folder)
    status, ticks, stack_bytes = struct.unpack_from("<iII", result)
    guarded = result[12:]
    if not (guarded.startswith(_GUARD) and guarded.endswith(_GUARD)):
        raise ToolchainError(f"The program wrote outside its arena on {describe(image.target)}.")
    arena = guarded[len(_GUARD) : -len(_GUARD)]
    stamps = [stamp for (stamp,) in struct.iter_unpack("<I", marks)]
    instructions, spans = None, [0.0] * (len(stamps) - 1)
    if board:
        instructions = round(ticks / board.ticks_per_instruction)
        spans = [
            (b - a) % _COUNTER_PERIOD / board.ticks_per_instruction for a, b in pairwise(stamps)
        ]
    elif readings:
        # The run's own first reading follows the first two marks, if there are any.
        start, end = readings.pop(2 if stamps else 0), readings.pop()
        instructions, spans = end - start, [b - a for a, b in pairwise(readings)]
    # The first span lies between two marks with nothing else, and so shows the cost of a mark.
    layers = tuple(max(round(span - spans[0]), 0) for span in spans[1:])
    return SimulatedRun(status, arena, stack_bytes, instructions, layers)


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
    board = BOARDS.get(image.target)
    simulator = board.toolchain.simulator if board else USER_MODE[image.target].simulator
    tools.require([simulator], f"Running on {image.target.name}")

    def run_qemu(plugin: Sequence[str]) -> process.Completed:
        command = [simulator.name, *plugin, *qemu_arguments(image)]
        advice = "It may hang. If the model is only slow, raise TINSMITH_SIMULATOR_SECONDS."
        return process.run(
            command, seconds=time_limit(), folder=folder, check=False, if_late=advice
        )

    plugin = [] if board else counting.plugin_arguments(simulator.name)
    completed = run_qemu(plugin)
    if plugin and counting.readings(folder) is None:  # A static build of QEMU takes no plugins.
        completed = run_qemu([])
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
        return USER_MODE[image.target].qemu_arguments(image.path)
    quiet = "-display none -serial none -monitor none -semihosting-config enable=on,target=native"
    arguments = ["-M", board.name, *board.options.split(), *quiet.split()]
    if board.single_steps:
        is_old = "-singlestep" in process.run([board.toolchain.qemu, "-help"]).stdout
        arguments += ["-singlestep"] if is_old else ["-accel", "tcg,one-insn-per-tb=on"]
    # For Xtensa, the -kernel option ignores the entry point.
    if image.target.architecture is cpu.Architecture.XTENSA:
        path = str(image.path).replace(",", ",,")
        return [*arguments, "-device", f"loader,file={path},cpu-num=0"]
    return [*arguments, "-kernel", str(image.path)]


def time_limit() -> int:
    """Returns the seconds that one simulated run may take."""
    setting = os.environ.get("TINSMITH_SIMULATOR_SECONDS") or str(_DEFAULT_SECONDS)
    if not setting.isdecimal():
        raise InputError(f"TINSMITH_SIMULATOR_SECONDS must be a whole number, not {setting!r}.")
    return int(setting)
