"""Generates the C that runs a command stream through Arm's `ethosu` core driver."""

import numpy as np

from tinsmith.backends.tosa.ethos import EthosRegion
from tinsmith.backends.tosa.stream.memory import SCRATCH
from tinsmith.ir import Value
from tinsmith.kernels.code import round_up
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Failure, Helper, Kernel, KernelBuilder
from tinsmith.kernels.view import Storage, View, dense_strides
from tinsmith.toolchain.vela import NpuAddress

ALIGNMENT = 32
"""The driver wants 16. A Cortex-M's cache line, which is cleaned and invalidated whole, is 32."""
FAST_SCRATCH_SECTION = ".bss.ethosu_fast_scratch"

# The driver's functions are declared here, so that the export builds without its headers.
_INVOKE = Helper(
    "invoke_ethos_u",
    """\
struct ethosu_driver;
struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *commands, int command_bytes,
        uint64_t *bases, const size_t *sizes, int count, void *user_argument);

HELPER int invoke_ethos_u(const void *commands, int command_bytes, uint64_t *bases,
        const size_t *sizes) {
    struct ethosu_driver *driver = ethosu_reserve_driver();
    if (!driver) return -1;
    const int status = ethosu_invoke_v3(driver, commands, command_bytes, bases, sizes, 3, NULL);
    ethosu_release_driver(driver);
    return status;
}""",
)

PLACEHOLDER = {
    "driver.c": b"""\
void ethosu_reserve_driver(void) {}
void ethosu_release_driver(void) {}
void ethosu_invoke_v3(void) {}
"""
}
"""Lets a program link without the driver, so that its own stack and code can be measured."""


class DriverCall:
    """The call of one region, with views of its inputs and outputs.

    The NPU sees three areas of memory: the weights, the scratch and the fast scratch. Vela puts the
    inputs and the outputs inside the scratch, which is part of the arena. The fast scratch belongs
    in another memory, so it is a buffer of its own with `fast_bytes`.
    """

    def __init__(self, region: EthosRegion, fast_bytes: int) -> None:
        compiled, graph = region.compiled, region.file.region
        self._compiled, self._fast_bytes = compiled, fast_bytes
        self._scratch = Storage(round_up(compiled.scratch_bytes, ALIGNMENT))
        self.inputs = list(map(self._view, graph.inputs, compiled.inputs))
        self.outputs = list(map(self._view, graph.outputs, compiled.outputs))

    def kernel(self) -> Kernel:
        compiled, code = self._compiled, KernelBuilder("ethos_u")
        code.uses(_INVOKE)
        commands = code.constant(np.frombuffer(compiled.command_stream, np.uint8), "commands")
        # An empty area still needs an aligned address.
        weights = fast_scratch = commands
        if compiled.weights:
            weights = code.constant(np.frombuffer(compiled.weights, np.uint8))
        whole = View(self._scratch, Element.UINT8, (self._scratch.size,), (1,))
        scratch = code.writes(whole, "scratch")
        if compiled.fast_scratch_bytes:
            code.uses(_fast_scratch(self._fast_bytes))
            fast_scratch = "fast_scratch()"
        bases = ", ".join(f"(uintptr_t){base}" for base in (weights, scratch, fast_scratch))
        sizes = (len(compiled.weights), compiled.scratch_bytes, compiled.fast_scratch_bytes)
        code.line(f"uint64_t bases[] = {{{bases}}};")
        code.line(f"const size_t sizes[] = {{{', '.join(map(str, sizes))}}};")
        call = f"{_INVOKE.name}({commands}, {len(compiled.command_stream)}, bases, sizes)"
        code.fail_if(f"{call} != 0", Failure.ACCELERATOR_FAILED)
        return code.finish()

    def _view(self, value: Value, address: NpuAddress) -> View:
        assert address.region == SCRATCH
        element, strides = Element(value.dtype.value), dense_strides(value.shape)
        return View(self._scratch, element, value.shape, strides, address.offset // element.size)


def _fast_scratch(size: int) -> Helper:
    """Returns the function that gives the fast scratch. A macro can put the user's own there."""
    return Helper(
        "fast_scratch",
        f"""\
HELPER void *fast_scratch(void) {{
#ifndef FAST_SCRATCH
#define FAST_SCRATCH buffer
    __attribute__((section("{FAST_SCRATCH_SECTION}")))
    static _Alignas({ALIGNMENT}) uint8_t buffer[{size}];
#endif
    return (void *)(FAST_SCRATCH);
}}""",
    )
