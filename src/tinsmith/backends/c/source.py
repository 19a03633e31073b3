"""Writes a plan as C files."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import jinja2

from tinsmith.backends.c.plan import Plan, Slot, worker_pitch
from tinsmith.backends.c.schedule import Step
from tinsmith.backends.c.tensors import element_of
from tinsmith.errors import InputError
from tinsmith.ir import Array, DType
from tinsmith.ir.signature import Signature
from tinsmith.ir.structure import Port
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Argument, Failure, Kernel
from tinsmith.kernels.library import distinct, needed

_LARGEST_ARRAY = 1 << 20
"""Larger weights go through `.incbin`, as a compiler needs minutes for a large array."""
_KEYWORDS = frozenset(
    re.findall(
        r"\w+",
        """auto break case char const continue default do double else enum extern float for goto if
        inline int long register restrict return short signed sizeof static struct switch typedef
        union unsigned void volatile while""",
    )
)
_STANDARD_HEADERS = ("limits", "math", "stdbool", "stddef", "stdint", "stdio", "stdlib", "string")


def comment(text: str) -> str:
    """Any text, made harmless inside a C comment."""
    printable = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
TEMPLATES.filters["comment"] = comment


@dataclass(frozen=True)
class Accessor:
    """The function that gives a pointer to one input or output."""

    name: str
    pointer: str
    description: str
    slot: Slot
    scale: str | None


@dataclass(frozen=True)
class EntryPoint:
    """One run function. `name` is empty for a model that has no other.

    `sample` is the graph's inputs for the self-test.
    """

    name: str
    plan: Plan
    signature: Signature | None = None
    sample: Sequence[Array] | None = None

    def prefix(self, model: str) -> str:
        return f"{model}_{self.name}" if self.name else model

    @property
    def ports(self) -> list[Accessor]:
        return accessors(self.plan, self.signature)


@dataclass(frozen=True)
class _Call:
    name: str
    layer: int
    description: str
    text: str
    is_parallel: bool
    can_fail: bool


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"the name {name!r} is no C identifier: use a letter, then up to 63 letters, digits"
            " and underscores"
        )
    if name in _KEYWORDS:
        raise InputError(f"the name {name!r} is no C identifier, but a keyword")
    if name.lower() in _STANDARD_HEADERS:
        raise InputError(f"the name {name!r} would hide C's own <{name.lower()}.h>: choose another")


def sources(plan: Plan, name: str, signature: Signature | None = None) -> dict[str, bytes]:
    """The header and the code. The weights are apart, as they can be large."""
    return joint_sources([EntryPoint("", plan, signature)], name)


def joint_sources(entries: Sequence[EntryPoint], name: str) -> dict[str, bytes]:
    """As `sources`, for plans that are linked."""
    for identifier in (name, *(entry.name for entry in entries if entry.name)):
        check_name(identifier)
    plan = entries[0].plan
    kernels: dict[str, str] = {}
    calls = [_calls(entry, kernels) for entry in entries]
    steps = (step for entry in entries for step in entry.plan.steps)
    definitions = [text.replace("@", function, 1) for text, function in kernels.items()]
    own = distinct(helper for step in steps for helper in step.kernel.helpers)
    helpers = needed("\n".join(definitions), (*plan.machine.helpers, *own))
    code = "\n".join([*definitions, *(helper.source for helper in helpers)])
    table = plan.machine.table
    headers = ["math.h"] * bool(re.search(r"\b(float|double|vf|NAN|INFINITY)\b|\df\b", code))
    headers += ["stdint.h", "string.h", *([table.header] if table else [])]
    context = {
        "name": name,
        "NAME": name.upper(),
        "plan": plan,
        "target": plan.machine.target,
        "failures": list(Failure),
        "entries": list(zip(entries, calls, strict=True)),
        "headers": headers,
        "attribute": table and table.attribute,
        "helpers": helpers,
        "kernels": definitions,
    }
    return {f"{name}.{kind}": _render(f"model.{kind}", context) for kind in "hc"}


def weight_files(plan: Plan, name: str, as_array: bool = True) -> dict[str, bytes]:
    """The blob, as a C array if that is wanted and it is small, and otherwise through `.incbin`."""
    blob = plan.weights.to_bytes() or b"\0"
    context = {"name": name, "target": plan.machine.target, "blob": blob}
    if as_array and len(blob) <= _LARGEST_ARRAY:
        return {f"{name}_weights.c": _render("weights.c", context)}
    return {f"{name}_weights.S": _render("weights.S", context), f"{name}_weights.bin": blob}


def accessors(plan: Plan, signature: Signature | None = None) -> list[Accessor]:
    found = []
    for kind, slots in (("input", plan.inputs), ("output", plan.outputs)):
        ports = getattr(signature, f"{kind}s") if signature else (None,) * len(slots)
        for index, (slot, port) in enumerate(zip(slots, ports, strict=True)):
            dtype, quantization = slot.type.dtype, slot.type.quantization
            stored = "bool" if dtype is DType.BOOL else element_of(dtype).stored
            pointer = f"{'const ' if kind == 'output' else ''}{stored} *"
            scale = Element.FLOAT32.literal(quantization.scale) if quantization else None
            found.append(Accessor(f"{kind}_{index}", pointer, _layout(slot, port), slot, scale))
    return found


def _layout(slot: Slot, port: Port | None) -> str:
    text = f"{replace(slot.type, quantization=None)}, row-major"
    if slot.type.dtype is DType.FLOAT16:
        text += ", as the bits of IEEE halves"
    if port is None:
        return text
    if not port.channels_last:
        return f"{port.name}: {text}, in PyTorch's order of axes"
    return f"{port.name}: {text}, channels last (N{'DHW'[5 - slot.type.rank :]}C)"


def _render(template: str, context: dict[str, object]) -> bytes:
    return TEMPLATES.get_template(f"{template}.jinja").render(context).encode()


def _calls(entry: EntryPoint, kernels: dict[str, str]) -> list[_Call]:
    """A function for each step. `kernels` gains each distinct kernel's text, and its name."""
    plan = entry.plan
    numbers = {layer: number for number, layer in enumerate(plan.layers)}
    calls = []
    for index, step in enumerate(plan.steps):
        kernel = step.kernel
        text = _definition(kernel)
        if text not in kernels:
            kernels[text] = f"{kernel.kind}_kernel_{len(kernels)}"
        is_parallel = plan.is_parallel(kernel)
        arguments = [_address(plan, argument, is_parallel) for argument in kernel.arguments]
        if kernel.work is not None:
            arguments += _range(kernel.work, is_parallel)
        module = re.sub(r"[^A-Za-z0-9]+", "_", step.layer.origin.module).strip("_")[-48:]
        name = f"{entry.prefix('layer')}_{index}_{module or kernel.kind}"
        call = _wrapped(f"{kernels[text]}(", arguments, 8)
        calls.append(
            _Call(name, numbers[step.layer], _describe(step), call, is_parallel, kernel.can_fail)
        )
    return calls


def _definition(kernel: Kernel) -> str:
    """The C function, with `@` for its name."""
    parameters = [argument.declaration for argument in kernel.arguments]
    parameters += ["int begin", "int end"] if kernel.work is not None else []
    header = _wrapped(f"KERNEL {'int' if kernel.can_fail else 'void'} @(", parameters, 8)
    return f"{header} {{\n{kernel.body}\n}}"


def _wrapped(opening: str, items: list[str], indent: int) -> str:
    joined = ", ".join(item.replace(" ", "\0") for item in items) + ")"
    lines = textwrap.fill(
        joined, 92, initial_indent=" " * 28, subsequent_indent=" " * indent, break_long_words=False
    )
    return opening + lines.lstrip().replace("\0", " ")


def _address(plan: Plan, argument: Argument, is_parallel: bool) -> str:
    view, storage = argument.view, argument.view.storage
    if storage.per_worker and is_parallel:
        pitch = worker_pitch(storage, plan.machine)
        return f"ARENA({plan.address(view)} + part * {pitch})"
    return f"{'ARENA' if storage.data is None else 'WEIGHTS'}({plan.address(view)})"


def _range(work: int, is_parallel: bool) -> list[str]:
    if not is_parallel:
        return ["0", str(work)]
    return [f"(int)({part} * INT64_C({work}) / parts)" for part in ("part", "(part + 1)")]


def _describe(step: Step) -> str:
    origin = step.layer.origin
    return f"{', '.join(step.layer.ops)} in {replace(origin, file=PurePath(origin.file).name)}"
