"""Builds exports with other people's compilers and flags, and runs their self-tests.

    python -m tests.support.build_matrix [WORD ...]

runs every case whose name holds all the words, such as `cortex-m55 clang-14`. CI runs a sample.
"""

import functools
import platform
import re
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

import tinsmith
from tests.support.c_programs import STRICT, write
from tinsmith.quantize.precision import Precision
from tinsmith.targets import cpu, host
from tinsmith.toolchain import firmware, process, simulators
from tinsmith.toolchain.boards import BOARDS

COMPILERS = ("gcc", "clang-14", "clang-22")
_HARDENING = "-fstack-protector-all -ftrivial-auto-var-init=pattern -D_FORTIFY_SOURCE=2"
FLAGS = {
    "O0": "-O0",
    "O2": "-O2",
    "O3": "-O3",
    "Os": "-Os -ffunction-sections -fdata-sections -funsigned-char",
    "lto": "-O2 -flto",
    "hardened": f"-O2 {_HARDENING} -fno-omit-frame-pointer",
    "aligned": "-O2 -mno-unaligned-access",
    "soft-float": "-O2",
    "cortex-a76": f"-O2 {_HARDENING} -mcpu=cortex-a76",
}
_SOFT_FLOAT = {cpu.CORTEX_M4: "-mfloat-abi=soft", cpu.CORTEX_M55: "-mfloat-abi=softfp"}
_ONLY_FOR = {"aligned": _SOFT_FLOAT, "soft-float": _SOFT_FLOAT, "cortex-a76": (cpu.AARCH64,)}
_SAME_C_AS_ANOTHER = (cpu.CORTEX_M7, cpu.CORTEX_M33, cpu.CORTEX_M85)
"""These differ from the M4 and the M55 only in their flags, and so are built only at -O2."""
_LINUX_HARDENING = {
    "x86_64": ["-fstack-clash-protection", "-fcf-protection=full", "-fPIE"],
    "aarch64": ["-mbranch-protection=standard", "-fPIE"],
    "arm": ["-fPIE"],
}
_ON_LINUX = (cpu.PORTABLE, cpu.X86_AVX2, cpu.X86_AVX512, cpu.AARCH64, cpu.ARMV7_NEON)
_CLANG_TRIPLES = {"arm-none-eabi-": "arm-none-eabi", "riscv64-unknown-elf-": "riscv32-unknown-elf"}

MAIN = """
#include "net.h"
static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];
int main(void) { return net_self_test(arena) ? 7 : 0; }
"""
_ON_A_BOARD = """
#include "board.h"
int main(void);
uintptr_t __stack_chk_guard = 0x5a17c3e9;
void __stack_chk_fail(void) { board_exit(8); }
void __chk_fail(void) { board_exit(8); }
void harness_fault(uint32_t cause, uint32_t address) { board_exit(100 + cause % 100); }
void harness_main(void) {
#ifdef TRAP_UNALIGNED
    *(volatile uint32_t *)0xE000ED14 |= 8;
    __asm__ volatile("dsb; isb");
#endif
    board_exit(main());
}
"""


class EveryKernel(nn.Module):
    """Has a layer of each family, on odd sizes that leave tiles ragged and rows unaligned."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 13, 3, padding=1)
        self.depthwise = nn.Conv2d(13, 13, 3, padding=1, groups=13)
        self.widen = nn.Conv2d(13, 32, 1)
        self.rows, self.norm = nn.Linear(32, 9), nn.LayerNorm(9)
        self.head = nn.Linear(32, 10)

    def forward(self, image):
        x = self.stem(image).relu()
        x = nn.functional.max_pool2d(x + self.depthwise(x), 2)
        x = nn.functional.hardswish(self.widen(x))
        tokens = self.norm(self.rows(x.flatten(2).transpose(1, 2)))
        mixed = (tokens @ tokens.transpose(1, 2)).softmax(-1) @ tokens
        return self.head(x.mean((2, 3))), torch.cat([mixed[:, 1:, 1:], tokens[:, :1, 1:]], 1)


@functools.cache
def exported(target, precision):
    """Returns the files of an export of `EveryKernel`, named `net`."""
    torch.manual_seed(0)
    images = torch.randn(8, 3, 6, 6).contiguous(memory_format=torch.channels_last)
    model, data = EveryKernel().eval(), images if precision.is_static else None
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        program = tinsmith.compile(
            model, (images[:1],), target.name, precision.value, data, verify=False
        )
        paths = program.export(folder, "net").glob("net*")
        return {path.name: path.read_bytes() for path in paths}


@dataclass(frozen=True)
class Case:
    target: cpu.CpuTarget
    precision: Precision
    compiler: str
    flags: str

    def __str__(self):
        return f"{self.target.name} {self.precision.value} {self.compiler} {self.flags}"

    @property
    def programs(self):
        """The programs that this case needs."""
        if self.target in BOARDS:
            toolchain = BOARDS[self.target].toolchain
            return {self.compiler, toolchain.compiler.name, toolchain.qemu}
        return {self.compiler, f"{self._triple}-gcc", f"qemu-{self._machine}"}

    def run(self, folder, files=None):
        """Raises `ToolchainError` on any warning, and unless the self-test passes."""
        write({**(files or exported(self.target, self.precision)), "main.c": MAIN.encode()}, folder)
        sources = sorted(path.name for path in folder.glob("*.[cS]"))
        flags = [*STRICT, "-DNET_SELF_TEST", *FLAGS[self.flags].split()]
        (self._on_a_board if self.target in BOARDS else self._on_linux)(folder, sources, flags)

    @property
    def _machine(self):
        is_native = self.target.architecture is cpu.Architecture.NATIVE
        machine = platform.machine() if is_native else self.target.architecture.value
        return machine.removesuffix("v7l")

    @property
    def _triple(self):
        return f"{self._machine}-linux-gnu{'eabihf' * (self._machine == 'arm')}"

    def _on_linux(self, folder, sources, flags):
        machine, triple = self._machine, self._triple
        flags += self.target.flags
        command = [self.compiler, f"--target={triple}", "-fuse-ld=lld"]
        command = [f"{triple}-gcc"] if self.compiler == "gcc" else command
        if self.flags == "hardened":
            flags += [*_LINUX_HARDENING[machine], "-pie", "-Wl,-z,relro,-z,now"]
        process.run([*command, *flags, *sources, "-Wl,--fatal-warnings", "-lm"], folder=folder)
        qemu = [
            f"qemu-{machine}",
            *([] if host.can_build(self.target) else ["-L", f"/usr/{triple}"]),
        ]
        if self.target is cpu.AARCH64:
            for model in ("max", "cortex-a76", *["cortex-a72"] * (self.flags != "cortex-a76")):
                process.run([*qemu, "-cpu", model, "./a.out"], folder=folder, label=model)
        elif self.target is cpu.ARMV7_NEON:
            process.run([*qemu, "-cpu", "cortex-a7", "./a.out"], folder=folder)
        elif host.can_run(self.target):
            process.run(["./a.out"], folder=folder)
        elif self.target is cpu.X86_AVX2:  # QEMU has no AVX-512, which is then only built.
            process.run([*qemu, "-cpu", "max", "./a.out"], folder=folder)

    def _on_a_board(self, folder, sources, flags):
        board = BOARDS[self.target]
        toolchain = board.toolchain
        support = (toolchain.start_up, *toolchain.runtime)
        write(firmware.board_files("board.h", "semihosting.h", "board.ld", *support), folder)
        (folder / "start.c").write_text(_ON_A_BOARD)
        core = self.target.flags
        if self.flags == "soft-float":
            core = [
                *(flag for flag in core if not flag.startswith("-mf")),
                _SOFT_FLOAT[self.target],
            ]
        gcc = [toolchain.compiler.name, *core, *toolchain.flags]
        command = gcc
        if self.compiler != "gcc":
            triple = f"--target={_CLANG_TRIPLES[toolchain.prefix]}"
            command = [self.compiler, triple, *core, "-isystem", _headers(tuple(gcc))]
        process.run([*command, *flags, "-c", *sources], folder=folder)
        objects = [Path(source).with_suffix(".o").name for source in sources]
        is_lto = self.flags == "lto"
        if is_lto and self.compiler != "gcc":
            linker = self.compiler.replace("clang", "ld.lld")
            process.run([linker, "-r", *objects, "-o", "joined.o"], folder=folder)
            objects = ["joined.o"]
        trap = ["-DTRAP_UNALIGNED"] * (self.flags == "aligned")
        process.run([*gcc, "-O2", *board.defines, *trap, "-c", "start.c", *support], folder=folder)
        objects += [Path(source).with_suffix(".o").name for source in ("start.c", *support)]
        link = [*gcc, "-O2", *["-flto"] * is_lto, *firmware.link_flags(board), *objects, "-lm"]
        process.run(link, folder=folder)
        image = simulators.SimulatorImage(self.target, folder / "a.out", None)
        process.run([toolchain.qemu, *simulators.qemu_arguments(image)], seconds=60)


@functools.cache
def _headers(gcc):
    """Returns the folder of the C library's headers that a cross GCC uses, for Clang."""
    listed = process.run([*gcc, "-M", "-include", "string.h", "-xc", "/dev/null"]).stdout
    return re.search(r"(\S+)/string\.h", listed)[1]


CASES = [
    Case(target, precision, compiler, flags)
    for target in (*_ON_LINUX, *BOARDS)
    for precision in Precision
    for compiler in COMPILERS
    for flags in FLAGS
    if target in _ONLY_FOR.get(flags, (target,))
    and not (target in BOARDS and BOARDS[target].toolchain.clang_flags)
    and (flags == "O2" or target not in _SAME_C_AS_ANOTHER)
    and (
        compiler == "gcc"
        or target not in BOARDS
        or BOARDS[target].toolchain.prefix in _CLANG_TRIPLES
    )
]


def main(words):
    cases = [case for case in CASES if set(words) <= set(str(case).split())]
    failed = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                case.run(Path(folder))
                print(f"ok      {case}")
            except tinsmith.ToolchainError as error:
                failed += 1
                print(f"FAILED  {case}\n{error}")
    print(f"{len(cases) - failed} of {len(cases)} passed")
    return int(failed > 0 or not cases)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
