"""Gathers the files of a C export: the model's sources, a README, build files and a self-test."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.backends.c.javascript import readme_section, web_files
from tinsmith.backends.c.layer_log import LARGEST_SKETCHED, log_identity, logged_tensors
from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.regions import RamRegions
from tinsmith.backends.c.rendering import render
from tinsmith.backends.c.source import (
    EntryPlan,
    joint_sources,
    pool_files,
    weight_files,
)
from tinsmith.backends.interface import DEFAULT_EXPORT, ExportOptions, Footprint
from tinsmith.backends.library import Slot
from tinsmith.ir import Array, Interpreter
from tinsmith.kernels.element import Element
from tinsmith.targets.cpu import WASM32, CpuTarget
from tinsmith.toolchain import wasm
from tinsmith.toolchain.boards import BOARDS
from tinsmith.toolchain.firmware import board_files
from tinsmith.toolchain.user_mode import USER_MODE

_FREESTANDING, _C_LIBRARY_HEADERS = "freestanding", ("math.h", "string.h")
"""For a compiler that comes with no C library, an export declares what it needs in this folder."""

_LARGEST_SELF_TEST = 4 << 20
"""Beyond this many bytes, the arrays would take a compiler minutes."""
_FLOAT_TOLERANCE = 2.0**-6
"""A share of an output's largest magnitude. It shows a broken build, and not rounding."""
_TOLERANCE_AT_ZERO = 1e-6
"""The tolerance of an output that is all zeros, and so has no magnitude."""
# CMake keeps these for its own targets or reads them as keywords. The last are system libraries,
# which a target of the same name would replace on every link line.
_CMAKE_WORDS = """all clean depend edit_cache help install list_install_components preinstall
    rebuild_cache ALL_BUILD INSTALL PACKAGE RUN_TESTS ZERO_CHECK debug general optimized ALIAS
    BEFORE AFTER IMPORTED INTERFACE LINK_PRIVATE LINK_PUBLIC LINK_INTERFACE_LIBRARIES PRIVATE
    APPEND APPEND_STRING PROPERTY PUBLIC SYSTEM c dl gcc m rt"""

_SOMETIMES_RESERVED = ("test", "package", "package_source")
"""CMake takes these names for itself in a project that uses CTest or CPack."""


@dataclass(frozen=True)
class _Sample:
    """One input or expected output of the self-test, named as its accessor is."""

    name: str
    c_type: str
    values: Sequence[str]
    is_half: bool = False
    tolerance: str | None = None
    """None if the bytes must be equal."""

    @property
    def array(self) -> str:
        """The name of the C array that holds the values."""
        return re.sub(r"(in|out)put_\d+$", r"sample_\g<0>", self.name)


@dataclass(frozen=True)
class _SelfTest:
    """One run from the first state. `prefix` starts the names of the entry point's functions."""

    prefix: str
    inputs: Sequence[_Sample]
    outputs: Sequence[_Sample]


def export_entry_points(
    entries: Sequence[EntryPlan],
    name: str,
    footprint: Footprint,
    options: ExportOptions = DEFAULT_EXPORT,
    driver_steps: str = "",
) -> dict[str, bytes]:
    """Returns the files of an export by name, for one plan or for several that are linked.

    `driver_steps` is a section of the README, for a model that calls an accelerator's driver.
    """
    plan = entries[0].plan
    target = plan.machine.target
    sources = source_files(entries, name, options)
    self_tests = _self_tests(entries, name)
    context = _build_context(sources, name, target, self_tests) | {
        "options": options,
        "ram": RamRegions(plan, options.separate_state),
        "footprint": footprint,
        "entries": entries,
        "compiler": _compiler_command(target),
        "driver_steps": driver_steps,
        "web_steps": readme_section(entries, name, sources, footprint) if target is WASM32 else "",
        **(_log_context(entries) if self_tests else {}),
    }
    files = sources | build_files(sources, name, target, self_tests)
    if target is WASM32:
        files |= web_files(entries, name, options)
    if self_tests:
        files[f"{name}_self_test.c"] = render("project/self_test.c", name, **context)
    if (mode := USER_MODE.get(target)) and mode.runtime:
        headers = board_files(*(file for file in mode.runtime if file in _C_LIBRARY_HEADERS))
        files |= {f"{_FREESTANDING}/{file}": text for file, text in headers.items()}
    return files | {"README.md": render("project/README.md", name, **context)}


def _compiler_command(target: CpuTarget) -> list[str]:
    """Returns the compiler and the flags that the README shows."""
    if target is WASM32:
        return list(wasm.COMPILER)
    if board := next((board for cpu, board in BOARDS.items() if cpu.name == target.name), None):
        own = [board.toolchain.compiler.name, *target.flags, *board.toolchain.flags]
        return board.vendor_compiler.split() or own
    if (mode := USER_MODE.get(target)) and (target.flags or mode.flags):
        flags = (f"-I{_FREESTANDING}" if flag == "-I." else flag for flag in mode.flags)
        return [mode.compiler.name, *flags, *target.flags]
    return ["cc"]


def source_files(
    entries: Sequence[EntryPlan], name: str, options: ExportOptions
) -> dict[str, bytes]:
    """Returns the header, the code and the weights."""
    plan = entries[0].plan
    weights = weight_files(plan, name, section=options.weights_section)
    return joint_sources(entries, name, options) | pool_files(plan, name) | weights


def build_files(
    sources: Mapping[str, bytes], name: str, target: CpuTarget, self_tests: Sequence[_SelfTest] = ()
) -> dict[str, bytes]:
    """Returns the files that make one library of the sources, in CMake, Zephyr and ESP-IDF."""
    context = _build_context(sources, name, target, self_tests)
    return {
        "CMakeLists.txt": render("project/CMakeLists.txt", name, **context),
        "zephyr/module.yml": render("project/module.yml", name, **context),
    }


def library_name(name: str) -> str:
    """Returns the name of the export's CMake target, which is its own unless CMake keeps that."""
    return f"{name}_model" if name in (*_SOMETIMES_RESERVED, *_CMAKE_WORDS.split()) else name


def _build_context(
    sources: Mapping[str, bytes], name: str, target: CpuTarget, self_tests: Sequence[_SelfTest]
) -> dict[str, object]:
    c_files = sorted(file for file in sources if file.endswith(".c"))
    return {
        "target": target,
        "c_files": c_files,
        "assembly": " ".join(file for file in sources if file.endswith(".S")),
        "library": library_name(name),
        "has_alias": name in _SOMETIMES_RESERVED,
        "needs_libm": any(b"#include <math.h>" in sources[file] for file in c_files),
        "needs_nnlib": any(b'#include "xa_nnlib_api.h"' in sources[file] for file in c_files),
        "has_pool": any(f"{file[:-2]}_pool.c" in sources for file in c_files),
        "self_tests": self_tests,
    }


def stored(slot: Slot, array: Array) -> Array:
    """Returns an input as the arena holds it, which for a quantized one is as codes."""
    is_real = array.dtype.kind == "f"
    return slot.type.encode(array) if is_real else np.asarray(array, slot.type.dtype.numpy)


def _self_tests(entries: Sequence[EntryPlan], name: str) -> list[_SelfTest]:
    slots = (slot for entry in entries for slot in (*entry.plan.inputs, *entry.plan.outputs))
    if sum(slot.type.nbytes for slot in slots) > _LARGEST_SELF_TEST:
        return []
    return [_self_test(e.prefix(name), e.plan, e.sample) for e in entries if e.sample is not None]


def _log_context(entries: Sequence[EntryPlan]) -> dict[str, object]:
    """Returns what the template of the self-test's log needs."""
    plans = [entry.plan for entry in entries]
    samples = [list(map(stored, entry.plan.inputs, entry.sample or ())) for entry in entries]
    return {
        "logged": logged_tensors(plans),
        "log_identity": log_identity(plans, samples),
        "log_threads": plans[0].machine.threads,
        "weights_crc": zlib.crc32(plans[0].weights.to_bytes()),
        "largest_sketched": LARGEST_SKETCHED,
    }


def _self_test(prefix: str, plan: Plan, inputs: Sequence[Array]) -> _SelfTest:
    held = [stored(slot, x) for slot, x in zip(plan.inputs, inputs, strict=True)]
    outputs = Interpreter(plan.graph).run(held)
    return _SelfTest(
        prefix,
        [_as_bytes(f"{prefix}_input_{i}", x) for i, x in enumerate(held) if x.size],
        [_expected(f"{prefix}_output_{i}", y) for i, y in enumerate(outputs) if y.size],
    )


def _as_bytes(name: str, data: Array) -> _Sample:
    return _Sample(name, "uint8_t", [str(byte) for byte in data.tobytes()])


def _expected(name: str, data: Array) -> _Sample:
    if data.dtype.kind != "f":
        return _as_bytes(name, data)
    element = Element.FLOAT64 if data.itemsize == 8 else Element.FLOAT32
    largest = float(np.abs(data[np.isfinite(data)]).max(initial=0))
    tolerance = element.literal(largest * _FLOAT_TOLERANCE or _TOLERANCE_AT_ZERO)
    values = [element.literal(value) for value in data.reshape(-1).tolist()]
    return _Sample(name, element.held, values, data.itemsize == 2, tolerance)
