import struct

import numpy as np
import pytest

from tests.support.boards import each_of, require_tools
from tinsmith.errors import BudgetError, ToolchainError
from tinsmith.kernels.scalar import LIBM
from tinsmith.targets import cpu, host
from tinsmith.toolchain import counting, simulators
from tinsmith.toolchain.user_mode import USER_MODE

each_board = each_of(*cpu.MICROCONTROLLERS)
EMULATED = [target for target in USER_MODE if not host.can_run(target)]


def image_of(target, body, preamble=""):
    require_tools(target)
    source = f"""
        #include <math.h>
        #include <stdint.h>
        #include <string.h>
        {preamble}
        void init(void *arena) {{ (void)arena; }}
        int run(void *arena) {{ volatile int32_t *words = arena; {body}; return 0; }}
        """
    return simulators.build({"test.c": source.encode()}, target, "init", "run")


def run_with(image, word):
    return simulators.run(image, 64, [(0, struct.pack("<i", word))])


@each_of(*cpu.MICROCONTROLLERS, *EMULATED)
def test_instructions_are_counted_exactly(target):
    image = image_of(target, '_Pragma("GCC unroll 1") for (int n = words[0]; n; --n) words[1] = n')
    once, thousand, million = (run_with(image, 1 + n).instructions for n in (0, 1000, 1000_000))
    per_turn = round((thousand - once) / 1000)
    assert (1 if simulators.counted_unit(target) == "packets" else 2) <= per_turn <= 5
    assert abs(million - once - 1000_000 * per_turn) <= 1


def test_a_qemu_that_refuses_the_plugin_still_runs_the_program(monkeypatch):
    monkeypatch.setattr(counting, "plugin_arguments", lambda _: ["-plugin", "missing.so"])
    outcome = run_with(image_of(EMULATED[0], "words[1] = words[0] + 1"), 41)
    assert outcome.instructions is None
    assert struct.unpack_from("<ii", outcome.arena) == (41, 42)


@each_board
def test_the_stack_bound_covers_the_libraries(target):
    """A huge argument sends the sine into its range reduction, which has libm's largest frame."""
    calls = "".join(f"f[1] = {name}f(f[0]); d[2] = {name}(f[0]);" for name in (*LIBM, "rint"))
    calls += "f[1] = powf(f[0], f[1]) + fmodf(f[0], 3) + atan2f(f[0], 2); l[3] /= l[4];"
    views = "volatile float *f = arena; volatile double *d = arena; volatile int64_t *l = arena;"
    image = image_of(target, views + calls)
    peaks = [
        simulators.run(image, 64, [(0, struct.pack("<f", x))]).stack_bytes for x in (0.3, -7, 1e30)
    ]
    assert max(peaks) <= image.stack_bytes <= 2 * max(peaks)


@each_of(cpu.CORTEX_M0, cpu.RISCV32, cpu.XTENSA)
def test_a_large_frame_is_bounded_and_an_indirect_call_is_not(target):
    deep = """
        __attribute__((noinline)) int deep(int at) {
            volatile char frame[9000];
            return frame[at] = 1;
        }
        int (*volatile pointer)(int) = deep;
        """
    image = image_of(target, "words[1] = deep(words[0])", deep)
    assert 8990 <= run_with(image, 0).stack_bytes <= image.stack_bytes < 9200
    assert image_of(target, "words[1] = pointer(words[0])", deep).stack_bytes is None


@each_board
def test_faults_hangs_and_stray_writes_are_reported(target, monkeypatch):
    image = image_of(
        target,
        """
        if (words[0] == 1) words[1] = *(volatile int32_t *)(0xF0000000 + words[0]);
        while (words[0] == 2) {}
        if (words[0] == 3) words[16] = 0
        """,
    )
    with pytest.raises(ToolchainError, match=f"faulted on {target.name}.*in run"):
        run_with(image, 1)
    with pytest.raises(ToolchainError, match="outside its arena"):
        run_with(image, 3)
    with pytest.raises(BudgetError, match="1,000,000,000 bytes of RAM"):
        simulators.run(image, 10**9, [])
    if target is cpu.CORTEX_M4:
        monkeypatch.setenv("TINSMITH_SIMULATOR_SECONDS", "1")
        with pytest.raises(ToolchainError, match=r"(?s)did not finish in 1 .*SIMULATOR_SECONDS"):
            run_with(image, 2)


def awkward_numbers(dtype, count):
    """Pairs of random bits, of near neighbours, and of the special values."""
    generator, limits = np.random.default_rng(0), np.finfo(dtype)
    bits = np.frombuffer(generator.bytes(2 * count * limits.bits // 8), dtype).reshape(2, -1)
    near = generator.normal(size=count).astype(dtype) * np.array([[1], [-1]], dtype)
    near[1] *= generator.choice([1, 1 + limits.eps, 2, 2.0**-24, 2.0**-53, limits.tiny], count)
    special = [0, -0.0, 1, -3, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
    return np.hstack([bits, near, np.reshape(np.meshgrid(special, special), (2, -1))]).astype(dtype)


@pytest.mark.parametrize(("dtype", "c_type"), [(np.float32, "float"), (np.float64, "double")])
def test_xtensas_stand_in_arithmetic_rounds_as_ieee_does(dtype, c_type):
    with np.errstate(all="ignore"):
        a, b = pairs = awkward_numbers(dtype, 3000)
        whole = np.frombuffer(b.tobytes(), np.int32)[: len(b)]
        expected = [a + b, a - b, a * b, a / b, (a.astype(np.float64) * 1.1).astype(np.float32)]
        expected += [whole, whole // 77 + (whole % 77 > 0) * (whole < 0), whole * np.int64(5) // 8]
        expected = np.array([*expected, np.trunc(whole.astype(dtype) / 3).astype(np.int32)], dtype)
    n = len(a)
    results = "a + b; a - b; a * b; a / b; (float)(a * 1.1); w; w / 77; w * 5LL >> 3"
    stores = (
        f"y[{k * n} + i] = {x};" for k, x in enumerate([*results.split(";"), "(int32_t)((T)w / 3)"])
    )
    body = f"""
        typedef {c_type} T;
        T *x = arena, *y = x + {2 * n};
        for (int i = 0; i < {n}; ++i) {{
            const T a = x[i], b = x[{n} + i];
            const int32_t w = words[{n} * sizeof(T) / 4 + i];
            {"".join(stores)}
        }}"""
    image = image_of(cpu.XTENSA, body)
    outcome = simulators.run(image, pairs.nbytes + expected.nbytes, [(0, pairs.tobytes())])
    found = np.frombuffer(outcome.arena, dtype, offset=pairs.nbytes).reshape(expected.shape)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
