"""Finds out which targets the CPU under this process can run, from its list of features."""

import ctypes
import functools
import importlib
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from tinsmith.targets.cpu import AARCH64, PORTABLE, X86_AVX2, X86_AVX512, Architecture, CpuTarget


@dataclass(frozen=True)
class _Feature:
    """A CPU feature, as Linux's /proc/cpuinfo, macOS's `hw.optional` and NumPy name it."""

    linux: str
    macos: str
    numpy: str


_AVX2 = (
    _Feature("avx2", "avx2_0", "AVX2"),
    _Feature("fma", "fma", "FMA3"),
    _Feature("f16c", "f16c", "F16C"),
)
_AVX512 = (
    *(
        _Feature(f"avx512{part}", f"avx512{part}", f"AVX512{part.upper()}")
        for part in ("f", "bw", "dq", "vl")
    ),
    _Feature("avx512_vnni", "avx512vnni", "AVX512VNNI"),
)
_NEEDS = {  # The fastest comes first.
    X86_AVX512: (*_AVX2, *_AVX512),
    X86_AVX2: _AVX2,
    AARCH64: (),
    PORTABLE: (),
}
_ARCHITECTURES = {
    "x86_64": Architecture.X86_64,
    "amd64": Architecture.X86_64,
    "aarch64": Architecture.AARCH64,
    "arm64": Architecture.AARCH64,
}


def best_target() -> CpuTarget:
    """Returns the fastest target that this CPU runs, which is what `host` means."""
    return next(target for target in _NEEDS if can_run(target))


def can_run(target: CpuTarget) -> bool:
    return target in _NEEDS and can_build(target) and all(map(_has, _NEEDS[target]))


def can_build(target: CpuTarget) -> bool:
    """Whether the machine's own compiler makes code for the target."""
    own = _ARCHITECTURES.get(platform.machine().lower())
    return target.architecture in (Architecture.NATIVE, own)


def _has(feature: _Feature) -> bool:
    if sys.platform == "darwin":
        return _system_flag(f"hw.optional.{feature.macos}")
    if sys.platform == "win32":  # Windows does not list them all, but NumPy has asked the CPU.
        found = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
        return bool(found.get(feature.numpy))
    return feature.linux in _linux_features()


@functools.cache
def _linux_features() -> frozenset[str]:
    try:
        lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
    except OSError:
        return frozenset()
    listed = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return frozenset(listed.partition(":")[2].split())


def _system_flag(name: str) -> bool:
    value = ctypes.c_int32(0)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return not failed and value.value != 0
