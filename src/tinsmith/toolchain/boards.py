"""Describes the board that QEMU simulates for each microcontroller target, and its compiler."""

from dataclasses import dataclass, replace

from tinsmith.targets import cpu
from tinsmith.toolchain import disassembly, tools

_MEGABYTE = 1 << 20

FREESTANDING_RUNTIME = (
    *("string.h", "string.c", "math.h", "math.c", "math_functions.h"),
    *("soft_arithmetic.c", "soft_arithmetic_rest.c"),
)
"""The files of `board/` that stand in for a C library and for the compiler's helpers."""


@dataclass(frozen=True)
class CrossToolchain:
    """The compiler, the simulator and the start-up code of one architecture."""

    prefix: str
    compiler_packages: str
    qemu: str
    qemu_package: str
    start_up: str
    """The source file that implements board.h."""
    dialect: disassembly.Dialect | None
    """How to read its disassembly. None means that the stack is read off Clang's assembly."""
    flags: tuple[str, ...] = ()
    runtime: tuple[str, ...] = ()
    """Source files that stand in for what the toolchain's libraries lack."""
    vectors: tuple[str, ...] = ()
    """Assembly that goes with `start_up`."""
    clang_flags: tuple[str, ...] = ()
    """With these, Clang compiles for a core that the GCC lacks, and the GCC only links."""

    @property
    def linker(self) -> tools.Tool:
        return tools.program(f"{self.prefix}gcc", self.compiler_packages)

    @property
    def compiler(self) -> tools.Tool:
        return tools.program("clang-22", "clang-22") if self.clang_flags else self.linker

    @property
    def build_tools(self) -> tuple[tools.Tool, ...]:
        return tuple(dict.fromkeys((self.compiler, self.linker)))

    @property
    def simulator(self) -> tools.Tool:
        return tools.program(self.qemu, self.qemu_package)


@dataclass(frozen=True)
class AddressRange:
    start: int
    size: int


@dataclass(frozen=True)
class Board:
    name: str
    toolchain: CrossToolchain
    vectors: int
    """The address at which the CPU looks for its reset vector."""
    flash: AddressRange
    ram: AddressRange
    ticks_per_instruction: float
    """QEMU gives each instruction a fixed time, which the board's counter sees."""
    options: str
    """QEMU's arguments, beyond the board's name."""
    defines: tuple[str, ...] = ()
    stand_in: str = ""
    """The core that runs the code, if QEMU lacks the target's own. It has the same instructions."""
    single_steps: bool = False
    """Whether QEMU must translate one instruction at a time, which is slower."""
    vendor_compiler: str = ""
    """The command that users build with, if it is not the toolchain's own."""


_ARM = CrossToolchain(
    "arm-none-eabi-",
    "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "qemu-system-arm",
    "qemu-system-arm",
    "cortex_m.c",
    disassembly.THUMB,
)
_RISCV = CrossToolchain(
    "riscv64-unknown-elf-",
    "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
    "qemu-system-riscv32",
    "qemu-system-misc",
    "riscv.c",
    disassembly.RISCV,
    flags=("--specs=picolibc.specs",),
)
_XTENSA = CrossToolchain(
    "xtensa-lx106-elf-",
    "gcc-xtensa-lx106 picolibc-xtensa-lx106-elf",
    "qemu-system-xtensa",
    "qemu-system-misc",
    "xtensa.c",
    disassembly.XTENSA,
    flags=("-mtext-section-literals", "-mlongcalls"),
    runtime=("soft_arithmetic.c",),
)
# Clang knows no `-mcpu=esp32`. The ESP32 also has mul32high, which no core of QEMU has.
_ESP32_FEATURES = """windowed density mul16 mul32 div32 minmax sext nsa clamps fp bool mac16
    timers1"""
_WINDOWED_XTENSA = replace(
    _XTENSA,
    dialect=None,
    flags=("-nostdlib", "-Wl,--no-relax,-z,noexecstack"),
    runtime=FREESTANDING_RUNTIME,
    vectors=("xtensa_windowed.S",),
    clang_flags=(
        *("--target=xtensa", "-nostdlibinc", "-I.", "-fomit-frame-pointer", "-ffunction-sections"),
        *(f"-Xclang -target-feature -Xclang +{name}" for name in _ESP32_FEATURES.split()),
        # Written straight into an object, literals would lie in the code and be misaligned.
        "-save-temps -Xclangas -target-cpu -Xclangas esp32",
    ),
)

_AN547 = Board(
    "mps3-an547",
    _ARM,
    vectors=0,
    flash=AddressRange(0x6000_0000, 256 * _MEGABYTE),
    ram=AddressRange(0x7000_0000, 256 * _MEGABYTE),
    ticks_per_instruction=2.56,
    options="-icount shift=7,sleep=off",
    defines=("-DCOUNTER=0x49302018",),
)
_DE233 = Board(
    "sim",
    _WINDOWED_XTENSA,
    vectors=0x0010_0000,
    flash=AddressRange(0x0010_0000, 127 * _MEGABYTE),
    ram=AddressRange(0x0800_0000, 128 * _MEGABYTE),
    ticks_per_instruction=5.12,
    options="-icount shift=7,sleep=off -cpu de233_fpu -m 256M",
    stand_in="DE233",
)


def _with_nnlib_stand_ins(hifi: int) -> Board:
    """No free compiler or simulator has HiFi's vector unit, so a scalar core runs stand-ins."""
    toolchain = replace(
        _WINDOWED_XTENSA,
        runtime=(*_WINDOWED_XTENSA.runtime, "xa_nnlib_api.h", "nnlib_stand_ins.c"),
        clang_flags=(*_WINDOWED_XTENSA.clang_flags, f"-DHIFI={hifi}"),
    )
    return replace(
        _DE233,
        toolchain=toolchain,
        stand_in="scalar DE233, with stand-ins for nnlib (never run on a DSP)",
        vendor_compiler="xt-clang -I$NNLIB/include -I$NNLIB/include/nnlib",
    )


BOARDS = {
    cpu.CORTEX_M0: Board(
        "microbit",
        _ARM,
        vectors=0,
        flash=AddressRange(0, 16 * _MEGABYTE),
        ram=AddressRange(0x2000_0000, 16 * _MEGABYTE),
        ticks_per_instruction=2.048,
        options=f"-icount shift=7,sleep=off -global nrf51-soc.flash-size={16 * _MEGABYTE}"
        f" -global nrf51-soc.sram-size={16 * _MEGABYTE}",
    ),
    cpu.CORTEX_M4: Board(
        "mps2-an386",
        _ARM,
        vectors=0,
        flash=AddressRange(0x2100_0000, 16 * _MEGABYTE),
        ram=AddressRange(0x2000_0000, 4 * _MEGABYTE),
        ticks_per_instruction=3.2,
        options="-icount shift=7,sleep=off",
        defines=("-DCOUNTER=0x40028018",),
    ),
    cpu.CORTEX_M7: Board(
        "mps2-an500",
        _ARM,
        vectors=0,
        flash=AddressRange(0x6000_0000, 16 * _MEGABYTE),
        ram=AddressRange(0x2000_0000, 4 * _MEGABYTE),
        ticks_per_instruction=3.2,
        options="-icount shift=7,sleep=off",
        defines=("-DCOUNTER=0x40028018",),
    ),
    # The core starts in its secure state, so the addresses are the secure aliases.
    cpu.CORTEX_M33: Board(
        "mps2-an505",
        _ARM,
        vectors=0x1000_0000,
        flash=AddressRange(0x8000_0000, 16 * _MEGABYTE),
        ram=AddressRange(0x3800_0000, 4 * _MEGABYTE),
        ticks_per_instruction=2.56,
        options="-icount shift=7,sleep=off",
        defines=("-DCOUNTER=0x50302018",),
    ),
    cpu.CORTEX_M55: _AN547,
    cpu.CORTEX_M85: replace(_AN547, stand_in="Cortex-M55"),
    cpu.RISCV32: Board(
        "virt",
        _RISCV,
        vectors=0x8000_0000,
        flash=AddressRange(0x8000_0000, 128 * _MEGABYTE),
        ram=AddressRange(0x9000_0000, 128 * _MEGABYTE),
        ticks_per_instruction=1,
        options="-icount shift=0,sleep=off -bios none -m 384M",
    ),
    cpu.XTENSA: Board(
        "sim",
        _XTENSA,
        vectors=0x6000_0000,
        flash=AddressRange(0x6000_0000, 128 * _MEGABYTE),
        ram=AddressRange(0x7000_0000, 128 * _MEGABYTE),
        ticks_per_instruction=5.12,
        options="-icount shift=7,sleep=off -cpu lx106 -m 384M",
    ),
    # Within a translated block, QEMU's MAC16 multiplies by stale copies of what `ldinc` loads.
    cpu.ESP32: replace(
        _DE233, single_steps=True, vendor_compiler="xtensa-esp32-elf-gcc -mlongcalls"
    ),
    cpu.XTENSA_HIFI4: _with_nnlib_stand_ins(4),
    cpu.XTENSA_HIFI5: _with_nnlib_stand_ins(5),
}
