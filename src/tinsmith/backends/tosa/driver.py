"""The C that runs a command stream through Arm's `ethosu` core driver."""

import numpy as np

from tinsmith.backends.tosa.ethos import EthosRegion
from tinsmith.ir import Value
from tinsmith.kernels.code import round_up
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Failure, Helper, Kernel, KernelBuilder
from tinsmith.kernels.view import Storage, View, dense_strides
from tinsmith.toolchain.vela import NpuAddress

ALIGNMENT = 32
"""The driver wants 16. A Cortex-M55's cache line, which the driver flushes whole, is 32."""

# Declared here, so that the export builds without the driver's headers.
_DRIVER = Helper(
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
    const int status = ethosu_invoke_v3(driver, commands, command_bytes, bases, sizes, 3, NULL);
    ethosu_release_driver(driver);
    return status;
}""",
)
_SCRATCH, _FAST_SCRATCH = 1, 2

PLACEHOLDER = {
    "driver.c": b"""\
void ethosu_reserve_driver(void) {}
void ethosu_release_driver(void) {}
void ethosu_invoke_v3(void) {}
"""
}
"""Lets a program link without the driver, so that its own stack and code can be measured."""


class Invocation:
    """One region's call, with the memory that the NPU works in.

    The NPU sees three regions: 0 is the weights, 1 the scratch and 2 the fast scratch. Vela puts
    the inputs and the outputs inside the scratch.
    """

    def __init__(self, region: EthosRegion) -> None:
        compiled, graph = region.compiled, region.file.region
        self._compiled = compiled
        sizes = {_SCRATCH: compiled.scratch_bytes, _FAST_SCRATCH: compiled.fast_scratch_bytes}
        self._storages = {
            n: Storage(round_up(size, ALIGNMENT)) for n, size in sizes.items() if size
        }
        self.inputs = [
            self._view(*pair) for pair in zip(graph.inputs, compiled.inputs, strict=True)
        ]
        self.outputs = [
            self._view(*pair) for pair in zip(graph.outputs, compiled.outputs, strict=True)
        ]

    def kernel(self) -> Kernel:
        compiled, code = self._compiled, KernelBuilder("ethos_u")
        code.uses(_DRIVER)
        commands = code.constant(np.frombuffer(compiled.command_stream, np.uint8), "commands")
        # An empty region still needs an aligned address.
        bases = [commands] * 3
        if compiled.weights:
            bases[0] = code.constant(np.frombuffer(compiled.weights, np.uint8))
        for number, storage in self._storages.items():
            whole = View(storage, Element.UINT8, (storage.size,), (1,))
            bases[number] = code.writes(whole, "scratch")
        sizes = (len(compiled.weights), compiled.scratch_bytes, compiled.fast_scratch_bytes)
        code.line(f"uint64_t bases[] = {{{', '.join(f'(uintptr_t){base}' for base in bases)}}};")
        code.line(f"const size_t sizes[] = {{{', '.join(map(str, sizes))}}};")
        call = f"{_DRIVER.name}({commands}, {len(compiled.command_stream)}, bases, sizes)"
        code.fail_if(f"{call} != 0", Failure.ACCELERATOR_FAILED)
        return code.finish()

    def _view(self, value: Value, place: NpuAddress) -> View:
        element = Element(value.dtype.value)
        storage, strides = self._storages[place.region], dense_strides(value.shape)
        return View(storage, element, value.shape, strides, place.offset // element.size)
