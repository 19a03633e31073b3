"""Divides a plan's RAM between the buffers that the caller of exported C supplies.

A plan has one arena, which starts with the states. An export keeps it so, unless the user asks for
separate state. The states then form a buffer of their own, and the arena holds nothing between
runs, so that several models can share it.
"""

from dataclasses import dataclass

from tinsmith.backends.c.plan import Plan
from tinsmith.kernels.code import round_up

_POINTER_BYTES = 8


@dataclass(frozen=True)
class RamRegions:
    plan: Plan
    separate_state: bool

    @property
    def arena_bytes(self) -> int:
        if not self.separate_state:
            return self.plan.arena_bytes
        return round_up(self.state_pointer + _POINTER_BYTES, self._alignment)

    @property
    def state_bytes(self) -> int:
        """The size of the separate state. It is never 0, because C has no empty arrays."""
        return max(self._moved_bytes, self._alignment)

    @property
    def state_pointer(self) -> int:
        """The offset at the arena's end where a run leaves the address of the separate state.

        Layers find it there, so that they take only the arena, as a thread's task must.
        """
        return round_up(self.plan.arena_bytes - self._moved_bytes, _POINTER_BYTES)

    @property
    def parameters(self) -> str:
        """The C parameters through which a run function gets its buffers."""
        return "void *arena, void *state" if self.separate_state else "void *arena"

    @property
    def arguments(self) -> str:
        """The C arguments that match `parameters`."""
        return self.parameters.replace("void *", "")

    @property
    def state_holder(self) -> str:
        """The name of the parameter that holds the state, which is all that `init` takes."""
        return "state" if self.separate_state else "arena"

    def locate(self, offset: int) -> tuple[str, int]:
        """Returns the C macro of the buffer that holds a plan's offset, and the offset there."""
        if offset < self._moved_bytes:
            return "STATE_AT", offset
        return "ARENA_AT", offset - self._moved_bytes

    def arena_offset(self, offset: int) -> int:
        """Returns where an input or an output lies in the arena. An empty one may lie anywhere."""
        return max(offset - self._moved_bytes, 0)

    @property
    def _alignment(self) -> int:
        return self.plan.machine.target.alignment

    @property
    def _moved_bytes(self) -> int:
        ends = (slot.offset + slot.type.nbytes for slot in self.plan.states)
        return round_up(max(ends, default=0), self._alignment) if self.separate_state else 0
