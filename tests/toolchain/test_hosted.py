import ctypes

import pytest

from tests.support.tools import require_program
from tinsmith.errors import ToolchainError
from tinsmith.targets.cpu import PORTABLE
from tinsmith.toolchain.hosted import build_library

FILES = {
    "outer.c": b"""
        int inner(int at);
        int outer(int i) { volatile char frame[10000]; frame[i] = 1; return inner(i) + frame[i]; }
        int unbounded(int size) { volatile char frame[size]; frame[0] = 1; return frame[0]; }
        """,
    "inner.c": b"""
        #include <math.h>
        int inner(int at) { volatile char frame[20000]; frame[at] = 1; return expf(frame[at]); }
        """,
}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_bound_adds_frames_along_calls_between_files(monkeypatch, compiler):
    require_program(compiler)
    monkeypatch.setenv("CC", compiler)
    library = build_library(FILES, PORTABLE, "outer")
    assert ctypes.CDLL(str(library.path)).outer(5) == 3
    assert 30_000 < library.stack_bytes < 33_000
    assert build_library(FILES, PORTABLE, "unbounded").stack_bytes is None


def test_a_compilers_complaint_is_quoted():
    with pytest.raises(ToolchainError, match=r"broken\.c:1"):
        build_library({"broken.c": b"int = ;"}, PORTABLE)
