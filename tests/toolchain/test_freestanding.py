"""The libm of simulators that have no C library agrees with NumPy's."""

import ctypes
import math

import numpy as np
import pytest

from tests.support.c_programs import STRICT, shell, write
from tinsmith.kernels.scalar import LIBM
from tinsmith.toolchain import firmware

BINARY = ("fmod", "pow", "atan2")
EXACT = ("floor", "ceil", "trunc", "rint", "sqrt", "fmod")
REFERENCES = {"erf": np.vectorize(math.erf), "pow": np.power}
SPECIAL = [0, -0.0, 1, -1, 0.5, -0.5, 2, -3, 2.5, 88, 300.5, 3e38, 1e-40, np.inf, -np.inf, np.nan]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libm")
    write(firmware.board_files("math.c", "math.h", "math_functions.h"), folder)
    flags = ["-O1", "-I.", "-fno-builtin", "-shared", "-fPIC", "-nostdlib", "-Wl,-Bsymbolic"]
    shell(["cc", *STRICT, *flags, "math.c", "-o", "libm.so"], folder)
    return ctypes.CDLL(str(folder / "libm.so"))


@pytest.mark.parametrize(("dtype", "suffix"), [(np.float32, "f"), (np.float64, "")])
def test_every_function_is_within_a_few_units_of_the_last_place(library, dtype, suffix):
    generator = np.random.default_rng(0)
    spread = generator.normal(size=(2, 1050)) * np.repeat([1e-20, 0.01, 0.5, 2, 30, 1e6, 1e30], 150)
    pairs = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))
    samples = np.hstack([generator.permuted(spread, axis=1), pairs]).astype(dtype)
    for name in (*LIBM, "rint", *BINARY):
        operands = samples[: 1 + (name in BINARY)]
        function = library[name + suffix]
        function.restype = np.ctypeslib.as_ctypes_type(dtype)
        function.argtypes = [function.restype] * len(operands)
        found = np.array([function(*each) for each in operands.T.tolist()], dtype)
        with np.errstate(all="ignore"):
            reference = REFERENCES.get(name) or getattr(
                np, name.replace("a", "arc", name[0] == "a")
            )
            expected = reference(*operands.astype(np.float64)).astype(dtype)
        units = 0 if name in EXACT else 6
        limits = np.finfo(dtype)
        np.testing.assert_allclose(
            found, expected, units * limits.eps, units * limits.smallest_subnormal, err_msg=name
        )
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all(), name
