"""Writes a kernel as a C function, with its parameters in lines of a readable length."""

import hashlib
import textwrap
from collections.abc import Sequence

from tinsmith.kernels.code import Index
from tinsmith.kernels.kernel import Helper, Kernel, KernelBuilder
from tinsmith.kernels.machine import Machine


def kernel_definition(kernel: Kernel, machine: Machine, name: str) -> str:
    """Returns the kernel as a C function of this name.

    If it uses instructions that only some of the target's CPUs have, its body is compiled once for
    each kind of CPU, and the function picks among those forms as it runs.
    """
    parameters = [argument.declaration for argument in kernel.arguments]
    parameters += ["int begin", "int end"] if kernel.work is not None else []
    result, returning = ("int", "return ") if kernel.can_fail else ("void", "")

    def function(kind: str, suffix: str, body: str, *extra: str) -> str:
        header = wrapped_list(f"{kind} {result} {name}{suffix}(", [*extra, *parameters])
        return f"{header} {{\n{body}\n}}"

    def call(suffix: str, *extra: str) -> str:
        arguments = [parameter.replace("*", " ").split()[-1] for parameter in parameters]
        return wrapped_list(f"{returning}{name}{suffix}(", [*extra, *arguments]) + ";"

    extensions = machine.vectors.extensions if machine.vectors else ()
    used = {
        number: extension.name
        for number, extension in enumerate(extensions, 1)
        if any(f"{function}(" in kernel.body for function in extension.functions)
    }
    if not used:
        return function("KERNEL", "", kernel.body)
    forms = {**dict(reversed(used.items())), 0: "baseline"}
    tests = [f"if (extension >= {number}) " if number else "" for number in forms]
    calls = (test + call(f"_{form}") for test, form in zip(tests, forms.values(), strict=True))
    choice = "    const int extension = (int)(CPU_HAS_EXTENSION);\n    " + "\n    else ".join(calls)
    functions = (
        function("HELPER", "_body", kernel.body, "const int extension"),
        *(
            function("KERNEL", f"_{form}", f"    {call('_body', str(n))}")
            for n, form in forms.items()
        ),
        function("KERNEL", "", choice),
    )
    return "\n\n".join(functions)


def call_kernel(
    k: KernelBuilder,
    kernel: Kernel,
    machine: Machine,
    pointers: Sequence[Index],
    items: tuple[Index, Index] | None = None,
) -> None:
    """Writes a call of one kernel inside another, for a range of its work items or for all."""
    text = kernel_definition(kernel, machine, "kernel")
    name = f"{kernel.kind}_kernel_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    k.uses(Helper(name, kernel_definition(kernel, machine, name)), *kernel.helpers)
    arguments = list(map(str, pointers))
    if kernel.work is not None:
        arguments += map(str, items or (0, kernel.work))
    call = wrapped_list(f"{name}(", arguments)
    if kernel.can_fail:
        k.call_checked(call)
    else:
        k.line(f"{call};")


def wrapped_list(opening: str, items: list[str]) -> str:
    """Returns a list of arguments or parameters, broken into lines only between its items."""
    joined = ", ".join(item.replace(" ", "\0") for item in items) + ")"
    lines = textwrap.fill(
        joined, 84, initial_indent=" " * 28, subsequent_indent=" " * 8, break_long_words=False
    )
    return opening + lines.lstrip().replace("\0", " ")
