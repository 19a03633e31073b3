"""Finds out which targets the CPU under this process can run, from its list of features."""

import ctypes
import functools
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from tinsmith.targets.cpu import AARCH64, PORTABLE, X86_AVX2, X86_AVX512, Architecture, CpuTarget


@dataclass(frozen=True)
class _Feature:
    """A CPU feature, under its name in Linux's /proc/cpuinfo and in macOS's `hw.optional`."""

    linux: str
    macos: str


_AVX2 = (_Feature("avx2", "avx2_0"), _Feature("fma", "fma"), _Feature("f16c", "f16c"))
_AVX512 = (
    *(_Feature(f"avx512{part}", f"avx512{part}") for part in ("f", "bw", "dq", "vl")),
    _Feature("avx512_vnni", "avx512vnni"),
)
_NEEDS = {  # The fastest comes first.
    X86_AVX512: (*_AVX2, *_AVX512),
    X86_AVX2: _AVX2,
    AARCH64: (),
    PORTABLE: (),
}
_ARCHITECTURES = {
    "x86_64": Architecture.X86_64,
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
    return target.architecture in (Architecture.NATIVE, _ARCHITECTURES.get(platform.machine()))


def _has(feature: _Feature) -> bool:
    if sys.platform == "darwin":
        return _system_flag(f"hw.optional.{feature.macos}")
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
