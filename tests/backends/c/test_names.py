"""No name in an export collides with one of the build around it."""

import re

import pytest

from tests.support.boards import each_of
from tests.support.build_matrix import exported
from tests.support.c_programs import write
from tests.support.tools import require_program
from tinsmith.backends.c.names import check_name
from tinsmith.errors import InputError
from tinsmith.quantize.precision import Precision
from tinsmith.targets import cpu
from tinsmith.toolchain import process, simulators

C11_HEADERS = """assert complex ctype errno fenv float inttypes limits locale math setjmp signal
    stdarg stdatomic stdbool stddef stdint stdio stdlib string time wchar wctype"""


def is_refused(name):
    try:
        check_name(name)
    except InputError:
        return True
    return False


@each_of(cpu.CORTEX_M0, cpu.CORTEX_M4, cpu.CORTEX_M55, cpu.AARCH64)
def test_every_macro_and_symbol_starts_with_the_exports_name(target, tmp_path):
    compiler = simulators.compiler_for(target).name
    require_program(compiler)
    files = exported(target, Precision.INT8)
    write(files, tmp_path)
    code = b"".join(files.values()).decode()
    macros = set(re.findall(r"^ *#define (\w+)", code, re.M)) - {"for", "memcpy"}
    types = set(re.findall(r"^typedef \w+ (\w+)", code, re.M))
    command = [compiler, *target.flags, "-DNET_SELF_TEST", "-S", "-o-"]
    listings = (process.run([*command, path]).stdout for path in tmp_path.glob("*.c"))
    symbols = set(re.findall(r"^([A-Za-z]\w*):", "".join(listings), re.M))
    assert {"net_run", "NET_KERNEL"} <= macros | symbols
    assert not [name for name in macros | types | symbols if not name.lower().startswith("net_")]


@each_of(cpu.PORTABLE, cpu.CORTEX_M4)
@pytest.mark.parametrize("precision", [Precision.INT8, Precision.FLOAT32])
def test_an_export_builds_after_all_of_the_c_library(target, precision, tmp_path):
    """An RTOS forces its headers, and macros such as Zephyr's `KERNEL`, on every file."""
    compiler = "cc" if target is cpu.PORTABLE else simulators.compiler_for(target).name
    require_program(compiler)
    write(exported(target, precision), tmp_path)
    forced = [f"-include{header}.h" for header in C11_HEADERS.split()]
    forced += [f"-D{name}=1" for name in ("KERNEL", "HELPER", "LAYER", "ARENA", "WEIGHTS")]
    flags = [*target.flags, "-D_GNU_SOURCE", "-DNET_SELF_TEST", "-Wall", "-Werror", "-fsyntax-only"]
    process.run([compiler, *flags, *forced, *tmp_path.glob("*.c")])


@pytest.mark.parametrize(
    ("compiler", "extra"),
    [
        ("x86_64-linux-gnu-gcc -D_GNU_SOURCE", "immintrin cpuid pthread sched unistd threads"),
        ("aarch64-linux-gnu-gcc", "arm_neon sys/auxv pthread"),
        ("arm-none-eabi-gcc", "unistd"),
        ("riscv64-unknown-elf-gcc --specs=picolibc.specs", "unistd"),
    ],
)
def test_a_name_may_hide_no_header_and_no_function_of_a_real_c_library(compiler, extra, tmp_path):
    require_program(compiler.split()[0])
    headers = f"{C11_HEADERS} {extra}".split()
    (tmp_path / "all.c").write_text("".join(f"#include <{header}.h>\n" for header in headers))
    code = process.run([*compiler.split(), "-E", "-dI", tmp_path / "all.c"]).stdout
    included = set(re.findall(r"^#include(?:_next)? <([A-Za-z]\w*)\.h>", code, re.M))
    functions = set(re.findall(r"\b([a-z]\w*)_(?:init|run|task|weights|arena) *\(", code))
    assert "time" in included
    assert not [name for name in included | functions if not is_refused(name)]


@pytest.mark.parametrize("name", ["", "2net", "my net", "nét", "../net", "net\n", "int", None])
def test_a_name_must_be_an_identifier(name):
    with pytest.raises(InputError, match="no C identifier"):
        check_name(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [("Time", r"<time\.h>"), ("sem", "sem_init")],
)
def test_a_refusal_says_what_the_name_collides_with(name, message):
    with pytest.raises(InputError, match=message):
        check_name(name)
