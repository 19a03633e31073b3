"""Writes plans as C: a header with the interface, the code, and the weights.

The code holds each distinct kernel once, then a function for each layer that calls its kernel with
addresses in the arena and the weights, and then a run function for each entry point.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tinsmith.backends.c.definitions import kernel_definition, wrapped_list
from tinsmith.backends.c.names import check_name, prefixer
from tinsmith.backends.c.plan import Plan, worker_pitch
from tinsmith.backends.c.regions import RamRegions
from tinsmith.backends.c.rendering import render
from tinsmith.backends.c.tensors import element_of
from tinsmith.backends.interface import DEFAULT_EXPORT, ExportOptions
from tinsmith.backends.library import Slot
from tinsmith.ir import Array, DType
from tinsmith.ir.signature import Signature
from tinsmith.ir.sizes import NamedSize
from tinsmith.ir.structure import Port
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Argument, Failure, Kernel
from tinsmith.kernels.library import distinct, needed
from tinsmith.targets.cpu import InstructionSet

_LARGEST_ARRAY = 1 << 20
"""Larger weights go through `.incbin`, as a compiler needs minutes for a large array."""
_LARGEST_PLAIN_ARRAY = 16 << 20
"""Up to this size, plain C also gets an array, for the compilers that have no `.incbin`."""
_TEMPLATE_MACROS = ("HELPER", "KERNEL", "TUNED", "ARENA_AT", "STATE_AT", "WEIGHTS_AT")
_DEFINITION = re.compile(r"^(?: *#define |(?:KERNEL|HELPER) \w+ )(\w+)", re.MULTILINE)
_FLOAT_WORD = r"\b(float|double|vf|NAN|INFINITY)\b|\df\b"
_CPU_CHECK = "ask_cpuid"
"""The helper that an instruction set offers if some CPUs of its architecture lack it."""


@dataclass(frozen=True)
class Accessor:
    """The C function that returns a pointer to one input or output."""

    name: str
    pointer: str
    description: str
    slot: Slot
    scale: str | None


@dataclass(frozen=True)
class EntryPlan:
    """The plan of one entry point, with what an export says about it.

    `name` is empty if the model has no other entry point. `sample` holds the graph's inputs for
    the self-test.
    """

    name: str
    plan: Plan
    signature: Signature | None = None
    sample: Sequence[Array] | None = None

    def prefix(self, model: str) -> str:
        """Returns what the names of this entry point's C functions start with."""
        return f"{model}_{self.name}" if self.name else model

    @property
    def ports(self) -> list[Accessor]:
        return accessors(self.plan.inputs, self.plan.outputs, self.signature)

    @property
    def size_inputs(self) -> list[tuple[NamedSize, int]]:
        """Each size that varies, with the number of the input that holds it."""
        signature = self.signature
        return (
            [(x, i) for i, x in enumerate(signature.sizes, len(signature.tensors))]
            if signature
            else []
        )

    @property
    def shape_outputs(self) -> list[tuple[int, int | None]]:
        """Each tensor among the outputs, with the number of the output that holds its shape."""
        if not (signature := self.signature) or not signature.sizes:
            return []
        count = len(signature.outputs) - len(signature.sized_outputs) - len(signature.sizes)
        shapes = {index: count + place for place, index in enumerate(signature.sized_outputs)}
        return [(index, shapes.get(index)) for index in range(count)]


@dataclass(frozen=True)
class _LayerFunction:
    """The C function that runs one step of a plan. `call` is its call of the kernel."""

    name: str
    layer: int
    description: str
    call: str
    is_parallel: bool
    can_fail: bool


def sources(plan: Plan, name: str, signature: Signature | None = None) -> dict[str, bytes]:
    """Returns the header and the code of one plan. The weights come from `weight_files`."""
    return joint_sources([EntryPlan("", plan, signature)], name)


def joint_sources(
    entries: Sequence[EntryPlan], name: str, options: ExportOptions = DEFAULT_EXPORT
) -> dict[str, bytes]:
    """Returns the header and the code of plans that share their weights, states and arena."""
    check_name(name)
    plan = entries[0].plan
    machine, ram = plan.machine, RamRegions(plan, options.separate_state)
    kernels: dict[str, tuple[str, Kernel]] = {}
    functions = [_layer_functions(entry, ram, kernels) for entry in entries]
    definitions = [kernel_definition(kernel, machine, named) for named, kernel in kernels.values()]
    steps = (step for entry in entries for step in entry.plan.steps)
    own = distinct(helper for step in steps for helper in step.kernel.helpers)
    helpers = needed("\n".join([_CPU_CHECK, *definitions]), (*machine.helpers, *own))
    code = "\n\n".join([*(helper.source for helper in helpers), *definitions])
    defined = (*_TEMPLATE_MACROS, *_DEFINITION.findall(code), *(helper.name for helper in helpers))
    prefixed = prefixer(name, defined)
    statuses = prefixer(f"{name}_ERROR", Failure.__members__)
    context = {
        "plan": plan,
        "target": machine.target,
        "table": machine.vectors,
        "options": options,
        "ram": ram,
        "failures": list(Failure),
        "entries": list(zip(entries, functions, strict=True)),
        "has_floats": bool(re.search(_FLOAT_WORD, re.sub(r"(?s)/\*.*?\*/", "", code))),
        "checks_cpu": any(helper.name == _CPU_CHECK for helper in helpers),
        "has_pool": has_thread_pool(plan),
        "code": statuses(prefixed(code)),
        "prefixed": prefixed,
    }
    return {f"{name}.{kind}": render(f"model.{kind}", name, **context) for kind in "hc"}


def has_thread_pool(plan: Plan) -> bool:
    """Whether an export comes with a pool of POSIX threads. A microcontroller brings its own."""
    return plan.machine.threads > 1 and not plan.machine.target.is_microcontroller


def pool_files(plan: Plan, name: str) -> dict[str, bytes]:
    """Returns the source of the thread pool, or nothing if the plan has no use for one."""
    return {f"{name}_pool.c": render("pool.c", name)} if has_thread_pool(plan) else {}


def weight_files(
    plan: Plan, name: str, as_array: bool = True, section: str | None = None
) -> dict[str, bytes]:
    """Returns the weights as a C array if they are few, and else as a binary file and assembly.

    Without `as_array` there is never an array, which is the quicker form to build.
    """
    blob, target = plan.weights.to_bytes() or b"\0", plan.machine.target
    context = {"target": target, "section": section, "size": len(blob)}

    def array(beside_assembly: bool) -> bytes:
        spelled = [str(byte) for byte in range(256)]
        rows = (",".join([spelled[b] for b in blob[i : i + 24]]) for i in range(0, len(blob), 24))
        return render("weights.c", name, rows=rows, beside_assembly=beside_assembly, **context)

    if as_array and len(blob) <= _LARGEST_ARRAY:
        return {f"{name}_weights.c": array(beside_assembly=False)}
    # The checksum makes the assembly change with the weights, so that any build system notices.
    checksum = hashlib.sha256(blob).hexdigest()[:16]
    files = {
        f"{name}_weights.S": render("weights.S", name, checksum=checksum, **context),
        f"{name}_weights.bin": blob,
    }
    is_plain = target.instruction_set is InstructionSet.PLAIN
    if as_array and is_plain and len(blob) <= _LARGEST_PLAIN_ARRAY:
        files[f"{name}_weights_array.c"] = array(beside_assembly=True)
    return files


def accessors(
    inputs: Sequence[Slot], outputs: Sequence[Slot], signature: Signature | None
) -> list[Accessor]:
    """Returns the accessors of an entry point's inputs, and then those of its outputs."""
    found = []
    for kind, slots in (("input", inputs), ("output", outputs)):
        ports = getattr(signature, f"{kind}s") if signature else (None,) * len(slots)
        for index, (slot, port) in enumerate(zip(slots, ports, strict=True)):
            dtype, quantization = slot.type.dtype, slot.type.quantization
            stored = "bool" if dtype is DType.BOOL else element_of(dtype).stored
            pointer = f"{'const ' if kind == 'output' else ''}{stored} *"
            scale = None
            if quantization and quantization.axis is None:
                scale = Element.FLOAT32.literal(quantization.scale)
            description = _describe_layout(slot, port)
            found.append(Accessor(f"{kind}_{index}", pointer, description, slot, scale))
    return found


def _describe_layout(slot: Slot, port: Port | None) -> str:
    text = f"{replace(slot.type, quantization=None)}, row-major"
    if slot.type.dtype is DType.FLOAT16:
        text += ", as the bits of IEEE halves"
    if port is None:
        return text
    if not port.channels_last:
        return f"{port.name}: {text}, in the model's order of axes"
    return f"{port.name}: {text}, channels last (N{'DHW'[5 - slot.type.rank :]}C)"


def _layer_functions(
    entry: EntryPlan, ram: RamRegions, kernels: dict[str, tuple[str, Kernel]]
) -> list[_LayerFunction]:
    """Returns a function for each step, and adds each new kernel to `kernels`, by its text."""
    plan = entry.plan
    numbers = {layer: number for number, layer in enumerate(plan.layers)}
    functions = []
    for index, step in enumerate(plan.steps):
        kernel = step.kernel
        text = kernel_definition(kernel, plan.machine, "kernel")
        callee, _ = kernels.setdefault(text, (f"{kernel.kind}_kernel_{len(kernels)}", kernel))
        is_parallel = plan.is_parallel(kernel)
        arguments = [_address(plan, ram, argument, is_parallel) for argument in kernel.arguments]
        if kernel.work is not None:
            arguments += _work_range(kernel.work, is_parallel)
        module = re.sub(r"[^A-Za-z0-9]+", "_", step.layer.origin.module).strip("_")[-48:]
        functions.append(
            _LayerFunction(
                f"{entry.prefix('layer')}_{index}_{module or kernel.kind}",
                numbers[step.layer],
                step.layer.description,
                wrapped_list(f"{callee}(", arguments),
                is_parallel,
                kernel.can_fail,
            )
        )
    return functions


def _address(plan: Plan, ram: RamRegions, argument: Argument, is_parallel: bool) -> str:
    view, storage = argument.view, argument.view.storage
    if storage.data is not None:
        return f"WEIGHTS_AT({plan.address(view)})"
    macro, offset = ram.locate(plan.address(view))
    if storage.per_worker and is_parallel:
        return f"{macro}({offset} + part * {worker_pitch(storage, plan.machine)})"
    return f"{macro}({offset})"


def _work_range(work: int, is_parallel: bool) -> list[str]:
    if not is_parallel:
        return ["0", str(work)]
    return [f"(int)({part} * INT64_C({work}) / parts)" for part in ("part", "(part + 1)")]
