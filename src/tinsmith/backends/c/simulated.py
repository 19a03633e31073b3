"""Runs generated C under QEMU, for a target that this CPU cannot run.

Each run boots the simulator afresh, and hands it the inputs and the state that the last run left.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.c.plan import Plan
from tinsmith.backends.c.project import stored
from tinsmith.backends.c.source import sources, weight_files
from tinsmith.backends.interface import Measurement
from tinsmith.backends.library import Slot
from tinsmith.ir import Array
from tinsmith.toolchain import simulators, tools

_SAFE_COUNT = 500_000_000
"""No board's counter wraps within this many instructions."""
_NO_DSP = "scalar stand-ins ran in place of nnlib, so a count would say nothing of a DSP"
_NO_PLUGIN = (
    "counting needs a C compiler for this machine, and a QEMU that takes plugins, which a static"
    " build does not"
)


class SimulatedExecutable(CExecutable):
    """A plan on a simulator. It needs the cross compiler to know its sizes, and QEMU to run."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._target = target = plan.machine.target
        self._state = [state.initial for state in plan.graph.states]
        if tools.all_present(simulators.build_tools_for(target)):
            image = self._image
            in_flash = image.flash_bytes and image.flash_bytes - plan.weights.size
            self.footprint = plan.footprint(image.stack_bytes, in_flash or image.code_bytes)
        if tools.all_present(simulators.tools_for(target)):
            self.runs_on = simulators.describe(target)

    def sibling(self, plan: Plan) -> "SimulatedExecutable":
        sibling = type(self)(plan)
        sibling._state = self._state
        return sibling

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        arena = self._simulate(inputs).arena
        self._state[:] = [_read(arena, slot).copy() for slot in self.plan.states]
        return [_read(arena, slot).copy() for slot in self.plan.outputs]

    def reset(self) -> None:
        self._state[:] = [state.initial for state in self.plan.graph.states]

    @property
    def state(self) -> list[Array]:
        return [array.copy() for array in self._state]

    @state.setter
    def state(self, arrays: Sequence[Array]) -> None:
        self._state[:] = [array.copy() for array in arrays]

    def measure(self, inputs: Sequence[Array]) -> Measurement:
        """Counts layers in an image with hooks, and takes the totals from the image without."""
        whole = self._simulate(inputs)
        unit = simulators.counted_unit(self._target)
        if whole.instructions is None or self._target.calls_nnlib:
            why = _NO_DSP if self._target.calls_nnlib else _NO_PLUGIN
            return Measurement(None, None, whole.stack_bytes, self.footprint.layers, unit, why)
        counts = self._layer_counts(inputs)
        pairs = zip(self.footprint.layers, counts, strict=True)
        layers = tuple(replace(layer, instructions=count) for layer, count in pairs)
        instructions = whole.instructions if sum(counts) < _SAFE_COUNT else sum(counts)
        return Measurement(None, instructions, whole.stack_bytes, layers, unit)

    @cached_property
    def _image(self) -> simulators.SimulatorImage:
        return self._build(hook=None)

    def _build(self, hook: str | None) -> simulators.SimulatorImage:
        files = sources(self.plan, "model") | weight_files(self.plan, "model", as_array=False)
        return simulators.build(files, self._target, "model_init", "model_run", hook)

    def _current_image(self) -> simulators.SimulatorImage:
        tools.require(simulators.tools_for(self._target), f"Running on {self._target.name}")
        if not self._image.path.exists():  # The cache has been cleared since.
            del self._image
        return self._image

    def _launch(
        self, image: simulators.SimulatorImage, inputs: Sequence[Array]
    ) -> simulators.SimulatedRun:
        return simulators.run(image, self.plan.arena_bytes, self._patches(inputs))

    def _simulate(self, inputs: Sequence[Array]) -> simulators.SimulatedRun:
        outcome = self._launch(self._current_image(), inputs)
        if outcome.status:
            raise self.failure(outcome.status, len(self._layer_counts(inputs)))
        return outcome

    def _layer_counts(self, inputs: Sequence[Array]) -> tuple[int, ...]:
        return self._launch(self._build(hook="MODEL_LAYER_DONE"), inputs).layers

    def _patches(self, inputs: Sequence[Array]) -> list[tuple[int, bytes]]:
        """Returns the bytes to write into the arena, by offset. A first state is left to `init`."""
        pairs = zip(self.plan.inputs, inputs, strict=True)
        states = zip(self.plan.states, self._state, self.plan.graph.states, strict=True)
        return [
            *(
                (slot.offset, now.tobytes())
                for slot, now, first in states
                if now is not first.initial
            ),
            *((slot.offset, stored(slot, array).tobytes()) for slot, array in pairs),
        ]


def _read(arena: bytes, slot: Slot) -> Array:
    flat = np.frombuffer(arena, slot.type.dtype.numpy, slot.type.size, slot.offset)
    return flat.reshape(slot.type.shape)
