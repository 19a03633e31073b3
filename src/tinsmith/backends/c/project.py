"""Gathers the files of a C export: the model's sources, a README, build files and a self-test."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.backends.c.layer_log import LARGEST_SKETCHED, log_identity, logged_tensors
from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.regions import RamRegions
from tinsmith.backends.c.rendering import render
from tinsmith.backends.c.source import (
    EntryPlan,
    has_thread_pool,
    joint_sources,
    pool_files,
    weight_files,
)
from tinsmith.backends.interface import DEFAULT_EXPORT, ExportOptions, Footprint
from tinsmith.backends.library import Slot
from tinsmith.ir import Array, Interpreter
from tinsmith.kernels.element import Element
from tinsmith.toolchain.boards import BOARDS

_LARGEST_SELF_TEST = 4 << 20
"""Beyond this many bytes, the arrays would take a compiler minutes."""
_FLOAT_TOLERANCE = 2.0**-6
"""A share of an output's largest magnitude. It shows a broken build, and not rounding."""
_TOLERANCE_AT_ZERO = 1e-6
"""The tolerance of an output that is all zeros, and so has no magnitude."""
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
) -> dict[str, bytes]:
    """Returns the files of an export by name, for one plan or for several that are linked."""
    plan = entries[0].plan
    target = plan.machine.target
    sources = joint_sources(entries, name, options) | pool_files(plan, name)
    sources |= weight_files(plan, name, section=options.weights_section)
    cross = BOARDS[target].toolchain if target in BOARDS else None
    self_tests = _self_tests(entries, name)
    context = {
        "target": target,
        "options": options,
        "ram": RamRegions(plan, options.separate_state),
        "footprint": footprint,
        "entries": entries,
        "compiler": [cross.compiler.name, *target.flags, *cross.flags] if cross else ["cc"],
        "c_files": sorted(file for file in sources if file.endswith(".c")),
        "assembly": next((file for file in sources if file.endswith(".S")), None),
        "library": f"{name}_model" if name in _SOMETIMES_RESERVED else name,
        "needs_libm": b"#include <math.h>" in sources[f"{name}.c"],
        "has_pool": has_thread_pool(plan),
        "self_tests": self_tests,
        **(_log_context(entries) if self_tests else {}),
    }
    templates = {
        "README.md": "README.md",
        "CMakeLists.txt": "CMakeLists.txt",
        "zephyr/module.yml": "module.yml",
        **({f"{name}_self_test.c": "self_test.c"} if self_tests else {}),
    }
    return sources | {
        file: render(f"project/{template}", name, **context) for file, template in templates.items()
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
