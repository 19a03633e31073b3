"""What an export holds beside the model's sources: a README, build files and a self-test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.backends.c.plan import Plan, Slot
from tinsmith.backends.c.source import TEMPLATES, EntryPoint, joint_sources, weight_files
from tinsmith.backends.interface import Footprint
from tinsmith.ir import Array, Interpreter
from tinsmith.kernels.element import Element
from tinsmith.toolchain.boards import BOARDS

_LARGEST_SELF_TEST = 4 << 20
"""Beyond this many bytes, the arrays would take a compiler minutes."""
_FLOAT_TOLERANCE = 2.0**-6
"""Of an output's largest magnitude. The self-test looks for a broken build, not for rounding."""


@dataclass(frozen=True)
class _Sample:
    """One input or output of the self-test, named as its accessor is."""

    name: str
    c_type: str
    values: Sequence[str]
    is_half: bool = False
    tolerance: str | None = None
    """None if the bytes must be equal."""


@dataclass(frozen=True)
class _SelfTest:
    """One run from the first state. `prefix` starts the names of the entry point's functions."""

    prefix: str
    inputs: Sequence[_Sample]
    outputs: Sequence[_Sample]


def export_entry_points(
    entries: Sequence[EntryPoint], name: str, footprint: Footprint
) -> dict[str, bytes]:
    """All the files for one plan, or for several that are linked."""
    sources = joint_sources(entries, name) | weight_files(entries[0].plan, name)
    target = entries[0].plan.machine.target
    family = BOARDS[target].family if target in BOARDS else None
    self_tests = _self_tests(entries, name)
    templates = {
        "README.md": "README.md",
        "CMakeLists.txt": "CMakeLists.txt",
        "zephyr/module.yml": "module.yml",
    }
    context = {
        "name": name,
        "NAME": name.upper(),
        "target": target,
        "footprint": footprint,
        "entries": entries,
        "compiler": [family.compiler.name, *target.flags, *family.flags] if family else ["cc"],
        "sources": sorted(file for file in sources if file.endswith((".c", ".S"))),
        "needs_libm": any(b"<math.h>" in sources[file] for file in sources if file.endswith(".c")),
        "self_tests": self_tests,
    }
    if self_tests:
        templates[f"{name}_self_test.c"] = "self_test.c"
    rendered = {
        file: TEMPLATES.get_template(f"project/{template}.jinja").render(context).encode()
        for file, template in templates.items()
    }
    return {**sources, **rendered}


def stored(slot: Slot, array: Array) -> Array:
    """An input as the arena holds it."""
    is_real = array.dtype.kind == "f"
    return slot.type.encode(array) if is_real else np.asarray(array, slot.type.dtype.numpy)


def _self_tests(entries: Sequence[EntryPoint], name: str) -> list[_SelfTest]:
    slots = (slot for entry in entries for slot in (*entry.plan.inputs, *entry.plan.outputs))
    if sum(slot.type.nbytes for slot in slots) > _LARGEST_SELF_TEST:
        return []
    return [_self_test(e.prefix(name), e.plan, e.sample) for e in entries if e.sample is not None]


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
    tolerance = element.literal(max(largest * _FLOAT_TOLERANCE, 1e-6))
    values = [element.literal(value) for value in data.reshape(-1).tolist()]
    return _Sample(name, element.held, values, data.itemsize == 2, tolerance)
